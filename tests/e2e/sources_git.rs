//! `git` sources.

mod checkouts;
mod cohorts;

use serde_json::json;

use crate::sources::{Frozen, refused, sha256sum, study, study_of_knob};
use crate::support::{Ran, Space};

/// Runs a script in which git has no settings but a name, `commit` commits everything, and
/// `repository DIR` makes and enters one whose `main` has `file` with "one".
pub fn git(space: &Space, script: &str) -> String {
    let preamble = r#"
        unset GIT_DIR GIT_INDEX_FILE GIT_WORK_TREE
        export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 GIT_ALLOW_PROTOCOL=file
        git() { command git -c user.name=test -c user.email=test@example.invalid "$@"; }
        commit() { git add -A; git commit -qm change; }
        repository() { git init -qb main "$1"; cd "$1"; echo one > file; commit; }
    "#;
    space.sh(&format!("{preamble}{script}")).trim().to_owned()
}

/// `app`, in which the tag `v1` has "one", `main` "two", and the branch `mine`, from `v1`, "three".
pub fn branched() -> Space {
    let space = Space::new();
    git(
        &space,
        "repository app; git tag -am v1 v1; echo two > file; commit
         git checkout -qb mine v1; echo three > file; commit",
    );
    space
}

fn file_at(space: &Space, location: &str, rev: &str) -> String {
    let file = Frozen::run(space, &format!("git = '{location}'\nrev = '{rev}'")).read("file");
    space.sh("rm -rf out built");
    file.trim().to_owned()
}

#[test]
fn every_kind_of_revision_resolves_from_a_path_and_from_a_url() {
    let space = branched();
    let commit = git(&space, "git -C app rev-parse main");
    for location in ["app", "file://@ROOT@/app"] {
        let revs = ["v1", "main", "HEAD", "main...HEAD", &commit, &commit[..10]];
        let files = revs.map(|rev| file_at(&space, location, rev));
        assert_eq!(files, ["one", "two", "three", "one", "two", "two"], "{location}");
    }
}

#[test]
fn a_revision_can_be_the_knob() {
    let space = branched();
    space.run(&study_of_knob("git = 'app'\nrev = '{{knob.k}}'", "'main'", "'mine'")).exits(0);
    let frozen = Frozen::all(&space);
    assert_eq!(frozen.len(), 2);
    for frozen in frozen {
        let commit = frozen.receipt["source"]["commit"].as_str().unwrap();
        assert_eq!(
            frozen.read("file").trim(),
            git(&space, &format!("git -C app show {commit}:file"))
        );
    }
}

#[test]
fn attributes_and_replace_refs_do_not_change_the_commits_bytes() {
    let space = Space::new();
    space.write("app/.gitattributes", "hidden export-ignore\nstamp export-subst\nfile eol=crlf\n");
    space.write("app/hidden", "here");
    space.write("app/stamp", "$Format:%H$");
    space.sh("chmod +x app/hidden; ln -s stamp app/link");
    git(
        &space,
        "repository app; git replace HEAD:file $(echo forged | git hash-object -w --stdin)",
    );
    let frozen = Frozen::run(&space, "git = 'app'\nrev = 'main'");
    let files = ["hidden", "link", "file"].map(|name| frozen.read(name));
    assert_eq!(files, ["here", "$Format:%H$", "one\n"]);
    assert_eq!([frozen.mode("hidden") & 0o300, frozen.mode("file") & 0o300], [0o100, 0]);
}

#[test]
fn a_dirty_checkout_is_noted_untouched_and_of_no_use_to_a_rerun() {
    let space = branched();
    git(
        &space,
        "cd app; echo steady > other; commit; touch -t 200101010000 other; echo edit > file",
    );
    let state = || space.sh("find app -type f -exec cksum {} + | sort");
    let before = state();
    git(&space, "git init -q decoy");
    space.manifest(&study("git = 'app'\nrev = 'mine'"));
    let mut run = space.command(&["run", "study.toml", "--out", "out"]);
    Ran::of(run.env("GIT_DIR", space.path("decoy/.git"))).exits(0).says("local edits in app");
    assert_eq!(state(), before);
    space.oneknob(&["report", "out"]).exits(0).says("local edits in app");
    let frozen = Frozen::all(&space).remove(0);
    assert_eq!(frozen.read("file"), "three\n");

    git(&space, "cd app; commit");
    space.oneknob(&["rerun", "out", "--out", "again"]).exits(0);
    assert_eq!(space.read(&frozen.path("file").replacen("out", "again", 1)), "three\n");
}

#[test]
fn the_work_tree_is_what_git_add_would_take_less_cohorts() {
    let space = Space::new();
    git(
        &space,
        "echo 'ignored*\n.lock*\nbuilt' > .gitignore; mkdir moved; touch deleted moved/file; repository .
         touch ignored-but-tracked; git add -f ignored-but-tracked; touch ignored untracked
         echo edited > file; rm deleted; mv moved ignored-dir; ln -s ignored-dir moved",
    );
    let frozen = Frozen::run(&space, "git = '.'\nrev = 'WORKTREE'");
    let names = [".gitignore", "file", "ignored-but-tracked", "moved", "study.toml", "untracked"];
    assert_eq!(frozen.names, names);
    assert_eq!(frozen.read("file"), "edited\n");
    assert_eq!(frozen.receipt["source"]["commit"], git(&space, "git rev-parse HEAD"));
}

#[test]
fn a_directory_of_a_repository_gives_its_own_files() {
    let space = Space::new();
    space.write("top/part/inner", "");
    git(&space, "repository top; mkdir untracked");
    refused(&space, "git = 'top/untracked'\nrev = 'main'").says("top/untracked is no repository");
    assert_eq!(Frozen::run(&space, "git = 'top/part'\nrev = 'main'").names, ["inner"]);
}

/// `app` has `lib` at `vendor/lib`, which has `deep`. Both have since moved on to "later".
fn with_submodules() -> Space {
    let space = Space::new();
    git(
        &space,
        "(repository deep)
         (repository lib; git submodule -q add ../deep; commit)
         repository app; git submodule -q add ../lib vendor/lib; commit
         git submodule -q update --init --recursive
         for dir in vendor/lib/deep vendor/lib ../deep ../lib; do (cd $dir; echo later > file; commit); done",
    );
    space
}

#[test]
fn submodules_come_at_their_recorded_commits() {
    let space = with_submodules();
    let recorded = json!({
        "vendor/lib": git(&space, "git -C lib rev-parse HEAD~"),
        "vendor/lib/deep": git(&space, "git -C deep rev-parse HEAD~"),
    });
    let check = |location: &str| {
        let frozen = Frozen::run(&space, &format!("git = '{location}'\nrev = 'main'"));
        assert_eq!(
            frozen.read("vendor/lib/file") + &frozen.read("vendor/lib/deep/file"),
            "one\none\n"
        );
        assert_eq!(frozen.receipt["source"]["submodules"], recorded);
        space.sh("rm -rf out");
    };
    check("app");
    check("file://@ROOT@/app");
    let work_tree = Frozen::run(&space, "git = 'app'\nrev = 'WORKTREE'");
    assert_eq!(work_tree.read("vendor/lib/deep/file"), "later\n");
    // As on a branch that has dropped the submodule: only git's own copy is left.
    space.sh("rm -rf out app/vendor");
    check("app");
}

#[test]
fn a_submodule_that_the_checkout_does_without_is_empty_and_any_other_that_is_missing_is_named() {
    let space = with_submodules();
    git(&space, "git clone -q app clone; rm -rf deep");
    for rev in ["main", "WORKTREE"] {
        let frozen = Frozen::run(&space, &format!("git = 'clone'\nrev = '{rev}'"));
        assert!(frozen.receipt.to_string().contains("vendor/lib is left empty"));
        space.sh("rm -rf out built");
    }
    git(&space, "cd clone; git update-index --cacheinfo 160000,$(git rev-parse HEAD),vendor/lib");
    refused(&space, "git = 'clone'\nrev = 'main'").says("submodule vendor/lib is missing");
    refused(&space, "git = 'file://@ROOT@/app'\nrev = 'main'").says("submodule vendor/lib/deep");
}

#[test]
fn an_lfs_pointer_is_resolved_and_checked_or_refused() {
    let space = Space::new();
    space.write("data", "the real data");
    let oid = sha256sum(&space, "data");
    let pointer =
        format!("version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize 13\n");
    space.write("app/big.bin", pointer);
    git(&space, "repository app");
    let keys = "git = 'app'\nrev = 'main'";
    for keys in [keys, "git = 'app'\nrev = 'WORKTREE'", "path = 'app'"] {
        refused(&space, keys).says("big.bin is a Git LFS pointer");
    }
    let object = format!("app/.git/lfs/objects/{}/{}/{oid}", &oid[..2], &oid[2..4]);
    space.write(&object, "the fake data");
    refused(&space, keys).says("big.bin does not match");
    space.write(&object, "the real data");
    assert_eq!(Frozen::run(&space, keys).read("big.bin"), "the real data");
}

#[test]
fn an_unknown_revision_is_named_and_never_taken_for_an_option() {
    let space = branched();
    for location in ["app", "file://@ROOT@/app"] {
        for rev in ["mian", "--all", "main:refs/heads/x", "^main"] {
            let keys = format!("git = '{location}'\nrev = '{rev}'");
            refused(&space, &keys).says(&format!("no revision \"{rev}\""));
        }
    }
    git(&space, "git clone -q app clone; mkdir plain");
    refused(&space, "git = 'clone'\nrev = 'main'").says("origin/main");
    refused(&space, "git = 'app'\nrev = 'main..mine'").says("three dots");
    refused(&space, "git = 'plain'\nrev = 'main'").says("plain");
    refused(&space, "git = 'file://@ROOT@/app'\nrev = 'WORKTREE'").says("no work tree");
}

#[test]
fn the_branch_gate_passes_a_harmless_branch_and_fails_a_costly_one() {
    let space = Space::new();
    space.sh(&format!("cp -R '{}/examples/branch-gate' app", crate::support::REPOSITORY));
    git(
        &space,
        "repository app; git checkout -qb mine; echo '/* a comment */' >> primes.c; commit",
    );
    // The example gates on time. Here an exact size stands in, so that load cannot sway the test.
    let sized = "format = 'regex'\nkind = 'reported'\nboundary = 'none'\n\
                 shell = '{{step.build}}/primes; wc -c < {{step.build}}/primes'\n\
                 [metrics.size]\npattern = '(\\d+)\\s*\\z'\nunit = 'bytes'\nexact = true\n\
                 [replay]\nrounds = 12";
    let manifest =
        space.read("app/study.toml").replace("command = \"{{step.build}}/primes\"", sized);
    space.write("app/study.toml", manifest);
    space.oneknob(&["run", "app/study.toml", "--out", "harmless"]).exits(0);
    git(&space, "cd app; echo 'char ballast[99999] = {1};' >> primes.c; commit");
    space.oneknob(&["run", "app/study.toml", "--out", "costly"]).exits(1);
}

#[test]
fn a_name_that_is_both_a_branch_and_a_tag_is_refused() {
    let space = branched();
    git(&space, "cd app; git branch v1 main");
    space.run(&study("git = 'app'\nrev = 'v1'")).exits(3).says("both a branch and a tag");
    space.sh("rm -rf out");
    space.run(&study("git = 'app'\nrev = 'heads/v1'")).exits(0);
    assert_eq!(Frozen::all(&space).remove(0).read("file"), "two\n");
}

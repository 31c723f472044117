//! `git` sources in repositories that are set up in unusual ways, and what reports say of commits.

use serde_json::json;

use crate::sources::{Frozen, refused, sha256sum, study_of_knob};
use crate::sources_git::{branched, git};
use crate::support::Space;

#[test]
fn a_partial_clone_fetches_what_it_lacks_at_once_or_says_why_not() {
    let space = Space::new();
    git(
        &space,
        "(repository up; git config uploadpack.allowFilter true; mkdir dir
          for age in oldest old new; do for i in 1 2 3 4 5; do echo $age$i > dir/$i; done; commit; done)
         git clone -q --filter=blob:none file://$PWD/up blobless
         git clone -q --filter=tree:0 file://$PWD/up treeless",
    );
    for (clone, fetches) in [("blobless", 1), ("treeless", 2)] {
        let packs = || space.sh(&format!("ls {clone}/.git/objects/pack/*.pack")).lines().count();
        let before = packs();
        let frozen = Frozen::run(&space, &format!("git = '{clone}'\nrev = 'HEAD~'"));
        assert_eq!((frozen.read("dir/5"), packs() - before), ("old5\n".to_owned(), fetches));
        space.sh("rm -rf out built");
    }
    space.sh("rm -rf up");
    refused(&space, "git = 'blobless'\nrev = 'HEAD~2'").says("is a partial clone");
    Frozen::run(&space, "git = 'blobless'\nrev = 'HEAD~'");
}

#[test]
fn a_binary_patch_applies_under_either_hash() {
    for hash in ["sha1", "sha256"] {
        let space = Space::new();
        git(
            &space,
            &format!(
                "export GIT_DEFAULT_HASH={hash}; repository app; printf 'a\\0b' > data; commit
                 printf 'a\\0c' > data; git diff --binary > ../p.patch; git checkout -q ."
            ),
        );
        for location in ["app", "file://@ROOT@/app"] {
            let keys = format!("git = '{location}'\nrev = 'main'\npatches = ['p.patch']");
            assert_eq!(Frozen::run(&space, &keys).read("data"), "a\0c");
            space.sh("rm -rf out");
        }
    }
}

#[test]
fn lfs_data_is_found_where_git_lfs_keeps_it() {
    let space = Space::new();
    space.write("data", "the real data");
    let oid = sha256sum(&space, "data");
    let pointer =
        format!("version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize 13\n");
    space.write("up/big.bin", pointer);
    git(&space, "(repository up); git clone -q --shared up app");
    for (setting, store) in [
        ("", "up/.git/lfs"),
        ("git -C app config lfs.storage $PWD/store", "store"),
        ("git -C app config lfs.storage own", "app/.git/own"),
    ] {
        git(&space, setting);
        let object = format!("{store}/objects/{}/{}/{oid}", &oid[..2], &oid[2..4]);
        space.write(&object, "the real data");
        assert_eq!(
            Frozen::run(&space, "git = 'app'\nrev = 'main'").read("big.bin"),
            "the real data"
        );
        space.sh(&format!("rm -rf out {store}"));
    }
}

#[test]
fn a_submodule_that_git_skips_is_an_empty_directory() {
    let space = Space::new();
    git(
        &space,
        "(repository lib)
         (repository up; git submodule -q add ../lib private; commit; git branch wanted
          git config -f .gitmodules submodule.private.update none; commit)
         git clone -q --recurse-submodules up app; rm -rf lib
         git clone -q -b wanted up mine; git -C mine config submodule.private.update none",
    );
    for (location, rev) in
        [("app", "HEAD"), ("app", "WORKTREE"), ("file://@ROOT@/up", "main"), ("mine", "HEAD")]
    {
        let frozen = Frozen::run(&space, &format!("git = '{location}'\nrev = '{rev}'"));
        assert_eq!(frozen.names, [".gitmodules", "file", "private"]);
        space.oneknob(&["report", "out"]).exits(0).says("submodule private is left empty");
        space.sh("rm -rf out");
    }
    assert_eq!(Frozen::run(&space, "git = 'up'\nrev = 'main'").read("private/file"), "one\n");
}

#[test]
fn every_report_names_the_commits_and_the_edits_and_a_subject_stays_text() {
    let space = branched();
    git(
        &space,
        "cd app; git commit -q --amend -m \"$(printf 'Try <b>@all</b> \\033[2J\\n\\nThe body')\"
         echo edit > file; touch -t 200101010000 new",
    );
    let index = || sha256sum(&space, "app/.git/index");
    let before = index();
    let manifest = study_of_knob("git = 'app'\nrev = '{{knob.k}}'", "'main'", "'WORKTREE'");
    let ran = space.run(&manifest).exits(0).never_says("were not used");
    assert_eq!(index(), before);
    let [main, mine] =
        ["main", "mine"].map(|rev| git(&space, &format!("git -C app rev-parse {rev}")));
    ran.says(&format!("off: {main:.12} change")).says(&format!("on: {mine:.12} Try <b>@all</b>"));
    let pinned = &space.json("out/provenance.json")["sources"][1]["pinned"];
    assert_eq!(pinned["subject"], "Try <b>@all</b> \x1b[2J");
    assert_eq!(pinned["edits"], json!({"changed": 1, "untracked": 1}));
    for format in ["text", "markdown", "html"] {
        let report = space.oneknob(&["report", "out", "--format", format]).exits(0);
        let report = report.says(&main[..12]).says(&mine[..12]).says("uncommitted edits");
        assert_eq!(report.never_says("\x1b[2J").stdout.contains("<b>@all"), format == "text");
    }

    git(&space, "rm -rf out; cd app; commit");
    space.run(&manifest).exits(0).says("clean work tree").never_says("edits");
    for flag in ["assume-unchanged", "skip-worktree"] {
        git(
            &space,
            &format!("rm -rf out; cd app; git update-index --{flag} file; echo hidden > file"),
        );
        space.run(&manifest).exits(0).says("may have had edits");
        git(&space, &format!("git -C app update-index --no-{flag} file"));
    }
}

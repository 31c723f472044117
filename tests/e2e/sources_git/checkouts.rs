//! A commit and the work tree are written by the same rules, whatever git is set to convert or leave out.

use super::git;
use crate::sources::{Frozen, study_of_knob};
use crate::support::Space;

/// Runs a study of two revisions of `app`, which must leave it as it was, and returns their directories.
#[track_caller]
fn trees(space: &Space, revisions: [&str; 2]) -> [String; 2] {
    let state = || space.sh("find app -type f -exec cksum {} + | sort");
    let (before, [base, variant]) = (state(), revisions.map(|rev| format!("'{rev}'")));
    space.sh("rm -rf out");
    space.run(&study_of_knob("git = 'app'\nrev = '{{knob.k}}'", &base, &variant)).exits(0);
    assert_eq!(state(), before);
    let sources = space.json("out/provenance.json")["sources"].clone();
    revisions.map(|rev| {
        let source =
            sources.as_array().unwrap().iter().find(|it| it["origin"]["git"]["rev"] == rev);
        format!("out/{}", source.unwrap()["task"].as_str().unwrap())
    })
}

/// Each file under `dir` with its hash, each program and each link.
fn contents(space: &Space, dir: &str) -> String {
    let find = "find . -name .git -prune -o";
    space.sh(&format!(
        "cd {dir}; {{ {find} -type f -exec cksum {{}} +; {find} -type f -perm -100 -print; {find} -type l -print; }} | sort"
    ))
}

/// Each makes the repository `app`, in which git sees no edit. `afresh` checks its files out anew.
const CHECKOUTS: [&str; 14] = [
    "echo '* text eol=crlf' > .gitattributes; commit; afresh",
    "echo '* text eol=crlf' > .gitattributes; commit",
    "echo '* text=auto' > .gitattributes; printf 'a\\r\\nb\\n' > mixed; printf 'a\\r\\n' > dos; commit",
    "git config core.autocrlf true; afresh",
    "git config core.autocrlf input; printf 'a\\r\\n' > dos; commit; git update-index --assume-unchanged dos",
    "printf 'a\\r\\n' > dos; commit; echo '* text=auto eol=lf' > .git/info/attributes",
    "echo 'id ident' > .gitattributes; echo '$Id$' > id; commit; afresh",
    "echo 'wide working-tree-encoding=UTF-16LE' > .gitattributes; printf 'a\\0\\n\\0' > wide; commit",
    "echo 'tr a-z A-Z' > up; echo 'file filter=case' > .gitattributes; commit
     git config filter.case.smudge 'sh ./up'; git config filter.case.clean 'tr A-Z a-z'; rm file; git checkout -q file",
    "echo '$Format:%H$' > stamp; printf 'file export-ignore\\nstamp export-subst\\n' > .gitattributes; commit",
    "ln -s file link; commit; git config core.symlinks false; afresh",
    "ln -s file link; commit; git config core.symlinks false",
    "touch run; chmod +x run; commit; git config core.fileMode false; chmod -x run; chmod +x file",
    "git config core.splitIndex true; git config core.autocrlf true; afresh
     printf '#!/bin/sh\\ntouch hooked\\n' > .git/hooks/post-index-change; chmod +x .git/hooks/post-index-change",
];

const START: &str = "afresh() { git ls-files -z | xargs -0 rm; git checkout -q .; }
                     repository app; mkdir -p .git/info .git/hooks";

#[test]
fn with_no_edit_a_commit_and_the_work_tree_are_both_the_checkout() {
    for script in CHECKOUTS {
        let space = Space::new();
        git(&space, &format!("{START}; {script}"));
        for tree in trees(&space, ["HEAD", "WORKTREE"]) {
            assert_eq!(contents(&space, &tree), contents(&space, "app"), "{script}");
        }
    }
}

#[test]
fn an_edit_is_all_that_differs_even_where_git_would_miss_it() {
    let space = Space::new();
    git(
        &space,
        "repository app; echo '*.csv text=auto' > .gitattributes; printf 'a\\r\\nb\\r\\n' > rows.csv
         echo one > plain; commit; printf 'a\\r\\nc\\r\\n' > rows.csv; printf 'one\\r\\n' > plain
         git update-index --skip-worktree file; echo two > file",
    );
    let read =
        |tree: String| ["rows.csv", "plain", "file"].map(|it| space.read(&format!("{tree}/{it}")));
    assert_eq!(
        trees(&space, ["HEAD", "WORKTREE"]).map(read),
        [["a\r\nb\r\n", "one\n", "one\n"], ["a\r\nc\r\n", "one\r\n", "two\n"]]
    );
}

#[test]
fn two_commits_are_each_what_git_checks_out() {
    let space = Space::new();
    git(
        &space,
        "repository app; echo '* text eol=crlf ident' > .gitattributes; echo '$Id$' > id; commit
         echo '$Id$ two' > id; commit; cd ..; git clone -q app new; git clone -q app old; git -C old checkout -q HEAD~",
    );
    let written = trees(&space, ["HEAD~", "HEAD"]).map(|tree| contents(&space, &tree));
    assert_eq!(written, ["old", "new"].map(|clone| contents(&space, clone)));
}

#[test]
fn what_a_sparse_checkout_leaves_out_is_on_both_sides() {
    let space = Space::new();
    git(
        &space,
        "(repository lib); repository origin; mkdir near far; echo a > near/a; echo b > far/b; ln -s b far/link
         echo 'b eol=crlf' > far/.gitattributes; git submodule -q add ../lib far/lib; commit; cd ..
         git clone -q origin whole; git clone -q origin app; git -C app sparse-checkout set --sparse-index near",
    );
    assert!(!space.path("app/far").exists());
    for tree in trees(&space, ["HEAD", "WORKTREE"]) {
        assert_eq!(contents(&space, &tree), contents(&space, "whole"));
    }
}

#[test]
fn a_directory_of_a_checkout_has_the_attributes_from_above() {
    let space = Space::new();
    git(
        &space,
        "repository top; mkdir app; echo a > app/a; echo '* eol=crlf' > .gitattributes; commit
         echo b > app/b; commit; cd ..; ln -s top/app app",
    );
    for tree in trees(&space, ["HEAD~", "HEAD"]) {
        assert_eq!(space.read(&format!("{tree}/a")), "a\r\n");
    }
}

#[test]
fn a_file_that_a_filter_decrypts_is_taken_and_not_packed() {
    let space = Space::new();
    git(
        &space,
        "repository app; echo 'plans filter=our-crypt' > .gitattributes; echo plain > plans
         for way in clean smudge; do git config filter.our-crypt.$way 'tr a-z n-za-m'; done; commit",
    );
    for revisions in [["HEAD", "WORKTREE"], ["HEAD", "main"]] {
        trees(&space, revisions);
        assert!(Frozen::all(&space).iter().all(|frozen| frozen.read("plans") == "plain\n"));
        space.oneknob(&["pack", "out", "--out", "pack"]).exits(2).says("/plans holds");
    }
}

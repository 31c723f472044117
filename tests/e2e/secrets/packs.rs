//! No pack holds a secret: credentials are not captured or passed unasked, and `pack` refuses the rest.

use super::{START, TOKEN, oneknob};
use crate::sources::{Frozen, study};
use crate::sources_git::git;
use crate::support::{Ran, Space, TWO_ARMS};

/// The files in the cohort `out` that hold the token.
fn holders(space: &Space) -> String {
    space.sh(&format!("grep -rl {START} out || true"))
}

/// Packs `out` in a shell that has no secret.
fn pack(space: &Space, flags: &[&str]) -> Ran {
    space.sh("rm -f pack");
    space.oneknob(&[&["pack", "out", "--out", "pack"], flags].concat()).never_says(START)
}

/// `vs HEAD` in `app`, into `out`.
fn vs(space: &Space, variables: &[(&str, &str)], args: &[&str]) -> Ran {
    space.sh("rm -rf out");
    let usual = ["vs", "HEAD", "--out", "../out", "--format=go", "--replicas=1", "--budget=20ms"];
    let mut command = space.command(&[&usual, args].concat());
    Ran::of(command.current_dir(space.path("app")).envs(variables.iter().copied())).exits(0)
}

/// `app` has a key for its tests in git, and two files with the token beside it.
fn with_credentials() -> Space {
    let space = Space::new();
    git(
        &space,
        &format!(
            "repository app; echo BenchmarkA_unstable 1 100 ns/op > reading; echo public > test.key
             printf '.env\\ndata\\n' > .gitignore; commit; mkdir data; echo new > token.rs; echo 1 > data/input
             echo API_TOKEN={TOKEN} | tee .env data/.env > local.ini"
        ),
    );
    space
}

#[test]
fn no_source_takes_an_untracked_credential_and_each_says_so() {
    let space = with_credentials();
    for (keys, names) in [
        ("path = 'app'", "(.env, data/.env, local.ini)"),
        ("git = 'app'\nrev = 'WORKTREE'", "(local.ini)"),
    ] {
        space.sh("rm -rf out");
        space.run(&study(keys)).exits(0).says(names);
        space.oneknob(&["report", "out", "--format=markdown"]).exits(0).says("local.ini)");
        let frozen = Frozen::all(&space).remove(0);
        assert_eq!([frozen.read("test.key"), frozen.read("token.rs")], ["public\n", "new\n"]);
        assert_eq!(holders(&space), "");
        pack(&space, &[]).exits(0);
    }
    vs(&space, &[], &["--", "sh", "-c", "test -e $0/input && cat reading", "data"]).says("(.env)");
    assert_eq!(holders(&space), "");
}

#[test]
fn a_credential_that_is_named_is_taken_and_packed_only_on_demand() {
    let space = with_credentials();
    for keys in ["path = 'app/.env'", "path = 'app'\nexclude = ['!/.env']"] {
        space.sh("rm -rf out");
        let frozen = Frozen::run(&space, keys);
        assert_eq!(holders(&space).trim(), frozen.path(".env"));
        pack(&space, &[]).exits(2).says("/.env holds what looks like a credential");
        assert!(!space.path("pack").exists());
        pack(&space, &["--allow-secrets"]).exits(0);
    }
}

#[test]
fn a_pin_that_covered_a_credential_says_how_to_make_it_hold() {
    let space = with_credentials();
    let whole = Frozen::run(&space, "path = 'app'\nexclude = ['!*']").receipt["sha256"].clone();
    space.sh("rm -rf out");
    let pinned = format!("path = 'app'\nsha256 = {whole}");
    space.run(&study(&pinned)).exits(3).says("look like credentials").says("!.env");
    space.sh("rm -rf out");
    Frozen::run(&space, &format!("{pinned}\nexclude = ['!.env', '!local.ini']"));
}

#[test]
fn committed_takes_no_edit_and_no_untracked_file() {
    let space = with_credentials();
    space.sh(&format!("echo {TOKEN} | tee app/notes > app/file"));
    vs(&space, &[], &["--committed", "--", "cat", "reading"]).says("Comparing HEAD with");
    assert_eq!(holders(&space), "");
}

#[test]
fn vs_passes_settings_as_they_are_and_secrets_only_on_demand() {
    let space = with_credentials();
    let proxies = [
        format!("socks5://me:{START}-socks@proxy.invalid"),
        format!("me:{START}-plain@proxy.invalid:1"),
    ];
    let variables = [
        ("CARGO_REGISTRY_TOKEN", TOKEN),
        ("HTTPS_PROXY", &proxies[0]),
        ("http_proxy", &proxies[1]),
        ("RUSTUP_TOOLCHAIN", "stable"),
    ];
    let rest = ["--build", "env", "--", "cat", "reading"];
    vs(&space, &variables, &rest)
        .says("A_unstable")
        .never_says("~secret")
        .says("HTTPS_PROXY, http_proxy");
    space.sh("grep -rq RUSTUP_TOOLCHAIN=stable out/logs");
    assert_eq!(holders(&space), "");
    for (name, _) in &variables[..3] {
        vs(&space, &variables, &[&["--pass-env", name], &rest[..]].concat());
        pack(&space, &[]).exits(2).says(&format!(".stdout holds the secret in {name}"));
        pack(&space, &["--omit-logs"]).exits(0);
    }
}

#[test]
fn pack_refuses_what_the_run_knew_what_a_parent_knew_and_what_it_knows_itself() {
    let space = Space::new();
    space.write("app/notes", TOKEN);
    space.manifest(&study("path = 'app'"));
    space.oneknob(&["run", "study.toml", "--out", "out"]).exits(0);
    pack(&space, &[]).exits(0);
    oneknob(&space, &["pack", "out", "--out", "other"]).exits(2).says("/notes holds");

    space.sh("rm -rf out");
    oneknob(&space, &["run", "study.toml", "--out", "parent"]).exits(0);
    space.oneknob(&["rerun", "parent", "--out", "out"]).exits(0);
    pack(&space, &["--omit-logs"]).exits(2).says("/notes holds the secret in API_TOKEN");
}

#[test]
fn a_password_in_the_manifest_is_not_packed_and_a_users_name_is() {
    for (login, code) in [("me:pw", 2), ("our-organisation", 0), ("me:$PASSWORD", 0)] {
        let space = Space::new();
        let measure =
            format!("[measure]\nshell = ': {{{{knob.k}}}} https://{login}@example.invalid/'");
        space.run(&format!("replay.rounds = 2\n{TWO_ARMS}{measure}")).exits(0);
        let packed = pack(&space, &[]).exits(code);
        assert_eq!(packed.stderr.contains("manifest.toml holds"), code == 2);
    }
}

#[test]
fn a_search_is_refused_for_a_file_of_a_probe() {
    let space = Space::new();
    git(
        &space,
        "repository app; echo BenchmarkA 1 100 ns/op > reading; commit; echo BenchmarkA 1 200 ns/op > reading; commit",
    );
    let flags = "bisect HEAD~..HEAD --out ../out --format=go --replicas=1 --pass-env=API_TOKEN --build=env -- cat reading";
    let mut bisect = space.command(&Vec::from_iter(flags.split(' ')));
    Ran::of(bisect.current_dir(space.path("app")).env("API_TOKEN", TOKEN)).exits(0);
    let log = holders(&space).lines().min().unwrap().replacen("out/", "", 1);
    pack(&space, &[]).exits(2).says(&log);
    pack(&space, &["--omit-logs"]).exits(0);
}

#[test]
fn a_credential_that_a_build_brings_in_is_not_packed() {
    let space = with_credentials();
    let build = format!("cp '{}' .netrc", space.path("app/.env").display());
    vs(&space, &[], &["--build", &build, "--", "cat", "reading"]);
    assert_eq!(space.sh("find out -name .netrc"), "");
    vs(&space, &[], &["--set=keep=steps", "--build", &build, "--", "cat", "reading"]);
    pack(&space, &[]).exits(2).says("/.netrc holds what looks like a credential");
}

#[test]
fn a_secret_among_a_compilers_flags_is_not_passed_unasked() {
    let (space, flags) = (with_credentials(), format!("-O2 -DAPI_TOKEN={TOKEN}"));
    let args = ["--build", "echo ${CFLAGS-} >flags", "--", "cat", "reading"];
    vs(&space, &[("CFLAGS", &flags)], &args).says("--pass-env");
    assert_eq!(holders(&space), "");
    vs(
        &space,
        &[("CFLAGS", &flags)],
        &[&["--pass-env", "CFLAGS", "--set=keep=steps"], &args[..]].concat(),
    );
    pack(&space, &[]).exits(2).says("/flags");
}

#[test]
fn a_secret_that_no_commit_has_is_known_by_its_form_in_any_file_of_text() {
    let space = with_credentials();
    // What a project has committed for its tests is no secret, even where an edit or a log repeats it.
    git(
        &space,
        "cd app; rm local.ini; echo 'URL = \"https://me:f0r-our-tests@h/\"' > tests.py; git add tests.py; git commit -qm more",
    );
    space.sh("echo '# more' >> app/tests.py");
    let run = |keys: &str, script: &str| {
        space.sh("rm -rf out");
        let step = format!("[steps.build]\nsource = 'app'\nshell = 'cat tests.py; {script}'\n");
        let measure = "[measure]\nshell = ': {{knob.k}} {{step.build}}'";
        space
            .run(&format!("replay.rounds = 2\n[sources.app]\n{keys}\n{TWO_ARMS}{step}{measure}"))
            .exits(0);
    };
    let work_tree = "git = 'app'\nrev = 'WORKTREE'";
    run(work_tree, "");
    pack(&space, &[]).exits(0);

    space.write("remote", format!("origin https://me:{TOKEN}@example.invalid/r"));
    run(work_tree, &format!("cat {}", space.path("remote").display()));
    pack(&space, &[]).exits(2).says(".stdout holds").says("--omit-logs");
    pack(&space, &["--omit-logs"]).exits(0);

    space.write("app/credentials.py", format!("API_TOKEN = '{TOKEN}'"));
    space.write("app/long.json", format!("[{}{{\"api_key\": \"{TOKEN}\"}}]", "0,".repeat(40_000)));
    space.sh(&format!("echo \"PASSWORD = '{TOKEN}'\" >> app/token.rs"));
    for keys in [work_tree, "path = 'app'"] {
        run(keys, "cat /bin/true credentials.py > program");
        let refused = pack(&space, &[]).exits(2).never_says("tests.py");
        refused
            .says("/credentials.py holds")
            .says("/long.json holds")
            .says("/token.rs")
            .says("/program");
    }
}

#[test]
fn the_address_of_a_webhook_is_a_secret() {
    let space = with_credentials();
    let url = format!("https://example.invalid/T01/{START}/m4d3Up0aNd1w0rthLe55x9Qz");
    vs(&space, &[("NOTIFY", &url)], &["--pass-env=NOTIFY", "--build=env", "--", "cat", "reading"]);
    pack(&space, &[]).exits(2).says(".stdout holds the secret in NOTIFY");
}

#[test]
fn the_hash_of_a_function_is_no_secret_whatever_its_name() {
    let space = with_credentials();
    space.write(
        "app/main.c",
        "int next_token(void) { return 0; }\nint main(void) { return next_token(); }",
    );
    space.sh("cd app; git add main.c; git -c user.name=t -c user.email=t@t commit -qm more; echo >> main.c");
    vs(
        &space,
        &[],
        &[
            "--set=replay.replicas=2",
            "--set=steps.build.relink=true",
            "--build=cc main.c -o app",
            "--",
            "sh",
            "-c",
            "./app; cat reading",
        ],
    );
    space.sh("grep -q next_token out/steps/*/*/reach.json");
    pack(&space, &[]).exits(0);
}

//! Every example, and every manifest in the manual, runs and passes its audit.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::sources_git::git;
use crate::support::{REPOSITORY, Space};

/// Runs a manifest into `out` with as few rounds as it allows.
#[track_caller]
fn run_briefly(space: &Space, manifest: &str, out: &str) {
    let study: Value = toml::from_str(&space.read(manifest)).unwrap();
    let mut args = vec!["run", manifest, "--out", out];
    let gated = ["fail_if", "fail_beyond"].iter().any(|gate| !study["analysis"][gate].is_null());
    // A gate needs an interval, and two rounds suit neither replicas nor a fixed order.
    let text = space.read(manifest);
    let has_replicas =
        ["{{replica}}", "relink = true", "kind = \"python\""].iter().any(|it| text.contains(it));
    let needs_more = gated || has_replicas || !study["replay"]["order"].is_null();
    if study["replay"]["rounds"].is_null() {
        args.extend(["--set", if needs_more { "replay.budget=1ms" } else { "replay.rounds=2" }]);
    }
    if study["measure"]["kind"] == "python" {
        args.extend(["--set", "replay.sample_time=1ms", "--set", "replay.warmup=1ms"]);
    }
    if text.contains("cargo build") {
        args.extend(["--set", "env.CARGO_PROFILE_RELEASE_OPT_LEVEL='0'"]);
    }
    let ran = space.oneknob(&args);
    // On a busy machine chance may trip a gate.
    assert!(ran.code == Some(0) || gated && ran.code == Some(1), "{manifest}\n{}", ran.stderr);
    assert_eq!(space.json(&format!("{out}/results.json"))["status"], "complete", "{manifest}");
    space.oneknob(&["audit", out]).exits(0);
}

/// Runs each example that has, or has not, a `# needs:` line. Each gets a copy of its directory,
/// as a git repository.
fn run_examples(with_needs: bool) {
    let files = walkdir::WalkDir::new(Path::new(REPOSITORY).join("examples")).max_depth(2);
    let mut paths: Vec<PathBuf> =
        files.into_iter().map(|entry| entry.unwrap().path().to_owned()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "toml"));
    paths.retain(|path| fs::read_to_string(path).unwrap().contains("# needs:") == with_needs);
    // It is too large to install for a test.
    paths.retain(|path| !fs::read_to_string(path).unwrap().contains("# needs: PyTorch"));
    assert!(!paths.is_empty());
    for path in paths {
        eprintln!("{}", path.display());
        let (space, dir) = (Space::new(), path.parent().unwrap().display());
        git(&space, &format!("cp -R '{dir}' example; repository example"));
        run_briefly(&space, &format!("example/{}", path.file_name().unwrap().display()), "out");
    }
}

#[test]
fn the_examples_run() {
    run_examples(false);
}

#[test]
#[ignore = "needs what the `# needs:` lines in examples/ name"]
fn the_examples_with_further_needs_run() {
    run_examples(true);
}

#[test]
fn the_quickstart_runs_and_its_cohort_can_be_moved() {
    let space = Space::new();
    space.sh(&format!("cp -R '{REPOSITORY}/experiments/quickstart' ."));
    run_briefly(&space, "quickstart/study.toml", "out");
    assert_eq!(space.json("out/results.json")["comparisons"].as_array().unwrap().len(), 3);
    space.sh("mv out moved; rm -r quickstart");
    space.oneknob(&["audit", "moved"]).exits(0);
}

/// The TOML blocks of the README and the manual, each with the name of its page.
fn blocks() -> Vec<(String, String)> {
    let root = Path::new(REPOSITORY);
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let mut blocks = Vec::new();
    for page in pages.chain([root.join("README.md")]) {
        for rest in fs::read_to_string(&page).unwrap().split("```toml\n").skip(1) {
            let (block, _) = rest.split_once("```").unwrap();
            blocks.push((page.display().to_string(), block.to_owned()));
        }
    }
    blocks
}

#[test]
fn the_manifests_in_the_manual_run_and_its_fragments_fit_the_schema() {
    let mut schema = crate::schemas::schema("manifest");
    schema.as_object_mut().unwrap().remove("required");
    let (validator, mut whole) = (jsonschema::validator_for(&schema).unwrap(), 0);
    for (page, block) in blocks() {
        eprintln!("{page}\n{block}");
        let study: Value = toml::from_str(&block).unwrap();
        if let Err(error) = validator.validate(&study) {
            panic!("{error} at {}", error.instance_path());
        }
        // One that starts with its file's name is run with the rest of its page.
        if study["arms"].is_object() && study["measure"].is_object() && !block.starts_with("# ") {
            let space = Space::new();
            // A page that shows a manifest with files shows the quickstart's.
            space.sh(&format!("cp -R '{REPOSITORY}/experiments/quickstart/.' ."));
            space.manifest(&block);
            run_briefly(&space, "study.toml", "out");
            whole += 1;
        }
    }
    assert!(whole >= 3);
}

#[test]
#[ignore = "needs crates.io"]
fn a_study_of_a_crate_is_rerun_from_its_moved_cohort_alone() {
    let space = Space::new();
    space.sh(&format!(
        "mkdir origin; cd '{REPOSITORY}/experiments'; cp -R overflow-checks quickstart \"$OLDPWD/origin\""
    ));
    let study = "origin/overflow-checks/study.toml";
    space.oneknob(&["pin", study]).exits(0).never_says("sources.");
    let few = ["--set", "replay.rounds=12", "--case", "*.txt/*"];
    space.oneknob(&[&["run", study, "--out", "origin/out"], &few[..]].concat()).exits(0);
    space.sh("mv origin/out moved; rm -r origin");
    space.oneknob(&["rerun", "moved", "--out", "again"]).exits(0);
    space.oneknob(&["audit", "again"]).exits(0);

    for file in ["plan.json", "schedule.json"] {
        assert_eq!(space.json(&format!("moved/{file}")), space.json(&format!("again/{file}")));
    }
    let hashes = |cohort: &str| -> Vec<Value> {
        let sources = space.json(&format!("{cohort}/provenance.json"))["sources"].clone();
        sources.as_array().unwrap().iter().map(|source| source["sha256"].clone()).collect()
    };
    assert!(hashes("moved").len() == 2 && hashes("moved").iter().all(Value::is_string));
    assert_eq!(hashes("moved"), hashes("again"));
}

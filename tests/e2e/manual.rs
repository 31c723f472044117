//! The README's outputs are the product's, the tutorial and the recipes work, and the manual's links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::{REPOSITORY, Space};

/// A line without what differs from run to run: figures, commits and the width of columns.
fn outline(line: &str) -> String {
    let varying = r"\b[0-9a-f]{10}\b|[-+]?\b[0-9][0-9.,]*(%|×| [nµm]?s\b)|÷[0-9.]+|\b\d+\.\d+\.\d+";
    let line = Regex::new(varying).unwrap().replace_all(line, "#");
    Vec::from_iter(line.split_whitespace()).join(" ")
}

#[track_caller]
fn assert_shows(printed: &str, excerpt: &str, stderr: &str) {
    // Lines wrap elsewhere when their figures are wider.
    let whole = outline(printed);
    let mut rest = &whole[..];
    for wanted in excerpt.lines().map(outline) {
        let found = rest.split_once(&wanted).map(|(_, after)| after);
        rest = found.unwrap_or_else(|| panic!("no `{wanted}` in\n{printed}\n{stderr}"));
    }
}

#[test]
#[ignore = "needs make and perf"]
fn the_readme_shows_what_its_commands_print() {
    let readme = fs::read_to_string(Path::new(REPOSITORY).join("README.md")).unwrap();
    let space = Space::new();
    space.sh(&format!("'{REPOSITORY}/experiments/quickstart/history.sh' demo"));
    let blocks = Vec::from_iter(readme.split("```console\n$ oneknob ").skip(1));
    assert_eq!(blocks.len(), 4);
    for block in blocks {
        let (line, shown) = block.split_once("```").unwrap().0.split_once('\n').unwrap();
        let mut args = Vec::from_iter(line.split_whitespace());
        // The slower commit takes three times as long, so a few rounds find it on any machine.
        let brief: &[&str] = match args[0] {
            "vs" => &["--replicas=8", "--budget=1ms"],
            "bisect" => &["--replicas=1", "--budget=1ms", "--set=analysis.margin=50%"],
            _ => &[],
        };
        args.splice(1..1, brief.iter().copied());
        let ran = space.command(&args).current_dir(space.path("demo")).output().unwrap();
        let printed = String::from_utf8(ran.stdout).unwrap();
        assert_shows(&printed, shown, &String::from_utf8_lossy(&ran.stderr));
    }
}

/// Runs a page's `sh` blocks in turn. A block whose first line is a comment with a file's name is that file, and a
/// `text` block is an excerpt of what the commands before it print.
fn follow(page: &str, space: &Space) {
    // The same studies, with as few rounds as give a verdict.
    let briefly = r#"oneknob() {
        verb=$1; shift
        case $verb/$1 in
            run/compilers.toml | run/choose.toml) set -- --set=replay.replicas=2 --set=replay.budget=1ms "$@";;
            run/*) set -- --set=replay.budget=1ms --set=replay.min_rounds=24 "$@";;
            vs/*) set -- --replicas=1 --budget=1ms --set=replay.min_rounds=24 "$@";;
            compare/*) set -- --set=replay.replicas=2 --set=replay.sample_time=1ms --set=replay.budget=1ms "$@";;
        esac
        ONEKNOB_LOCK=$ROOT/.lock ONEKNOB_CACHE=$ROOT/.cache "$ONEKNOB" "$verb" "$@"
    }"#;
    let (program, mut printed) = (env!("CARGO_BIN_EXE_oneknob"), String::new());
    let page = fs::read_to_string(Path::new(REPOSITORY).join(page)).unwrap();
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", script) => {
                printed = space.sh(&format!("ROOT=$PWD ONEKNOB='{program}'\n{briefly}\n{script}"))
            }
            // A busy host may leave so brief a study inconclusive.
            ("text", shown) => assert_shows(&printed, &shown.replace("  faster", ""), ""),
            (_, file) => {
                space.write(file.lines().next().unwrap().trim_start_matches(['#', '/', ' ']), file)
            }
        }
    }
}

#[test]
fn the_tutorial_can_be_followed_in_an_empty_folder() {
    follow("docs/tutorial.md", &Space::new());
}

#[test]
#[ignore = "needs gcc, clang, make, python3 and bubblewrap"]
fn the_recipes_can_be_followed() {
    let space = Space::new();
    space.sh(&format!("cp -R '{REPOSITORY}/experiments/quickstart/.' ."));
    follow("docs/recipes.md", &space);
}

fn anchors(page: &str) -> Vec<String> {
    let headings = page.lines().filter_map(|line| line.strip_prefix('#')?.split_once(' '));
    let kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
    let anchor = |title: &str| String::from_iter(title.to_lowercase().chars().filter(kept));
    headings.map(|(_, title)| anchor(title).replace(' ', "-")).collect()
}

#[test]
fn every_link_in_the_manual_has_its_file_and_heading() {
    let root = Path::new(REPOSITORY);
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let docs = docs.filter(|path| path.extension().is_some_and(|it| it == "md"));
    let link = Regex::new(r"\]\(([^):# ]*)(?:#([^) ]+))?\)").unwrap();
    let (mut broken, mut links) = (Vec::new(), 0);
    for page in docs.chain(["README.md", "CHANGELOG.md"].map(|name| root.join(name))) {
        for found in link.captures_iter(&fs::read_to_string(&page).unwrap()) {
            let target: PathBuf = match &found[1] {
                "" => page.clone(),
                path => page.with_file_name(path),
            };
            let has = |anchor: regex::Match| {
                anchors(&fs::read_to_string(&target).unwrap()).contains(&anchor.as_str().into())
            };
            if !target.exists() || !found.get(2).is_none_or(has) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
            links += 1;
        }
    }
    assert!(broken.is_empty() && links > 100, "{broken:#?}");
}

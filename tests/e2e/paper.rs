//! What a paper needs of a cohort: the change over all cases, sizes, plots, tables and samples.

use serde_json::json;

use crate::support::{Space, TWO_ARMS};

/// The arm `on` takes a share of `off`'s time that is the case's `share`, and a little noise.
fn scripted(top: &str) -> Space {
    let space = Space::new();
    let study = r#"
        metrics.time.pattern = 'took (\S+) (\S+)'
        [measure]
        kind = "reported"
        format = "regex"
        boundary = "scripted"
        shell = '''time=1000 of={{case.share.of}}; [ {{knob.k}} = a ] || time=$((of + ONEKNOB_ROUND / 2 * 7 % 5 - 2))
                   echo "took $time ns"'''
    "#;
    space.run(&format!("{top}\n{study}{TWO_ARMS}")).exits(0);
    space
}

const CASES: &str = "cases.share = [{ name = 'half', of = 500 }, { name = 'most', of = 800 }]";
const ODD_NAMES: &str =
    r#"cases.share = [{ name = '[a_b%&#$~^\{}]--"<x>|é日µ', of = 500 }, { name = '*', of = 800 }]"#;

#[test]
fn overall_is_the_geometric_mean_with_an_interval_and_samples_say_where_they_belong() {
    let space = scripted(&format!(
        "{CASES}\nreplay = {{ replicas = 8, rounds = 16 }}\nenv.R = '{{{{replica}}}}'"
    ));
    let overall = space.json("out/results.json")["overall"][0].clone();
    let [estimate, low, high] =
        [&overall["estimate"], &overall["interval"][0], &overall["interval"][1]]
            .map(|it| it.as_f64().unwrap());
    assert!(low < 0.4_f64.sqrt() && 0.4_f64.sqrt() < high && high - low < 0.006, "{overall}");
    assert!((low..high).contains(&estimate) && overall["verdict"] == "better", "{overall}");
    space.oneknob(&["audit", "out"]).exits(0).says("wrong overall         rejected");

    let samples = space.oneknob(&["report", "out", "--format=samples-csv"]).exits(0).stdout;
    assert!(samples.starts_with(
        "case,benchmark,metric,unit,arm,round,position,sample,value,replica,knob.k,case.share\n"
    ));
    assert!(
        samples
            .lines()
            .any(|it| it.starts_with("most,,time,ns,on,15,") && it.ends_with(",8,b,most")),
        "{samples}"
    );
}

#[test]
fn the_mean_has_no_verdict_in_a_table_whose_rows_have_too_few_rounds_for_one() {
    let space = scripted(&format!("{CASES}\nreplay.rounds = 12"));
    assert_eq!(space.json("out/results.json")["overall"][0]["verdict"], "better");
    space.oneknob(&["report", "out"]).says("12 rounds give no interval").never_says("faster");
}

#[test]
fn a_sweep_shows_each_arms_mean_over_the_cases() {
    let space = Space::new();
    let study = r#"
        replay.rounds = 18
        cases.n = [1, 2]
        knobs.k = 100
        arms = { off = {}, on.sweep.k = [50, 200] }
        metrics.time.pattern = 'took (\S+) (\S+)'
        measure = { kind = "reported", format = "regex", boundary = "scripted", command = "echo took {{knob.k}} ns" }
    "#;
    let printed = space.run(study).exits(0).stdout;
    let (_, means) = printed.split_once("geometric mean").unwrap();
    assert!(
        means.contains("-50.0% to -50.0%  faster") && means.contains("+100.0%  slower"),
        "{means}"
    );
}

#[test]
fn the_size_of_a_steps_file_is_that_as_built_in_every_layout() {
    let space = Space::new();
    space.write(
        "src/main.c",
        "char table[SIZE] = {1}; int one() { return 1; } int main() { return table[1]; }",
    );
    let study = "sources.app.path = 'src'\nknobs.size = 10\narms = { a = {}, b.set.size = 50000 }\n\
                 steps.build = { source = 'app', command = 'cc -DSIZE={{knob.size}} main.c -o app', relink = true }\n\
                 replay = { replicas = 6, rounds = 12 }\nmetrics.size.size_of = '{{step.build}}/app'\n\
                 measure = { command = '{{step.build}}/app', metrics = ['size'] }";
    space.run(study).exits(0);
    let built = space.sh("wc -c out/steps/build/*/app | sort -n | head -2 | awk '{ print $1 }'");
    let results = space.json("out/results.json");
    let sizes = results["arms"].as_array().unwrap().iter().filter(|it| it["metric"] == "size");
    assert_eq!(
        String::from_iter(sizes.map(|it| format!("{}\n", it["max"].as_f64().unwrap()))),
        built
    );
    assert_eq!(results["comparisons"][0]["verdict"], "worse");
    space.oneknob(&["audit", "out"]).exits(0).says("wrong file size       rejected");
    let absent = "--set=metrics.size.size_of={{step.build}}/none";
    space.oneknob(&["run", "study.toml", "--out", "absent", absent]).exits(3).says("has no file");
    space
        .oneknob(&["check", "study.toml", "--set=metrics.size.size_of={{step.bild}}/app"])
        .exits(2)
        .says("build");
}

#[test]
fn a_note_or_a_file_managers_litter_is_no_forgery() {
    let space =
        crate::replication::first("500", "sources.in.path = 'cost'\nenv.IN = '{{source.in}}'");
    space.sh("echo Read me > out/README.md; for dir in out out/sources/in/*; do echo > $dir/.DS_Store; done");
    space.oneknob(&["audit", "out"]).exits(0).says("no part of its evidence: .DS_Store, README.md");
    space.oneknob(&["rerun", "out", "--out", "again"]).exits(0);
    space.oneknob(&["pack", "out", "--out", "pack"]).exits(0).says("No pack holds");
    space.oneknob(&["unpack", "pack", "--out", "copy"]).exits(0);
    let audit = space.oneknob(&["audit", "copy", "--format=json"]).exits(0).stdout;
    assert_eq!(serde_json::from_str::<serde_json::Value>(&audit).unwrap()["added"], json!(null));
    space.sh("cp out/README.md out/sources/in/*/");
    space.oneknob(&["audit", "out"]).exits(4).says("README.md was added");
    space.oneknob(&["report", "out", "--format=html"]).exits(0).never_says(">audit passed<");
}

#[test]
#[ignore = "needs pdflatex, pdftotext and Python"]
fn the_latex_compiles_and_the_svg_parses_whatever_the_names() {
    let space = scripted(&format!("{ODD_NAMES}\nreplay.rounds = 16"));
    space.oneknob(&["rerun", "out", "--out", "again"]).exits(0);
    space.oneknob(&["report", "again", "--out", "table.tex"]).exits(0);
    space.oneknob(&["report", "again", "--out", "plot.svg"]).exits(0);
    space.write(
        "paper.tex",
        r"\documentclass{article}\begin{document}\tiny\input{table}\end{document}",
    );
    space.write(
        "large.tex",
        r"\documentclass{article}\usepackage{graphicx}\begin{document}\Huge\input{table}\end{document}",
    );
    assert!(!space.sh("pdflatex -halt-on-error large").contains(r"Overfull \hbox"));
    let set = space
        .sh("pdflatex -halt-on-error paper > log || cat log >&2; pdftotext -layout paper.pdf -");
    assert!(set.contains("b%&#$") && set.contains("[U+65E5]") && set.contains("−50.0%"), "{set}");
    let read = "import xml.etree.ElementTree as E; t = E.parse('plot.svg').getroot(); \
                print(len(t.findall('{*}circle')), *t.itertext())";
    let drawn = space.sh(&format!("python3 -c \"{read}\""));
    assert!(drawn.starts_with("7 ") && drawn.contains("\"<x>|é日µ"), "{drawn}");
}

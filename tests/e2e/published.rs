//! Timings that the LuisaCompute authors published, fed through `reported`, give their figures.

use std::collections::{BTreeMap, BTreeSet};

use crate::scripted::assert_near;
use crate::support::{REPOSITORY, Space};

fn rows(name: &str) -> Vec<Vec<String>> {
    let path = std::path::Path::new(REPOSITORY).join("tests/data/published").join(name);
    let text = std::fs::read_to_string(path).unwrap();
    text.lines().skip(1).map(|line| line.split(',').map(str::to_owned).collect()).collect()
}

/// Runs six rounds, in which each visit reports the values of `(case, round, arm, value)` that fit it.
fn replay(samples: &[[&str; 4]], arms: &str, order: &str) -> serde_json::Value {
    let space = Space::new();
    let mut files = BTreeMap::<_, String>::new();
    for [case, round, arm, value] in samples {
        let line = format!("{{\"metric\": \"time\", \"value\": {value}}}\n");
        files.entry(format!("data/{case}/{arm}.{round}")).or_default().push_str(&line);
    }
    files.iter().for_each(|(path, lines)| space.write(path, lines));
    let cases = Vec::from_iter(samples.iter().map(|[case, ..]| case).collect::<BTreeSet<_>>());
    let script = |arm| {
        format!(
            "shell = 'cat {{{{source.data}}}}/{{{{case.c}}}}/{arm}.$ONEKNOB_ROUND > $ONEKNOB_READINGS'"
        )
    };
    let manifest = format!(
        "{}\n[sources.data]\npath = 'data'\n[cases]\nc = {cases:?}\n[metrics.time]\nunit = 'us'\n\
         [measure]\nkind = 'reported'\nboundary = 'published'\n{}\n[replay]\nrounds = 6\norder = {order}",
        arms.replace("@SCRIPT@", &script("inductor")),
        script("{{knob.arm}}")
    );
    space.run(&manifest).exits(0);
    space.json("out/results.json")
}

fn check(dataset: &str, results: &serde_json::Value) {
    let expected: Vec<_> =
        rows("expected.csv").into_iter().filter(|row| row[0] == dataset).collect();
    assert!(expected.len() >= 20);
    for row in expected {
        let (list, arm, against) = match row[2].split_once('/') {
            Some((arm, against)) => ("comparisons", arm, Some(against)),
            None => ("arms", row[2].as_str(), None),
        };
        let mut all = results[list].as_array().unwrap().iter();
        let found = all.find(|it| {
            it["case"] == row[1] && it["arm"] == arm && it["against"].as_str() == against
        });
        let field = match row[3].trim_end_matches("_6dp") {
            "median_us" => "median",
            "ratio_median" => "median_ratio",
            "ratio_min" => "min_ratio",
            "ratio_max" => "max_ratio",
            other => other,
        };
        let tolerance = if row[3].ends_with("_6dp") { 5e-7 } else { 0.0 };
        assert_near(&found.unwrap()[field], row[4].parse().unwrap(), tolerance);
    }
}

#[test]
fn samples_give_the_published_medians_ratios_ranges_and_wins() {
    let rows = rows("samples.csv");
    // The authors took the median of each visit, where oneknob takes the mean.
    let mut visits = BTreeMap::<_, Vec<f64>>::new();
    for row in &rows {
        visits.entry([0, 1, 3].map(|i| &*row[i])).or_default().push(row[5].parse().unwrap());
    }
    let median = |(visit, mut times): (_, Vec<f64>)| {
        times.sort_by(f64::total_cmp);
        (visit, times[(times.len() - 1) / 2].midpoint(times[times.len() / 2]).to_string())
    };
    let medians = Vec::from_iter(visits.into_iter().map(median));
    let samples = Vec::from_iter(
        medians.iter().map(|([case, round, arm], median)| [*case, round, arm, median]),
    );
    let arms = "[knobs]\narm = 'baseline'\n[arms.baseline]\n[arms.candidate]\nset.arm = 'candidate'\n\
                [arms.inductor]\nreference = true\n@SCRIPT@";
    check("samples", &replay(&samples, arms, "'all'"));
}

#[test]
fn round_ratios_give_the_published_summaries() {
    let rows = rows("round_ratios.csv");
    let both = rows
        .iter()
        .flat_map(|row| [[&*row[0], &row[1], "on", &row[3]], [&row[0], &row[1], "off", "1"]]);
    let arms = "[knobs]\narm = 'off'\n[arms.off]\n[arms.on]\nset.arm = 'on'";
    check("round_ratios", &replay(&both.collect::<Vec<_>>(), arms, "'mirrored'"));
}

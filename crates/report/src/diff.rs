//! Two cohorts side by side: for `diff`, and for the end of a rerun.

use anyhow::Result;
use oneknob_format::cohort::{MANIFEST, PLAN, to_json};
use oneknob_format::privacy::secrets;
use oneknob_format::records::{ArtifactRole, Replication};
use oneknob_format::text::count;
use serde_json::json;

use super::contrast::{self, Both, Contrast};
use super::screen::{DIM, Screen};
use super::table::Tone;
use super::words::{joined, some_of};
use super::{listing, replication};

/// How many things of each kind are listed, unless all are asked for.
const MOST: usize = 30;
const MOST_AFTER_RERUN: usize = 5;

/// Each with its title, its key in JSON, and whether what is identical gets a line for each thing.
fn sections(both: Both) -> Result<[(&'static str, &'static str, Contrast, bool); 8]> {
    Ok([
        ("Settings", "settings", contrast::settings(both), false),
        ("Sources", "sources", contrast::tasks(both, ArtifactRole::Source), true),
        ("Tools", "tools", contrast::tools(both), false),
        ("Packages and files outside", "outside", contrast::outside(both)?, false),
        ("Host", "host", contrast::host(both), false),
        ("Step results", "steps", contrast::tasks(both, ArtifactRole::Step), true),
        ("Outputs", "outputs", contrast::outputs(both)?, false),
        ("Verdicts", "verdicts", contrast::verdicts(both), true),
    ])
}

/// In `changes`, the first cohort stands as the parent.
pub fn diff_as_json(both: Both, changes: &[Replication]) -> Result<Vec<u8>> {
    let mut fields = json!({
        "cohorts": both.map(|sealed| sealed.id),
        "same_manifest": both[0].run.manifest_sha256 == both[1].run.manifest_sha256,
        "replication": changes,
    });
    for (_, key, Contrast { identical, different, only: [a, b] }, _) in sections(both)? {
        fields[key] = json!({ "identical": identical, "different": different, "only_in_a": a, "only_in_b": b });
    }
    to_json(&fields)
}

pub fn diff(both: Both, names: [&str; 2], changes: &[Replication], all: bool) -> Result<String> {
    let most = if all { usize::MAX } else { MOST };
    let mut screen = Screen::default();
    for ((letter, name), sealed) in ["A", "B"].into_iter().zip(names).zip(both) {
        let (id, started) = (sealed.id.short(), &sealed.provenance.started);
        let text = format!("{name} ({}, {started}, id {id})", sealed.plan.name);
        screen.fact(&format!("cohort {letter}"), &text, Tone::Plain);
    }
    if let Some(kinship) = kinship(both) {
        screen.line(0, kinship, DIM);
    }
    manifest(&mut screen, both, most)?;
    for (title, _, contrast, one_a_line) in sections(both)? {
        screen.heading(title, &counts(&contrast));
        let groups = [
            ("  different", &contrast.different),
            ("  only in A", &contrast.only[0]),
            ("  only in B", &contrast.only[1]),
        ];
        groups.into_iter().for_each(|(label, items)| screen.facts(label, items.clone(), most));
        if one_a_line {
            screen.facts("  identical", contrast.identical, most);
        } else if !contrast.identical.is_empty() {
            screen.fact("  identical", &some_of(&contrast.identical, most), Tone::Plain);
        }
    }
    let shared = Vec::from_iter(
        changes.iter().filter(|it| it.verdict.and(it.parent_verdict).is_some()).cloned(),
    );
    if let Some(mut table) = replication::of_two("Changes", ["A", "B"], &shared) {
        table.rows.truncate(most.saturating_mul(2));
        screen.plotted(&table, both[1].plan.analysis.margin);
        if shared.len() > most {
            screen.line(2, &format!("and {} more", shared.len() - most), DIM);
        }
    }
    screen.gap();
    screen.line(0, "Times are not compared: only arms that were timed together can be.", DIM);
    Ok(screen.finish())
}

fn kinship([a, b]: Both) -> Option<&'static str> {
    let signs = [
        (a.id == b.id, "A and B are the same cohort."),
        (b.plan.explains.as_ref().is_some_and(|it| it.cohort == a.id), "B explains A."),
        (a.plan.explains.as_ref().is_some_and(|it| it.cohort == b.id), "A explains B."),
        (b.provenance.parent == Some(a.id), "B is a rerun of A."),
        (a.provenance.parent == Some(b.id), "A is a rerun of B."),
    ];
    signs.into_iter().find_map(|(holds, text)| holds.then_some(text))
}

fn manifest(screen: &mut Screen, both: Both, most: usize) -> Result<()> {
    let [a, b] = both.map(|sealed| sealed.read(MANIFEST));
    let (a, b) = (a?.unwrap_or_default(), b?.unwrap_or_default());
    screen.heading("Manifest", if a == b { "identical" } else { "different" });
    for (sealed, manifest) in both.into_iter().zip([&a, &b]) {
        secrets::recall(&sealed.cohort.bytes(PLAN)?, manifest);
    }
    let (a, b) = (String::from_utf8_lossy(&a), String::from_utf8_lossy(&b));
    for line in listing::unified(&a, &b, 1, most.saturating_mul(2)) {
        screen.verbatim(2, &secrets::conceal(&line), listing::tone(&line).style());
    }
    Ok(())
}

fn counts(contrast: &Contrast) -> String {
    let counts = [
        (contrast.identical.len(), "identical"),
        (contrast.different.len(), "different"),
        (contrast.only[0].len(), "only in A"),
        (contrast.only[1].len(), "only in B"),
    ];
    let counts = counts.into_iter().filter(|(n, _)| *n > 0).map(|(n, what)| format!("{n} {what}"));
    if contrast.total() == 0 { "none".to_owned() } else { joined(counts) }
}

pub fn reproduction(both: Both) -> Result<String> {
    let mut screen = Screen::default();
    screen.heading("Reproduction", &format!("against cohort {}", both[0].id.short()));
    let [before, after] =
        both.map(|sealed| sealed.provenance.artifacts.get(PLAN).map(|a| a.sha256));
    match before == after {
        true => screen.fact("plan", "reproduced byte for byte", Tone::Good),
        false => screen.fact("plan", "changed by the deviations", Tone::Unsure),
    }
    let (mut tools, mut outside) = (contrast::tools(both), contrast::outside(both)?);
    // A parent that drew on a cache has used other things than its rerun, and not all that it does.
    if both[0].outside()?.is_some_and(|it| !it.gaps.is_empty()) {
        (tools.only, outside.only) = Default::default();
    }
    let has_fewer_cases = both[1].plan.cases.len() < both[0].plan.cases.len();
    let bytes = "reproduced byte for byte";
    let kinds = [
        ("sources", contrast::tasks(both, ArtifactRole::Source), "source", bytes),
        ("orders", contrast::orders(both)?, "case", bytes),
        ("step results", contrast::tasks(both, ArtifactRole::Step), "result", bytes),
        ("outputs", contrast::outputs(both)?, "verify visit", bytes),
        ("tools", tools, "file", "the same, byte for byte"),
        ("outside", outside, "part", "the same, byte for byte"),
    ];
    for (label, mut contrast, noun, same) in kinds {
        contrast.only[0].retain(|_| !has_fewer_cases);
        if contrast.total() == 0 {
            continue;
        }
        let all = count(contrast.total(), noun);
        if contrast.is_identical() {
            screen.fact(label, &format!("{same} ({all})"), Tone::Good);
            continue;
        }
        let missed = contrast.total() - contrast.identical.len();
        screen.fact(label, &format!("not reproduced in {missed} of {all}"), Tone::Unsure);
        let [lost, new] = contrast.only;
        let lost = lost.into_iter().map(|name| format!("{name}: not in the rerun"));
        let new = new.into_iter().map(|name| format!("{name}: only in the rerun"));
        screen.facts("", contrast.different.into_iter().chain(lost).chain(new), MOST_AFTER_RERUN);
    }
    screen.facts("host", contrast::host(both).different, MOST_AFTER_RERUN);
    Ok(screen.finish())
}

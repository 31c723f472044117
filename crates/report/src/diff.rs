//! Two cohorts side by side: for `diff`, and for the end of a rerun.

use anyhow::Result;
use oneknob_format::cohort::{MANIFEST, PLAN};
use oneknob_format::privacy::secrets;
use oneknob_format::records::ArtifactRole;
use oneknob_format::text::count;

use super::contrast::{self, Both, Contrast};
use super::listing;
use super::screen::{DIM, Screen};
use super::table::Tone;
use super::words::{joined, some_of};

/// How many things of each kind are listed, unless all are asked for.
const MOST: usize = 30;
const MOST_AFTER_RERUN: usize = 5;

pub fn diff(both: Both, names: [&str; 2], all: bool) -> Result<String> {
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
    let sections = [
        ("Settings", contrast::settings(both), false),
        ("Sources", contrast::tasks(both, ArtifactRole::Source), true),
        ("Tools", contrast::tools(both), false),
        ("Host", contrast::host(both), false),
        ("Step results", contrast::tasks(both, ArtifactRole::Step), true),
        ("Outputs", contrast::outputs(both)?, false),
        ("Verdicts", contrast::verdicts(both), true),
    ];
    for (title, contrast, one_a_line) in sections {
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
        false => screen.fact("plan", "not reproduced", Tone::Unsure),
    }
    let bytes = "reproduced byte for byte";
    let kinds = [
        ("sources", contrast::tasks(both, ArtifactRole::Source), "source", bytes),
        ("orders", contrast::orders(both)?, "case", bytes),
        ("step results", contrast::tasks(both, ArtifactRole::Step), "result", bytes),
        ("outputs", contrast::outputs(both)?, "verify visit", bytes),
        ("tools", contrast::tools(both), "file", "the same, byte for byte"),
        ("verdicts", contrast::verdicts(both), "comparison", "the same"),
    ];
    for (label, contrast, noun, same) in kinds.into_iter().filter(|kind| kind.1.total() > 0) {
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

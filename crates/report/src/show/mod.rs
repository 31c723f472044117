//! Provenance for a person: a cohort on one screen, the lineage of a file, or a command to paste.

mod entry;
mod lineage;
mod script;

pub use lineage::lineage;
pub use script::script;

use oneknob_format::records::{ExecutorKind, Fingerprint, TaskStatus, Verdict};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::count;

use super::screen::Screen;
use super::words::{self, joined, some_of};
use super::{failures, table, view};

/// The lines that one fact may take on the one screen.
const MOST: usize = 5;

pub fn overview(sealed: &Sealed) -> String {
    let Sealed { plan, results, .. } = sealed;
    let mut screen = Screen::default();
    screen.heading(&plan.name, plan.question.as_deref().unwrap_or_default());
    screen.gap();
    let pairs = plan.pairs.iter().map(|pair| {
        format!("{} against {}: {}", pair.arm, pair.against, table::difference(sealed, pair))
    });
    screen.facts("arms", pairs, MOST);
    screen.facts("cases", [some_of(plan.cases.iter().map(|case| &case.id), 2 * MOST)], 1);
    provenance(sealed, MOST)
        .into_iter()
        .for_each(|(label, texts)| screen.facts(label, texts, MOST));
    screen.gap();
    let judged = results.comparisons.iter().filter(|row| row.verdict != Verdict::Failed);
    let verdicts = words::tally(judged.map(|row| row.verdict));
    let counts = [(results.failures.len(), "failure"), (results.warnings.len(), "warning")];
    let counts = counts.into_iter().filter(|(n, _)| *n > 0).map(|(n, noun)| count(n, noun));
    let missing = failures::in_a_line(sealed).unwrap_or_default();
    let parts = [results.status.to_string(), verdicts, joined(counts), missing];
    let parts: Vec<String> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    screen.facts("outcome", [parts.join("; ")], 1);
    if let Some(answer) = crate::answer::of_rerun(sealed) {
        screen.fact("replication", &format!("{}{}", answer.lead, answer.rest), answer.tone);
    }
    let facts = view::facts(sealed, crate::advice::Advice::of(sealed));
    facts.iter().for_each(|fact| screen.fact(fact.label, &fact.text, fact.tone));
    screen.finish()
}

/// From what, with what, where and when the cohort was made. Of its packages, `most` are named.
pub fn provenance(sealed: &Sealed, most: usize) -> Vec<(&'static str, Vec<String>)> {
    let provenance = &sealed.provenance;
    let sources = provenance.sources.iter().map(|s| format!("{}: {}", s.name, words::source(s)));
    let (libraries, mut programs): (Vec<_>, Vec<_>) =
        provenance.tools.iter().partition(|t| t.library);
    // The nodes of a cluster mostly have the same ones.
    programs.dedup_by_key(|tool| (&tool.path, tool.sha256));
    programs.sort_by_key(|tool| tool.name.is_none());
    let names = libraries.iter().filter_map(|library| library.path.rsplit('/').next());
    let names = std::collections::BTreeSet::from_iter(names);
    let libraries = (!libraries.is_empty()).then(|| some_of(names, MOST));
    let nodes = provenance.nodes.iter().map(|node| &node.name);
    let cluster = (provenance.executor != ExecutorKind::Local)
        .then(|| format!("{}, on {}", provenance.executor, some_of(nodes, 2 * MOST)));
    let runner = format!("{} {}", provenance.runner.name, provenance.runner.version);
    let software = |(arm, software): (&String, &oneknob_format::records::Software)| {
        let versions = software.iter().map(|(name, version)| format!("{name} {version}"));
        format!("{arm}: {}", words::joined(versions))
    };
    let explained = sealed.plan.explains.as_ref().map(|explains| explains.cohort);
    let reran = provenance.parent.filter(|id| Some(*id) != explained);
    let facts = [
        ("sources", sources.collect()),
        ("tools", programs.into_iter().map(|of| tool(of, &provenance.tools)).collect()),
        ("libraries", Vec::from_iter(libraries)),
        ("outside", crate::outside::facts(sealed, most)),
        ("host", vec![words::host(&provenance.host)]),
        ("software", provenance.software.iter().map(software).collect()),
        ("cluster", Vec::from_iter(cluster)),
        ("run", vec![format!("{} to {}, by {runner}", provenance.started, provenance.finished)]),
        ("rerun of", Vec::from_iter(reran.map(|id| id.to_string()))),
        ("explains", Vec::from_iter(explained.map(|id| id.to_string()))),
        ("contents", vec![contents(sealed)]),
    ];
    facts.into_iter().filter(|(_, texts)| !texts.is_empty()).collect()
}

fn tool(of: &Fingerprint, all: &[Fingerprint]) -> String {
    let differs = all.iter().any(|other| other.path == of.path && other.sha256 != of.sha256);
    let name = of.name.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
    let details = [
        Some(format!("{name}{}", of.path)),
        Some(format!("sha256 {}", of.sha256.short())),
        of.version.as_deref().map(|version| words::first_line(version).to_owned()),
        of.node.as_ref().filter(|_| differs).map(|node| format!("on {node}")),
    ];
    joined(details.into_iter().flatten())
}

fn contents(sealed: &Sealed) -> String {
    let (receipts, artifacts) = (Vec::from_iter(sealed.receipts()), &sealed.provenance.artifacts);
    let notable = [
        (receipts.iter().filter(|receipt| receipt.status == TaskStatus::Failed).count(), "failed"),
        (sealed.plan.tasks.len().saturating_sub(receipts.len()), "not run"),
        (receipts.iter().filter(|receipt| receipt.reused_from.is_some()).count(), "reused"),
        (receipts.iter().filter(|it| it.from_cache.is_some()).count(), "from the cache"),
    ];
    let notable = notable.into_iter().filter(|(n, _)| *n > 0).map(|(n, how)| format!("{n} {how}"));
    let tasks = joined([count(sealed.plan.tasks.len(), "task")].into_iter().chain(notable));
    let bytes = artifacts.values().fold(0u64, |sum, artifact| sum.saturating_add(artifact.bytes));
    format!("{tasks}; {} of {}", count(artifacts.len(), "file"), words::bytes(bytes))
}

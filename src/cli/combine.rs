//! `oneknob combine`.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

use anyhow::Result;
use oneknob_format::cohort::Cohort;
use oneknob_format::error::{Code, refuse};
use oneknob_format::records::{Agreement, Comparison, portable_keys};
use oneknob_format::sealed::Sealed;
use oneknob_report::combined::{Combined, CombinedRow};
use oneknob_study::analysis::replication;

use super::report::{Output, Subject};

/// Show several cohorts of one study together, and say where they disagree
#[derive(clap::Args)]
#[command(mut_arg("format", |format| format.hide_possible_values(true)), after_help = "Examples:
  oneknob combine runs/laptop runs/server runs/arm
  oneknob combine runs/laptop runs/server --out hosts.svg

The formats are text, markdown, html, json, svg and latex.")]
pub struct Args {
    /// The directories of two sealed cohorts or more
    #[arg(required = true, num_args = 2..)]
    cohorts: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args) -> Result<Code> {
    let open = |path: &PathBuf| {
        let cohort = Cohort::open(path)?;
        super::audit::demand_sound(&cohort, path, "combined")?;
        Ok((path.to_string_lossy().into_owned(), Sealed::open(&cohort)?))
    };
    let opened = args.cohorts.iter().map(open).collect::<Result<Vec<_>>>()?;
    let cohorts = Vec::from_iter(opened.iter().map(|(path, sealed)| (&**path, sealed)));
    check_kinship(&cohorts)?;
    let margin = cohorts[0].1.plan.analysis.margin;
    let rows = rows(&cohorts, margin);
    if rows.iter().all(|row| row.each.iter().flatten().count() < 2) {
        refuse!("no two of these cohorts have a comparison in common"; help: "name cohorts of the same cases and arms");
    }
    args.output.write(&Subject::Combined(Combined { cohorts, rows, margin }))
}

/// Cohorts are of one study if they have one manifest, or the same arms on the same sources.
fn check_kinship(cohorts: &[(&str, &Sealed)]) -> Result<()> {
    let (first_path, first) = cohorts[0];
    let trees = |it: &Sealed| BTreeSet::from_iter(it.provenance.sources.iter().map(|it| it.sha256));
    let mut seen = HashMap::new();
    for (path, sealed) in cohorts {
        if let Some(twin) = seen.insert(sealed.id, path) {
            refuse!("{twin} and {path} are the same cohort"; help: "name it once");
        }
        let is_alike = sealed.plan.arms == first.plan.arms
            && !trees(first).is_empty()
            && trees(sealed) == trees(first);
        if sealed.run.manifest_sha256 != first.run.manifest_sha256 && !is_alike {
            refuse!(
                "{path} is not of the same study as {first_path}";
                help: "name runs of one manifest, or a cohort and its reruns; `oneknob diff` compares any two"
            );
        }
    }
    Ok(())
}

fn rows<'a>(cohorts: &[(&str, &'a Sealed)], margin: f64) -> Vec<CombinedRow<'a>> {
    let all = || cohorts.iter().map(|(_, sealed)| portable_keys(&sealed.results.comparisons));
    let by_key: Vec<HashMap<_, _>> = all().map(HashMap::from_iter).collect();
    let mut seen = HashSet::new();
    let row = |(key, named): (_, &'a Comparison)| {
        let each = Vec::from_iter(by_key.iter().map(|rows| rows.get(&key).copied()));
        let pairs = (0..each.len()).flat_map(|a| (a + 1..each.len()).map(move |b| [a, b]));
        let outcomes = Vec::from_iter(pairs.map(|[a, b]| {
            let outcome = each[a].zip(each[b]).map(|(a, b)| replication::outcome(a, b, margin));
            ([a, b], outcome.unwrap_or(Agreement::Undecided))
        }));
        let differing = outcomes.iter().filter(|it| it.1.differs()).map(|it| it.0).collect();
        CombinedRow {
            named,
            each,
            differing,
            agree: Agreement::of_all(outcomes.iter().map(|it| it.1)),
        }
    };
    all().flatten().filter(|it| seen.insert(it.0)).map(row).collect()
}

//! The samples and the long lists, as JSON for the page's scripts.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};

use anyhow::Result;
use oneknob_format::records::{Artifact, Comparison, Receipt, Series, Task};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{plain, quantity, unit_for};
use serde::Serialize;

use super::lineage::Lineage;
use crate::functions::unit_shown;
use crate::series::{self, Catalog};
use crate::{table, words};

#[derive(Serialize)]
struct Data<'a> {
    arms: Vec<String>,
    /// The numbers of the arms, with those of a sweep or a grid in the order written.
    order: Vec<usize>,
    /// What a replica is called.
    replica: &'static str,
    plots: &'a [Plot],
    lineage: Lineage,
    /// Each list starts with its head.
    values: Vec<Vec<String>>,
    tasks: Vec<Vec<String>>,
    artifacts: Vec<Vec<String>>,
}

/// One compared series of one case. A case that was not timed has one with no samples, so that its
/// commands can be chosen too.
#[derive(Serialize)]
struct Plot {
    /// No other has it, since it stands in the page's address.
    label: String,
    /// Its place in the plan.
    case: usize,
    /// The unit that suits the values, and how many of it one of theirs is.
    unit: String,
    scale: f64,
    /// The arm, round, value and replica (or 0) of each sample, in the order taken.
    samples: Vec<(usize, u32, f64, u32)>,
}

pub struct Plots<'a> {
    all: Vec<Plot>,
    /// By case, benchmark and metric.
    places: HashMap<(&'a str, Option<String>, String), usize>,
    arms: HashMap<&'a str, usize>,
}

pub fn write(sealed: &Sealed, plots: &Plots, out: &mut dyn Write) -> Result<()> {
    let values = table::values(sealed);
    let values = values.iter().flat_map(|table| [&table.head].into_iter().chain(&table.rows));
    let written = sealed.plan.groups.iter().flat_map(|group| group.arms.iter().skip(1));
    let places: HashMap<_, usize> = written.zip(0..).collect();
    let mut order = Vec::from_iter(0..sealed.plan.arms.len());
    order.sort_by_key(|&arm| places.get(&sealed.plan.arms[arm].name));
    let data = Data {
        arms: inert(sealed.plan.arms.iter().map(|arm| &arm.name)),
        order,
        replica: words::replica(&sealed.plan),
        plots: &plots.all,
        lineage: Lineage::of(sealed),
        values: values.map(|row| inert(row.cells())).collect(),
        tasks: tasks(sealed),
        artifacts: artifacts(sealed),
    };
    Ok(serde_json::to_writer(InScript(out), &data).map_err(io::Error::from)?)
}

/// Passes JSON on with no `<` in it, so that no string can end the element that holds it.
struct InScript<'a>(&'a mut dyn Write);

impl Write for InScript<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match memchr::memchr(b'<', bytes) {
            Some(0) => self.0.write_all(b"\\u003c").map(|()| 1),
            at => self.0.write(&bytes[..at.unwrap_or(bytes.len())]),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn inert(cells: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    cells.into_iter().map(|cell| plain(cell.as_ref()).into_owned()).collect()
}

impl<'a> Plots<'a> {
    pub fn of(sealed: &'a Sealed) -> Result<Plots<'a>> {
        let catalog = Catalog::of(sealed)?;
        let compared = |case: &str| catalog.of_case(case).iter().filter(|series| series.compared);
        let arms: HashMap<_, _> = sealed.plan.arms.iter().map(|arm| &*arm.name).zip(0..).collect();
        let mut taken: HashMap<String, Vec<Vec<_>>> = HashMap::new();
        sealed.timed_visits(|visit| {
            let Some(&arm) = arms.get(&*visit.arm) else { return Ok(()) };
            let lists = taken.entry(visit.case.to_string()).or_default();
            lists.resize_with(compared(&visit.case).count(), Vec::new);
            for (series, list) in compared(&visit.case).zip(lists) {
                let samples = series::samples(visit, series).unwrap_or_default();
                let replica = visit.replica.unwrap_or(0);
                list.extend(samples.iter().map(|&value| (arm, visit.round, value, replica)));
            }
            Ok(())
        })?;
        let (mut all, mut places) = (Vec::new(), HashMap::new());
        for (index, case) in sealed.plan.cases.iter().enumerate() {
            let mut lists = taken.remove(&case.id).unwrap_or_default().into_iter();
            let before = all.len();
            for series in compared(&case.id) {
                let key = (&*case.id, series.benchmark.clone(), series.metric.clone());
                places.insert(key, all.len());
                all.push(Plot::new(index, &case.id, series, lists.next().unwrap_or_default()));
            }
            if all.len() == before {
                let (label, unit) = (plain(&case.id).into_owned(), String::new());
                all.push(Plot { label, case: index, unit, scale: 1.0, samples: Vec::new() });
            }
        }
        let mut labels = HashSet::new();
        for plot in &mut all {
            while !labels.insert(plot.label.clone()) {
                plot.label.push('′');
            }
        }
        Ok(Plots { all, places, arms })
    }

    /// The numbers of a comparison's plot, of its base and of its arm.
    pub fn place_of(&self, row: &Comparison) -> Option<[usize; 3]> {
        let plot = self.places.get(&(&*row.case, row.benchmark.clone(), row.metric.to_string()))?;
        Some([*plot, *self.arms.get(&*row.against)?, *self.arms.get(&*row.arm)?])
    }
}

impl Plot {
    fn new(case: usize, id: &str, series: &Series, samples: Vec<(usize, u32, f64, u32)>) -> Plot {
        let subject = words::subject(id, series.benchmark.as_deref());
        let label = plain(&format!("{subject} ({})", series.metric)).into_owned();
        // In a larger unit, the last digit of an exact value would not show.
        let (scale, unit) = match samples.get(samples.len() / 2) {
            Some(&(_, _, typical, _)) if !series.exact => {
                unit_for(typical, unit_shown(&series.unit))
            }
            _ => (1.0, series.unit.as_str()),
        };
        Plot { label, case, unit: plain(unit).into_owned(), scale, samples }
    }
}

fn tasks(sealed: &Sealed) -> Vec<Vec<String>> {
    let receipts: HashMap<_, _> = sealed.receipts().map(|r| (&r.id, r)).collect();
    let row = |task: &Task| {
        let receipt: Option<&Receipt> = receipts.get(&task.id).copied();
        let elapsed = receipt.map(|receipt| quantity(receipt.elapsed_ns as f64, "ns"));
        let (settings, outcome) = (words::settings(&task.bindings), words::outcome(receipt));
        inert([task.id.as_str(), &settings, &outcome, &elapsed.unwrap_or_default()])
    };
    let head = inert(["task", "for", "outcome", "time"]);
    [head].into_iter().chain(sealed.plan.tasks.iter().map(row)).collect()
}

fn artifacts(sealed: &Sealed) -> Vec<Vec<String>> {
    let row = |(path, artifact): (&String, &Artifact)| {
        let link = artifact.link.as_ref().map(|target| format!("{path} → {target}"));
        let gone = if sealed.lacks(path) { ", left out" } else { "" };
        let (role, size) = (format!("{}{gone}", artifact.role), words::bytes(artifact.bytes));
        inert([link.as_ref().unwrap_or(path), &role, &size, &artifact.sha256.to_string()])
    };
    let head = inert(["path", "role", "size", "SHA-256"]);
    [head].into_iter().chain(sealed.provenance.artifacts.iter().map(row)).collect()
}

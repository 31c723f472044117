//! Gathering an adapter's numbers into series, in the units that the manifest asks for.

use std::collections::BTreeMap;
use std::path::Path;

use oneknob_format::error::error;
use oneknob_format::records::{
    Better, Caution, Described, Metric, MetricOrigin, Reading, RoundTrip, WarningKind,
};
use oneknob_format::text::quote;
use oneknob_format::{counters, units};

use super::{Readings, Result, log};
use crate::readings::file;

/// The most samples and round trips that one run of a command may report.
pub const MAX_READINGS: usize = 5_000_000;
/// The most pairs of a benchmark and a metric.
pub const MAX_SERIES: usize = 100_000;
const MAX_CAUTIONS: usize = 10;

/// A metric as a harness reports it.
#[derive(Clone, Copy)]
pub struct Column<'a> {
    pub metric: &'a str,
    /// Empty if the harness does not say.
    pub unit: &'a str,
    /// The metric's name gives its unit away, so the values stay in it unless another is declared.
    pub keep_unit: bool,
    pub main: bool,
}

impl<'a> Column<'a> {
    pub fn new(metric: &'a str, unit: &'a str) -> Self {
        Column { metric, unit, keep_unit: false, main: metric == "time" }
    }

    pub fn time(unit: &'a str) -> Self {
        Column::new("time", unit)
    }
}

pub struct Collector<'a> {
    pub metrics: &'a BTreeMap<String, Metric>,
    /// Off only to read again what the first rules read: they pooled or numbered benchmarks of one
    /// name, and passed over what they could not place.
    pub strict: bool,
    /// From the third rules on, the mean of a series is its total time over its calls.
    pub gives_means: bool,
    readings: Readings,
    /// The directions that the harness states, as against those guessed from a unit.
    stated: BTreeMap<String, Better>,
    count: usize,
    series: usize,
}

impl<'a> Collector<'a> {
    pub fn new(metrics: &'a BTreeMap<String, Metric>, rules: u32) -> Self {
        let (readings, stated) = Default::default();
        let (strict, gives_means) = (rules >= 2, rules >= 3);
        Collector { metrics, strict, gives_means, readings, stated, count: 0, series: 0 }
    }

    /// Takes a sample that the harness reports under a name of its own choosing.
    pub fn report(&mut self, benchmark: Option<&str>, column: Column, value: f64) -> Result<()> {
        self.check_reportable(column.metric)?;
        self.add(benchmark, column, value)
    }

    pub fn add(&mut self, benchmark: Option<&str>, column: Column, value: f64) -> Result<()> {
        self.count_one()?;
        if !self.readings.units.contains_key(column.metric) {
            self.readings.units.insert(column.metric.to_owned(), self.describe(column));
        }
        let value = self.convert(column, value)?;
        let samples = match benchmark {
            Some(name) => entry(&mut self.readings.benchmarks, name),
            None => &mut self.readings.samples,
        };
        let series = entry(samples, column.metric);
        self.series += usize::from(series.is_empty());
        series.push(value);
        if self.series > MAX_SERIES {
            return Err(error!(
                "more than {MAX_SERIES} benchmarks and metrics, which is the limit for one run";
                help: "split the benchmarks into cases"
            ));
        }
        Ok(())
    }

    /// Keeps a pair of counter values. It becomes a sample once all round trips are known.
    pub fn pair(&mut self, metric: &str, reading: Reading) -> Result<()> {
        self.check_reportable(metric)?;
        entry(&mut self.readings.pairs, metric).push(reading);
        Ok(())
    }

    pub fn round_trip(&mut self, trip: RoundTrip) -> Result<()> {
        self.readings.round_trips.push(trip);
        self.count_one()
    }

    pub fn state_direction(&mut self, metric: &str, better: Better) {
        self.stated.insert(metric.to_owned(), better);
    }

    pub fn has(&self, benchmark: &str) -> bool {
        self.readings.benchmarks.contains_key(benchmark)
    }

    /// Notes a benchmark that has no time, with the reason.
    pub fn leave_out(&mut self, what: &str) {
        self.caution(WarningKind::LeftOut, format!("did not time {what}"));
    }

    /// Every visit's record repeats these, so only the first few are kept.
    pub fn caution(&mut self, kind: WarningKind, message: String) {
        let alike = self.readings.cautions.iter().filter(|it| it.kind == kind);
        let is_full = alike.count() >= kind.most_kept(MAX_CAUTIONS);
        let message = if is_full { "has more warnings of this kind".to_owned() } else { message };
        self.readings.cautions.insert(Caution::new(kind, message));
    }

    /// Notes a metric that the harness still reports, though with no usable value this time.
    pub fn leave_empty(&mut self, benchmark: &str, metric: &str) {
        if self.strict {
            entry(entry(&mut self.readings.benchmarks, benchmark), metric);
        }
    }

    /// A file of a harness's own text.
    pub fn text_of(&self, file: &Path) -> Result<String> {
        let bytes = file::load(file)?;
        Ok(if self.strict {
            log::uncoloured(&bytes)
        } else {
            String::from_utf8_lossy(&bytes).into()
        })
    }

    pub fn finish(mut self) -> Result<Readings> {
        self.resolve_pairs()?;
        let none_is_main = !self.readings.units.values().any(|described| described.main);
        for (name, described) in &mut self.readings.units {
            described.main |= none_is_main;
            let stated = self.stated.get(name).copied();
            described.better = match (self.metrics.get(name).map(|metric| metric.better), stated) {
                // `lower` is also what a declaration without `better` says, so it may be an oversight.
                (Some(Better::Lower), Some(Better::Higher)) => {
                    return Err(error!(
                        "more of {} is better, says the harness, but its declaration says less",
                        quote(name);
                        help: "add `better = \"higher\"` to the metric"
                    ));
                }
                (declared, stated) => declared.or(stated).unwrap_or(described.better),
            };
        }
        Ok(self.readings)
    }

    fn resolve_pairs(&mut self) -> Result<()> {
        let offsets = counters::offsets(&self.readings.round_trips)?;
        let pairs = std::mem::take(&mut self.readings.pairs);
        let undeclared = Metric::default();
        for (name, readings) in &pairs {
            if self.readings.units.contains_key(name) {
                return Err(error!(
                    "{} has both values and pairs of readings",
                    quote(name);
                    help: "report it in one way"
                ));
            }
            let metric = self.metrics.get(name).unwrap_or(&undeclared);
            for reading in readings {
                let value = counters::sample(name, metric, reading, &offsets)?;
                self.add(reading.benchmark.as_deref(), Column::new(name, ""), value)?;
            }
        }
        self.readings.pairs = pairs;
        Ok(())
    }

    fn describe(&self, column: Column) -> Described {
        let unit = match self.metrics.get(column.metric) {
            Some(metric) if !metric.unit.is_empty() => metric.unit.clone(),
            _ if column.keep_unit => column.unit.to_owned(),
            _ => units::standard(column.unit),
        };
        let better = if units::is_rate(&unit) { Better::Higher } else { Better::Lower };
        Described { unit, better, main: column.main }
    }

    fn convert(&self, column: Column, value: f64) -> Result<f64> {
        let kept = self.readings.units[column.metric].unit.as_str();
        let declared = || self.metrics.get(column.metric).is_some_and(|it| !it.unit.is_empty());
        let unit = if column.unit.is_empty() && declared() { kept } else { column.unit };
        let shown = |unit: &str| if unit.is_empty() { "no unit".to_owned() } else { quote(unit) };
        match units::convert(value, unit, kept) {
            Some(value) if value.is_finite() => Ok(value),
            Some(_) => Err(error!("{value:e} is out of range for {}", quote(column.metric))),
            None => Err(error!(
                "{} is kept in {}, and a reading in {} does not convert to that",
                quote(column.metric),
                shown(kept),
                shown(unit);
                help: "report the metric in one unit, and declare that as its `unit`"
            )),
        }
    }

    fn check_reportable(&self, metric: &str) -> Result<()> {
        match self.metrics.get(metric).map(|metric| &metric.from) {
            _ if metric.is_empty() => Err("a metric needs a name".into()),
            None | Some(MetricOrigin::Reported) => Ok(()),
            Some(_) => Err(error!(
                "oneknob takes {} itself, so the command cannot report it",
                quote(metric);
                help: "give the command's metric another name"
            )),
        }
    }

    fn count_one(&mut self) -> Result<()> {
        self.count += 1;
        check_count(self.count)
    }
}

pub fn check_count(readings: usize) -> Result<()> {
    if readings > MAX_READINGS {
        return Err(error!(
            "more than {MAX_READINGS} readings, which is the limit for one run";
            help: "report fewer; more rounds sharpen a verdict, and more samples do not"
        ));
    }
    Ok(())
}

/// Like `BTreeMap::entry`, without making a key for every sample.
fn entry<'m, T: Default>(map: &'m mut BTreeMap<String, T>, key: &str) -> &'m mut T {
    if !map.contains_key(key) {
        map.insert(key.to_owned(), T::default());
    }
    map.get_mut(key).expect("it was just inserted")
}

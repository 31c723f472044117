//! What the samples of a visit mean: the unit and direction that the schedule gives each series.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use oneknob_format::cohort::SCHEDULE;
use oneknob_format::records::{Schedule, Series, Visit};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::nanoseconds_in;

pub struct Catalog {
    by_case: HashMap<String, Vec<Series>>,
    /// The metric that other tools should take for "the time".
    main_time: Option<String>,
}

impl Catalog {
    pub fn of(sealed: &Sealed) -> Result<Catalog> {
        let cases = sealed.cohort.read::<Schedule>(SCHEDULE)?.cases;
        let times = cases.iter().flat_map(|case| case.series.iter());
        let times =
            times.filter(|series| series.compared && nanoseconds_in(&series.unit).is_some());
        let times: Vec<&String> = times.map(|series| &series.metric).collect();
        let known: HashSet<&String> = times.iter().copied().collect();
        let listed = sealed.plan.measure.metrics.iter().filter(|metric| known.contains(metric));
        let main_time = listed.min_by_key(|metric| *metric != "wall").or(times.first().copied());
        let main_time = main_time.cloned();
        let by_case = cases.into_iter().map(|case| (case.case, case.series)).collect();
        Ok(Catalog { by_case, main_time })
    }

    pub fn of_case(&self, case: &str) -> &[Series] {
        self.by_case.get(case).map_or(&[], |series| series)
    }

    pub fn in_visit<'a>(
        &'a self,
        visit: &'a Visit,
    ) -> impl Iterator<Item = (&'a Series, &'a [f64])> {
        self.of_case(&visit.case)
            .iter()
            .filter_map(|series| Some((series, samples(visit, series)?)))
    }

    pub fn is_main_time(&self, metric: &str) -> bool {
        self.main_time.as_deref() == Some(metric)
    }
}

/// A visit's samples of a series, if it has any.
pub fn samples<'a>(visit: &'a Visit, series: &Series) -> Option<&'a [f64]> {
    let by_metric = match &series.benchmark {
        None => &visit.samples,
        Some(benchmark) => visit.benchmarks.get(benchmark)?,
    };
    by_metric.get(&series.metric).map(Vec::as_slice).filter(|samples| !samples.is_empty())
}

//! One series of a case, as far as a look has seen it.

use oneknob_format::records::{Better, Look, Series};

use super::case_visits::CaseVisits;

/// One series of a case at a look, and how many intervals share that look's error rate.
#[derive(Clone, Copy)]
pub struct SeriesView<'c> {
    pub course: &'c CaseVisits<'c>,
    pub index: usize,
    pub look: Option<Look>,
    pub m: u64,
}

impl<'c> SeriesView<'c> {
    pub fn series(&self) -> &'c Series {
        &self.course.schedule.series[self.index]
    }

    /// An arm's value in each round up to the look.
    pub fn values(&self, arm: &str) -> &'c [f64] {
        let all = self.course.values(self.index, arm);
        &all[..all.len().min(self.look.map_or(0, |look| look.rounds as usize))]
    }

    /// 1 where a rise is a loss, and else -1.
    pub fn sign(&self) -> f64 {
        if self.series().better == Better::Lower { 1.0 } else { -1.0 }
    }
}

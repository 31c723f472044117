//! What a row of a table shows on its axis.

use oneknob_format::records::Comparison;

#[derive(Clone, Copy)]
pub struct Mark {
    pub estimate: f64,
    pub extent: [f64; 2],
    /// The extent is a confidence interval, and not the range over the rounds.
    pub is_interval: bool,
}

impl Mark {
    pub fn new(estimate: Option<f64>, interval: Option<[f64; 2]>) -> Option<Mark> {
        let (estimate, is_interval) = (estimate?, interval.is_some());
        let extent = interval.unwrap_or([estimate; 2]);
        let is_ratio = |ratio: &f64| ratio.is_normal() && *ratio > 0.0;
        (extent.iter().all(is_ratio) && is_ratio(&estimate)).then_some(Mark {
            estimate,
            extent,
            is_interval,
        })
    }

    pub fn of(row: &Comparison) -> Option<Mark> {
        let extent = row.change_interval().or_else(|| Some([row.min_ratio?, row.max_ratio?]))?;
        let mark = Mark::new(row.change().or(row.median_ratio), Some(extent))?;
        Some(Mark { is_interval: row.interval.is_some(), ..mark })
    }
}

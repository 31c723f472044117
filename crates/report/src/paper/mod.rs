//! A cohort's tables for a paper: as a plot in SVG, and as LaTeX.

pub mod latex;
pub mod svg;

use oneknob_format::sealed::Sealed;

use crate::table::Table;
use crate::view::View;

/// Gives `write` the lines that no figure of this cohort may be shown without, and its tables.
pub fn with_tables<T>(sealed: &Sealed, write: impl FnOnce(&[&str], &[&Table]) -> T) -> T {
    let view = View::of(sealed);
    let cautions = [
        (!sealed.audit.passed, "The audit failed, so trust none of these figures"),
        (!sealed.results.failures.is_empty(), "The run failed, so some figures are missing"),
    ];
    let cautions = Vec::from_iter(cautions.into_iter().filter(|it| it.0).map(|it| it.1));
    write(&cautions, &Vec::from_iter(view.replication.iter().chain(&view.comparisons)))
}

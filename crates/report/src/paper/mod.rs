//! A cohort's tables for a paper: as a plot in SVG, and as LaTeX.

pub mod latex;
pub mod svg;

use oneknob_format::sealed::Sealed;

use crate::table::{Row, Table};
use crate::view::View;

/// Gives `write` the lines that no figure of this cohort may be shown without, and its tables.
pub fn with_tables<T>(sealed: &Sealed, write: impl FnOnce(&[&str], &[&Table]) -> T) -> T {
    let view = View::of(sealed);
    let cautions = [
        (!sealed.audit.passed, "The audit failed, so trust none of these figures"),
        (!sealed.results.failures.is_empty(), "The run failed, so some figures are missing"),
        (
            !sealed.results.downgrades.is_empty(),
            "The run is not qualified, so its figures are only diagnostic",
        ),
    ];
    let cautions = Vec::from_iter(cautions.into_iter().filter(|it| it.0).map(|it| it.1));
    write(
        &cautions,
        &Vec::from_iter(view.replication.iter().chain(&view.comparisons).chain(&view.folded)),
    )
}

/// A row's label. One that would crowd out the figures loses its first parts, if the rest still tells
/// it from all others.
fn label(row: &Row, table: &Table) -> String {
    const LONGEST: usize = 48;
    let whole = &row.label;
    let starts = whole.match_indices([':', '/', '.', '>']).map(|(at, _)| at + 1);
    let mut tails = starts.map(|at| &whole[at..]).filter(|tail| !tail.starts_with(':'));
    let is_own =
        |tail: &&str| table.rows.iter().all(|it| it.label == *whole || !it.label.ends_with(tail));
    match tails
        .find(|tail| tail.chars().count() < LONGEST)
        .filter(|tail| tail.len() > 8)
        .filter(is_own)
    {
        Some(tail) if whole.chars().count() > LONGEST => format!("…{tail}"),
        _ => whole.clone(),
    }
}

#[test]
fn a_long_label_keeps_an_end_that_no_other_has() {
    let class = "tests/test_serialisation_of_documents.py::TestParser";
    let names = [
        format!("{class}::test_arrays"),
        format!("{class}A::test_strings"),
        format!("{class}B{0}::test_strings", "b".repeat(30)),
        "a/short/name".to_owned(),
    ];
    let rows = Vec::from_iter(names.iter().map(|name| Row::new(name, [], "")));
    let head = Row::new("", [], "");
    let table = Table {
        title: String::new(),
        about: String::new(),
        head,
        rows,
        totals: Vec::new(),
        notes: Vec::new(),
    };
    let labels = Vec::from_iter(table.rows.iter().map(|row| label(row, &table)));
    assert_eq!(
        labels,
        ["…py::TestParser::test_arrays", "…py::TestParserA::test_strings", &names[2], &names[3]]
    );
}

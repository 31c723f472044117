//! Every harness that oneknob drives.

mod asv;
mod catch2;
mod codspeed;
mod criterion;
mod divan;
mod go;
mod google;
mod jmh;
mod libtest;
mod pytest;
mod vitest;

use oneknob_format::records::Format;

use crate::interface::Harness;
use crate::readings::{self, Parser};

/// Where a project has benchmarks of several, the first is taken.
pub const ALL: &[&dyn Harness] = &[
    &criterion::Criterion,
    &libtest::Libtest,
    &go::Go,
    &codspeed::PytestCodspeed,
    &pytest::PytestBenchmark,
    &google::GoogleBenchmark,
    &divan::Divan,
    &asv::Asv,
    &jmh::Jmh,
    &vitest::Vitest,
    &catch2::Catch2,
];

pub fn named(name: &str) -> Option<&'static dyn Harness> {
    ALL.iter().copied().find(|harness| harness.name() == name)
}

/// The harness whose own format this is, if oneknob drives it.
pub fn of_format(format: Format) -> Option<&'static dyn Harness> {
    named(&format.to_string())
}

pub fn parser(format: Format) -> &'static dyn Parser {
    let mut all = ALL.iter().map(|harness| harness.parser()).chain(readings::OTHER_PARSERS);
    all.find(|parser| parser.format() == format).expect("a test finds a parser for every format")
}

#[test]
fn every_format_has_a_parser() {
    Format::ALL.into_iter().for_each(|format| assert_eq!(parser(format).format(), format));
}

#[test]
fn a_benchmark_is_picked_in_its_harness_s_own_way() {
    let only = |format, benchmark| of_format(format).unwrap().arguments_for(benchmark);
    assert_eq!(
        only(Format::Go, "x.org/m.BenchmarkA/n=1.5-8"),
        [r"-test.bench=^BenchmarkA$/^n=1\.5$"]
    );
    assert_eq!(only(Format::GoogleBenchmark, "f/8"), ["--benchmark_filter=^f/8$"]);
    assert_eq!(only(Format::PytestBenchmark, "a.py::test_b[2]"), ["-k", "test_b[2]"]);
}

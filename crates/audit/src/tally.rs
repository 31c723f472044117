//! Numbers as files hold them, and the tally of comparing two such files.

use super::findings::{Checked, demand, wrong};
use oneknob_format::records::Dtype;
use oneknob_format::records::{Digest, Encoding};

/// All that a tally depends on.
#[derive(PartialEq, Eq, Hash)]
pub struct Question {
    pub operands: [(Digest, Encoding, Option<Array>); 2],
    pub tolerances: [u64; 2],
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub elements: u64,
    pub mismatches: u64,
    pub max_error: f64,
    /// The index and both values of the first mismatch.
    pub first: Option<(u64, f64, f64)>,
}

impl Tally {
    pub fn add(&mut self, actual: Number, expected: Number, [atol, rtol]: [f64; 2]) {
        let (got, wanted) = (actual.real(), expected.real());
        let finite = got.is_finite() && wanted.is_finite();
        let error = actual.distance(expected);
        if finite && error > self.max_error {
            self.max_error = error.min(f64::MAX);
        }
        if !(finite && error <= atol + rtol * wanted.abs()) {
            self.mismatches += 1;
            self.first.get_or_insert((self.elements, got, wanted));
        }
        self.elements += 1;
    }

    pub fn holds(&self) -> Checked {
        let Some((index, got, wanted)) = self.first else { return Ok(()) };
        let Tally { mismatches, elements, .. } = self;
        let what = format!(
            "element {index} is {got:?}, expected {wanted:?} ({mismatches} of {elements} fail)"
        );
        demand!(got.is_finite() && wanted.is_finite(), NotFinite => "{what}");
        Err(wrong!(Tolerance => "{what}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Whole(i128),
    Real(f64),
}

impl Number {
    pub fn real(self) -> f64 {
        match self {
            Number::Whole(value) => value as f64,
            Number::Real(value) => value,
        }
    }

    /// Doubles cannot tell neighbouring 64-bit integers apart, so those are subtracted first.
    pub fn distance(self, other: Number) -> f64 {
        match (self, other) {
            (Number::Whole(a), Number::Whole(b)) => a.abs_diff(b) as f64,
            _ => (self.real() - other.real()).abs(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Array {
    pub dtype: Dtype,
    pub shape: Option<Vec<u64>>,
    /// The length of the header.
    pub start: u64,
    pub boolean: bool,
    pub big_endian: bool,
    pub fortran: bool,
}

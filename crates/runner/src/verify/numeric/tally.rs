//! Judging pairs of numbers, and remembering the worst.

use std::fmt;

use oneknob_format::text::count;

use super::Comparison;

#[derive(Clone, Copy, Debug)]
pub enum Number {
    /// Apart from floats, since a double cannot tell neighbouring 64-bit integers apart.
    Integer(i128),
    /// Apart from doubles only so that it prints with the digits that it has.
    Single(f32),
    Double(f64),
}

impl Number {
    fn double(self) -> f64 {
        match self {
            Number::Integer(value) => value as f64,
            Number::Single(value) => value.into(),
            Number::Double(value) => value,
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Number::Integer(value) => write!(f, "{value}"),
            Number::Single(value) => write!(f, "{value:?}"),
            Number::Double(value) => write!(f, "{value:?}"),
        }
    }
}

pub struct Tally {
    atol: f64,
    rtol: f64,
    so_far: Comparison,
    not_finite: u64,
    worst: Option<Mismatch>,
}

struct Mismatch {
    index: u64,
    line: Option<u64>,
    actual: Number,
    expected: Number,
    /// How far it lies beyond its tolerance; infinite for a number that is not finite.
    excess: f64,
}

impl Tally {
    pub fn new(atol: f64, rtol: f64) -> Tally {
        Tally { atol, rtol, so_far: Comparison::default(), not_finite: 0, worst: None }
    }

    pub fn elements(&self) -> u64 {
        self.so_far.elements
    }

    pub fn add(&mut self, actual: Number, expected: Number, line: Option<u64>) {
        let index = self.so_far.elements;
        self.so_far.elements += 1;
        let (got, wanted) = (actual.double(), expected.double());
        let excess = if got.is_finite() && wanted.is_finite() {
            let error = match (actual, expected) {
                (Number::Integer(got), Number::Integer(wanted)) => got.abs_diff(wanted) as f64,
                _ => (got - wanted).abs(),
            };
            // JSON has no infinity.
            self.so_far.max_error = self.so_far.max_error.max(error.min(f64::MAX));
            let tolerance = self.atol + self.rtol * wanted.abs();
            if error <= tolerance {
                return;
            }
            (error - tolerance).min(f64::MAX)
        } else {
            self.not_finite += 1;
            f64::INFINITY
        };
        self.so_far.mismatches += 1;
        if self.worst.as_ref().is_none_or(|worst| excess > worst.excess) {
            self.worst = Some(Mismatch { index, line, actual, expected, excess });
        }
    }

    pub fn finish(self, shape: Option<&[u64]>) -> Comparison {
        let worst = self.worst.as_ref().map(|worst| worst.describe(shape));
        let problem = worst.as_ref().map(|worst| self.describe(worst).into());
        Comparison { problem, worst, ..self.so_far }
    }

    fn describe(&self, worst: &str) -> String {
        let Comparison { elements, mismatches, .. } = self.so_far;
        let tolerance = format!("out of tolerance (atol {:?}, rtol {:?})", self.atol, self.rtol);
        let fault = match self.not_finite {
            0 => tolerance,
            all if all == mismatches => "not finite".to_owned(),
            _ => format!("not finite or {tolerance}"),
        };
        let verb = if mismatches == 1 { "is" } else { "are" };
        format!(
            "{mismatches} of {} {verb} {fault}; the worst is {worst}",
            count(elements, "element")
        )
    }
}

impl Mismatch {
    fn describe(&self, shape: Option<&[u64]>) -> String {
        let Mismatch { index, line, actual, expected, .. } = self;
        let place = match (line, shape) {
            (Some(line), _) => format!(" on line {line}"),
            (None, Some(shape @ [_, _, ..])) => format!(" at {:?}", coordinates(*index, shape)),
            _ => String::new(),
        };
        format!("element {index}{place}: {actual}, expected {expected}")
    }
}

fn coordinates(mut index: u64, shape: &[u64]) -> Vec<u64> {
    let mut coordinates = vec![0; shape.len()];
    for (coordinate, extent) in coordinates.iter_mut().zip(shape).rev() {
        *coordinate = index % extent;
        index /= extent;
    }
    coordinates
}

//! Converting times, sizes and their rates. Any other unit converts only to itself.

use crate::text::nanoseconds_in;

/// The base unit that `unit` is a multiple of, and how many of those it holds.
fn base(unit: &str) -> Option<(&'static str, f64)> {
    let time = match unit {
        "nsec" | "nanoseconds" => "ns",
        "usec" | "microseconds" => "us",
        "msec" | "milliseconds" => "ms",
        "sec" | "secs" | "second" | "seconds" => "s",
        "min" => return Some(("ns", 60e9)),
        other => other,
    };
    if let Some(nanoseconds) = nanoseconds_in(time) {
        return Some(("ns", nanoseconds));
    }
    let bytes = match unit {
        "B" | "bytes" => 1.0,
        "kB" | "KB" => 1e3,
        "MB" => 1e6,
        "GB" => 1e9,
        "TB" => 1e12,
        "KiB" => 1024f64,
        "MiB" => 1024f64.powi(2),
        "GiB" => 1024f64.powi(3),
        "TiB" => 1024f64.powi(4),
        _ => return None,
    };
    Some(("bytes", bytes))
}

/// What is counted, and per what. A sample is of one operation anyway, so `/op` says nothing.
fn split(unit: &str) -> (&str, Option<&str>) {
    match unit.split_once('/') {
        Some((above, "op" | "iter")) => (above, None),
        Some((above, below)) => (above, Some(below)),
        None => (unit, None),
    }
}

pub fn is_known(unit: &str) -> bool {
    base(split(unit).0).is_some()
}

pub fn is_time(unit: &str) -> bool {
    matches!(split(unit), (above, None) if base(above).is_some_and(|(base, _)| base == "ns"))
}

/// Whether the unit is something per time, of which more is better.
pub fn is_rate(unit: &str) -> bool {
    let (above, below) = split(unit);
    !is_time(above) && below.is_some_and(is_time)
}

/// The unit in which values are kept when none is declared: `ns`, `bytes`, and rates per `s`.
pub fn standard(unit: &str) -> String {
    let (above, below) = split(unit);
    let above = base(above).map_or(above, |(base, _)| base);
    match below {
        Some(below) if is_time(below) => format!("{above}/s"),
        Some(below) => format!("{above}/{below}"),
        None => above.to_owned(),
    }
}

pub fn convert(value: f64, from: &str, to: &str) -> Option<f64> {
    if from == to {
        return Some(value);
    }
    match (split(from), split(to)) {
        ((from, None), (to, None)) => scale(value, from, to),
        ((from, Some(per_from)), (to, Some(per_to))) => {
            scale(scale(value, from, to)?, per_to, per_from)
        }
        _ => None,
    }
}

fn scale(value: f64, from: &str, to: &str) -> Option<f64> {
    if from == to {
        return Some(value);
    }
    let ((from_base, from), (to_base, to)) = (base(from)?, base(to)?);
    // One operation by a whole number rounds once.
    let scaled = if from >= to { value * (from / to) } else { value / (to / from) };
    (from_base == to_base).then_some(scaled)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn like_units_convert_and_unlike_ones_do_not() {
        assert_eq!(convert(1.5, "us/op", "ns"), Some(1500.0));
        assert_eq!(convert(990.0, "ns", "µs"), Some(0.99));
        assert_eq!(convert(2.0, "MiB", "bytes"), Some(2097152.0));
        assert_eq!(convert(3.0, "ops/ms", "ops/s"), Some(3000.0));
        assert_eq!(convert(1.5, "GB/s", "MB/sec"), Some(1500.0));
        assert_eq!(convert(1.0, "ms", "bytes"), None);
        assert_eq!(convert(1.0, "MB/s", "MB"), None);
        assert_eq!(convert(1.0, "cycles", "ns"), None);
    }

    #[test]
    fn every_unit_has_a_standard_one() {
        let all = ["ms/iter", "KiB", "GB/min", "allocs/op", "cycles/B", ""].map(standard);
        assert_eq!(all, ["ns", "bytes", "bytes/s", "allocs", "cycles/B", ""]);
        assert!(is_rate("ops/us") && !is_rate("ns/op") && !is_rate("ms/s"));
        assert!(!is_time(&"ns/".repeat(1 << 20)));
    }
}

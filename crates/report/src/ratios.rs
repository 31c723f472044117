//! A ratio as a reader takes it in: a percentage where it is small, and a factor where it is large.

use oneknob_format::text;

/// From a factor that rounds to 3, either way, a percentage is hard to picture.
const LARGE: f64 = 2.9995;

pub fn is_large(ratio: f64) -> bool {
    ratio.is_normal() && ratio > 0.0 && ratio.max(1.0 / ratio) >= LARGE
}

/// How many times the greater side is the smaller, to three figures.
fn times(ratio: f64) -> String {
    let factor = ratio.max(1.0 / ratio);
    let decimals = usize::from(factor < 99.95) + usize::from(factor < 9.995);
    format!("{factor:.decimals$}")
}

fn factor(ratio: f64) -> String {
    if ratio < 1.0 { format!("÷{}", times(ratio)) } else { format!("{}×", times(ratio)) }
}

/// "-1.8%", "33.0×" or "÷33.0".
pub fn change(ratio: f64) -> String {
    if is_large(ratio) { factor(ratio) } else { text::change(ratio) }
}

/// The two ends of an interval, written as its estimate is.
pub fn range(estimate: Option<f64>, ends: [f64; 2]) -> String {
    let as_factors = estimate.is_some_and(is_large) && ends.iter().all(|end| *end > 0.0);
    ends.map(if as_factors { factor } else { text::change }).join(" to ")
}

/// What stands before "faster" or "slower": "1.8%", or "33.0×" either way.
pub fn size(ratio: f64) -> String {
    match is_large(ratio) {
        true => format!("{}×", times(ratio)),
        false => text::change(ratio)[1..].to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_change_is_a_factor_and_its_interval_follows_it() {
        let all = [0.982, 2.99, 3.0, 33.04, 250.0, 0.0303].map(change);
        assert_eq!(all, ["-1.8%", "+199.0%", "3.00×", "33.0×", "250×", "÷33.0"]);
        assert_eq!(range(Some(3.1), [0.8, 4.0]), "÷1.25 to 4.00×");
        assert_eq!(range(Some(2.9), [2.5, 4.0]), "+150.0% to +300.0%");
        assert_eq!([0.9, 0.1].map(size), ["10.0%", "10.0×"]);
    }
}

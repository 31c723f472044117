//! The forest plot: each comparison's estimate and interval on one logarithmic axis.

use oneknob_format::records::Comparison;
use oneknob_format::text::{change, percent};

/// In logarithms of ratios. It always holds no change and the margin around it.
pub struct Axis {
    low: f64,
    high: f64,
    /// None where every row is exact, since a margin applies to none of those.
    margin: Option<f64>,
    has_ranges: bool,
    has_replicas: bool,
    has_as_built: bool,
}

/// The interval, or failing that the range over the rounds.
fn extent(row: &Comparison) -> Option<[f64; 2]> {
    let extent = row.change_interval().or_else(|| Some([row.min_ratio?, row.max_ratio?]))?;
    extent.iter().all(|&end| end > 0.0).then_some(extent)
}

impl Axis {
    pub fn around<'a>(
        rows: impl Iterator<Item = &'a Comparison> + Clone,
        margin: f64,
    ) -> Option<Axis> {
        let ends = rows.clone().filter_map(extent).flatten();
        let ends = ends
            .chain(rows.clone().flat_map(|row| row.replica_ratios.iter().copied()))
            .chain(rows.clone().filter_map(|row| row.as_built.filter(|&ratio| ratio > 0.0)))
            .map(f64::ln);
        let has_replicas = rows.clone().any(|row| !row.replica_ratios.is_empty());
        let has_as_built = rows.clone().any(|row| row.as_built.is_some());
        let margin = rows.clone().any(|row| !row.exact).then_some(margin);
        let least = (2.0 * margin.unwrap_or(0.0).ln_1p()).max(1e-3);
        let low = ends.clone().reduce(f64::min)?.min(-least);
        let high = ends.reduce(f64::max)?.max(least);
        let room = (high - low) * 0.08;
        let has_ranges =
            rows.into_iter().any(|row| row.interval.is_none() && extent(row).is_some());
        Some(Axis {
            low: low - room,
            high: high + room,
            margin,
            has_ranges,
            has_replicas,
            has_as_built,
        })
    }

    fn share(&self, ratio: f64) -> f64 {
        (ratio.ln() - self.low) / (self.high - self.low)
    }

    fn at(&self, ratio: f64) -> String {
        format!("{:.2}%", self.share(ratio) * 100.0)
    }

    /// Where the stylesheet draws the line of no change and the band of the margin.
    pub fn style(&self) -> String {
        let edge = 1.0 + self.margin.unwrap_or(0.0);
        let [zero, from, to] = [1.0, 1.0 / edge, edge].map(|ratio| self.at(ratio));
        format!("--zero:{zero};--from:{from};--to:{to}")
    }

    pub fn ticks(&self) -> String {
        let tick =
            |(ratio, label)| format!("<span style=\"left:{}\">{label}</span>", self.at(ratio));
        // A label at the very edge would run into the next column.
        let inner = |(ratio, _): &(f64, _)| (0.06..=0.94).contains(&self.share(*ratio));
        self.tick_values().into_iter().filter(inner).map(tick).collect()
    }

    /// Round changes where the axis is short, and powers of two where it is long.
    fn tick_values(&self) -> Vec<(f64, String)> {
        const MOST: f64 = 4.0;
        let multiples = |step: f64, low: f64, high: f64| {
            let first = (low / step).ceil();
            let all = (0..=MOST as u8).map(move |i| (first + f64::from(i)) * step);
            all.take_while(move |&value| value <= high)
        };
        let (low, high) = (self.low / 2f64.ln(), self.high / 2f64.ln());
        if high - low > 2.0 {
            let powers = multiples(((high - low) / MOST).ceil(), low, high);
            let label = |power: f64| match power < 0.0 {
                true => format!("÷{}", (-power).exp2()),
                false => format!("×{}", power.exp2()),
            };
            return powers.map(|power| (power.exp2(), label(power))).collect();
        }
        let (low, high) = (self.low.exp_m1(), self.high.exp_m1());
        let least = (high - low) / (MOST + 1.0);
        let steps = [1.0, 2.0, 5.0].map(|n| n * 10f64.powf(least.log10().floor()));
        let step = steps.into_iter().find(|&step| step >= least).unwrap_or(steps[0] * 10.0);
        let label = |change: f64| match change {
            0.0 => "0".to_owned(),
            _ => format!("{}{}", if change > 0.0 { "+" } else { "" }, percent(change)),
        };
        multiples(step, low, high).map(|change| (1.0 + change, label(change))).collect()
    }

    pub fn mark(&self, row: &Comparison) -> String {
        let (Some([low, high]), Some(estimate)) = (extent(row), row.change().or(row.median_ratio))
        else {
            return String::new();
        };
        let class = if row.interval.is_none() { " class=\"range\"" } else { "" };
        let [low, high, estimate] = [low, high, estimate].map(|ratio| self.at(ratio));
        let tick = |(ratio, replica): (&f64, u32)| {
            let (at, change) = (self.at(*ratio), change(*ratio));
            format!("<u style=\"left:{at}\" title=\"replica {replica}: {change}\"></u>")
        };
        let replicas = String::from_iter(row.replica_ratios.iter().zip(1..).map(tick));
        let built = row.as_built.filter(|&ratio| ratio > 0.0).map(|ratio| {
            format!(
                "<s style=\"left:{}\" title=\"as built: {}\"></s>",
                self.at(ratio),
                change(ratio)
            )
        });
        let replicas = replicas + &built.unwrap_or_default();
        format!(
            "{replicas}<i{class} style=\"--low:{low};--high:{high}\"></i><b style=\"left:{estimate}\"></b>"
        )
    }

    pub fn legend(&self) -> String {
        let Some(margin) = self.margin.map(percent) else {
            return "A dot is the exact ratio.".to_owned();
        };
        let ranges = match self.has_ranges {
            true => " A dotted line is the range over the rounds, which is no confidence interval.",
            false => "",
        };
        let built = match self.has_as_built {
            true => {
                " The diamond is the ratio as built, in the steps' own layout; it decides nothing."
            }
            false => "",
        };
        let replicas =
            if self.has_replicas { " Each tick is the ratio in one replica." } else { "" };
        format!(
            "A dot is the estimate and a bar its interval; the band is the margin of ±{margin}, within \
             which a change counts as none.{ranges}{replicas}{built}"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(low: f64, high: f64) -> Vec<String> {
        let axis = Axis {
            low: low.ln(),
            high: high.ln(),
            margin: Some(0.01),
            has_ranges: false,
            has_replicas: false,
            has_as_built: false,
        };
        axis.tick_values().into_iter().map(|(_, label)| label).collect()
    }

    #[test]
    fn ticks_are_round_and_include_no_change() {
        assert_eq!(labels(0.88, 1.06), ["-10%", "-5%", "0", "+5%"]);
        assert_eq!(labels(0.2, 20.0), ["÷4", "×1", "×4", "×16"]);
    }
}

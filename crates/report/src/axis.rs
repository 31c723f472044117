//! One logarithmic axis for the ratios of a table, which each report draws in its own way.

use oneknob_format::text::percent;

use crate::mark::Mark;
use crate::table::Table;

/// In logarithms of ratios. It always holds no change and the margin around it.
pub struct Axis {
    low: f64,
    high: f64,
    /// None where every row is exact, since a margin applies to none of those.
    pub margin: Option<f64>,
}

impl Axis {
    /// `None` if no row has a mark. `further` are other ratios that it must hold.
    pub fn around(table: &Table, margin: f64, further: impl Iterator<Item = f64>) -> Option<Axis> {
        let ends = table.rows.iter().chain(&table.totals).filter_map(|row| row.mark);
        let ends = Vec::from_iter(ends.flat_map(|mark| mark.extent).chain(further).map(f64::ln));
        let is_exact = table.rows.iter().all(|row| row.comparison.is_some_and(|it| it.exact));
        let margin = (!is_exact).then_some(margin);
        let least = (2.0 * margin.unwrap_or(0.0).ln_1p()).max(1e-3);
        let low = ends.iter().copied().reduce(f64::min)?.min(-least);
        let high = ends.iter().copied().reduce(f64::max)?.max(least);
        let room = (high - low) * 0.08;
        Some(Axis { low: low - room, high: high + room, margin })
    }

    /// How far along the axis a ratio lies, from 0 to 1.
    pub fn share(&self, ratio: f64) -> f64 {
        (ratio.ln() - self.low) / (self.high - self.low)
    }

    /// The two ratios between which a change counts as none.
    pub fn band(&self) -> [f64; 2] {
        let edge = 1.0 + self.margin.unwrap_or(0.0);
        [1.0 / edge, edge]
    }

    /// A mark in characters of one width, with a bar at no change.
    pub fn in_text(&self, mark: Option<Mark>) -> String {
        const WIDTH: usize = 21;
        let cell = |ratio| ((self.share(ratio) * WIDTH as f64) as usize).min(WIDTH - 1);
        let mut cells = ['·'; WIDTH];
        if let Some([low, high]) = mark.map(|mark| mark.extent) {
            (cell(low)..=cell(high)).for_each(|at| cells[at] = '─');
        }
        cells[cell(1.0)] = '│';
        mark.iter().for_each(|mark| cells[cell(mark.estimate)] = '●');
        String::from_iter(cells)
    }

    /// The ratios to label. None is at the very edge, where it would run into the next column.
    pub fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        self.tick_values()
            .into_iter()
            .filter(|(ratio, _)| (0.06..=0.94).contains(&self.share(*ratio)))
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
                false => format!("{}×", power.exp2()),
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
}

#[cfg(test)]
mod tests {
    use super::*;

    fn axis(low: f64, high: f64) -> Axis {
        Axis { low: low.ln(), high: high.ln(), margin: Some(0.01) }
    }

    #[test]
    fn ticks_are_round_and_include_no_change() {
        let labels = |axis: Axis| Vec::from_iter(axis.tick_values().into_iter().map(|it| it.1));
        assert_eq!(labels(axis(0.88, 1.06)), ["-10%", "-5%", "0", "+5%"]);
        assert_eq!(labels(axis(0.2, 20.0)), ["÷4", "1×", "4×", "16×"]);
    }

    #[test]
    fn a_mark_in_text_lies_on_its_side_of_no_change() {
        let mark = Mark::new(Some(0.5), Some([0.4, 0.625]));
        assert_eq!(axis(0.25, 4.0).in_text(mark), "···──●─···│··········");
    }
}

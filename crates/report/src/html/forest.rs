//! The forest plot: a column of a table that shows each row's estimate and interval on one axis.

use oneknob_format::records::Comparison;
use oneknob_format::text::percent;

use crate::axis::Axis;
use crate::ratios::change;
use crate::table::{Row, Table};

pub struct Forest<'a> {
    axis: Axis,
    table: &'a Table<'a>,
    /// What a replica is called.
    replica: &'a str,
}

fn as_built(row: &Comparison) -> Option<f64> {
    row.as_built.filter(|&ratio| ratio > 0.0)
}

impl<'a> Forest<'a> {
    pub fn of(table: &'a Table<'a>, margin: f64, replica: &'a str) -> Option<Forest<'a>> {
        let rows = table.rows.iter().filter_map(|row| row.comparison);
        let further = rows.flat_map(|row| row.replica_ratios.iter().copied().chain(as_built(row)));
        Some(Forest { axis: Axis::around(table, margin, further)?, table, replica })
    }

    fn at(&self, ratio: f64) -> String {
        format!("{:.2}%", self.axis.share(ratio) * 100.0)
    }

    /// Where the stylesheet draws the line of no change and the band of the margin.
    pub fn style(&self) -> String {
        let (zero, [from, to]) = (self.at(1.0), self.axis.band().map(|ratio| self.at(ratio)));
        format!("--zero:{zero};--from:{from};--to:{to}")
    }

    pub fn ticks(&self) -> String {
        let tick =
            |(ratio, label)| format!("<span style=\"left:{}\">{label}</span>", self.at(ratio));
        self.axis.ticks().map(tick).collect()
    }

    pub fn mark(&self, row: &Row) -> String {
        let Some(mark) = row.mark else { return String::new() };
        let class = if mark.is_interval { "" } else { " class=\"range\"" };
        let ([low, high], estimate) = (mark.extent.map(|it| self.at(it)), self.at(mark.estimate));
        let tick = |(ratio, replica): (&f64, u32)| {
            let (at, change) = (self.at(*ratio), change(*ratio));
            format!(
                "<u style=\"left:{at}\" data-says=\"{} {replica}: {change}\"></u>",
                self.replica
            )
        };
        let ratios = row.comparison.iter().flat_map(|it| &it.replica_ratios);
        let replicas = String::from_iter(ratios.zip(1..).map(tick));
        let built = row.comparison.and_then(as_built).map(|ratio| {
            format!(
                "<s style=\"left:{}\" data-says=\"as built: {}\"></s>",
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
        let margin = match self.axis.margin {
            None => return "A dot is the exact ratio.".to_owned(),
            Some(0.0) => return "A dot is the estimate and a bar its interval.".to_owned(),
            Some(margin) => percent(margin),
        };
        let rows = || self.table.rows.iter().filter_map(|row| Some((row.mark, row.comparison?)));
        let parts = [
            (
                rows().any(|(mark, _)| mark.is_some_and(|it| !it.is_interval)),
                " A dotted line is the range over the rounds, which is no confidence interval.",
            ),
            (
                rows().any(|(_, row)| !row.replica_ratios.is_empty()),
                &format!(" Each tick is the ratio in one {}.", self.replica),
            ),
            (
                rows().any(|(_, row)| row.as_built.is_some()),
                " The diamond is the ratio as built, in the steps' own layout; it decides nothing.",
            ),
        ];
        format!(
            "A dot is the estimate and a bar its interval; the band is the margin of ±{margin}, within \
             which a change counts as none.{}",
            String::from_iter(parts.into_iter().filter(|it| it.0).map(|it| it.1))
        )
    }
}

//! A history as a line, oldest first, with a number on each proven step.
//!
//! Places along it are percentages and not a view box, so that its words keep their size on a phone.

use std::io::Write;

use anyhow::Result;
use oneknob_format::sealed::Sealed;

use super::{CHART, Text, class};
use crate::history::{self, Curve};
use crate::words::amount;

const HEIGHT: f64 = 240.0;
/// The room above and below the line.
const EDGE: f64 = 36.0;

pub fn write(sealed: &Sealed, out: &mut dyn Write) -> Result<()> {
    history::telling(&history::curves(sealed)).try_for_each(|curve| draw(curve, out))
}

fn draw(curve: &Curve, out: &mut dyn Write) -> Result<()> {
    let (scale, name, last) = (curve.scale(), Text(&curve.name), curve.points.len() - 1);
    let x = |index: usize| format!("{:.2}%", 100.0 * index as f64 / last as f64);
    let y = |value: f64| EDGE + (HEIGHT - 2.0 * EDGE) * (1.0 - scale(value));
    writeln!(out, "<h3>{name} <small>medians, oldest first</small></h3>")?;
    writeln!(out, "<div class=\"sheet history\" {CHART}><svg height=\"{HEIGHT}\">")?;
    let [low, high] = curve.range();
    for value in [high].into_iter().chain((y(low) - y(high) > 14.0).then_some(low)) {
        let (y, label) = (y(value), Text(amount(value, curve.unit, false)));
        writeln!(out, "<line class=\"rule\" x2=\"100%\" y1=\"{y:.1}\" y2=\"{y:.1}\"/>")?;
        writeln!(out, "<text x=\"-10\" y=\"{:.1}\" text-anchor=\"end\">{label}</text>", y + 4.0)?;
    }
    for (index, anchor) in [(0, "start"), (last, "end")] {
        let (x, y) = (x(index), HEIGHT - 10.0);
        let commit = Text(format!("{:.10}", curve.points[index].commit));
        writeln!(out, "<text x=\"{x}\" y=\"{y}\" text-anchor=\"{anchor}\">{commit}</text>")?;
    }
    let mut numbers = 1..;
    for (index, point) in curve.points.iter().enumerate() {
        let Some(value) = point.value else { continue };
        let (cx, cy) = (x(index), y(value));
        let tone = point.proven().map_or("arm0", |step| class(step.verdict.into()));
        write!(out, "<g class=\"{tone}\">")?;
        if let Some(before) = index.checked_sub(1).and_then(|it| curve.points[it].value) {
            write!(
                out,
                "<line x1=\"{}\" y1=\"{:.1}\" x2=\"{cx}\" y2=\"{cy:.1}\"/>",
                x(index - 1),
                y(before)
            )?;
        }
        if let Some(number) = point.proven().and_then(|_| numbers.next()) {
            write!(
                out,
                "<text x=\"{cx}\" y=\"{:.1}\" text-anchor=\"middle\">{number}</text>",
                cy - 10.0
            )?;
        }
        let says =
            format!("{:.10} {}: {}", point.commit, point.subject, amount(value, curve.unit, false));
        writeln!(
            out,
            "<circle cx=\"{cx}\" cy=\"{cy:.1}\" r=\"3.5\" data-says=\"{}\"/></g>",
            Text(says)
        )?;
    }
    writeln!(out, "</svg></div><ol>")?;
    for step in curve.steps() {
        writeln!(out, "<li>{} {}</li>", step.effect(), Text(step.place()))?;
    }
    Ok(writeln!(out, "</ol>")?)
}

//! A history as a line, oldest first, with a number on each proven step.

use std::io::Write;

use anyhow::Result;
use oneknob_format::sealed::Sealed;
use oneknob_format::text::change;

use super::{Text, class};
use crate::history::{self, Curve};
use crate::words::{amount, verdict};

const WIDTH: f64 = 960.0;
const HEIGHT: f64 = 260.0;
/// The room for the axis, and around the other sides.
const LEFT: f64 = 90.0;
const EDGE: f64 = 30.0;

pub fn write(sealed: &Sealed, out: &mut dyn Write) -> Result<()> {
    history::telling(&history::curves(sealed)).try_for_each(|curve| draw(curve, out))
}

fn draw(curve: &Curve, out: &mut dyn Write) -> Result<()> {
    let (scale, name, last) = (curve.scale(), Text(&curve.name), curve.points.len() - 1);
    let x = |index: usize| LEFT + (WIDTH - LEFT - EDGE) * index as f64 / last as f64;
    let y = |value: f64| EDGE + (HEIGHT - 2.0 * EDGE - 10.0) * (1.0 - scale(value));
    writeln!(out, "<h3>{name} <small>medians, oldest first</small></h3><div class=\"sheet\">")?;
    writeln!(
        out,
        "<svg class=\"history\" viewBox=\"0 0 {WIDTH} {HEIGHT}\" role=\"img\" aria-label=\"{name}\" \
         style=\"display:block;width:100%;font:12px var(--mono);fill:var(--soft)\">"
    )?;
    let [low, high] = curve.range();
    for value in [high].into_iter().chain((y(low) - y(high) > 14.0).then_some(low)) {
        let (y, label) = (y(value), Text(amount(value, curve.unit, false)));
        writeln!(
            out,
            "<path d=\"M{LEFT} {y:.1}H{}\" style=\"stroke:var(--rule)\"/>",
            WIDTH - EDGE
        )?;
        writeln!(
            out,
            "<text x=\"{}\" y=\"{:.1}\" text-anchor=\"end\">{label}</text>",
            LEFT - 10.0,
            y + 4.0
        )?;
    }
    for (index, anchor) in [(0, "start"), (last, "end")] {
        let (x, commit) = (x(index), Text(format!("{:.10}", curve.points[index].commit)));
        writeln!(
            out,
            "<text x=\"{x:.1}\" y=\"{}\" text-anchor=\"{anchor}\">{commit}</text>",
            HEIGHT - 10.0
        )?;
    }
    let mut steps = Vec::new();
    for (index, point) in curve.points.iter().enumerate() {
        let Some(value) = point.value else { continue };
        let (cx, cy, about) =
            (x(index), y(value), format!("{:.10} {}", point.commit, point.subject));
        let tone = point.proven().map_or("arm0", |step| class(step.verdict.into()));
        write!(out, "<g class=\"{tone}\" style=\"fill:var(--tone)\">")?;
        write!(out, "<title>{}: {}</title>", Text(&about), Text(amount(value, curve.unit, false)))?;
        if let Some(before) = index.checked_sub(1).and_then(|it| curve.points[it].value) {
            let (from, width) = (
                format!("{:.1} {:.1}", x(index - 1), y(before)),
                if point.proven().is_some() { 3 } else { 1 },
            );
            write!(
                out,
                "<path d=\"M{from}L{cx:.1} {cy:.1}\" style=\"stroke:var(--tone);stroke-width:{width}\"/>"
            )?;
        }
        if let Some(step) = point.proven() {
            let by = step.change().map(change).unwrap_or_default();
            steps.push(format!("<li>{}: {by} {}</li>", Text(&about), verdict(step)));
            write!(
                out,
                "<text x=\"{cx:.1}\" y=\"{:.1}\" text-anchor=\"middle\">{}</text>",
                cy - 10.0,
                steps.len()
            )?;
        }
        writeln!(out, "<circle cx=\"{cx:.1}\" cy=\"{cy:.1}\" r=\"3.5\"/></g>")?;
    }
    Ok(writeln!(out, "</svg></div><ol>{}</ol>", steps.concat())?)
}

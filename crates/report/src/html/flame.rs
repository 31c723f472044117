//! The functions of a cohort of `explain`, and their differential flame graph.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use oneknob_format::cohort::output_path;
use oneknob_format::sealed::Sealed;

use super::{Text, class};
use crate::functions::{Explanation, stack};

/// A narrower frame could not be seen.
const LEAST_SHARE: f64 = 0.002;
const DEEPEST: usize = 40;

const STYLE: &str = "<style>
.functions :is(td, th) { text-align: right; white-space: nowrap; color: var(--tone); }
.functions :is(td, th):last-child { width: 100%; text-align: left; white-space: normal; }
.flame, .flame div { display: flex; align-items: flex-end; min-width: 0; }
.flame .stack { flex: none; flex-direction: column-reverse; align-items: stretch; }
.flame span { height: 1.4rem; padding: 0 .2em; overflow: hidden; white-space: nowrap;
  text-overflow: ellipsis; font: .75rem/1.4rem var(--mono); box-shadow: inset 0 0 0 1px var(--sheet);
  background: color-mix(in srgb, var(--tone) var(--depth), var(--band)); print-color-adjust: exact; }
</style>";

/// A function under one chain of callers. Each pair is for the base and the arm.
#[derive(Default)]
struct Frame {
    own: [f64; 2],
    callees: BTreeMap<String, Frame>,
    /// Its own part in the arm that has the greater, and the widths of its callees.
    width: f64,
}

impl Frame {
    fn measure(&mut self) -> f64 {
        let callees: f64 = self.callees.values_mut().map(Frame::measure).sum();
        self.width = self.own[0].max(self.own[1]) + callees;
        self.width
    }

    fn greatest_change(&self) -> f64 {
        let changes = self.callees.values().map(Frame::greatest_change);
        changes.fold((self.own[1] - self.own[0]).abs(), f64::max)
    }
}

/// Writes nothing for any other cohort.
pub fn write(sealed: &Sealed, out: &mut dyn Write) -> Result<()> {
    let Some(explanation) = Explanation::of(sealed) else { return Ok(()) };
    writeln!(out, "<p><strong>{}</strong></p>", Text(explanation.answer()))?;
    let headings = explanation.headings().map(|text| format!("<th>{}</th>", Text(text))).concat();
    writeln!(out, "{STYLE}<div class=\"sheet\"><table class=\"functions\"><tr>{headings}</tr>")?;
    for (cells, tone) in explanation.rows() {
        let cells = cells.map(|text| format!("<td>{}</td>", Text(text))).concat();
        writeln!(out, "<tr class=\"{}\">{cells}</tr>", class(tone))?;
    }
    writeln!(out, "</table></div>")?;
    for warning in &explanation.warnings {
        writeln!(out, "<p class=\"note\">{}</p>", Text(warning))?;
    }
    let Some(mut root) = frames(sealed)? else {
        return Ok(writeln!(out, "<p class=\"note\">The stacks were left out of the pack.</p>")?);
    };
    let graph = Graph { whole: root.measure(), greatest: root.greatest_change(), explanation };
    writeln!(out, "<h3>Differential flame graph</h3><div class=\"flame\">")?;
    graph.draw("all", &root, graph.whole, out)?;
    Ok(writeln!(
        out,
        "</div><p class=\"note\">Each frame stands on its caller. Its width is its mean part of a visit, \
         in whichever arm that is greater. Red, with ▲, marks a function that is shown to take more in \
         {}, and green, with ▼, one that takes less. Callers are missing where code has no frame \
         pointers. Point at a frame for its figures.</p>",
        Text(graph.explanation.arm)
    )?)
}

/// The mean of the scored visits' stacks; `None` if a pack left any out.
fn frames(sealed: &Sealed) -> Result<Option<Frame>> {
    let mut printed = [Vec::new(), Vec::new()];
    sealed.timed_visits(|visit| {
        let side = usize::from(sealed.plan.arm_index(&visit.arm) != Some(0));
        printed[side].extend(visit.outputs.get("stdout").copied());
        Ok(())
    })?;
    let mut root = Frame::default();
    for (side, blobs) in printed.iter().enumerate() {
        for blob in blobs.iter().filter(|blob| blob.bytes > 0) {
            let Some(bytes) = sealed.read(&output_path(blob.sha256))? else { return Ok(None) };
            for (weight, names) in String::from_utf8_lossy(&bytes).lines().filter_map(stack) {
                let names = Vec::from_iter(names.take(DEEPEST)).into_iter().rev();
                let frame =
                    names.fold(&mut root, |it, name| it.callees.entry(name.into()).or_default());
                frame.own[side] += weight / blobs.len() as f64;
            }
        }
    }
    Ok(Some(root))
}

struct Graph<'a> {
    explanation: Explanation<'a>,
    whole: f64,
    greatest: f64,
}

impl Graph<'_> {
    fn draw(&self, name: &str, frame: &Frame, within: f64, out: &mut dyn Write) -> Result<()> {
        if frame.width <= LEAST_SHARE * self.whole {
            return Ok(());
        }
        let Explanation { against, arm, functions, .. } = &self.explanation;
        let change = frame.own[1] - frame.own[0];
        // Chance alone gives no frame a colour.
        let is_named =
            functions.iter().any(|function| function.name == name && function.is_named());
        let (tone, mark, depth) = match 20.0 + 40.0 * change.abs() / self.greatest {
            depth if is_named && change > 0.0 => ("bad", "▲ ", depth),
            depth if is_named && change < 0.0 => ("good", "▼ ", depth),
            _ => ("plain", "", 6.0),
        };
        let [before, after] = frame.own.map(|own| self.explanation.amount(own));
        write!(
            out,
            "<div class=\"stack\" style=\"width:{:.3}%\"><span class=\"{tone}\" \
             style=\"--depth:{depth:.0}%\" title=\"{}\">{mark}{}</span><div>",
            100.0 * frame.width / within,
            Text(format!("{name}: itself {before} in {against}, {after} in {arm}")),
            Text(name)
        )?;
        frame.callees.iter().try_for_each(|(name, it)| self.draw(name, it, frame.width, out))?;
        Ok(writeln!(out, "</div></div>")?)
    }
}

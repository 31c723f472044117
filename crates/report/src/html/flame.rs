//! The differential flame graph of a cohort of `explain`.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use oneknob_format::cohort::output_path;
use oneknob_format::records::Verdict;
use oneknob_format::sealed::Sealed;

use super::{CHART, Text};
use crate::functions::{CALLERS_MISSING, Explanation, stack};

/// A narrower frame could not be seen.
const LEAST_SHARE: f64 = 0.002;
const DEEPEST: usize = 40;

const STYLE: &str = "<style>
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
    /// With all that it calls.
    inclusive: [f64; 2],
    callees: BTreeMap<String, Frame>,
    /// Its own part in the arm that has the greater, and the widths of its callees.
    width: f64,
}

impl Frame {
    fn measure(&mut self) -> f64 {
        let callees: f64 = self.callees.values_mut().map(Frame::measure).sum();
        self.inclusive = [0, 1].map(|side| {
            self.callees.values().fold(self.own[side], |sum, it| sum + it.inclusive[side])
        });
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
    let Some(mut root) = frames(sealed)? else {
        return Ok(writeln!(out, "<p class=\"note\">The stacks were left out of the pack.</p>")?);
    };
    let graph = Graph { whole: root.measure(), greatest: root.greatest_change(), explanation };
    writeln!(out, "{STYLE}<h3>Differential flame graph</h3>")?;
    about_callers(&root).iter().try_for_each(|text| writeln!(out, "<p>{text}</p>"))?;
    writeln!(out, "<div class=\"flame\" {CHART}>")?;
    graph.draw("all", &root, graph.whole, out)?;
    Ok(writeln!(
        out,
        "</div><p class=\"note\">Each frame stands on its caller. Its width is its mean part of a visit, \
         in whichever arm that is greater. Red, with ▲, marks a function that the tables show to take more \
         in {}, and green, with ▼, one that takes less. Point at a frame, touch it, or use the arrow keys, for its name and its figures.</p>",
        Text(graph.explanation.arm)
    )?)
}

/// What the graph lacks, if that is enough to be seen.
fn about_callers(root: &Frame) -> Option<String> {
    match root.callees.get(CALLERS_MISSING).map(|frame| 100.0 * frame.width / root.width) {
        Some(percent) => (percent >= 0.5).then(|| {
            format!("Callers are missing for {percent:.0}% of this graph, which stands on {CALLERS_MISSING}.")
        }),
        // Cohorts of earlier releases do not mark the stacks that were cut short.
        None => {
            let alone = root.callees.values().map(|frame| frame.own[0].max(frame.own[1]));
            let percent = 100.0 * alone.sum::<f64>() / root.width;
            (percent >= 0.5).then(|| format!("No caller was recorded for {percent:.0}% of this graph."))
        }
    }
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
        let Explanation { against, arm, functions, project_functions, .. } = &self.explanation;
        let own = functions.iter().map(|function| (function, frame.own));
        let rows = own.chain(project_functions.iter().map(|it| (&it.inclusive, frame.inclusive)));
        let rows = rows.filter(|(function, _)| function.name == name && function.is_named());
        let changes = Vec::from_iter(rows.map(|(it, [base, arm])| (it.verdict, arm - base)));
        let (tone, mark, depth) = match shown_change(&changes) {
            Some(change) => {
                let depth = 20.0 + 40.0 * (change.abs() / self.greatest).min(1.0);
                if change > 0.0 { ("bad", "▲ ", depth) } else { ("good", "▼ ", depth) }
            }
            None => ("plain", "", 6.0),
        };
        let [before, after] = frame.own.map(|own| self.explanation.amount(own));
        write!(
            out,
            "<div class=\"stack\" style=\"width:{:.3}%\"><span class=\"{tone}\" \
             style=\"--depth:{depth:.0}%\" data-says=\"{}\">{mark}{}</span><div>",
            100.0 * frame.width / within,
            Text(format!("{name}: itself {before} in {against}, {after} in {arm}")),
            Text(name)
        )?;
        frame.callees.iter().try_for_each(|(name, it)| self.draw(name, it, frame.width, out))?;
        Ok(writeln!(out, "</div></div>")?)
    }
}

/// The change that gives a frame its colour, from each proven verdict on its function and the frame's
/// change in the same measure. A colour never goes against a verdict, and chance alone gives none.
fn shown_change(changes: &[(Verdict, f64)]) -> Option<f64> {
    let (verdict, _) = changes.first()?;
    let sign = if *verdict == Verdict::Worse { 1.0 } else { -1.0 };
    let size = changes.iter().map(|(_, change)| sign * change).fold(0.0, f64::max);
    (size > 0.0 && changes.iter().all(|(other, _)| other == verdict)).then_some(sign * size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_s_colour_never_goes_against_a_verdict() {
        let (worse, better) = (Verdict::Worse, Verdict::Better);
        assert_eq!(shown_change(&[(worse, 2.0), (worse, 5.0)]), Some(5.0));
        assert_eq!(shown_change(&[(better, -2.0)]), Some(-2.0));
        assert_eq!(shown_change(&[(worse, -2.0)]), None);
        assert_eq!(shown_change(&[(better, -2.0), (worse, 5.0)]), None);
        assert_eq!(shown_change(&[]), None);
    }
}

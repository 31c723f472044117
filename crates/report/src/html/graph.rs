//! The task graph, drawn from left to right with one box for each source or step, however many
//! tasks it fans out into.

use std::collections::{BTreeSet, HashMap};
use std::io::Write;

use anyhow::Result;
use oneknob_format::records::{TaskStatus, Work};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::count;

use super::{CHART, Text, class};
use crate::screen::cut;
use crate::table::Tone;

const MOST_BOXES: usize = 200;
const WIDTH: usize = 172;
const HEIGHT: usize = 48;
const COLUMN: usize = WIDTH + 52;
const GAP: usize = 14;

#[derive(Default)]
struct Group<'a> {
    kind: &'static str,
    name: &'a str,
    tasks: usize,
    finished: usize,
    failed: usize,
    /// Earlier groups only, so that even a forged plan has no cycle.
    needs: BTreeSet<usize>,
}

impl Group<'_> {
    fn state(&self) -> (String, Tone) {
        match (self.failed, self.tasks - self.finished) {
            (0, 0) => (
                count(self.tasks, if self.kind == "measure" { "case" } else { "task" }),
                Tone::Plain,
            ),
            (0, idle) => (format!("{idle} of {} not run", self.tasks), Tone::Unsure),
            (failed, _) => (format!("{failed} failed of {}", self.tasks), Tone::Bad),
        }
    }
}

/// The groups in the plan's order, and last the measurement.
fn groups(sealed: &Sealed) -> Vec<Group<'_>> {
    let statuses: HashMap<_, _> = sealed.receipts().map(|r| (&r.id, r.status)).collect();
    let mut groups: Vec<Group> = Vec::new();
    let (mut by_name, mut by_task) = (HashMap::new(), HashMap::new());
    for task in &sealed.plan.tasks {
        let kind = match task.work {
            Work::Source(_) => "source",
            Work::Step(_) => "step",
            Work::Layout(_) => "layout",
        };
        let index = *by_name.entry((kind, &task.name)).or_insert_with(|| {
            groups.push(Group { kind, name: &task.name, ..Group::default() });
            groups.len() - 1
        });
        by_task.insert(&task.id, index);
        let (group, status) = (&mut groups[index], statuses.get(&task.id));
        group.tasks += 1;
        group.finished += usize::from(status.is_some());
        group.failed += usize::from(status == Some(&TaskStatus::Failed));
        let needs = task.needs.iter().filter_map(|need| by_task.get(need));
        group.needs.extend(needs.filter(|&&need| need < index));
    }
    let setups = sealed.plan.cases.iter().flat_map(|case| case.all_setups());
    let needs = setups.flat_map(|setup| setup.needs.iter().chain(&setup.model));
    let needs = needs.filter_map(|need| by_task.get(need).copied()).collect();
    let tasks = sealed.plan.cases.len();
    let (failed, idle) = (sealed.missing.failed.len(), sealed.missing.not_timed.len());
    groups.push(Group {
        kind: "measure",
        name: "verify, replay",
        tasks,
        finished: tasks - idle,
        failed,
        needs,
    });
    groups
}

/// Columns of slots. A group has a box in its own column, and a lane in each later one that its
/// edges must cross, so that no edge runs behind a box.
struct Layout {
    depths: Vec<usize>,
    /// The height of the middle of each slot, by group and column.
    middles: HashMap<(usize, usize), usize>,
    height: usize,
}

impl Layout {
    fn of(groups: &[Group]) -> Layout {
        let mut depths: Vec<usize> = Vec::new();
        let mut reach = vec![0; groups.len()];
        for (i, group) in groups.iter().enumerate() {
            // Nothing is measured until every task is done, even one that it does not name.
            let deepest = match i + 1 == groups.len() {
                true => depths.iter().max(),
                false => group.needs.iter().map(|&need| &depths[need]).max(),
            };
            let depth = deepest.map_or(0, |deepest| deepest + 1);
            group.needs.iter().for_each(|&need| reach[need] = depth.max(reach[need]));
            depths.push(depth);
        }
        let mut layout = Layout { depths, middles: HashMap::new(), height: 0 };
        (0..layout.columns()).for_each(|column| layout.fill(column, groups, &reach));
        layout
    }

    fn columns(&self) -> usize {
        self.depths.last().map_or(0, |depth| depth + 1)
    }

    /// Puts each slot as near as it can get to the mean height of what leads into it.
    fn fill(&mut self, column: usize, groups: &[Group], reach: &[usize]) {
        let before = |group: usize| self.middles[&(group, column - 1)];
        let wishes =
            groups.iter().zip(&self.depths).enumerate().filter_map(|(i, (group, &depth))| {
                if depth == column {
                    let sum: usize = group.needs.iter().map(|&need| before(need)).sum();
                    return Some((sum / group.needs.len().max(1), HEIGHT, i));
                }
                (depth < column && column < reach[i]).then(|| (before(i), 0, i))
            });
        let mut wishes: Vec<_> = wishes.collect();
        wishes.sort_by_key(|&(wish, size, i)| (wish, size == 0, i));
        let mut top = GAP;
        for (wish, size, group) in wishes {
            let middle = wish.max(top + size / 2);
            self.middles.insert((group, column), middle);
            top = middle + size / 2 + GAP;
        }
        self.height = self.height.max(top);
    }

    fn edge(&self, from: usize, to: usize) -> String {
        let (first, last) = (self.depths[from], self.depths[to]);
        let mut path = format!("M{} {}", left(first) + WIDTH, self.middles[&(from, first)]);
        for column in first + 1..=last {
            let start = self.middles[&(from, column - 1)];
            let end = self.middles[&(if column == last { to } else { from }, column)];
            let (x, bend) = (left(column), left(column) - (COLUMN - WIDTH) / 2);
            path += &format!("H{}C{bend} {start} {bend} {end} {x} {end}", left(column - 1) + WIDTH);
        }
        path
    }
}

fn left(column: usize) -> usize {
    GAP + column * COLUMN
}

pub fn write(sealed: &Sealed, out: &mut dyn Write) -> Result<()> {
    let groups = groups(sealed);
    if groups.len() > MOST_BOXES {
        let advice = "<code>oneknob plan --format dot</code> gives it to Graphviz";
        return Ok(writeln!(
            out,
            "<p class=\"note\">The graph is too large to draw; {advice}.</p>"
        )?);
    }
    let layout = Layout::of(&groups);
    let (width, height) = (left(layout.columns() - 1) + WIDTH + GAP, layout.height);
    write!(out, "<div class=\"sheet graph\" {CHART}><svg width=\"{width}\" height=\"{height}\"")?;
    writeln!(out, " viewBox=\"0 0 {width} {height}\" role=\"img\" aria-label=\"The task graph\">")?;
    for (i, group) in groups.iter().enumerate() {
        group
            .needs
            .iter()
            .try_for_each(|&need| writeln!(out, "<path d=\"{}\"/>", layout.edge(need, i)))?;
    }
    for (i, (group, &depth)) in groups.iter().zip(&layout.depths).enumerate() {
        let (x, y) = (left(depth), layout.middles[&(i, depth)] - HEIGHT / 2);
        let (state, tone) = group.state();
        writeln!(
            out,
            "<g class=\"{}\" transform=\"translate({x} {y})\" data-says=\"{}: {state}\">\
             <rect width=\"{WIDTH}\" height=\"{HEIGHT}\" rx=\"8\"/>\
             <text x=\"12\" y=\"20\">{}</text><text x=\"12\" y=\"37\">{} · {state}</text></g>",
            class(tone),
            Text(group.name),
            Text(cut(group.name, 18)),
            group.kind
        )?;
    }
    Ok(writeln!(out, "</svg></div>")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_edge_passes_beside_the_boxes_between() {
        let needs: [&[usize]; 3] = [&[], &[0], &[0, 1]];
        let groups =
            needs.map(|needs| Group { needs: needs.iter().copied().collect(), ..Group::default() });
        let layout = Layout::of(&groups);
        assert_eq!(layout.depths, [0, 1, 2]);
        assert!(layout.middles[&(0, 1)].abs_diff(layout.middles[&(1, 1)]) > HEIGHT / 2);
    }
}

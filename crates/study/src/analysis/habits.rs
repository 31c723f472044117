//! Whether a variant does what its base does, as a gate demands: it writes the same, as far as the
//! base itself repeats, and it fails at the head of no pipe where the base does not.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use oneknob_format::records::{ArmRole, Blob, Caution, Found, Setup, Task, TaskId, Visit, Warning};
use oneknob_format::remarks;

use super::{Facts, Timed};

/// What the passed visits of one arm on one case have shown, in any stage.
#[derive(Default)]
pub struct Habit {
    visits: u32,
    /// By the position of a rule that only warns.
    misses: BTreeMap<u32, Misses>,
    outputs: BTreeMap<String, Stream>,
    /// The most in any one visit.
    failed_heads: FailedHeads,
}

/// By exit code, how many heads of pipes ended with it.
type FailedHeads = BTreeMap<i32, usize>;

/// The visits in which a rule did not hold. Lines are the bits of [`Found::UnlikeLines`].
#[derive(Clone, Copy)]
struct Misses {
    visits: u32,
    lines_in_any: u32,
    lines_in_all: u32,
}

/// One output, visit after visit.
#[derive(Clone, Copy, Default)]
struct Stream {
    last: Option<Blob>,
    /// How often it was not that of the visit before.
    changes: u32,
    was_empty: bool,
}

impl Habit {
    pub fn add(&mut self, visit: &Visit) {
        self.visits += 1;
        let mut missed: BTreeMap<u32, u32> = BTreeMap::new();
        for finding in &visit.checks {
            match finding.found {
                Found::UnlikeLines(lines) => *missed.entry(finding.rule).or_default() |= lines,
                Found::Warning(_) => _ = missed.entry(finding.rule).or_default(),
                _ => {}
            }
        }
        for (rule, lines) in missed {
            let none = Misses { visits: 0, lines_in_any: 0, lines_in_all: u32::MAX };
            let misses = self.misses.entry(rule).or_insert(none);
            misses.visits += 1;
            misses.lines_in_any |= lines;
            misses.lines_in_all &= lines;
        }
        for (name, blob) in visit.outputs.iter() {
            let stream = self.outputs.entry(name.clone()).or_default();
            stream.changes += u32::from(stream.last.replace(*blob).is_some_and(|it| it != *blob));
            stream.was_empty |= blob.bytes == 0;
        }
        for (code, count) in failed_heads(&visit.cautions) {
            let most = self.failed_heads.entry(code).or_default();
            *most = count.max(*most);
        }
    }
}

fn failed_heads<'a>(cautions: impl IntoIterator<Item = &'a Caution>) -> FailedHeads {
    let mut counts = FailedHeads::new();
    let codes = cautions.into_iter().filter_map(|caution| caution.exit_code);
    codes.for_each(|code| *counts.entry(code).or_default() += 1);
    counts
}

/// One arm on one case.
#[derive(Clone, Copy)]
struct Side<'a> {
    setup: &'a Setup,
    habit: &'a Habit,
}

pub(super) fn warnings(facts: &Facts, cases: &[Timed]) -> Vec<Warning> {
    let (plan, mut found) = (facts.plan, Vec::new());
    let tasks: HashMap<&TaskId, &Task> = plan.tasks.iter().map(|task| (&task.id, task)).collect();
    for timed in cases.iter().filter(|timed| timed.ending.is_some()) {
        let side = |name: &str| {
            let arm = plan.arm_index(name)?;
            Some(Side { setup: &timed.case.setups[arm], habit: timed.history.habits.get(&arm)? })
        };
        for pair in plan.pairs.iter().filter(|pair| pair.role == ArmRole::Variant) {
            let Some((ours, theirs)) = side(&pair.arm).zip(side(&pair.against)) else { continue };
            let changed = plan.analysis.same_output.then(|| changed_output(ours, theirs)).flatten();
            found.extend(changed.map(|name| remarks::changed_output(&timed.case.id, pair, name)));
            let in_steps = |side: Side| failed_in_steps(facts, &tasks, side.setup);
            let code = surplus(&ours.habit.failed_heads, &theirs.habit.failed_heads)
                .or_else(|| surplus(&in_steps(ours), &in_steps(theirs)));
            found.extend(code.map(|code| remarks::failed_pipe(&timed.case.id, pair, code)));
        }
    }
    found
}

/// A head's words may hold the arm's own paths, so heads are told apart by their codes alone.
fn surplus(ours: &FailedHeads, theirs: &FailedHeads) -> Option<i32> {
    ours.iter().find(|(code, count)| theirs.get(code) < Some(count)).map(|(code, _)| *code)
}

fn failed_in_steps(facts: &Facts, tasks: &HashMap<&TaskId, &Task>, setup: &Setup) -> FailedHeads {
    let (mut needed, mut ahead) = (BTreeSet::new(), Vec::from_iter(&setup.needs));
    while let Some(id) = ahead.pop() {
        if needed.insert(id) {
            ahead.extend(tasks.get(id).into_iter().flat_map(|task| &task.needs));
        }
    }
    let done = needed.into_iter().filter_map(|id| facts.tasks.get(id));
    failed_heads(done.flat_map(|done| &done.receipt.cautions))
}

/// The first output that a rule tells from the base's, in a way that the base does not vary in.
fn changed_output<'a>(ours: Side<'a>, theirs: Side) -> Option<&'a str> {
    ours.habit.misses.iter().find_map(|(rule, misses)| {
        let rule = ours.setup.rules.get(*rule as usize)?;
        let name = rule.output()?;
        let twin = (0..).zip(theirs.setup.rules.iter()).find(|(_, other)| other.is_twin_of(rule));
        let Some((usual, twin)) =
            twin.and_then(|(index, twin)| Some((theirs.habit.misses.get(&index)?, twin)))
        else {
            return Some(name);
        };
        let (own, base) =
            (ours.habit.outputs.get(name)?, theirs.habit.outputs.get(twin.output()?)?);
        let always_misses = misses.visits == ours.habit.visits;
        let has_other_line = always_misses && misses.lines_in_all & !usual.lines_in_any != 0;
        let falls_silent = own.was_empty && !base.was_empty;
        // An error message in place of a time.
        let stands_still = own.changes == 0 && 2 * base.changes > theirs.habit.visits;
        (has_other_line || falls_silent || stands_still).then_some(name)
    })
}

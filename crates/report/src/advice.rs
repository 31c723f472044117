//! What would settle the questions that a study has left open, and what that would cost.

use oneknob_format::records::{
    Comparison, Gate, Group, Kind, Ranking, Record, RunStatus, Stage, Verdict,
};
use oneknob_format::sealed::Sealed;
use oneknob_stats::to_settle;

use super::functions::{Explanation, Function};
use super::table::{Table, Tone};
use super::{gate, groups, history, words};
use crate::notice::Fact;

/// Fewer whole rounds than this are no hardship.
const MANY_ROUNDS: u64 = 100;
/// A shorter command has too few slices to gain much.
const SHORTEST_FOR_SLICES_NS: u64 = 150_000_000;
/// A dozen in slices, and the whole ones that check them.
const ROUNDS_WITH_SLICES: u64 = 20;
/// A manifest with more would be refused.
const MOST_ROUNDS: u64 = 1_000_000;
const MOST_REPLICAS: u64 = 1000;
const LONGEST_SECONDS: f64 = 12.0 * 3600.0;

pub struct Advice {
    text: String,
    is_to_slice: bool,
}

/// The size of a study that would probably settle one question.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Need {
    rounds: u64,
    replicas: Option<u64>,
}

impl Advice {
    pub fn of(sealed: &Sealed) -> Option<Advice> {
        let rows: Vec<&Comparison> = match sealed.results.gate {
            _ if sealed.results.status == RunStatus::Failed => return None,
            Some(Gate::Undecided) => gate::open_rows(sealed).collect(),
            Some(_) => return None,
            None if is_answered(sealed) => return None,
            None => sealed.results.comparisons.iter().collect(),
        };
        let plain = |text| Some(Advice { text, is_to_slice: false });
        if rows.iter().any(|row| row.unsliced_disagrees) {
            return plain(
                "run it anew without slices, since they change how these commands compare".into(),
            );
        }
        let (Need { rounds, replicas }, settles) = enough(sealed, &rows)?;
        let seconds = seconds_for_a_round(sealed);
        if replicas.is_none() && rows.iter().any(|row| slices_would_help(row)) && can_slice(sealed)
        {
            let text = format!(
                "run it anew with --slice (in a manifest, `replay.slice = \"16ms\"`), in which the \
                 commands meet the same noise. That takes {}",
                words::about(seconds * ROUNDS_WITH_SLICES as f64)
            );
            return Some(Advice { text, is_to_slice: true });
        }
        let seconds = seconds * rounds as f64;
        if rounds > MOST_ROUNDS || replicas > Some(MOST_REPLICAS) || seconds > LONGEST_SECONDS {
            let limit = if sealed.results.gate.is_some() {
                "the gate's limit"
            } else {
                "`analysis.margin`"
            };
            return plain(format!(
                "no study of a sensible size would. Quieten the host, as `oneknob doctor` says, or raise {limit}"
            ));
        }
        let has_no_interval =
            |row: &&Comparison| row.interval.or(row.difference_interval).is_none();
        let settles =
            match rows.iter().filter(|row| of_row(sealed, row).is_some()).any(has_no_interval) {
                true => ", and is the least that gives every row an interval".to_owned(),
                false => settles + ". This assumes that the estimate is right",
            };
        let replicas = replicas.map(|count| format!("--set replay.replicas={count} "));
        plain(format!(
            "run it anew with {}--set replay.rounds={rounds}. That takes {}{settles}",
            replicas.unwrap_or_default(),
            words::about(seconds)
        ))
    }

    /// Has the rows that slices would help name them, in place of their many rounds.
    pub fn amend(&self, table: &mut Table) {
        for row in table.rows.iter_mut().filter(|_| self.is_to_slice) {
            let open = row.comparison.filter(|it| it.verdict == Verdict::Inconclusive);
            if let Some(comparison) = open.filter(|it| slices_would_help(it)) {
                row.remark = format!("{}: try --slice", comparison.verdict);
            }
        }
    }

    pub fn fact(self) -> Fact {
        Fact { label: "to settle it", text: self.text, tone: Tone::Plain }
    }
}

/// A profile that names a function, or a history that shows a step, has many small rows that need no settling.
fn is_answered(sealed: &Sealed) -> bool {
    Explanation::of(sealed).is_some_and(|it| it.functions.iter().any(Function::is_named))
        || history::curves(sealed).iter().any(|curve| curve.steps().next().is_some())
}

/// What settles a whole gate; or else a sweep's or a grid's own questions; or else the nearer half of
/// the open rows, since some differences are too small for any study. The words say which.
fn enough(sealed: &Sealed, rows: &[&Comparison]) -> Option<(Need, String)> {
    let mut needs = Vec::from_iter(rows.iter().filter_map(|row| of_row(sealed, row)));
    needs.sort();
    // Rounds and replicas may be short in different rows.
    let all_of = |needs: &[Need]| {
        let rounds = needs.iter().map(|need| need.rounds).max()?;
        let replicas = needs.iter().filter_map(|need| need.replicas).max();
        let rounds = replicas.map_or(rounds, |count| rounds.next_multiple_of(2 * count));
        Some(Need { rounds, replicas })
    };
    if sealed.results.gate.is_some() {
        return Some((all_of(&needs)?, String::new()));
    }
    let of_groups = Vec::from_iter(groups::of(sealed).flat_map(|group| of_group(sealed, group)));
    if let Some(need) = all_of(&of_groups) {
        return Some((need, ", and should show which arm is best and what each knob does".into()));
    }
    let need = all_of(&needs[..needs.len().div_ceil(2)])?;
    let settles = match needs.iter().filter(|it| it.rounds <= need.rounds).count() {
        all if all == needs.len() => String::new(),
        some => format!(", and should settle {some} of the {} open rows", needs.len()),
    };
    Some((need, settles))
}

fn of_row(sealed: &Sealed, row: &Comparison) -> Option<Need> {
    match row.replicas_needed.zip(sealed.plan.replay.replicas) {
        Some((replicas, had)) => {
            let each = u64::from(row.rounds.div_ceil(had).next_multiple_of(2));
            Some(Need { rounds: replicas.saturating_mul(each), replicas: Some(replicas) })
        }
        None => Some(Need { rounds: row.rounds_needed?, replicas: None }),
    }
}

/// For each knob whose effect is open, and each ranking whose first arm is not yet shown to be the best.
fn of_group(sealed: &Sealed, group: &Group) -> Vec<Need> {
    let Sealed { plan, results, .. } = sealed;
    let margin = plan.analysis.margin.ln_1p();
    let effects = results.effects.iter().filter(|it| it.group == group.name);
    let effects = effects.filter(|it| it.verdict == Verdict::Inconclusive).filter_map(|it| {
        let size = it.estimate?.ln().abs();
        Some((half_width(it.interval?), size.max(margin - size)))
    });
    let rankings = results.rankings.iter().filter(|it| it.group == group.name);
    let rankings = rankings.filter_map(|ranking| lead(sealed, group, ranking, margin));
    let rounds = results.comparisons.iter().map(|row| u64::from(row.rounds)).max().unwrap_or(0);
    // A whole multiple of this study keeps its orders and replicas in balance.
    let grown = |(width, room)| {
        let times = to_settle(1, width, room)?;
        let replicas = plan.replay.replicas.map(|count| times.saturating_mul(count.into()));
        Some(Need { rounds: rounds.saturating_mul(times), replicas })
    };
    effects.chain(rankings).filter_map(grown).collect()
}

/// How far an interval between two arms reaches, and the first arm's lead over the nearest one that may
/// still be as good. An arm within the margin of the first is no rival.
fn lead(sealed: &Sealed, group: &Group, ranking: &Ranking, margin: f64) -> Option<(f64, f64)> {
    let series = (&ranking.case, &ranking.benchmark, &ranking.metric);
    let rows = sealed.results.comparisons.iter().chain(&ranking.comparisons);
    let rows = rows.filter(|it| (&it.case, &it.benchmark, &it.metric) == series);
    let rows = Vec::from_iter(rows.filter(|it| it.against == group.arms[0]));
    let place = |arm: &String| match *arm == group.arms[0] {
        true => Some(0.0),
        false => Some(rows.iter().find(|row| row.arm == *arm)?.change()?.ln()),
    };
    let first = place(ranking.arms.first()?)?;
    let leads = ranking.best.iter().filter_map(|rival| Some((place(rival)? - first).abs()));
    let least = leads.filter(|lead| *lead > margin).reduce(f64::min)?;
    let widths = rows.iter().filter_map(|row| row.change_interval()).map(half_width);
    Some((widths.reduce(f64::max)?, least))
}

fn half_width([low, high]: [f64; 2]) -> f64 {
    (high / low).ln() / 2.0
}

/// What one more round of every case that was timed would take.
fn seconds_for_a_round(sealed: &Sealed) -> f64 {
    let mut cases = std::collections::HashMap::<String, (u64, u32)>::new();
    // A journal that cannot be read fails the audit, and that is said elsewhere.
    let _ = sealed.timed_visits(|visit| {
        let (elapsed_ns, rounds) = cases.entry(visit.case.to_string()).or_default();
        (*elapsed_ns, *rounds) = (*elapsed_ns + visit.elapsed_ns, (*rounds).max(visit.round + 1));
        Ok(())
    });
    cases.values().map(|(elapsed_ns, rounds)| *elapsed_ns as f64 / 1e9 / f64::from(*rounds)).sum()
}

/// Slices help only a time.
fn slices_would_help(row: &Comparison) -> bool {
    row.unit == "ns" && row.rounds_needed.is_some_and(|rounds| rounds >= MANY_ROUNDS)
}

/// Whether the verify and warm-up visits of whole rounds show that the commands could be timed in slices.
fn can_slice(sealed: &Sealed) -> bool {
    let Sealed { plan, results, .. } = sealed;
    // Under older rules nobody looked.
    let was_looked_into =
        results.rules >= 3 && plan.measure.kind == Kind::Process && plan.replay.warmup_visits > 0;
    let is_fit = |record: anyhow::Result<Record>| match record {
        Ok(Record::Visit(visit)) => {
            let least_ns = SHORTEST_FOR_SLICES_NS * u64::from(plan.replay.samples);
            visit.not_for_slices.is_none()
                && (visit.stage != Stage::Warmup || visit.elapsed_ns >= least_ns)
        }
        other => other.is_ok(),
    };
    was_looked_into
        && plan.replay.slice_ns.is_none()
        && sealed.cohort.records().is_ok_and(|mut records| records.all(is_fit))
}

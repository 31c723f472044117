//! Whether the arms did the work that was meant: how they ended, and what they wrote.

use std::collections::{BTreeMap, BTreeSet};

use oneknob_format::records::{
    Against, ArmRole, Blob, Check, Kind, Pair, Plan, Rule, Stage, Target, Visit, VisitStatus,
    Warning,
};
use oneknob_format::remarks::{self, Cautions};

use super::Timed;

/// What the visits of one case show beside their samples.
#[derive(Default)]
pub struct Conduct {
    pub cautions: Cautions,
    /// By arm and by a code other than 0, the rounds that ended with it.
    exits: BTreeMap<(usize, i32), Vec<u32>>,
    /// By arm, the first round that wrote to stderr, with what it wrote.
    logs: BTreeMap<usize, (u32, Blob)>,
}

impl Conduct {
    pub fn add(&mut self, arm: usize, visit: &Visit) {
        self.cautions.note(arm, visit);
        if visit.stage != Stage::Replay || visit.status != VisitStatus::Ok {
            return;
        }
        if let Some(code) = visit.exit_code {
            self.exits.entry((arm, code)).or_default().push(visit.round);
        }
        if let Some(log) = visit.logs.first() {
            self.logs.entry(arm).or_insert((visit.round, *log));
        }
    }

    /// Forgets the timed visits from `round` on.
    pub fn take_back(&mut self, round: u32) {
        self.exits.values_mut().for_each(|rounds| rounds.retain(|at| *at < round));
        self.logs.retain(|_, (at, _)| *at < round);
    }

    /// With those of abandoned visits.
    fn codes(&self, arm: usize) -> BTreeSet<i32> {
        self.exits.range((arm, i32::MIN)..=(arm, i32::MAX)).map(|((_, code), _)| *code).collect()
    }
}

pub(super) fn warnings(plan: &Plan, cases: &[Timed]) -> Vec<Warning> {
    let ended = || cases.iter().filter(|timed| timed.ending.is_some());
    let pairs = plan.pairs.iter().filter_map(|pair| {
        Some((pair, [plan.arm_index(&pair.arm)?, plan.arm_index(&pair.against)?]))
    });
    let pairs: Vec<_> = pairs.collect();
    let mut found = remarks::of_visits(plan, cases.iter().map(|it| &it.history.conduct.cautions));
    found.extend(
        ended().filter_map(|it| unlike_exits(plan, it).or_else(|| unlike_rates(&pairs, it))),
    );
    // A reference is another program, with habits of its own.
    let alike = pairs.iter().filter(|(pair, _)| pair.role != ArmRole::Reference);
    for [loud, quiet] in alike.flat_map(|(_, [arm, base])| [[*arm, *base], [*base, *arm]]) {
        let alone = ended().filter_map(|timed| {
            let logs = &timed.history.conduct.logs;
            Some((&*timed.case.id, logs.get(&loud).filter(|_| !logs.contains_key(&quiet))?.1))
        });
        let names = [loud, quiet].map(|arm| &*plan.arms[arm].name);
        found.extend(remarks::lone_stderr(names, &alone.collect::<Vec<_>>()));
    }
    let blind = ended().filter(|timed| !pairs.is_empty() && compares_nothing(plan, timed));
    found.extend(remarks::unverified(&blind.map(|timed| &*timed.case.id).collect::<Vec<_>>()));
    found
}

/// A command that gives up early is quick, and `exit_codes` may let that pass.
fn unlike_exits(plan: &Plan, timed: &Timed) -> Option<Warning> {
    let (conduct, name) = (&timed.history.conduct, |arm: usize| &*plan.arms[arm].name);
    let usual = conduct.codes(0);
    let other = (1..plan.arms.len()).find(|arm| conduct.codes(*arm) != usual)?;
    let arms = [(name(other), &conduct.codes(other)), (name(0), &usual)];
    Some(remarks::unlike_exits(&timed.case.id, arms))
}

/// The first pair and code for which the arms are a tenth of the rounds apart, or more.
fn unlike_rates(pairs: &[(&Pair, [usize; 2])], timed: &Timed) -> Option<Warning> {
    let (conduct, rounds) = (&timed.history.conduct, timed.ending?.rounds as usize);
    pairs.iter().find_map(|(pair, arms)| {
        conduct.codes(arms[0]).into_iter().find_map(|code| {
            let times = arms.map(|arm| conduct.exits.get(&(arm, code)).map_or(0, Vec::len));
            (10 * times[0].abs_diff(times[1]) >= rounds)
                .then(|| remarks::unlike_rates(&timed.case.id, pair, code, times, rounds))
        })
    })
}

/// Whether no rule could have told an arm that skips the work. A harness answers for its own
/// results, unless the manifest has a rule for an output.
fn compares_nothing(plan: &Plan, timed: &Timed) -> bool {
    let visits = timed.case.setups.iter().zip(&timed.history.verified);
    let rules = visits.flat_map(|(setup, visit)| setup.rules.iter().map(move |it| (it, visit)));
    let mut telling = rules
        .filter_map(|(Rule { target, check, against, .. }, visit)| {
            let Target::Output(name) = target else { return None };
            Some(match check {
                Check::None => false,
                Check::Checker(_) | Check::Patterns { .. } => true,
                _ if *against == Against::Own => false,
                _ => visit.outputs.get(name).is_some_and(|output| output.bytes > 0),
            })
        })
        .peekable();
    (plan.measure.kind != Kind::Reported || telling.peek().is_some()) && !telling.any(|it| it)
}

//! The faults that drills plant in the journal and in outputs, each as a careful forger would.

use oneknob_format::records::{
    Against, BufferRole, Check, Digest, Found, Plan, Record, Rule, Stage, Target, Visit,
    guard_pattern,
};

use super::case_visits::CaseVisits;
use super::contents::{Contents, Item, Splice};
use super::findings::Fault;
use super::numeric::{Operand, last_number};
use super::samples::is_time;
use crate::tally::{Array, Number};

pub struct Forger<'f, 'c> {
    pub plan: &'f Plan,
    pub course: &'f CaseVisits<'f>,
    /// A copy of the first records of the case, in which every visit passed.
    pub records: &'f mut Vec<(usize, Record)>,
    pub contents: &'f mut Contents<'c>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Damage {
    NotANumber,
    Last,
    Cut,
}

/// What comes between verifying and the replay may start over at any time, so it is left alone.
fn victim((_, record): &mut (usize, Record)) -> Option<&mut Visit> {
    match record {
        Record::Visit(visit) if matches!(visit.stage, Stage::Verify | Stage::Replay) => Some(visit),
        _ => None,
    }
}

/// The latest first, so that a timed visit is taken where there is one.
fn victims(records: &mut [(usize, Record)]) -> impl Iterator<Item = &mut Visit> {
    records.iter_mut().rev().filter_map(victim)
}

/// Where the last two visits in a row stand that are alike in `what`.
fn neighbours<T: PartialEq>(forger: &mut Forger, what: fn(&Visit) -> T) -> Option<usize> {
    let kinds: Vec<_> = forger.records.iter_mut().map(|it| victim(it).map(|it| what(it))).collect();
    kinds.windows(2).rposition(|pair| pair[0].is_some() && pair[0] == pair[1])
}

pub fn zero_time(Forger { plan, course, records, .. }: &mut Forger) -> Option<Fault> {
    victims(records).find_map(|visit| {
        let (benchmark, metric, _) = visit.series().find(|(_, metric, values)| {
            !values.is_empty() && is_time(plan, metric, visit, &course.verified)
        })?;
        let (benchmark, metric) = (benchmark.map(str::to_owned), metric.to_owned());
        let samples = match &benchmark {
            Some(name) => visit.benchmarks.get_mut(name)?,
            None => &mut visit.samples,
        };
        samples.get_mut(&metric)?[0] = 0.0;
        visit.native.iter_mut().flat_map(|seen| seen.batch_ns.first_mut()).for_each(|ns| *ns = 0);
        if let Some(seen) = &mut visit.python {
            *(if metric == "wall" { &mut seen.batch_ns } else { &mut seen.device_ns })
                .first_mut()? = 0;
        }
        Some(Fault::ZeroTime)
    })
}

pub fn halved_batches(forger: &mut Forger) -> Option<Fault> {
    victims(forger.records).find_map(|visit| visit.python.as_mut())?.calls *= 2;
    Some(Fault::Reading)
}

pub fn missing_visit(forger: &mut Forger) -> Option<Fault> {
    let first = neighbours(forger, |visit| visit.stage)?;
    forger.records.remove(first);
    Some(Fault::MissingVisit)
}

pub fn duplicate_visit(Forger { records, .. }: &mut Forger) -> Option<Fault> {
    let last = records.iter_mut().rposition(|record| victim(record).is_some())?;
    records.insert(last, records[last].clone());
    Some(Fault::DuplicateVisit)
}

pub fn swapped_order(forger: &mut Forger) -> Option<Fault> {
    let first = neighbours(forger, |visit| (visit.stage, visit.round))?;
    let [a, b] = forger.records.get_disjoint_mut([first, first + 1]).ok()?.map(victim);
    let (a, b) = (a?, b?);
    std::mem::swap(a, b);
    std::mem::swap(&mut a.position, &mut b.position);
    Some(Fault::SwappedOrder)
}

pub fn whole_run(forger: &mut Forger) -> Option<Fault> {
    victims(forger.records).find_map(|visit| visit.slices.take())?;
    Some(Fault::Slices)
}

pub fn relabelled_replica(forger: &mut Forger) -> Option<Fault> {
    let replica = victims(forger.records).find_map(|visit| visit.replica.as_mut())?;
    *replica = if *replica == 1 { 2 } else { 1 };
    Some(Fault::Replica)
}

pub fn broken_guard(forger: &mut Forger) -> Option<Fault> {
    let mut seen = victims(forger.records).filter_map(|visit| visit.native.as_mut());
    let buffer = seen.find_map(|seen| seen.buffers.values_mut().next_back())?;
    let mut guard = guard_pattern();
    guard[0] ^= 1;
    buffer.guard_after = Digest::of(guard);
    Some(Fault::BrokenGuard)
}

pub fn changed_input(forger: &mut Forger) -> Option<Fault> {
    let seen = victims(forger.records).filter_map(|visit| visit.native.as_mut());
    let mut buffers = seen.flat_map(|seen| seen.buffers.values_mut());
    let input = buffers.find(|buffer| buffer.role == BufferRole::Input)?;
    input.sha256 = Some(Digest::of(input.sha256?.0));
    Some(Fault::ChangedInput)
}

pub fn wrong_hash(forger: &mut Forger) -> Option<Fault> {
    let output = victims(forger.records).find_map(|visit| visit.outputs.values_mut().next())?;
    output.sha256.0[31] ^= 1;
    Some(Fault::OutputHash)
}

impl Forger<'_, '_> {
    /// Alters one output, and brings the store and the visit's record into line with it. A numeric
    /// rule is tried first, since a byte rule needs no more than the hash.
    pub fn damage_output(&mut self, damage: Damage) -> Option<Fault> {
        [true, false].into_iter().find_map(|numeric| {
            victims(self.records).find_map(|visit| {
                let arm = self.plan.arm_index(&visit.arm)?;
                let mut rules = self.course.setup(visit, arm).rules.iter();
                rules.find_map(|rule| {
                    let suits = matches!(rule.check, Check::Numeric { .. }) == numeric;
                    let can_fail = suits && !rule.warn && !is_own_yardstick(rule, arm, visit);
                    can_fail.then(|| alter(self.contents, rule, visit, damage))?
                })
            })
        })
    }
}

fn is_own_yardstick(rule: &Rule, arm: usize, visit: &Visit) -> bool {
    match rule.against {
        Against::File(_) => false,
        Against::Own => visit.stage == Stage::Verify,
        Against::Baseline(_) => visit.stage == Stage::Verify && arm == 0,
        Against::SameRound(_) => arm == 0,
    }
}

fn alter(contents: &mut Contents, rule: &Rule, visit: &mut Visit, damage: Damage) -> Option<Fault> {
    let Target::Output(name) = &rule.target else { return None };
    let original = *visit.outputs.get(name)?;
    let item = contents.output(original).ok()?;
    let (splice, fault) = match (&rule.check, damage) {
        (Check::Numeric { atol, rtol, actual, .. }, _) => {
            let buffer = visit.native.as_ref().and_then(|seen| seen.buffers.get(name));
            let array = Operand { item, encoding: *actual, buffer }.array(contents).ok()?;
            let splice = match array {
                Some(array) => in_array(contents, item, &array, damage, [*atol, *rtol]),
                None => in_text(contents, item, damage, [*atol, *rtol]),
            };
            let fault = match damage {
                Damage::NotANumber => Fault::NotFinite,
                Damage::Last => Fault::Tolerance,
                Damage::Cut => Fault::Length,
            };
            (splice?, fault)
        }
        (Check::Bytes, Damage::Last | Damage::Cut) => {
            let at = original.bytes.checked_sub(1)?;
            let last = *contents.read(item, at, 1).ok()?.first()?;
            let inserted = Vec::from_iter((damage == Damage::Last).then_some(last ^ 1));
            // A buffer that is cut short is refused before any rule sees it.
            let is_short = damage == Damage::Cut && visit.native.is_some();
            (
                Splice { at, removed: 1, inserted },
                if is_short { Fault::Length } else { Fault::Bytes },
            )
        }
        _ => return None,
    };
    let forged = contents.forge(item, splice);
    visit.outputs.insert(name.clone(), forged);
    for finding in visit.checks.iter_mut().filter(|finding| finding.sha256 == original.sha256) {
        finding.sha256 = forged.sha256;
    }
    Some(fault)
}

/// How far from a value that passed another must lie to fail for sure, whatever was expected.
fn leeway(passed: Number, [atol, rtol]: [f64; 2]) -> Option<f64> {
    let greatest_expected = (passed.real().abs() + atol) / (1.0 - rtol);
    (rtol < 1.0).then_some(2.5 * (atol + rtol * greatest_expected))
}

fn in_array(
    contents: &Contents,
    item: Item,
    array: &Array,
    damage: Damage,
    tolerances: [f64; 2],
) -> Option<Splice> {
    let removed = array.width();
    let at = item.blob.bytes.checked_sub(removed).filter(|at| *at >= array.start)?;
    let cell = contents.read(item, at, removed).ok().filter(|it| it.len() as u64 == removed)?;
    let filled = |byte: u8| vec![byte; cell.len()];
    let inserted = match damage {
        Damage::Cut => Vec::new(),
        Damage::NotANumber => Some(filled(0xff)).filter(|it| array.decode(it).real().is_nan())?,
        Damage::Last => {
            let passed = array.decode(&cell);
            let leeway = leeway(passed, tolerances)?;
            let flipped = (0..8 * cell.len()).map(|bit| {
                let mut cell = cell.clone();
                cell[bit / 8] ^= 1 << (bit % 8);
                cell
            });
            // The least flip of a bit that must fail; else what is very large in every type.
            flipped.chain([0x7b, 0xfb, 0x80].map(filled)).find(|other| {
                let other = array.decode(other);
                other.real().is_finite() && other.distance(passed) > leeway
            })?
        }
    };
    Some(Splice { at, removed, inserted })
}

fn in_text(
    contents: &Contents,
    item: Item,
    damage: Damage,
    tolerances: [f64; 2],
) -> Option<Splice> {
    let (passed, span) = last_number(contents, item).ok()??;
    let (end, inserted) = match damage {
        Damage::Cut => (item.blob.bytes, String::new()),
        Damage::NotANumber => (span.end, "nan".to_owned()),
        Damage::Last => {
            let step = leeway(passed, tolerances)? + 1e-9 * passed.real().abs().max(1.0);
            (span.end, format!("{:e}", Some(passed.real() + step).filter(|it| it.is_finite())?))
        }
    };
    Some(Splice {
        at: span.start,
        removed: end.checked_sub(span.start)?,
        inserted: inserted.into(),
    })
}

/// Puts another line among those in which an output differs.
pub fn other_lines(forger: &mut Forger) -> Option<Fault> {
    forger.records.iter_mut().find_map(|(_, record)| {
        let Record::Visit(visit) = record else { return None };
        visit.checks.iter_mut().find_map(|finding| {
            let Found::UnlikeLines(lines) = &mut finding.found else { return None };
            *lines ^= 1;
            Some(Fault::Lines)
        })
    })
}

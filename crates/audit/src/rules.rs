//! The outputs and artifacts of a visit, held once more against the rules of its arm and case.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};

use oneknob_format::records::{
    Against, BufferSeen, Check, Found, Outputs, Rule, Setup, Stage, Target, Visit,
};

use super::arithmetic::agree;
use super::contents::{Contents, Item};
use super::findings::{Checked, Findings, Trouble, demand, wrong};
use super::listings;
use super::numeric::{self, Operand};
use super::tally::Tally;

/// A visit that is called ok, with the visits that its rules may look back on.
#[derive(Clone, Copy)]
pub struct Trial<'v> {
    pub visit: &'v Visit,
    /// The baseline's verify visit.
    pub baseline: &'v Visit,
    /// This arm's verify visit.
    pub own: &'v Visit,
    /// The baseline's visit of this round, unless the run was interrupted before it was on record.
    pub same_round: Option<&'v Visit>,
    /// The plan's setting, under which a visit records the lines that differ.
    pub same_output: bool,
}

#[derive(Clone, Copy)]
struct Side<'v> {
    item: Item<'v>,
    buffer: Option<&'v BufferSeen>,
}

pub fn check(
    contents: &Contents,
    setup: &Setup,
    trial: Trial,
    name: &dyn Fn() -> String,
    findings: &mut Findings,
) {
    let visit = trial.visit;
    for (index, rule) in setup.rules.iter().enumerate() {
        let (target, runs) = match &rule.target {
            _ if matches!(rule.against, Against::SameRound(_)) && trial.same_round.is_none() => {
                continue;
            }
            Target::Output(name) => (name, 1 + visit.other_outputs.len()),
            Target::Artifact(path) => (path, usize::from(visit.stage == Stage::Verify)),
        };
        for outputs in [&visit.outputs].into_iter().chain(&visit.other_outputs).take(runs) {
            let basis = findings.note_once(
                apply(contents, index, rule, outputs, trial),
                || format!("{}: {target}", name()),
                || format!("the rule for {target} of arm {} on case {}", visit.arm, visit.case),
            );
            match basis {
                Some(Basis::Attested) => findings.attested += 1,
                Some(Basis::Rechecked) => findings.count("checks", 1),
                None => {}
            }
        }
    }
    if visit.checks.iter().any(|finding| finding.rule as usize >= setup.rules.len()) {
        findings.problem(format!("{}: it has a finding for a rule that does not exist", name()));
    }
}

enum Basis {
    Rechecked,
    /// It rests on what a command said during the run.
    Attested,
}

fn apply(
    contents: &Contents,
    index: usize,
    rule: &Rule,
    outputs: &Outputs,
    trial: Trial,
) -> Checked<Basis> {
    let (target, against) = sides(contents, rule, outputs, trial)?;
    let hashes = (target.item.blob.sha256, against.as_ref().ok().map(|it| it.item.blob.sha256));
    let bound = trial.visit.checks.iter().filter(|finding| {
        finding.rule as usize == index && (finding.sha256, finding.against_sha256) == hashes
    });
    let recorded: Vec<&Found> = bound.map(|finding| &finding.found).collect();
    let (mut basis, mut changed) = (Basis::Rechecked, None);
    for found in &recorded {
        let Found::Listing { listing, against: theirs, changed_lines, at_least } = found else {
            continue;
        };
        let sides = [(target.item, *listing), (against.clone()?.item, *theirs)];
        let disassembled = listings::check(contents, sides, *changed_lines, *at_least)?;
        let is_past = matches!(rule.check, Check::MaxChangedLines(most) if *changed_lines > most);
        demand!(is_past || !at_least, "its changed lines were not counted to their end");
        if disassembled && matches!(rule.check, Check::MaxChangedLines(_)) {
            basis = Basis::Attested;
        }
        changed = Some(*changed_lines);
    }
    let is_sifted = trial.same_output && rule.warn && rule.check == Check::Bytes;
    let sifted = against.as_ref().ok().filter(|_| is_sifted && rule.output().is_some());
    check_lines(contents, target, sifted, &recorded)?;
    let mut tally = None;
    let holds = match &rule.check {
        Check::None => Ok(()),
        Check::Bytes | Check::Different => {
            match (target.item.blob == against?.item.blob, rule.check == Check::Bytes) {
                (false, true) => Err(wrong!(Bytes => "it differs from what it must equal")),
                (true, false) => Err(wrong!("it equals what it must differ from")),
                _ => Ok(()),
            }
        }
        Check::Patterns { contains, lacks } => {
            let mut items = vec![target.item];
            for found in &recorded {
                let Found::Disassembly(listing) = found else { continue };
                items.push(contents.output(*listing)?);
                basis = Basis::Attested;
            }
            match (items.len() > 1, listings::is_code(contents, target.item)?) {
                (true, false) => return Err(wrong!("it has a disassembly, and is not code")),
                (false, true) if !lacks.is_empty() => Err(wrong!("it has no disassembly")),
                _ => contents.check_patterns(&items, contains, lacks),
            }
        }
        Check::Numeric { atol, rtol, actual, expected } => {
            let operands = [(target, *actual), (against?, *expected)]
                .map(|(Side { item, buffer }, encoding)| Operand { item, encoding, buffer });
            let compared = numeric::compare(contents, operands, [*atol, *rtol]);
            tally = Some(compared.clone().unwrap_or_default());
            compared.and_then(|tally| tally.holds())
        }
        Check::Checker(_) => {
            basis = Basis::Attested;
            let receipt = recorded.iter().find(|found| matches!(found, Found::ExitCode(_)));
            match receipt.ok_or_else(|| wrong!("it has no receipt from its checker"))? {
                Found::ExitCode(Some(0)) => Ok(()),
                _ => Err(wrong!("its checker refused it")),
            }
        }
        Check::MaxChangedLines(most) => match changed {
            Some(changed) if changed <= *most => Ok(()),
            Some(changed) => Err(wrong!("{changed} of its lines changed, and only {most} may")),
            None => Err(wrong!("it has no listing")),
        },
    };
    let warned = recorded.iter().any(|found| matches!(found, Found::Warning(_)));
    match holds {
        Ok(()) => demand!(!warned, "it has a warning, yet its rule holds"),
        Err(Trouble::Wrong(..)) if rule.warn && warned => {}
        Err(trouble) => return Err(trouble),
    }
    if let Some(tally) = tally {
        check_tally(tally, &recorded)?;
    }
    Ok(basis)
}

/// `against` is there only if the lines that differ from it must be on record.
fn check_lines(
    contents: &Contents,
    target: Side,
    against: Option<&Side>,
    recorded: &[&Found],
) -> Checked {
    let mut due = None;
    if let Some(against) = against.filter(|against| against.item.blob != target.item.blob) {
        let mut ours = BufReader::new(contents.open(target.item, 0)?).split(b'\n');
        let mut theirs = BufReader::new(contents.open(against.item, 0)?).split(b'\n');
        let (mut unlike, mut count) = (Vec::new(), 0u32);
        loop {
            let pair = (ours.next().transpose()?, theirs.next().transpose()?);
            if pair == (None, None) {
                break;
            }
            unlike.extend((pair.0 != pair.1).then_some(count));
            count += 1;
        }
        let place = |line: u32| match (line, count - 1 - line) {
            (..8, _) => line,
            (_, from_end @ ..8) => 8 + from_end,
            _ => 16 + line % 16,
        };
        due = Some(unlike.into_iter().fold(0, |bits, line| bits | 1u32 << place(line)));
    }
    let stated = recorded.iter().filter_map(|found| match found {
        Found::UnlikeLines(lines) => Some(*lines),
        _ => None,
    });
    let follows = BTreeSet::from_iter(stated) == BTreeSet::from_iter(due);
    demand!(follows, Lines => "the lines in which it differs are not those on record");
    Ok(())
}

fn check_tally(tally: Tally, recorded: &[&Found]) -> Checked {
    let same = recorded.iter().any(|found| {
        matches!(found, Found::Numeric { elements, mismatches, max_error }
            if (*elements, *mismatches) == (tally.elements, tally.mismatches)
                && agree(*max_error, tally.max_error))
    });
    let Tally { elements, mismatches, max_error, .. } = tally;
    demand!(
        same,
        "its finding should be {elements} elements, {mismatches} mismatches and a largest error \
         of {max_error:?}"
    );
    Ok(())
}

/// The target, and its counterpart or the reason why it has none.
fn sides<'v>(
    contents: &Contents<'v>,
    rule: &Rule,
    outputs: &Outputs,
    trial: Trial<'v>,
) -> Checked<(Side<'v>, Checked<Side<'v>>)> {
    let frozen = |path: &str| Ok(Side { item: contents.frozen(path)?, buffer: None });
    let stored = |name: &str, outputs: &Outputs, of: &'v Visit| -> Checked<Side<'v>> {
        let blob = outputs.get(name).ok_or_else(|| wrong!("arm {} has no {name}", of.arm))?;
        let buffer = of.native.as_ref().and_then(|native| native.buffers.get(name));
        Ok(Side { item: contents.output(*blob)?, buffer })
    };
    let target = match &rule.target {
        Target::Output(name) => stored(name, outputs, trial.visit)?,
        Target::Artifact(path) => frozen(path)?,
    };
    let against = match (&rule.against, &rule.target, trial.same_round) {
        (Against::File(path), ..) => frozen(path),
        (Against::Baseline(name), ..) => stored(name, &trial.baseline.outputs, trial.baseline),
        (Against::SameRound(name), _, Some(of)) => stored(name, &of.outputs, of),
        (Against::Own, Target::Output(name), _) => stored(name, &trial.own.outputs, trial.own),
        _ => Err(wrong!("it has nothing to be compared with")),
    };
    Ok((target, against))
}

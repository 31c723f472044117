//! The search for the best combination of knobs: a survey picks a candidate, and fresh samples judge it.

mod study;
mod survey;
#[cfg(test)]
mod tests;

pub use study::{begin, goal, probe, settings};

use std::collections::BTreeMap;

use oneknob_format::records::{Aim, Choice, Link, Measured, TuneOutcome, Tuning, Verdict};

use super::trial::{Answer, Asked, Asker, Halt, MOST_CONFIRMATIONS, Request, Star, harder, loss};
use super::{HARDER, Next};
use crate::manifest::{Arm, Manifest, Put};

/// The next probe, or the record with its conclusion. `None` if its probes are of another search.
pub fn next(tuning: &Tuning) -> Option<Next<Request, Tuning>> {
    let (winner, confirmation, holdout, knobs, paste) = Default::default();
    let (outcome, is_out_of_budget) = (Some(TuneOutcome::Undecided), false);
    let ended = Tuning {
        outcome,
        winner,
        confirmation,
        holdout,
        knobs,
        paste,
        is_out_of_budget,
        ..tuning.clone()
    };
    let mut walk =
        Walk { asker: Asker::new(&tuning.study, &tuning.probes), ended, confirmations: 0 };
    walk.asker.failures_spread = tuning.has_rules_for_arms;
    let mut stop = walk.whole();
    if matches!(stop, Err(Halt::Needs(_))) && tuning.left_ns() == Some(0) {
        (stop, walk.ended.is_out_of_budget) = (Ok(()), true);
    }
    walk.asker.conclude(stop, walk.ended)
}

struct Walk<'a> {
    asker: Asker<'a>,
    /// The record as it would stand if the search ended now.
    ended: Tuning,
    confirmations: usize,
}

fn without(choice: &Choice, option: usize) -> Choice {
    choice - &Choice::from([option])
}

impl<'a> Walk<'a> {
    fn whole(&mut self) -> Asked<()> {
        let mut refuted = None;
        for effort in [1, HARDER] {
            let survey = self.survey(effort)?;
            if refuted.as_ref() != Some(&survey.leader)
                && let Some(winner) = self.confirm(survey.leader.clone(), survey.best_seen)?
            {
                return self.hold_out(winner);
            }
            if survey.rules_out_gain {
                self.ended.outcome = Some(TuneOutcome::NoGain);
                break;
            }
            refuted = Some(survey.leader);
        }
        Ok(())
    }

    fn ask(&mut self, aim: Aim, star: &Star, effort: u32) -> Asked<Answer<'a>> {
        self.asker.ask(aim, star, effort, self.asker.study.margin)
    }

    fn loss(&self, link: &Link) -> f64 {
        loss(link, self.asker.better())
    }

    /// A difference that is too small to steer by.
    fn trifle(&self) -> f64 {
        libm::log(1.0 + self.asker.study.margin) / 2.0
    }

    /// Takes knobs from the candidate until each that is left has beaten the candidate without it.
    /// `fallback` stands in for the first candidate that fails.
    fn confirm(&mut self, mut candidate: Choice, mut fallback: Choice) -> Asked<Option<Choice>> {
        let (mut effort, mut proven) = (1, BTreeMap::<usize, Option<Measured>>::new());
        // Knobs that stand in for each other all look idle. So after several have gone at once, this
        // holds the candidate that had them, and the idlest of them.
        let mut former: Option<(Choice, usize)> = None;
        while !candidate.is_empty() && self.confirmations < MOST_CONFIRMATIONS {
            let open =
                Vec::from_iter(candidate.iter().copied().filter(|it| !proven.contains_key(it)));
            let others = open.iter().map(|option| without(&candidate, *option));
            let others = others.chain(former.iter().map(|it| it.0.clone())).collect();
            let star = Star { centre: candidate.clone(), others, ..Star::default() };
            let answer = self.ask(Aim::Confirm, &star, effort)?;
            self.confirmations += 1;

            let was_better = |choice: &Choice| {
                answer.others.get(choice).is_none_or(|it| it.verdict == Verdict::Better)
            };
            if let Some((choice, idlest)) = former.take().filter(|it| was_better(&it.0)) {
                (candidate, proven) = (without(&choice, idlest), BTreeMap::new());
                continue;
            }
            let Some(gain) = answer.centre else {
                (candidate, proven) = (std::mem::take(&mut fallback), BTreeMap::new());
                if !self.asker.is_usable(&candidate) {
                    break;
                }
                continue;
            };
            let mut idle = Vec::new();
            for option in open {
                match answer.others.get(&without(&candidate, option)) {
                    None => drop(proven.insert(option, None)),
                    Some(less) if less.verdict == Verdict::Worse => {
                        proven.insert(option, answer.over(&without(&candidate, option)));
                    }
                    Some(less) if self.looks_idle(less, effort) => {
                        idle.push((self.loss(less), option))
                    }
                    Some(_) => {}
                }
            }
            if let Some(&(_, idlest)) = idle.iter().min_by(|a, b| a.0.total_cmp(&b.0)) {
                let rest = &candidate - &idle.iter().map(|it| it.1).collect();
                former = (idle.len() > 1 && !rest.is_empty()).then(|| (candidate.clone(), idlest));
                let is_still_a_gain =
                    rest.is_empty() && !gain.is_no_change() && self.loss(&gain) < 0.0;
                candidate = if is_still_a_gain { without(&candidate, idlest) } else { rest };
                proven.clear();
            } else if gain.verdict == Verdict::Better && proven.len() == candidate.len() {
                let Tuning { winner, confirmation, knobs, options, .. } = &mut self.ended;
                *confirmation = Some(answer.measured(gain));
                for (option, measured) in proven {
                    winner.insert(options[option].knob.clone(), options[option].to.clone());
                    knobs.insert(options[option].knob.clone(), measured);
                }
                return Ok(Some(candidate));
            } else {
                let may_gain = matches!(gain.verdict, Verdict::Better | Verdict::Inconclusive);
                let Some(more) = harder(effort).filter(|_| may_gain) else { break };
                effort = more;
            }
        }
        Ok(None)
    }

    /// Whether to give up a knob, whose removal was not proven to lose. The more was spent on it, the
    /// more it must show.
    fn looks_idle(&self, less: &Link, effort: u32) -> bool {
        let least = if effort == 1 { 0.0 } else { self.trifle() };
        less.verdict != Verdict::Inconclusive || harder(effort).is_none() || self.loss(less) < least
    }

    fn hold_out(&mut self, winner: Choice) -> Asked<()> {
        let (star, mut effort) = (Star { centre: winner, ..Star::default() }, Some(1));
        let mut verdict = Some(Verdict::Better);
        while let Some(now) = effort.filter(|_| !self.ended.held_out.is_empty()) {
            let answer = self.ask(Aim::Holdout, &star, now)?;
            self.ended.holdout = answer.centre.map(|link| answer.measured(link));
            verdict = answer.centre.map(|link| link.verdict);
            effort = harder(now).filter(|_| verdict == Some(Verdict::Inconclusive));
        }
        self.ended.outcome = Some(match verdict {
            Some(Verdict::Better) => TuneOutcome::Found,
            Some(Verdict::Inconclusive | Verdict::Failed) => TuneOutcome::Undecided,
            _ => TuneOutcome::Overfitted,
        });
        if verdict == Some(Verdict::Better) {
            self.ended.paste = Some(table_of(&self.ended));
        }
        Ok(())
    }
}

fn table_of(tuning: &Tuning) -> String {
    let mut manifest = Manifest::default();
    manifest.arms.put(&tuning.free_name, Arm::turning(tuning.winner.clone()));
    let mut table = manifest.to_toml().trim_start().to_owned();
    if tuning.has_rules_for_arms {
        table +=
            "# Also name this arm in the `arms` of each [[verify]] rule that is for its values.\n";
    }
    table
}

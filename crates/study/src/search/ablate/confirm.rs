//! Judging the parts that are left on fresh samples.

use std::collections::{BTreeMap, BTreeSet};

use oneknob_format::records::{Aim, Choice, Measured, Outcome, Part, Verdict};

use super::Walk;
use crate::search::trial::{Answer, Asked, MOST_CONFIRMATIONS, Star, harder};

impl Walk<'_> {
    /// The kept groups must make the same kind of change as the whole, and be equivalent to it.
    pub(super) fn confirm(&mut self, mut groups: Vec<Choice>, direction: Verdict) -> Asked<()> {
        self.left_out.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (mut effort, mut links) = (1, BTreeMap::<Choice, Measured>::new());
        for _ in 0..MOST_CONFIRMATIONS {
            let kept = Choice::from_iter(groups.iter().flatten().copied());
            let is_open = |links: &BTreeMap<Choice, Measured>, arm: &Choice| {
                links.get(arm).is_none_or(|it| it.link.verdict == Verdict::Inconclusive)
            };
            let others = groups.iter().map(|group| &kept - group).chain([self.all.clone()]);
            let others = others.filter(|arm| is_open(&links, arm)).collect();
            let star = Star { centre: kept.clone(), others, ..Star::default() };
            let answer: Answer =
                self.asker.ask(Aim::Confirm, &star, effort, self.asker.study.margin)?;
            let Some(change) = answer.centre else { break };
            links.extend(
                answer.others.iter().map(|(arm, link)| (arm.clone(), answer.measured(*link))),
            );
            self.record(&groups, &links, answer.measured(change));

            let rest = links.get(&self.all).map(|it| it.link);
            let is_whole = kept == self.all || rest.is_some_and(|it| it.is_no_change());
            let is_found = is_whole && change.verdict == direction;
            self.ended.outcome = Some(if is_found { Outcome::Found } else { Outcome::Undecided });
            if rest.is_some_and(|it| it.is_change()) || change.is_no_change() {
                let Some((_, likeliest)) = self.left_out.pop() else { break };
                groups.push(likeliest);
                links.clear();
                continue;
            }
            // The kept parts' own figures get one more attempt, and the outcome two.
            let has_doubts = links.values().any(|it| it.link.verdict == Verdict::Inconclusive);
            match harder(effort).filter(|_| has_doubts && (!is_found || effort == 1)) {
                Some(more) => effort = more,
                None => break,
            }
        }
        Ok(())
    }

    fn record(&mut self, groups: &[Choice], links: &BTreeMap<Choice, Measured>, change: Measured) {
        let kept = Choice::from_iter(groups.iter().flatten().copied());
        (self.ended.confirmation, self.ended.rest) = (Some(change), links.get(&self.all).cloned());
        for (place, part) in self.ended.parts.iter_mut().enumerate() {
            let group = groups.iter().find(|group| group.contains(&place));
            let less = group.and_then(|group| links.get(&(&kept - group)));
            let link = less.map(|it| it.link.reversed());
            part.kept = group.is_some();
            part.joined_with = group.map(|it| it - &Choice::from([place])).unwrap_or_default();
            (part.estimate, part.interval) =
                (link.and_then(|it| it.estimate), link.and_then(|it| it.interval));
            (part.verdict, part.probe) =
                (link.map(|it| it.verdict), less.map(|it| it.probe.clone()));
        }
    }

    /// Tries a confirmed patch without those of its parts that the confirmation found idle. If the others
    /// are not confirmed, it stands as it was.
    pub(super) fn trim(&mut self, direction: Verdict) -> Asked<()> {
        let is_idle = |part: &Part| part.link().is_some_and(|it| it.is_no_change());
        let kept = self.ended.parts.iter().enumerate().filter(|(_, part)| part.kept);
        let (idle, busy): (Vec<_>, Vec<_>) = kept.partition(|(_, part)| is_idle(part));
        if self.ended.outcome != Some(Outcome::Found) || idle.is_empty() || busy.is_empty() {
            return Ok(());
        }
        let groups = busy.into_iter().map(|(at, part)| &part.joined_with | &Choice::from([at]));
        let (groups, confirmed) = (BTreeSet::from_iter(groups), self.ended.clone());
        self.left_out.clear();
        self.confirm(groups.into_iter().collect(), direction)?;
        if self.ended.outcome != Some(Outcome::Found) {
            self.ended = confirmed;
        }
        Ok(())
    }
}

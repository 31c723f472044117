//! Whether a record comes at its turn in the schedule.

use std::cmp::Ordering;

use oneknob_format::records::{Abandon, Stage, Visit};

use super::CaseVisits;
use crate::evidence::Evidence;
use crate::findings::{Checked, demand, wrong};
use crate::schedule::rounds_per_block;

impl CaseVisits<'_> {
    /// Holds a visit against the schedule, and returns its arm.
    pub(super) fn place(&mut self, visit: &Visit) -> Checked<usize> {
        let (plan, arms) = (&self.evidence.plan, self.arms());
        let arm = plan.arm_index(&visit.arm).ok_or_else(|| wrong!("no such arm is planned"))?;
        demand!(visit.attempt == self.attempt, "it should be of attempt {}", self.attempt);
        let (round, position) = (visit.round as usize, visit.position as usize);
        demand!(position < arms, "a round has no position {position}");
        let warm_up = plan.replay.warmup_visits as usize;
        let (due, rounds) = match visit.stage {
            Stage::Verify => (self.verified.len(), self.replicas()),
            // Each time that a run takes the case up again, it warms up again.
            Stage::Warmup if (round, position) == (0, 0) => (0, warm_up),
            Stage::Warmup => (self.warm, warm_up),
            Stage::AsBuilt => self.built.due((round, position) == (0, 0), arms),
            Stage::Unsliced => self.unsliced.due((round, position) == (0, 0), arms),
            Stage::Replay => (self.timed, self.schedule.rounds.len()),
        };
        match (round, position).cmp(&(due / arms, due % arms)) {
            Ordering::Less => return Err(wrong!(DuplicateVisit => "its place is already taken")),
            Ordering::Greater => {
                let (round, position) = (due / arms, due % arms);
                return Err(wrong!(MissingVisit =>
                    "the visit of round {round} at position {position} is missing before it"));
            }
            Ordering::Equal => demand!(round < rounds, "no such round is scheduled"),
        }
        let replica = match visit.stage {
            Stage::Verify => Some(round),
            Stage::Warmup => Some(0),
            Stage::AsBuilt => None,
            Stage::Replay | Stage::Unsliced => {
                Some(round / rounds_per_block(&plan.replay.order) % self.replicas())
            }
        };
        let replica = plan.replay.replicas.and(replica).map(|index| index as u32 + 1);
        demand!(visit.replica == replica, Replica => "another replica is scheduled there");
        let orders = &self.schedule.rounds;
        let scheduled = match visit.stage {
            Stage::Verify | Stage::Warmup => &plan.arms[position].name,
            _ if orders.is_empty() => return Err(wrong!("its case has no rounds")),
            _ => &orders[round % orders.len()][position],
        };
        demand!(visit.arm == *scheduled, SwappedOrder => "arm {scheduled} is scheduled there");
        self.check_turn(arm, visit)?;
        match visit.stage {
            Stage::Verify => {}
            Stage::Warmup => self.warm = due + 1,
            Stage::AsBuilt => self.built.add(due),
            Stage::Unsliced => self.unsliced.add(due),
            Stage::Replay => self.timed = due + 1,
        }
        Ok(arm)
    }

    /// Whether all that must come before this visit has, and nothing has ended the case.
    fn check_turn(&self, arm: usize, visit: &Visit) -> Checked {
        let Evidence { plan, ledger, .. } = self.evidence;
        if visit.stage == Stage::Verify {
            demand!(self.failures.is_empty() || visit.position > 0, "it follows a failed visit");
            let setup = self.setup(visit, arm);
            let needs = setup.needs.iter().filter(|need| setup.model.as_ref() != Some(need));
            let mut lacking = needs.filter(|need| !ledger.succeeded(need));
            return lacking.next().map_or(Ok(()), |need| Err(wrong!("{need} was never made")));
        }
        demand!(self.is_verified(), MissingVisit => "not every arm has passed its verify visit");
        let finishes_round = self.round.as_ref().is_some_and(|round| !round.waiting.is_empty());
        demand!(self.failures.is_empty() || finishes_round, "it follows a failed visit");
        if visit.stage == Stage::Warmup {
            let between_blocks = self.timed.is_multiple_of(self.block());
            demand!(between_blocks, "it warms up in the middle of a block");
        } else {
            let warm = self.warm == plan.replay.warmup_visits as usize * self.arms();
            demand!(warm, MissingVisit => "a warm-up visit is missing before it");
            let is_due = visit.stage == Stage::AsBuilt || self.built.is_whole();
            demand!(is_due, MissingVisit => "a visit of the steps' own binaries is missing before it");
            let is_due = visit.stage != Stage::Replay || self.unsliced.is_whole();
            demand!(is_due, MissingVisit => "a visit of the whole rounds is missing before it");
        }
        Ok(())
    }

    /// The visits in a block.
    fn block(&self) -> usize {
        rounds_per_block(&self.evidence.plan.replay.order) * self.arms()
    }

    /// Only what is unfinished may be taken back, so that no one can pick the rounds that count.
    pub(super) fn abandon(&mut self, abandon: &Abandon) -> Checked {
        demand!(abandon.attempt == self.attempt, "it should abandon attempt {}", self.attempt);
        demand!(self.failures.is_empty(), "it abandons a case that has failed");
        let kept = (abandon.round as usize).saturating_mul(self.arms());
        let restarts = kept == 0 && self.evidence.on_cluster();
        match abandon.stage {
            Stage::Verify if kept == 0 && self.timed == 0 && (restarts || !self.is_verified()) => {
                self.verified.clear();
            }
            Stage::Replay if restarts || kept == self.timed - self.timed % self.block() => {
                self.timed = kept;
                let columns = self.values.iter_mut();
                columns.for_each(|values| values.truncate(abandon.round as usize));
                while self.offsets.pop_if(|(round, _)| *round >= abandon.round).is_some() {}
                self.node.take_if(|_| kept == 0);
            }
            _ => return Err(wrong!("it abandons more or less than the unfinished block")),
        }
        self.attempt = self.attempt.saturating_add(1);
        Ok(())
    }
}

//! A round in slices: the commands of all arms run at once, and take turns.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use oneknob_format::records::{Setup, Subject, Visit};

use super::program::{Before, Started};
use super::{Measurer, complete, fitness};
use crate::exec::Failed;
use crate::exec::command_runner::CommandRunner;
use crate::exec::study::Study;
use crate::sys::disk;
use crate::sys::launcher::{Exit, Launcher, Manner};

/// The launcher and the directories of one position in the round, whichever arm has it.
struct Seat {
    runner: CommandRunner,
    /// The named pipe through which its turns come.
    pipe: PathBuf,
}

impl Seat {
    fn open(study: &Study, position: usize) -> Result<Seat> {
        // As long as the name of the directory in which whole visits take place.
        let name = format!("s{position:04}");
        let runner = CommandRunner::with(Launcher::start_small(&study.alive())?, study, &name)?;
        let pipe = runner.files.root.join("turns");
        disk::make_pipe(&pipe)
            .with_context(|| format!("cannot make the pipe {}", pipe.display()))?;
        Ok(Seat { runner, pipe })
    }
}

/// One arm's part in the round.
struct Player<'a> {
    seat: Seat,
    started: Started<'a>,
    env: Vec<(OsString, OsString)>,
    /// Present from when it is ready for a run until that is collected.
    before: Option<Before>,
    outcome: Result<(), Failed>,
}

impl<'a> Measurer<'a> {
    /// Makes the visits of one round, which come in the order of their turns, and says how each went.
    pub fn visit_together(
        &mut self,
        (setups, length): (&[&'a Setup], Duration),
        padding: u32,
        visits: &mut [Visit],
    ) -> Result<Vec<Result<(), Failed>>> {
        let study = self.study;
        let mut players = Vec::new();
        for (position, (setup, visit)) in setups.iter().zip(&*visits).enumerate() {
            let Subject::Program(program) = &setup.subject else {
                bail!("only a command has slices")
            };
            let mut seat = Seat::open(study, position)?;
            let started = self.at(&mut seat, |measurer| Started::new(measurer, setup, program));
            let mut env = self.variables(setup, visit, padding);
            env.extend_from_slice(started.steering());
            players.push(Player { seat, started, env, before: None, outcome: Ok(()) });
        }
        for sample in 0..study.plan.replay.samples {
            // To slice a command takes memory, which would count in the peak of the launcher's next one.
            for player in players.iter_mut().filter(|_| sample > 0) {
                player.seat.runner.launcher = Launcher::start_small(&study.alive())?;
            }
            self.run_once(&mut players, length, sample == 0, visits)?;
        }
        let mut outcomes = Vec::new();
        for ((mut player, setup), visit) in players.into_iter().zip(setups).zip(visits) {
            if player.outcome.is_err() {
                self.at(&mut player.seat, |measurer| player.started.clear_up(measurer, visit))?;
            }
            let outcome = player.outcome.and_then(|()| player.started.conclude_visit(self, visit));
            outcomes.push(
                complete(study, setup, outcome, visit).and_then(|()| fitness::admit(study, visit)),
            );
        }
        Ok(outcomes)
    }

    /// Runs the command of each arm that has not failed. Nothing else is done while any of them runs.
    fn run_once(
        &mut self,
        players: &mut [Player],
        length: Duration,
        first: bool,
        visits: &mut [Visit],
    ) -> Result<()> {
        for (player, visit) in
            players.iter_mut().zip(&mut *visits).filter(|it| it.0.outcome.is_ok())
        {
            let Player { seat, started, env, .. } = player;
            match self.at(seat, |measurer| started.get_ready(measurer, env, visit))? {
                Ok(before) => player.before = Some(before),
                Err(failed) => player.outcome = Err(failed),
            }
        }
        let exits = take_turns(self.study, players, length)?;
        let ready = players.iter_mut().zip(visits);
        let ready =
            ready.filter_map(|(player, visit)| Some((player.before.take()?, player, visit)));
        for ((before, player, visit), exit) in ready.zip(&exits) {
            let Player { seat, started, env, .. } = player;
            *visit.slices.get_or_insert(0) += exit.slices;
            self.fitness.iter_mut().for_each(|it| it.see_sliced(exit, visit));
            player.outcome = self.at(seat, |measurer| {
                started.collect(measurer, (before, exit), env, first, visit)
            })?;
        }
        Ok(())
    }

    /// Does something with a seat's launcher and directories in place of the usual ones.
    fn at<T>(&mut self, seat: &mut Seat, work: impl FnOnce(&mut Self) -> T) -> T {
        std::mem::swap(&mut self.runner, &mut seat.runner);
        let done = work(self);
        std::mem::swap(&mut self.runner, &mut seat.runner);
        done
    }
}

/// Runs the commands of the players that are ready.
fn take_turns(study: &Study, players: &mut [Player], length: Duration) -> Result<Vec<Exit>> {
    let ready = Vec::from_iter(players.iter_mut().filter(|player| player.before.is_some()));
    let pipes = Vec::from_iter(ready.iter().map(|player| player.seat.pipe.clone()));
    let processes = Vec::from_iter(ready.iter().map(|it| it.started.process(study).into_owned()));
    let launches = ready.into_iter().enumerate().map(|(at, Player { seat, started, env, .. })| {
        let (own, next, among) = (&*pipes[at], &*pipes[(at + 1) % pipes.len()], pipes.len() as u32);
        let manner = Manner::Sliced { length, among, is_first: at == 0, own, next };
        let CommandRunner { launcher, files, .. } = &mut seat.runner;
        (launcher, files.launch_with(&processes[at], started.extras(env, manner)))
    });
    Launcher::run_together(&mut Vec::from_iter(launches))
}

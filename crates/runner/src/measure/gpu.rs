//! Watching the GPU between blocks, for any kind of measurement. No sample is dropped for it.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use oneknob_format::records::{Caution, Setup, Software, Stage, Subject, Visit, WarningKind};
use oneknob_harness::python::VERSIONS;
use oneknob_study::plan::order;

use super::add_cautions;
use crate::exec::command::Place;
use crate::exec::command_runner::CommandRunner;
use crate::exec::study::Study;
use crate::sys::gpu;
use crate::sys::launcher::Process;

/// Asking the driver takes tens of milliseconds, in which the GPU idles.
const PAUSE: Duration = Duration::from_secs(1);

pub struct Watch {
    /// Those that used the GPU before the first visit.
    strangers: BTreeSet<i32>,
    /// The case and the time of the latest look.
    latest: Option<(String, Instant)>,
    /// By interpreter.
    software: HashMap<PathBuf, Software>,
}

impl Watch {
    /// `None` on a host with no GPU.
    pub fn begin(study: &Study) -> Option<Watch> {
        gpu::all().first()?;
        let first = study.plan.cases.first()?.setups.first()?;
        let strangers = gpu::users(visible(study, first).as_deref());
        Some(Watch { strangers, latest: None, software: HashMap::new() })
    }

    /// `residents` is how many of our own processes are alive between visits.
    pub fn after(
        &mut self,
        study: &Study,
        setup: &Setup,
        residents: usize,
        visit: &mut Visit,
    ) -> Result<()> {
        if visit.is_first() && uses_gpu(study) {
            self.note_software(study, setup, visit)?;
        }
        let plan = &study.plan;
        let ends_block = visit.stage == Stage::Replay
            && visit.position as usize + 1 == plan.arms.len()
            && (visit.round + 1).is_multiple_of(order::block_rounds(&plan.replay.order));
        let is_fresh = |(case, at): &(String, Instant)| *case == visit.case && at.elapsed() < PAUSE;
        if !ends_block || self.latest.as_ref().is_some_and(is_fresh) {
            return Ok(());
        }
        if uses_gpu(study) {
            let among = visible(study, setup);
            visit.gpus = gpu::states(among.as_deref());
            let reasons = visit.gpus.iter().flat_map(|state| state.throttled_by());
            let mut messages = Vec::from_iter(
                reasons.map(|by| format!("ran while the GPU was throttled by {by}")),
            );
            let is_shared =
                is_shared(&gpu::users(among.as_deref()), &self.strangers, residents, is_ours);
            messages.extend(is_shared.then(|| "ran while another process used the GPU".to_owned()));
            add_cautions(
                visit,
                messages.into_iter().map(|message| Caution::new(WarningKind::Device, message)),
            );
        }
        self.latest = Some((visit.case.to_string(), Instant::now()));
        Ok(())
    }

    /// A function's worker tells its own versions, and those of a program are in its libraries.
    /// That leaves a script that Python runs.
    fn note_software(&mut self, study: &Study, setup: &Setup, visit: &mut Visit) -> Result<()> {
        let Subject::Program(program) = &setup.subject else { return Ok(()) };
        let mut runner = CommandRunner::open(study, "versions")?;
        let place = runner.files.place();
        let process = study.surroundings.process(&program.command, &place);
        let programs = study.surroundings.programs(&program.command, &process, &place);
        let is_python = |path: &PathBuf| {
            path.file_name().is_some_and(|name| {
                name.to_string_lossy().trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
                    == "python"
            })
        };
        let Some(python) = programs.into_iter().find(is_python) else { return Ok(()) };
        if !self.software.contains_key(&python) {
            let argv = vec![python.clone().into(), "-c".into(), VERSIONS.into()];
            runner.run(&Process {
                program: python.clone(),
                argv,
                timeout: Some(Duration::from_secs(60)),
                ..process
            })?;
            let printed = std::fs::read(&runner.files.stdout).unwrap_or_default();
            self.software
                .insert(python.clone(), serde_json::from_slice(&printed).unwrap_or_default());
        }
        visit.software = self.software[&python].clone();
        Ok(())
    }
}

/// Whether the manifest says so, or something that is measured links CUDA.
fn uses_gpu(study: &Study) -> bool {
    let links_cuda = || study.ledger.tools().iter().any(|tool| tool.path.contains("/libcuda"));
    study.plan.measure.device.is_some() || study.plan.slurm.gpus.is_some() || links_cuda()
}

/// The GPUs that a setup may use, if not all.
fn visible(study: &Study, setup: &Setup) -> Option<String> {
    let own = match &setup.subject {
        Subject::Program(program) => &program.command.env,
        Subject::Entry(entry) => &entry.env,
        Subject::Function(function) => &function.env,
    };
    let place = Place { dir: &study.work, tmp: &study.work, port: None, judged: None };
    let env = study.surroundings.environment(own, &place);
    env.get(std::ffi::OsStr::new("CUDA_VISIBLE_DEVICES"))?.to_str().map(str::to_owned)
}

/// In a container the driver lists our processes by ids that mean nothing here, so each resident
/// that is not found among the `users` accounts for one of them.
fn is_shared(
    users: &BTreeSet<i32>,
    strangers: &BTreeSet<i32>,
    residents: usize,
    is_ours: fn(i32) -> bool,
) -> bool {
    let others = Vec::from_iter(users.iter().filter(|pid| !is_ours(**pid)));
    let unfound = if others.len() == users.len() { residents } else { 0 };
    others.len() > unfound || others.iter().any(|pid| strangers.contains(pid))
}

fn is_ours(pid: i32) -> bool {
    let parent = |pid: &i32| {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
    };
    std::iter::successors(Some(pid), parent).any(|pid| pid as u32 == std::process::id())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_own_workers_do_not_share_the_gpu_even_by_other_ids() {
        let shared = |users: &[i32], before: &[i32], residents| {
            let [users, before] = [users, before].map(|pids| pids.iter().copied().collect());
            is_shared(&users, &before, residents, |pid| pid < 10)
        };
        assert!(!shared(&[], &[77], 0) && !shared(&[1, 2], &[], 2) && !shared(&[51, 52], &[], 2));
        assert!(shared(&[77], &[], 0) && shared(&[1, 77], &[], 2) && shared(&[51, 52, 77], &[], 2));
        assert!(shared(&[77], &[77], 2));
    }
}

//! Running a step in a warm directory of the cache, and bringing its result into the cohort.

use std::path::Path;

use anyhow::Result;

use super::keep::{Paths, copy_kept};
use super::step::{self, Attempt, Ran};
use super::watched::WatchedDesk;
use super::{label, locks};
use crate::cache::Cache;
use crate::cache::footprint::Footprint;
use crate::cache::relocate::{Move, Places};
use crate::cache::warm::{PADDING, Warm};
use crate::cohort::format::{Finished, Step, Task, TaskStatus};
use crate::cohort::{Digest, tree};
use crate::error::{Interrupted, fail};
use crate::exec::study::Study;
use crate::exec::toolchains::family;
use crate::sys::signals;

struct Build<'a> {
    study: &'a Study,
    task: &'a Task,
    step: &'a Step,
    source: &'a Finished,
}

/// The inner error says why the step has to run in its own directory instead.
pub fn run(
    study: &Study,
    cache: &Cache,
    name: Digest,
    desk: &mut WatchedDesk,
    task: &Task,
    step: &Step,
) -> Result<Result<Ran, String>> {
    let Some(source) = step::source(study, step) else { return Ok(Err("it has no source".into())) };
    let waiting = || study.progress.working_on(|| format!("{}: waiting for its turn", label(task)));
    let build = Build { study, task, step, source: &source };
    let built = cache.warm(name, waiting).and_then(|warm| build.run(desk, warm));
    signals::check()?;
    match built {
        Err(error) if error.is::<Interrupted>() => Err(error),
        // If the trouble is not the cache's own, it will come again.
        Err(error) => desk
            .desk
            .files
            .clear()
            .map(|()| Err(format!("{error:#}").lines().next().unwrap_or_default().to_owned())),
        Ok(ran) => Ok(Ok(ran)),
    }
}

impl Build<'_> {
    fn run(&self, desk: &mut WatchedDesk, mut warm: Warm) -> Result<Ran> {
        let Build { study, task, step, .. } = *self;
        let dir = study.cohort.path(&task.id);
        if warm.is_unmovable() {
            fail!("its result holds the path of its directory in pieces");
        } else if dir.as_os_str().len() + "/.".len() > warm.tree.as_os_str().len() {
            fail!("the path of the cohort is too long");
        }
        let (attempt, footprint) = match self.build(desk, &mut warm) {
            Ok(built) => built,
            Err(error) if error.is::<Interrupted>() => return Err(error),
            Err(error) => {
                warm.destroy();
                return Err(error);
            }
        };
        let Some(footprint) = footprint else {
            let finished = step::conclude(study, &mut desk.desk, task, step, attempt)?;
            // Without that, the next build takes this one for killed.
            let _ = warm.fail();
            return Ok(Ran { finished, footprint: Err(String::new()) });
        };
        let reads_needs = self.reads_needs(&attempt);
        copy_kept(step, &locks::resolved(Some(self.source), &attempt.receipt), &warm.tree, &dir)?;
        let mut finished = step::conclude(study, &mut desk.desk, task, step, attempt)?;
        let is_tied = reads_needs || finished.receipt.embeds_path && self.names_needs();
        if finished.receipt.status == TaskStatus::Ok
            && let Err(stuck) = self.relocate(&warm, &mut finished)?
        {
            warm.give_up()?;
            fail!("{stuck} holds the path of its directory in pieces");
        }
        let _ = warm.succeed(is_tied.then_some(study.cohort.root()));
        Ok(Ran { finished, footprint: Ok(footprint) })
    }

    /// Builds on what is there, and from nothing if that cannot be trusted. There is a footprint
    /// unless the step has failed.
    fn build(
        &self,
        desk: &mut WatchedDesk,
        warm: &mut Warm,
    ) -> Result<(Attempt, Option<Footprint>)> {
        let Build { study, task, step, source } = *self;
        let stays = Paths::new(&step.incremental)?;
        let process = step::process(study, step, &warm.tree, &desk.desk.files.tmp);
        let is_first = warm.footprint().is_none();
        let updated = warm.update(study, source, &process, |path| stays.cover(path));
        let mut doubt = updated.unwrap_or_else(|error| Some(format!("{error:#}")));
        loop {
            if let Some(why) = doubt {
                signals::check()?;
                if !is_first {
                    study.progress.note(&format!("{} is built from nothing: {why}", label(task)));
                }
                warm.start_cold(study, source, |tree| step::copy_source(study, source, tree))?;
                desk.desk.files.clear()?;
            }
            study.progress.working_on(|| label(task));
            let earlier = warm.footprint().cloned().unwrap_or_default();
            study.tools.adopt(&earlier.tools);
            let attempt = step::attempt(study, desk, task, step, Some(warm))?;
            let Some(mut attempt) = attempt else { fail!("it cannot be watched") };
            if !warm.is_sound() {
                fail!("the cache has run out of room, or was removed");
            }
            if attempt.problem.is_some() {
                // This is an error if the command lacked room.
                desk.desk.files.explain(study, &attempt.process)?;
                if !warm.is_doubtful() {
                    return Ok((attempt, None));
                }
                doubt = Some("it has failed on top of an earlier build".to_owned());
                continue;
            }
            let footprint = self.footprint(warm, earlier, &mut attempt);
            let (footprint, trace) = match (footprint, &attempt.seen.trace) {
                (Ok(footprint), Ok(trace)) => (footprint, trace),
                (Err(why), _) => fail!("{why}"),
                (_, Err(why)) => fail!("{why}"),
            };
            doubt = warm.vouch(trace, footprint.clone())?;
            if doubt.is_none() {
                return Ok((attempt, Some(footprint)));
            }
        }
    }

    /// What made the files that were not built again has gone into the result too.
    fn footprint(
        &self,
        warm: &Warm,
        earlier: Footprint,
        attempt: &mut Attempt,
    ) -> Result<Footprint, String> {
        let Attempt { receipt, process, seen, .. } = attempt;
        let tools = receipt.tools.iter().map(|(path, sha256)| (path.to_owned(), *sha256));
        receipt.tools =
            earlier.tools.into_iter().map(|it| (it.path, it.sha256)).chain(tools).collect();
        receipt.selectors = self.study.tools.selectors(receipt.tools.keys(), process);
        let mut footprint = seen.footprint(self.study, &warm.beside(""), receipt)?;
        footprint.reads = earlier.reads.into_iter().chain(footprint.reads).collect();
        Ok(footprint)
    }

    fn names_needs(&self) -> bool {
        let mut needs = self.task.needs.iter();
        needs.any(|id| self.step.command.texts().any(|text| text.to_string().contains(id.as_str())))
    }

    /// Whether the build read another task's files where they lie, and so may remember that place.
    fn reads_needs(&self, attempt: &Attempt) -> bool {
        let dirs = ["sources", "steps"].map(|name| self.study.cohort.path(name));
        let only_copies = |program: &Path| matches!(family(program), "cat" | "cp" | "install");
        let readers = attempt.seen.trace.iter().flat_map(|trace| &trace.readers);
        let mut files =
            readers.filter(|it| !only_copies(it.program.as_ref())).flat_map(|it| &it.files);
        files.any(|file| dirs.iter().any(|dir| file.starts_with(dir)))
    }

    fn relocate(&self, warm: &Warm, finished: &mut Finished) -> Result<Result<(), String>> {
        let (cohort, id) = (&self.study.cohort, &self.task.id);
        let to = Places {
            root: cohort.root().to_string_lossy().into_owned(),
            dirs: vec![id.to_string()],
        };
        let moved = Move { from: &warm.places(), to: &to, trace: Some(PADDING) };
        let outcome = moved.apply(&cohort.path(id), &mut finished.files, |_| true)?;
        let sha256 = Some(tree::digest(&finished.files));
        finished.receipt.embeds_path |= sha256 != finished.receipt.sha256;
        finished.receipt.sha256 = sha256;
        Ok(outcome)
    }
}

//! Seeing which files the first verify visits use, and what fails in their pipelines. No timed visit is watched.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::exec::study::Study;
use crate::sys::launcher::Launcher;
use crate::sys::watch::{Depth, FailedHead, Watch};

/// What became of the watched processes since they were last asked about.
pub enum Seen {
    Whole {
        /// What they opened or ran.
        files: BTreeSet<PathBuf>,
        /// What they only asked about.
        tested: BTreeSet<PathBuf>,
        /// What they opened for writing, made or removed.
        written: BTreeSet<PathBuf>,
        failed_heads: Vec<FailedHead>,
    },
    /// One started a setuid program, which cannot be watched, and was stopped.
    Stopped,
}

#[derive(Default)]
pub struct Watching {
    /// The measurer's second launcher: the plain one during a watched visit, and else the watched one.
    spare: Option<Launcher>,
    /// One for each watched launcher, which must be dropped first.
    watches: Vec<Watch>,
    pub is_on: bool,
    is_impossible: bool,
}

impl Watching {
    /// Puts the watched or the plain launcher in the place of `launcher`.
    pub fn turn(&mut self, on: bool, study: &Study, launcher: &mut Launcher) {
        if on && self.spare.is_none() {
            self.spare = self.launcher(study);
        }
        let Some(spare) = self.spare.as_mut().filter(|_| on != self.is_on) else { return };
        std::mem::swap(spare, launcher);
        self.is_on = on;
    }

    /// A further watched launcher, unless this system lets nothing be watched.
    pub fn launcher(&mut self, study: &Study) -> Option<Launcher> {
        if self.is_impossible {
            return None;
        }
        let started = Watch::launcher(&study.alive(), Depth::Pipelines).ok();
        self.is_impossible = started.is_none();
        let (launcher, watch) = started?;
        self.watches.push(watch);
        Some(launcher)
    }

    /// Ends every watch but the measurer's own, once their launchers are gone.
    pub fn forget_others(&mut self) {
        self.watches.truncate(1);
    }

    /// Watches nothing more. The plain launcher must be in its place.
    pub fn give_up(&mut self) {
        *self = Watching { is_impossible: true, ..Watching::default() };
    }

    pub fn take(&self, study: &Study) -> Seen {
        let (mut used, mut failed_heads) = (BTreeSet::new(), Vec::new());
        let (mut tested, mut written) = (BTreeSet::new(), BTreeSet::new());
        for trace in self.watches.iter().map(Watch::take) {
            if trace.privileged.is_some() {
                return Seen::Stopped;
            }
            study.note_use(Ok(&trace), None);
            used.extend(trace.programs);
            written.extend(trace.written.into_iter().chain(trace.named));
            failed_heads.extend(trace.failed_heads);
            for reader in trace.readers {
                used.extend(reader.files.iter().map(|path| path.to_path_buf()));
                tested.extend(reader.tested.iter().map(|path| path.to_path_buf()));
                // Python only asks for the time of a module whose bytecode it has.
                let is_module = |path: &&Path| path.extension().is_some_and(|it| it == "py");
                used.extend(
                    reader.tested.iter().map(|it| &**it).filter(is_module).map(Path::to_owned),
                );
            }
        }
        Seen::Whole { files: used, tested, written, failed_heads }
    }
}

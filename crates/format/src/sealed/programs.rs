//! Which of a step's files are programs that it built and that were timed.

use std::collections::HashSet;

use crate::records::{ArtifactRole, Digest, Finished, Keep, Plan, Provenance, TaskId, Work};

pub(super) struct Programs<'a> {
    provenance: &'a Provenance,
    /// The steps that kept only what a visit used. A layout is none, since it has padding.
    steps: HashSet<&'a TaskId>,
    of_sources: HashSet<Digest>,
}

impl<'a> Programs<'a> {
    pub fn of(plan: &'a Plan, provenance: &'a Provenance) -> Programs<'a> {
        let steps = plan
            .tasks
            .iter()
            .filter(|it| plan.keep == Keep::Used && matches!(it.work, Work::Step(_)));
        let sources = provenance.artifacts.values().filter(|it| it.role == ArtifactRole::Source);
        Programs {
            provenance,
            steps: steps.map(|task| &task.id).collect(),
            of_sources: sources.map(|it| it.sha256).collect(),
        }
    }

    pub fn bytes_of(&self, task: &Finished) -> Option<u64> {
        let id = self.steps.get(&task.receipt.id)?;
        let built = task.without_links().filter_map(|file| {
            let blob = file.is.blob().filter(|_| file.is_own_program())?;
            let is_kept = self.provenance.artifacts.contains_key(&format!("{id}/{}", file.path));
            (is_kept && !self.of_sources.contains(&blob.sha256)).then_some(blob.bytes)
        });
        built.reduce(|sum, bytes| sum + bytes)
    }
}

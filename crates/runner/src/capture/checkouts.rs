//! Whether a step built from its own copy of a source, and not from the user's checkout.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use oneknob_format::error::{Error, error};
use oneknob_format::records::{Task, TaskId, Work, hash_file};
use oneknob_harness::programs::is_machine_code;

use crate::exec::study::Study;
use crate::measure::checkout;
use crate::sys::watch::Trace;

/// Where each source came from, of those that the study takes in several versions.
pub struct Checkouts(HashMap<TaskId, PathBuf>);

impl Checkouts {
    pub fn of(study: &Study) -> Checkouts {
        let mut by_name: HashMap<&str, Vec<&Task>> = HashMap::new();
        for task in study.plan.tasks.iter().filter(|task| matches!(task.work, Work::Source(_))) {
            by_name.entry(&task.name).or_default().push(task);
        }
        let varied = by_name.into_values().filter(|versions| versions.len() > 1).flatten();
        Checkouts(varied.filter_map(|it| Some((it.id.clone(), checkout(study, it)?))).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Refuses a step that read the checkout's version of a file in place of its own. Reading both
    /// is allowed, since tools look for their settings in every directory above their own. Compiled
    /// code is no setting, so the checkout's may not be read at all if the step has made another.
    pub fn check(&self, study: &Study, task: &Task, trace: &Trace) -> Option<Error> {
        let sources = Vec::from_iter(task.needs.iter().filter_map(|id| self.0.get_key_value(id)));
        if sources.is_empty() {
            return None;
        }
        // `go build` has git look at the checkout above, only to stamp a version.
        let readers = trace.readers.iter().filter(|it| it.program != "git");
        let opened = readers.flat_map(|it| &it.files).map(|path| &**path);
        let used = BTreeSet::from_iter(opened.chain(trace.programs.iter().map(|path| &**path)));
        let used = used.into_iter().filter(|path| !path.starts_with("/proc"));
        let used = BTreeSet::from_iter(used.filter_map(|path| path.canonicalize().ok()));
        let root = study.cohort.root().canonicalize().ok()?;
        let tools = study.surroundings.tools().values();
        let tools = Vec::from_iter(tools.filter_map(|tool| tool.canonicalize().ok()));
        let is_shared = |path: &Path| tools.iter().any(|tool| path.starts_with(tool));

        sources.into_iter().find_map(|(source, checkout)| {
            let compiled = used
                .iter()
                .filter(|it| !it.starts_with(&root) && !is_shared(it))
                .find_map(|theirs| {
                    let inner =
                        theirs.strip_prefix(checkout).ok().filter(|_| is_compiled(theirs))?;
                    let ours = hash_file(&root.join(&task.id).join(inner)).ok()?;
                    (hash_file(theirs).ok()? != ours)
                        .then(|| refusal(theirs, &inner.to_string_lossy()))
                });
            let source_file = study.ledger.task(source)?.files.iter().find_map(|own| {
                let theirs = used.get(&checkout.join(&own.path)).filter(|it| !is_shared(it))?;
                let has_read = |tree: &TaskId| used.contains(&root.join(tree).join(&own.path));
                let is_wrong = !has_read(&task.id)
                    && !has_read(source)
                    && hash_file(theirs).ok()?.sha256 != own.is.blob()?.sha256;
                is_wrong.then(|| refusal(theirs, &own.path))
            });
            source_file.or(compiled)
        })
    }
}

fn is_compiled(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "a" || it == "rlib") || is_machine_code(path)
}

fn refusal(theirs: &Path, own: &str) -> Error {
    error!(
        "used {} in place of its own {own}, so the arms would not be built from what they differ in",
        theirs.display();
        help: "name the file by a relative path, in the command and in the project's settings. \
               A file that all arms should share can be a tool, or a copy outside the checkout"
    )
}

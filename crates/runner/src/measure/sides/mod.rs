//! Whether an arm used its own files.
//!
//! Each arm has its own copies of the sources, and its own builds. An editable install, a variable
//! such as `LD_LIBRARY_PATH` or an absolute path can lead every arm to one file outside instead, and
//! then no change is seen, however large.

pub mod compiled;
mod likeness;
mod strangers;

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub use self::likeness::are_alike;
use oneknob_format::error::Error;
use oneknob_format::privacy;
use oneknob_format::records::{
    Case, Caution, Digest, Origin, Setup, Task, TaskId, WarningKind, Work,
};
use oneknob_harness::programs::is_program;

use self::strangers::Search;
use crate::exec::study::Study;

const MOST_NAMED: usize = 3;
/// These say what a project is, and so are no data of its benchmarks.
const PROJECT_FILES: [&str; 4] = ["package.json", "pyproject.toml", "setup.cfg", "tox.ini"];
const SCRIPT_ENDINGS: [&str; 14] =
    ["awk", "bash", "cjs", "jl", "js", "lua", "mjs", "php", "pl", "pm", "py", "rb", "sh", "ts"];

/// The result of one task: a source, or what a step made.
struct Tree<'a> {
    task: &'a Task,
    /// The task that it started as a copy of, through any steps between; else its own.
    first: &'a Task,
    /// The directory on this machine that those files came from.
    checkout: Option<PathBuf>,
    files: HashMap<PathBuf, Digest>,
}

/// The trees that a setup needs, directly or not. Each comes before those that it was made from.
struct Side<'a>(Vec<Rc<Tree<'a>>>);

impl<'a> Side<'a> {
    /// What this side has at `path` in the trees that started like `like`.
    fn file(&self, like: &Tree, path: &Path) -> Option<Digest> {
        let is_alike = |tree: &&Rc<Tree>| tree.first.name == like.first.name;
        self.0.iter().filter(is_alike).find_map(|tree| tree.files.get(path).copied())
    }

    fn has_in_a_source(&self, path: &Path) -> bool {
        let mut sources = self.0.iter().filter(|tree| matches!(tree.task.work, Work::Source(_)));
        sources.any(|tree| tree.files.contains_key(path))
    }

    fn files(&self) -> impl Iterator<Item = (&Tree<'a>, &PathBuf)> {
        self.0.iter().flat_map(|tree| tree.files.keys().map(move |path| (&**tree, path)))
    }
}

/// The files that a visit used.
#[derive(Default)]
struct Used<'a> {
    /// Each with its tree, and its path there.
    own: Vec<(Rc<Tree<'a>>, PathBuf)>,
    outside: Vec<PathBuf>,
}

pub struct Sides<'a> {
    study: &'a Study,
    cases: HashMap<&'a str, &'a Case>,
    /// With its place in the plan.
    tasks: HashMap<&'a TaskId, (usize, &'a Task)>,
    trees: HashMap<&'a TaskId, Rc<Tree<'a>>>,
}

impl<'a> Sides<'a> {
    /// Nothing if all arms of every case have the same files, and so none can get another's.
    pub fn of(study: &'a Study) -> Option<Sides<'a>> {
        let differs = |case: &&Case| case.setups.iter().any(|it| it.needs != case.setups[0].needs);
        let cases =
            HashMap::from_iter(study.plan.cases.iter().filter(differs).map(|it| (&*it.id, it)));
        let tasks = study.plan.tasks.iter().enumerate().map(|(at, task)| (&task.id, (at, task)));
        (!cases.is_empty()).then(|| Sides {
            study,
            cases,
            tasks: tasks.collect(),
            trees: HashMap::new(),
        })
    }

    pub fn differ_in(&self, case: &str) -> bool {
        self.cases.contains_key(case)
    }

    /// Refuses a visit that used a stranger in place of a file of its own. Otherwise says which of
    /// the inputs that it read were edited since its base.
    pub fn check(
        &mut self,
        case: &str,
        setup: &'a Setup,
        paths: BTreeSet<PathBuf>,
    ) -> Result<Option<Caution>, Error> {
        let (case, own) = (self.cases[case], self.side(setup));
        let others = case.setups.iter().filter(|it| it.arm != setup.arm && it.needs != setup.needs);
        let others = Vec::from_iter(others.map(|it| (&*it.arm, self.side(it))));
        let used = self.sort(paths, &own);
        let sides = Vec::from_iter(others.iter().map(|(_, side)| side));
        Search { study: self.study, used: &used, own: &own, others: &sides }.run()?;
        let plan = &self.study.plan;
        let against = plan.arm_index(&setup.arm).and_then(|arm| plan.arms[arm].against.as_deref());
        let base = others.iter().find(|(arm, _)| Some(*arm) == against);
        Ok(base.and_then(|(_, base)| self.edited_inputs(&used, &own, base)))
    }

    fn side(&mut self, setup: &'a Setup) -> Side<'a> {
        let (mut found, mut next) = (BTreeSet::new(), Vec::from_iter(&setup.needs));
        while let Some(&(at, task)) = next.pop().map(|id| &self.tasks[id]) {
            if found.insert(at) {
                next.extend(&task.needs);
            }
        }
        let tasks = &self.study.plan.tasks;
        Side(found.into_iter().rev().map(|at| self.tree(&tasks[at])).collect())
    }

    fn tree(&mut self, task: &'a Task) -> Rc<Tree<'a>> {
        let (study, tasks) = (self.study, &self.tasks);
        let made = || {
            let made_from = |task: &&'a Task| match &task.work {
                Work::Source(_) => None,
                Work::Step(step) => Some(tasks[step.source.as_ref()?].1),
                Work::Layout(layout) => Some(tasks[&layout.of].1),
            };
            let first = std::iter::successors(Some(task), made_from).last().unwrap_or(task);
            let done = study.ledger.task(&task.id);
            let files = done.iter().flat_map(|done| &done.files);
            let files =
                files.filter_map(|it| Some((PathBuf::from(&it.path), it.is.blob()?.sha256)));
            Rc::new(Tree { task, first, checkout: checkout(study, first), files: files.collect() })
        };
        self.trees.entry(&task.id).or_insert_with(made).clone()
    }

    /// A declared tool is meant to be the same for every arm, so it is in neither list.
    fn sort(&self, paths: BTreeSet<PathBuf>, own: &Side<'a>) -> Used<'a> {
        let root = self.study.cohort.root();
        let root = root.canonicalize().unwrap_or(root.to_owned());
        let tools = self.study.surroundings.tools().values();
        let tools = Vec::from_iter(tools.filter_map(|tool| tool.canonicalize().ok()));
        let real = paths.into_iter().filter(|path| !path.starts_with("/proc"));
        let real = real.filter_map(|path| path.canonicalize().ok()).filter(|path| path.is_file());
        let mut used = Used::default();
        for path in BTreeSet::from_iter(real) {
            match path.strip_prefix(&root) {
                Ok(inner) => used.own.extend(own.0.iter().find_map(|tree| {
                    Some((tree.clone(), inner.strip_prefix(&tree.task.id).ok()?.to_owned()))
                })),
                Err(_) if tools.iter().any(|tool| path.starts_with(tool)) => {}
                Err(_) => used.outside.push(path),
            }
        }
        used
    }

    /// Where the arms are two revisions, an edit of the benchmark's data or helpers changes the work.
    fn edited_inputs(&self, used: &Used, own: &Side, base: &Side) -> Option<Caution> {
        let is_edited = |tree: &Tree, path: &Path| {
            let [ours, theirs] = [own, base].map(|side| {
                let mut sources = side.0.iter().filter(|it| std::ptr::eq(it.task, it.first));
                sources.find(|it| it.task.name == tree.first.name).map(|it| it.files.get(path))
            });
            let is_git = matches!(&tree.first.work, Work::Source(it) if matches!(it.origin, Origin::Git { .. }));
            is_git && ours.flatten().is_some() && theirs.is_some() && ours != theirs
        };
        let is_input = |tree: &Tree, path: &Path| {
            let file = self.study.cohort.path(&tree.task.id).join(path);
            let describes_project = PROJECT_FILES.iter().any(|name| path.ends_with(name));
            is_test_support(path) || !is_script(path) && !describes_project && !is_program(&file)
        };
        let edited =
            used.own.iter().filter(|(tree, path)| is_edited(tree, path) && is_input(tree, path));
        let mut edited = Vec::from_iter(edited.map(|(_, path)| path.display().to_string()));
        edited.retain(|path| !self.study.plan.caveats.iter().any(|caveat| caveat.contains(path)));
        let more = edited.len().saturating_sub(MOST_NAMED);
        edited.splice(edited.len() - more.., (more > 0).then(|| format!("{more} more")));
        let message = format!(
            "reads data or helpers of the benchmark that were added or edited ({}), so the two sides \
             may not do the same work. To be sure, commit that edit by itself and compare with that commit",
            edited.join(", ")
        );
        (!edited.is_empty()).then_some(Caution::new(WarningKind::Source, message))
    }
}

/// The directory on this machine that a source was taken from.
pub fn checkout(study: &Study, task: &Task) -> Option<PathBuf> {
    let Work::Source(source) = &task.work else { return None };
    let (Origin::Path { path: written, .. } | Origin::Git { repository: written, .. }) =
        &source.origin
    else {
        return None;
    };
    let place = privacy::locate(&study.surroundings.origin, written).canonicalize().ok()?;
    if place.is_dir() { Some(place) } else { place.parent().map(Path::to_owned) }
}

fn is_script(path: &Path) -> bool {
    SCRIPT_ENDINGS.iter().any(|ending| path.extension() == Some(OsStr::new(ending)))
}

/// Whether a file lies among tests or benchmarks, and so is no part of the code under test.
pub fn is_test_support(path: &Path) -> bool {
    const NAMES: &str = "bench benches benchmark benchmarks benchutil conftest.py fixtures perf test \
                         testdata testhelper testhelpers tests testutil testutils";
    path.iter().any(|part| NAMES.split(' ').any(|name| part == name))
}

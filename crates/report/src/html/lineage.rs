//! For the page's script: the way from a case to what was timed, and on to its build and its source.
//!
//! Cases and replicas mostly repeat each other, so every line and every visit is stored once and
//! named by its number. Tasks and files have the numbers of their rows in the page's lists.

use std::collections::HashMap;
use std::hash::Hash;

use oneknob_format::records::{Digest, LINKS, Late, Piece, Setup, Subject, Task, TaskId, Text};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::plain;
use serde::Serialize;

use crate::origins::{self, Line};
use crate::tools;

const MOST_FILES: usize = 4;

#[derive(Serialize)]
pub struct Lineage {
    /// The label, the text and the hash, or none.
    lines: Vec<(&'static str, String, String)>,
    visits: Vec<Link>,
    /// The visit of each case, making and arm. The makings are the replicas, and then `as_built`.
    cases: Vec<Vec<Vec<usize>>>,
    has_as_built: bool,
    tasks: Vec<Made>,
}

/// Its lines, the files that it names, each with a label, and the tasks that it needs.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct Link(Vec<usize>, Vec<(&'static str, usize)>, Vec<usize>);

/// A task's title, its link, and how many files it kept.
#[derive(Serialize)]
struct Made(String, Link, usize);

struct Numbered<T>(HashMap<T, usize>);

impl<T: Eq + Hash> Numbered<T> {
    fn number(&mut self, thing: T) -> usize {
        let next = self.0.len();
        *self.0.entry(thing).or_insert(next)
    }

    fn in_order(self) -> impl Iterator<Item = T> {
        let mut all = Vec::from_iter(self.0);
        all.sort_by_key(|(_, number)| *number);
        all.into_iter().map(|(thing, _)| thing)
    }
}

struct Builder<'a> {
    sealed: &'a Sealed,
    lines: Numbered<Line>,
    tasks: HashMap<&'a TaskId, usize>,
    files: HashMap<&'a str, usize>,
    /// By path: the name of each file that was dropped, and its hash.
    dropped: HashMap<String, (String, Digest)>,
}

impl Lineage {
    pub fn of(sealed: &Sealed) -> Lineage {
        let plan = &sealed.plan;
        let by_path = |(task, name, sha256)| (format!("{task}/{name}"), (name, sha256));
        let mut builder = Builder {
            sealed,
            dropped: sealed.dropped_files().into_iter().map(by_path).collect(),
            lines: Numbered(HashMap::new()),
            tasks: plan.tasks.iter().map(|task| &task.id).zip(0..).collect(),
            files: sealed.provenance.artifacts.keys().map(String::as_str).zip(0..).collect(),
        };
        let (mut visits, mut cases) = (Numbered(HashMap::new()), Vec::new());
        for case in &plan.cases {
            let makings = [&case.setups].into_iter().chain(&case.replicas).chain([&case.as_built]);
            let makings = makings.filter(|setups| !setups.is_empty()).map(|setups| {
                setups.iter().map(|setup| visits.number(builder.visit(setup))).collect()
            });
            cases.push(makings.collect());
        }
        let tasks = builder.tasks();
        let lines = builder.lines.in_order().map(|Line { label, text, hash }| {
            let hash = hash.map(|hash| hash.to_string()).unwrap_or_default();
            (label, plain(&text.replace('\t', "    ")).into_owned(), hash)
        });
        Lineage {
            lines: lines.collect(),
            visits: visits.in_order().collect(),
            cases,
            has_as_built: plan.cases.iter().any(|case| !case.as_built.is_empty()),
            tasks,
        }
    }
}

impl Builder<'_> {
    fn link(
        &mut self,
        lines: Vec<Line>,
        files: Vec<(&'static str, usize)>,
        needs: &[TaskId],
    ) -> Link {
        let lines = lines.into_iter().map(|line| self.lines.number(line)).collect();
        Link(lines, files, needs.iter().filter_map(|id| self.tasks.get(id).copied()).collect())
    }

    fn visit(&mut self, setup: &Setup) -> Link {
        let [programs, inputs] = origins::named(setup);
        let mut lines = origins::subject(setup);
        lines.extend(programs.iter().filter_map(|program| self.tool(program)));
        let cwd = match &setup.subject {
            Subject::Program(program) => program.command.cwd.as_ref().and_then(Text::cohort_path),
            Subject::Entry(_) | Subject::Function(_) => None,
        };
        let path = |text: &Text| {
            let relative = || {
                let word = text.to_string();
                Some(format!("{}/{}", cwd.as_ref()?, word.trim_start_matches("./")))
            };
            text.cohort_path().or_else(relative)
        };
        let mut files: Vec<(&str, usize)> = Vec::new();
        for (label, texts) in [("runs", programs), ("reads", inputs)] {
            for path in texts.into_iter().filter_map(path) {
                if let Some((name, sha256)) = self.dropped.get(&path) {
                    let text = format!("{name}, not kept, sha256");
                    lines.push(Line { label, text, hash: Some(*sha256) });
                }
                let Some(&number) = self.files.get(&*path) else { continue };
                if files.iter().all(|(_, known)| *known != number) {
                    files.push((label, number));
                }
            }
        }
        self.link(lines, files, &Vec::from_iter(origins::needs(setup).cloned()))
    }

    /// A program outside the cohort, if only one that was fingerprinted can be meant.
    fn tool(&self, program: &Text) -> Option<Line> {
        let word = program.to_string();
        let declared = match program.pieces().next() {
            Some(Piece::Late(Late::Tool(name))) => Some(name),
            _ => None,
        };
        let mut meant = tools::meant(self.sealed, declared, &word).filter(|tool| !tool.library);
        let tool = meant.next()?;
        meant.all(|other| other.sha256 == tool.sha256).then(|| Line {
            label: "runs",
            text: format!("{}, sha256", tool.path),
            hash: Some(tool.sha256),
        })
    }

    fn tasks(&mut self) -> Vec<Made> {
        let Sealed { plan, provenance, .. } = self.sealed;
        let receipts: HashMap<_, _> = self.sealed.receipts().map(|it| (&it.id, it)).collect();
        let sources: HashMap<_, _> = provenance.sources.iter().map(|it| (&it.task, it)).collect();
        let mut kept: HashMap<&str, Vec<usize>> = HashMap::new();
        for (number, (path, artifact)) in provenance.artifacts.iter().enumerate() {
            if path.starts_with(&artifact.task) && !path.contains(LINKS) {
                kept.entry(&artifact.task).or_default().push(number);
            }
        }
        let made = |task: &Task| {
            let (source, receipt) = (sources.get(&task.id), receipts.get(&task.id));
            let mut lines = origins::task(task, source.copied(), receipt.copied());
            let commit = source.and_then(|source| source.pinned.commit.clone());
            lines.extend(commit.map(|text| Line { label: "commit", text, hash: None }));
            let kept = kept.get(task.id.as_str()).map_or(&[][..], Vec::as_slice);
            // The first few of a whole tree would tell nothing.
            let files = kept.iter().filter(|_| kept.len() <= MOST_FILES).map(|&it| ("keeps", it));
            let link = self.link(lines, files.collect(), &task.needs);
            Made(plain(&origins::title(task)).into_owned(), link, kept.len())
        };
        plan.tasks.iter().map(made).collect()
    }
}

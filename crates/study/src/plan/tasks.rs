//! The tasks that the setups need: sources, steps and layouts.

use oneknob_format::privacy::without_credentials;
use oneknob_format::records::{
    Expansion, Layout, Origin, Qualification, Source, Step, Task, TaskId, Work,
};
use petgraph::graph::NodeIndex;

use super::fan_out::Cell;
use super::fill::Filler;
use super::graph::Body;
use super::replicas::layout_seed;
use super::values::weight;
use crate::manifest::{self, At, Varying};

impl Filler<'_> {
    /// Call this after the setups. It works back from what they need to the sources.
    pub fn tasks(&mut self, allow_unpinned: bool) -> Option<Vec<Task>> {
        let graph = self.fan_out.graph;
        let mut tasks = Vec::new();
        for node in graph.order.iter().rev() {
            for (class @ (cell, layout), id) in self.fan_out.demanded(*node).into_iter().rev() {
                Cell { case: self.case, arm: self.arm, replica: self.replica } = cell;
                let work = match graph[*node].body {
                    _ if layout.is_some() => layout.map(|replica| self.layout(*node, replica)),
                    Body::Source(source) => self.source(source, allow_unpinned).map(Work::Source),
                    Body::Step(step) => Some(Work::Step(self.step(step))),
                    Body::Model(model) => Some(Work::Step(plain_step(self.command(&[&model.run])))),
                };
                let bindings = self.fan_out.bindings(*node, class);
                let needs = Vec::from_iter(std::mem::take(&mut self.needs));
                self.spend(bindings.values().map(weight).sum::<usize>() + 64 * needs.len())?;
                let name = graph[*node].name.into();
                tasks.extend(work.map(|work| Task { id, name, bindings, needs, work }));
            }
        }
        tasks.reverse();
        Some(tasks)
    }

    fn layout(&mut self, node: NodeIndex, replica: u32) -> Work {
        let of = self.fan_out.id(node, (self.cell(), None));
        self.needs.insert(of.clone());
        // The step was built against their own binaries, and each layout is to load its replica's.
        for other in self.fan_out.graph.relinked_before(node) {
            let id = self.fan_out.demand(other, Cell { replica, ..self.cell() });
            self.needs.insert(id);
        }
        Work::Layout(Layout { of, seed: layout_seed(self.manifest, replica) })
    }

    fn step(&mut self, step: &manifest::Step) -> Step {
        let graph = self.fan_out.graph;
        for name in &step.needs {
            if let Some(node) = graph.need(name, self.problems) {
                self.task(node);
            }
        }
        let mut globs =
            |globs| self.list::<manifest::Glob>(globs).into_iter().map(|g| g.0).collect();
        Step {
            incremental: globs(&step.incremental),
            outputs: step.outputs.as_deref().map(globs),
            source: step.source.as_ref().and_then(|source| self.starting_task(source)),
            command: self.command(&[&step.run]),
            scratch: self.list(&step.scratch).into_iter().map(|path| path.0).collect(),
            exclusive: step.exclusive,
            relink: step.relink && self.fan_out.replicas.is_some(),
            stdout_contains: self.patterns(&step.stdout_contains),
            stdout_lacks: self.patterns(&step.stdout_lacks),
        }
    }

    fn starting_task(&mut self, written: &Varying<String>) -> Option<TaskId> {
        let (graph, name) = (self.fan_out.graph, self.one(Some(written))?);
        let node = graph.starting_point(At { value: &name, span: written.span }, self.problems)?;
        if written.literal().is_none() && !matches!(graph[node].body, Body::Source(_)) {
            let message = format!("a placeholder can pick a source, but `{name}` is a step");
            self.problems.error(written.span, message, "write the step's name out");
            return None;
        }
        Some(self.task(node))
    }

    fn source(&mut self, written: &manifest::Source, allow_unpinned: bool) -> Option<Source> {
        let mut patches = self.list(&written.patches);
        // So that a knob's empty string can mean no patch.
        patches.retain(|patch| !patch.is_empty());
        let (sha256, rev) = (self.one(written.sha256.as_ref()), self.one(written.rev.as_ref()));
        let exclude = self.list(&written.exclude).into_iter().map(|glob| glob.0).collect();
        let place = [&written.git, &written.archive, &written.path].into_iter().flatten().next()?;
        let location = self.one(Some(place))?;
        if location.is_empty() {
            let help = "name a path or URL; \".\" is the manifest's directory";
            self.problems.error(place.span, "this source has an empty location", help);
        } else if without_credentials(&location) != location {
            let help = "the cohort keeps the manifest as written; let git's credential helper or \
                        ~/.netrc supply the password";
            self.problems.warn(place.span, "this URL holds a password or token", help);
        }
        let origin = match (&written.git, &written.archive) {
            (Some(_), _) => Origin::Git { repository: location, rev: rev? },
            (_, Some(_)) => Origin::Archive { location, sha256 },
            _ => Origin::Path { path: location, sha256, exclude },
        };
        if !allow_unpinned {
            self.check_pinned(&origin, written);
        }
        let max_size = written.max_size.map(|size| size.0);
        Some(Source {
            origin,
            patches,
            limits: Expansion { max_size, max_entries: written.max_entries },
        })
    }

    fn check_pinned(&mut self, origin: &Origin, written: &manifest::Source) {
        let qualified = self.manifest.qualification == Qualification::Qualified;
        let is_commit =
            |rev: &str| matches!(rev.len(), 40 | 64) && rev.bytes().all(|b| b.is_ascii_hexdigit());
        let (key, message) = match origin {
            Origin::Git { rev, .. } if qualified && !is_commit(rev) => {
                ("rev", format!("a qualified study needs a full commit id, not `{rev}`"))
            }
            _ if written.keys.has("sha256") => return,
            Origin::Archive { .. } => ("archive", "an archive needs a `sha256`".to_owned()),
            Origin::Path { .. } if qualified => {
                ("path", "a qualified study needs a `sha256` for this path".to_owned())
            }
            _ => return,
        };
        let varies = written.archive.iter().chain(&written.path).any(|it| it.literal().is_none());
        let help = match origin {
            _ if varies => {
                "declare a source for each, with its own `sha256`, and let a step pick one with \
                 `source = \"{{knob.NAME}}\"`"
            }
            Origin::Git { rev, .. } if rev == "WORKTREE" => {
                "commit the changes, write `rev = \"HEAD\"`, and run `oneknob pin` on this manifest"
            }
            _ => "run `oneknob pin` on this manifest to write it",
        };
        self.problems.error(written.keys.span_of(key), message, help);
    }
}

pub(super) fn plain_step(command: oneknob_format::records::Command) -> Step {
    let (scratch, incremental, stdout_contains, stdout_lacks) = Default::default();
    let (source, outputs, exclusive, relink) = (None, None, false, false);
    Step {
        command,
        source,
        outputs,
        scratch,
        incremental,
        exclusive,
        relink,
        stdout_contains,
        stdout_lacks,
    }
}

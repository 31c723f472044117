//! Fan-out: one task for each distinct combination of what reaches a source or step.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use oneknob_format::privacy::without_credentials;
use oneknob_format::records::{
    Case, Digest, Expansion, Layout, Origin, Qualification, Source, Step, Task, TaskId, Value, Work,
};
use petgraph::graph::NodeIndex;

use super::arms::Arms;
use super::fill::Filler;
use super::graph::{Body, Graph};
use super::replicas::layout_seed;
use super::values::weight;
use crate::manifest::{self, At, Problems, Varying, limits};

/// For each arm or case, the first one that a node cannot tell from it.
struct Classes {
    first_alike: Vec<usize>,
    distinct: Vec<usize>,
}

impl Classes {
    fn of(looks: impl Iterator<Item = String>) -> Rc<Classes> {
        let mut first = HashMap::new();
        let first_alike: Vec<_> =
            looks.enumerate().map(|(at, look)| *first.entry(look).or_insert(at)).collect();
        let distinct = (0..first_alike.len()).filter(|at| first_alike[*at] == *at).collect();
        Rc::new(Classes { first_alike, distinct })
    }
}

/// An arm on a case in a replica.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cell {
    pub case: usize,
    pub arm: usize,
    /// From 1; 0 for the steps' own binaries, and in a study without replicas.
    pub replica: u32,
}

/// The first cell that a task is made for, and the replica whose layout it is, if it is one.
type Class = (Cell, Option<u32>);

struct Fan {
    arms: Rc<Classes>,
    cases: Rc<Classes>,
    /// The ids of the tasks that something needs.
    demanded: BTreeMap<Class, TaskId>,
}

pub struct FanOut<'a> {
    pub graph: &'a Graph<'a>,
    arms: &'a Arms<'a>,
    cases: &'a [Case],
    pub replicas: Option<u32>,
    fans: Vec<Fan>,
}

impl<'a> FanOut<'a> {
    /// Counts the tasks before any is made. `None` if there are too many.
    pub fn new(
        graph: &'a Graph<'a>,
        arms: &'a Arms<'a>,
        cases: &'a [Case],
        replicas: Option<u32>,
        problems: &mut Problems,
    ) -> Option<FanOut<'a>> {
        let (mut by_knobs, mut by_keys) = (HashMap::new(), HashMap::new());
        let (mut fans, mut tasks, arms_count) = (Vec::new(), 0, arms.all.len());
        for node in (0..graph.order.len()).map(|index| &graph[NodeIndex::new(index)]) {
            let reach = &node.reach;
            let arm_look = |arm: usize| {
                let knobs: Vec<_> = reach.knobs.iter().map(|knob| arms.knob(arm, knob)).collect();
                format!("{:?}{knobs:?}", reach.rebuilds.get(&arm))
            };
            let case_look = |case: &Case| {
                format!("{:?}", Vec::from_iter(reach.keys.iter().map(|key| case.values.get(*key))))
            };
            let arms = by_knobs.entry((&reach.knobs, &reach.rebuilds));
            let arms = arms.or_insert_with(|| Classes::of((0..arms_count).map(arm_look))).clone();
            let alike = by_keys.entry(&reach.keys);
            let alike = alike.or_insert_with(|| Classes::of(cases.iter().map(case_look))).clone();
            let varies = reach.replica || reach.layout || node.relinks();
            let times = replicas.filter(|_| varies).map_or(1, |count| count as usize + 1);
            tasks += arms.distinct.len() * alike.distinct.len() * times;
            if tasks > limits::TASKS {
                let (name, limit) = (node.name, limits::TASKS);
                let message = format!("with `{name}` the plan is over the limit of {limit} tasks");
                let help = "a step runs once for each combination of the knobs and case keys that \
                            reach it; use fewer, or pick cases with `--case`";
                problems.error(node.span, message, help);
                return None;
            }
            fans.push(Fan { arms, cases: alike, demanded: BTreeMap::new() });
        }
        Some(FanOut { graph, arms, cases, replicas, fans })
    }

    /// Plans a node's task for a cell, and returns its id.
    pub fn demand(&mut self, node: NodeIndex, cell: Cell) -> TaskId {
        let (fan, of) = (&self.fans[node.index()], &self.graph[node]);
        let replica = match () {
            () if of.reach.layout && !of.relinks() => cell.replica,
            () if of.reach.replica => cell.replica.max(1),
            () => 0,
        };
        let (case, arm) = (fan.cases.first_alike[cell.case], fan.arms.first_alike[cell.arm]);
        let first = Cell { case, arm, replica };
        let layout = (of.relinks() && cell.replica > 0).then_some(cell.replica);
        let mut plan = |class| {
            let known = self.fans[node.index()].demanded.get(&class).cloned();
            known.unwrap_or_else(|| {
                let id = self.id(node, class);
                self.fans[node.index()].demanded.insert(class, id.clone());
                id
            })
        };
        let own = plan((first, None));
        if layout.is_some() { plan((first, layout)) } else { own }
    }

    fn id(&self, node: NodeIndex, class: Class) -> TaskId {
        let folder =
            if matches!(self.graph[node].body, Body::Source(_)) { "sources" } else { "steps" };
        let bindings = serde_json::to_vec(&self.bindings(node, class)).unwrap_or_default();
        TaskId::new(folder, self.graph[node].name, &Digest::of(bindings).short())
    }

    fn bindings(
        &self,
        node: NodeIndex,
        (Cell { case, arm, replica }, layout): Class,
    ) -> BTreeMap<String, Value> {
        let reach = &self.graph[node].reach;
        let knobs = reach
            .knobs
            .iter()
            .filter_map(|knob| Some((format!("knob.{knob}"), self.arms.knob(arm, knob)?.clone())));
        let keys = reach.keys.iter().filter_map(|key| {
            Some((format!("case.{key}"), self.cases[case].values.get(*key)?.clone()))
        });
        let control = |arm: &usize| Value::String(self.arms.all[*arm].planned.name.clone());
        let rebuild = reach.rebuilds.get(&arm).map(|arm| ("rebuild".to_owned(), control(arm)));
        let numbers = [
            ("replica", reach.replica.then_some(replica.max(1))),
            (
                "after_layout",
                (reach.layout && !self.graph[node].relinks() && replica > 0).then_some(replica),
            ),
            ("layout", layout),
        ];
        let numbers = numbers
            .into_iter()
            .filter_map(|(key, number)| Some((key.to_owned(), Value::Integer(number?.into()))));
        knobs.chain(keys).chain(rebuild).chain(numbers).collect()
    }

    /// A node's tasks. One that nothing needs is a gate, and runs for every arm and case, on the
    /// steps' own binaries unless it names the replica.
    fn demanded(&mut self, node: NodeIndex) -> BTreeMap<Class, TaskId> {
        let fan = &self.fans[node.index()];
        if fan.demanded.is_empty() {
            let (arms, cases) = (fan.arms.clone(), fan.cases.clone());
            let replicas = self.replicas.filter(|_| self.graph[node].reach.replica);
            for (&case, &arm) in
                cases.distinct.iter().flat_map(|it| arms.distinct.iter().map(move |arm| (it, arm)))
            {
                for replica in replicas.map_or(0..=0, |count| 1..=count) {
                    self.demand(node, Cell { case, arm, replica });
                }
            }
        }
        std::mem::take(&mut self.fans[node.index()].demanded)
    }
}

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

fn plain_step(command: oneknob_format::records::Command) -> Step {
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

//! Fan-out: one task for each distinct combination of what reaches a source or step.

use super::arms::Arms;
use super::graph::{Body, Graph};
use crate::manifest::{Problems, limits};
use oneknob_format::records::{Case, Digest, TaskId, Value};
use petgraph::graph::NodeIndex;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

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

    pub fn id(&self, node: NodeIndex, class: Class) -> TaskId {
        let folder =
            if matches!(self.graph[node].body, Body::Source(_)) { "sources" } else { "steps" };
        let bindings = serde_json::to_vec(&self.bindings(node, class)).unwrap_or_default();
        TaskId::new(folder, self.graph[node].name, &Digest::of(bindings).short())
    }

    pub fn bindings(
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
    pub fn demanded(&mut self, node: NodeIndex) -> BTreeMap<Class, TaskId> {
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

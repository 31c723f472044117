//! Sources and steps as a graph, and what reaches each of them.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, Walker};

use super::arms::Arms;
use crate::manifest::{self, At, Env, Manifest, Placeholder, Problems, Read, Run, Span, Use};

#[derive(Clone, Copy)]
pub enum Body<'m> {
    Source(&'m manifest::Source),
    Step(&'m manifest::Step),
    Model(&'m manifest::Model),
}

/// What a node fans out over.
#[derive(Clone, Default)]
pub struct Reach<'m> {
    pub knobs: BTreeSet<&'m str>,
    pub keys: BTreeSet<&'m str>,
    /// The controls that want it made afresh.
    pub rebuilds: BTreeSet<usize>,
    pub replica: bool,
    /// It needs, at some remove, a step that is relinked.
    pub layout: bool,
}

impl<'m> Reach<'m> {
    fn absorb(&mut self, other: &Reach<'m>) {
        self.knobs.extend(&other.knobs);
        self.keys.extend(&other.keys);
        self.rebuilds.extend(&other.rebuilds);
        self.replica |= other.replica;
        self.layout |= other.layout;
    }
}

pub struct Node<'m> {
    pub name: &'m str,
    pub body: Body<'m>,
    pub span: Span,
    pub reach: Reach<'m>,
}

impl Node<'_> {
    pub fn relinks(&self) -> bool {
        matches!(self.body, Body::Step(step) if step.relink)
    }
}

pub struct Graph<'m> {
    /// An edge leads from a node to one that it needs.
    edges: DiGraph<Node<'m>, ()>,
    sources: BTreeMap<&'m str, NodeIndex>,
    steps: BTreeMap<&'m str, NodeIndex>,
    pub model: Option<NodeIndex>,
    /// Sources first, and each step after what it needs.
    pub order: Vec<NodeIndex>,
}

impl<'m> std::ops::Index<NodeIndex> for Graph<'m> {
    type Output = Node<'m>;

    fn index(&self, node: NodeIndex) -> &Node<'m> {
        &self.edges[node]
    }
}

/// The placeholders in `[env]` that a command with these tables of its own does not override.
pub fn inherited<'m>(env: &'m Env, own: &[&Run]) -> Vec<&'m Use> {
    let kept = env.iter().filter(|(name, _)| !own.iter().any(|run| run.env.contains_key(*name)));
    kept.flat_map(|(_, value)| value.uses()).collect()
}

impl<'m> Graph<'m> {
    pub fn of(manifest: &'m Manifest, arms: &'m Arms, problems: &mut Problems) -> Graph<'m> {
        let mut edges = DiGraph::new();
        let mut add = |name: &'m str, body, span| {
            (name, edges.add_node(Node { name, body, span, reach: Reach::default() }))
        };
        let sources =
            manifest.sources.iter().map(|(name, at)| add(name, Body::Source(at), at.span));
        let sources = sources.collect();
        let steps = manifest.steps.iter().map(|(name, at)| add(name, Body::Step(at), at.span));
        let steps = steps.collect();
        let model = manifest.model.as_ref().map(|at| add("model", Body::Model(at), at.keys.span).1);
        let mut graph = Graph { edges, sources, steps, model, order: Vec::new() };
        for node in graph.edges.node_indices() {
            graph.connect(node, manifest, arms, problems);
        }
        graph.mark_rebuilds(arms, problems);
        graph.spread(problems);
        graph
    }

    pub fn relinks(&self) -> bool {
        self.edges.node_weights().any(Node::relinks)
    }

    /// The relinked steps that a node needs, at any remove.
    pub fn relinked_before(&self, node: NodeIndex) -> Vec<NodeIndex> {
        let needed = Dfs::new(&self.edges, node).iter(&self.edges);
        needed.filter(|other| *other != node && self[*other].relinks()).collect()
    }

    /// The node that a placeholder names.
    pub fn named_by(&self, placeholder: &Placeholder) -> Option<NodeIndex> {
        match placeholder {
            Placeholder::Source(name) => self.sources.get(name.as_str()).copied(),
            Placeholder::Step(name) => self.steps.get(name.as_str()).copied(),
            _ => None,
        }
    }

    /// What a step's `source` means by `name`.
    pub fn starting_point(&self, name: At<&str>, problems: &mut Problems) -> Option<NodeIndex> {
        let found = self.sources.get(*name).or_else(|| self.steps.get(*name));
        if found.is_none() {
            let help = problems.suggest(*name, "sources", self.sources.keys().copied());
            problems.error(name.span, format!("unknown source `{}`", *name), help);
        }
        found.copied()
    }

    /// What a step's `needs` means by `name`.
    pub fn need(&self, name: &At<String>, problems: &mut Problems) -> Option<NodeIndex> {
        match self.sources.get(name.as_str()) {
            Some(source) if !self.steps.contains_key(name.as_str()) => Some(*source),
            _ => self.step(name, problems),
        }
    }

    fn step(&self, name: &At<String>, problems: &mut Problems) -> Option<NodeIndex> {
        let found = self.steps.get(name.as_str());
        if found.is_none() {
            let help = problems.suggest(name, "steps", self.steps.keys().copied());
            problems.error(name.span, format!("unknown step `{}`", name.value), help);
        }
        found.copied()
    }

    /// Adds a node's edges, and the knobs and case keys that it names itself.
    fn connect(
        &mut self,
        node: NodeIndex,
        manifest: &'m Manifest,
        arms: &'m Arms,
        problems: &mut Problems,
    ) {
        let body = self[node].body;
        let uses = arms.through_templates(match body {
            Body::Source(source) => source.uses(),
            Body::Step(step) => [step.uses(), inherited(&manifest.env, &[&step.run])].concat(),
            Body::Model(model) => [model.uses(), inherited(&manifest.env, &[&model.run])].concat(),
        });
        let mut needed = BTreeSet::new();
        for slot in uses {
            let reach = &mut self.edges[node].reach;
            match &slot.value {
                Placeholder::Knob(name) => _ = reach.knobs.insert(name),
                Placeholder::Case { key, .. } => _ = reach.keys.insert(key),
                Placeholder::Replica => reach.replica = true,
                _ if matches!(body, Body::Source(_)) => {}
                other => needed.extend(self.named_by(other)),
            }
        }
        if let Body::Step(step) = body {
            needed.extend(step.needs.iter().filter_map(|name| self.need(name, problems)));
            match step.source.as_ref().map(|source| (source.literal(), source.span)) {
                Some((Some(value), span)) => {
                    needed.extend(self.starting_point(At { value, span }, problems));
                }
                // A placeholder picks the source, so it may be any.
                Some((None, _)) => needed.extend(self.sources.values()),
                None => {}
            }
        }
        for needed in needed {
            self.edges.add_edge(node, needed, ());
        }
    }

    fn mark_rebuilds(&mut self, arms: &Arms, problems: &mut Problems) {
        for (index, arm) in arms.all.iter().enumerate() {
            for name in &arm.written.rebuild {
                if let Some(step) = self.step(name, problems) {
                    self.edges[step].reach.rebuilds.insert(index);
                }
            }
        }
    }

    /// Passes each node's reach on to those that need it, and puts the nodes in order.
    fn spread(&mut self, problems: &mut Problems) {
        let mut depths = vec![0; self.edges.node_count()];
        // A component comes after all that it has edges to.
        for component in kosaraju_scc(&self.edges) {
            if component.len() > 1 || self.edges.contains_edge(component[0], component[0]) {
                self.report_cycle(&component.iter().copied().collect(), problems);
            }
            let (mut reach, mut depth) = (Reach::default(), 0);
            for node in &component {
                reach.absorb(&self[*node].reach);
                depth = depth.max(usize::from(!matches!(self[*node].body, Body::Source(_))));
                for needed in self.edges.neighbors(*node) {
                    reach.absorb(&self[needed].reach);
                    reach.layout |= self[needed].relinks();
                    depth = depth.max(depths[needed.index()] + 1);
                }
            }
            for node in component {
                self.edges[node].reach = reach.clone();
                depths[node.index()] = depth;
            }
        }
        self.order = self.edges.node_indices().collect();
        self.order.sort_by_key(|node| depths[node.index()]);
    }

    fn report_cycle(&self, members: &BTreeSet<NodeIndex>, problems: &mut Problems) {
        const SHOWN: usize = 20;
        let next =
            |node: &NodeIndex| self.edges.neighbors(*node).filter(|n| members.contains(n)).min();
        let (mut path, mut seen) = (Vec::new(), BTreeSet::new());
        for node in std::iter::successors(members.first().copied(), next) {
            path.push(node);
            if !seen.insert(node) {
                break;
            }
        }
        let start = path.iter().position(|node| Some(node) == path.last()).unwrap_or(0);
        let mut names: Vec<&str> = path[start..].iter().map(|node| self[*node].name).collect();
        if names.len() > SHOWN {
            names.splice(SHOWN - 2..names.len() - 1, ["..."]);
        }
        let message = format!("steps need each other in a cycle: {}", names.join(" -> "));
        let help = "remove one `needs` or `{{step.NAME}}`; what is in [env] counts for every step";
        problems.error(self[path[start]].span, message, help);
    }
}

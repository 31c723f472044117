//! The commits of a range, and the lines of descent through them.

use std::collections::HashMap;

use oneknob_format::records::Commit;

/// A commit's place in the list, which comes after those of its parents.
pub type Node = usize;

pub struct Graph<'a> {
    commits: &'a [Commit],
    nodes: HashMap<&'a str, Node>,
}

impl<'a> Graph<'a> {
    pub fn of(commits: &'a [Commit]) -> Graph<'a> {
        Graph { commits, nodes: commits.iter().map(|it| &*it.commit).zip(0..).collect() }
    }

    pub fn commit(&self, node: Node) -> &'a Commit {
        &self.commits[node]
    }

    pub fn ids(&self, nodes: &[Node]) -> Vec<String> {
        nodes.iter().map(|node| self.commits[*node].commit.clone()).collect()
    }

    fn parents(&self, node: Node) -> impl Iterator<Item = Node> {
        let parents = self.commits[node].parents.iter().filter_map(|id| self.nodes.get(&**id));
        parents.copied().filter(move |parent| *parent < node)
    }

    /// From one commit to a descendant, both included. It follows first parents, but for those that
    /// do not descend from `from`, so each commit is a child of the one before it.
    pub fn line(&self, from: &str, to: &str) -> Option<Vec<Node>> {
        let (from, to) = (*self.nodes.get(from)?, *self.nodes.get(to)?);
        let mut descends = vec![false; self.commits.len()];
        for node in from..=to {
            descends[node] = node == from || self.parents(node).any(|parent| descends[parent]);
        }
        let before = |node: &Node| self.parents(*node).find(|parent| descends[*parent]);
        let mut line = Vec::from_iter(std::iter::successors(Some(to), before));
        line.reverse();
        (line[0] == from && from != to).then_some(line)
    }

    /// The lines that a merge adds to its parent `onto`. Each starts at the last commit that it
    /// shares with `onto`, so what a branch merged from the trunk is not taken for its own work.
    pub fn branches(&self, onto: Node, merge: Node) -> Vec<Vec<Node>> {
        let shared = self.ancestry(onto);
        let is_shared = |node: Node| shared[node] || self.commits[node].parents.is_empty();
        let branch = |tip: Node| {
            let own = self.ancestry(tip);
            let base = (0..=tip).rev().find(|node| own[*node] && is_shared(*node))?;
            self.line(&self.commits[base].commit, &self.commits[tip].commit)
        };
        self.parents(merge).filter(|tip| *tip != onto).filter_map(branch).collect()
    }

    /// Whether each commit is this one or an ancestor of it.
    fn ancestry(&self, of: Node) -> Vec<bool> {
        let mut reached = vec![false; self.commits.len()];
        reached[of] = true;
        for node in (0..=of).rev() {
            if reached[node] {
                self.parents(node).for_each(|parent| reached[parent] = true);
            }
        }
        reached
    }
}

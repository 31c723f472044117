//! One hash for each function of a program, of its code and of all data that it can get at.
//!
//! A function is known to others by its name alone, since a benchmark that calls it is seen to enter it.
//! Data has no such entry, so whatever refers to it takes in its contents, at any remove.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use anyhow::Result;
use oneknob_format::records::{Digest, Hasher};
use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

/// Some code or data, without its address and those in it.
pub struct Piece<Id> {
    hasher: Hasher,
    parts: Vec<Id>,
    are: Parts,
}

#[derive(Clone, Copy)]
enum Parts {
    /// It refers to each.
    Each,
    /// Copies of one symbol, of which the linker took any. Their number and order say nothing.
    AnyOf,
    /// The same, but the linker chose by their order.
    InOrder,
}

impl<Id> Piece<Id> {
    pub fn new() -> Piece<Id> {
        Piece { hasher: Hasher::new(), parts: Vec::new(), are: Parts::Each }
    }

    pub fn any_of(parts: impl IntoIterator<Item = Id>) -> Piece<Id> {
        Piece { parts: parts.into_iter().collect(), are: Parts::AnyOf, ..Piece::new() }
    }

    pub fn one_in_order(parts: impl IntoIterator<Item = Id>) -> Piece<Id> {
        Piece { are: Parts::InOrder, ..Piece::any_of(parts) }
    }

    pub fn add(&mut self, bytes: impl AsRef<[u8]>) {
        self.hasher.update(&bytes.as_ref().len().to_le_bytes());
        self.hasher.update(bytes.as_ref());
    }

    pub fn refer_to(&mut self, part: Id) {
        self.add("part");
        self.parts.push(part);
    }
}

struct Node {
    own: Digest,
    parts: Vec<NodeIndex>,
    are: Parts,
}

/// The hash of each of `roots`, with all that it refers to.
pub fn of<Id: Clone + Eq + Hash>(
    roots: &[Id],
    mut piece: impl FnMut(&Id) -> Result<Piece<Id>>,
) -> Result<Vec<Digest>> {
    let (mut graph, mut ids, mut places) = (DiGraph::<(), ()>::new(), Vec::new(), HashMap::new());
    let mut place = |id: &Id, graph: &mut DiGraph<(), ()>, ids: &mut Vec<Id>| {
        *places.entry(id.clone()).or_insert_with(|| {
            ids.push(id.clone());
            graph.add_node(())
        })
    };
    let roots = Vec::from_iter(roots.iter().map(|id| place(id, &mut graph, &mut ids)));
    let mut nodes = Vec::new();
    while let Some(id) = ids.get(nodes.len()) {
        let Piece { hasher, parts, are } = piece(id)?;
        let parts = Vec::from_iter(parts.iter().map(|id| place(id, &mut graph, &mut ids)));
        graph.extend_with_edges(parts.iter().map(|part| (NodeIndex::new(nodes.len()), *part)));
        nodes.push(Node { own: hasher.finish().sha256, parts, are });
    }
    // Until its own is known, a piece goes by its bytes. That is what others in its circle see of it.
    let mut whole = Vec::from_iter(nodes.iter().map(|node| node.own));
    // A circle comes after all that it refers to.
    for circle in kosaraju_scc(&graph) {
        let with_parts = |member: &NodeIndex| {
            let node = &nodes[member.index()];
            let parts = node.parts.iter().map(|part| whole[part.index()]);
            let mut seen = HashSet::new();
            let parts = match node.are {
                Parts::Each => parts.collect(),
                Parts::AnyOf => as_set(parts),
                Parts::InOrder => parts.filter(|hash| seen.insert(*hash)).collect(),
            };
            joined(node.own, parts)
        };
        let members = Vec::from_iter(circle.iter().map(with_parts));
        let all = joined(Digest::of(""), as_set(members.iter().copied()));
        for (member, own) in circle.iter().zip(members) {
            whole[member.index()] = joined(own, vec![all]);
        }
    }
    Ok(roots.iter().map(|root| whole[root.index()]).collect())
}

fn as_set(hashes: impl Iterator<Item = Digest>) -> Vec<Digest> {
    let mut hashes = Vec::from_iter(hashes);
    hashes.sort();
    hashes.dedup();
    hashes
}

pub fn joined(first: Digest, rest: Vec<Digest>) -> Digest {
    let mut hasher = Hasher::new();
    [first].iter().chain(&rest).for_each(|hash| hasher.update(&hash.0));
    hasher.finish().sha256
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each piece is its text and the places of its parts.
    fn hash_of_first(pieces: &[(&str, &[usize])]) -> Digest {
        let piece = |id: &usize| {
            let (text, parts) = pieces[*id];
            if text == "any" {
                return Ok(Piece::any_of(parts.iter().copied()));
            }
            let mut piece = Piece::new();
            piece.add(text);
            parts.iter().for_each(|part| piece.refer_to(*part));
            Ok(piece)
        };
        of(&[0], piece).unwrap()[0]
    }

    #[test]
    fn data_counts_at_any_remove_and_through_circles() {
        let circle = |last| hash_of_first(&[("f", &[1]), ("a", &[2]), ("b", &[1, 3]), (last, &[])]);
        assert_ne!(circle("x"), circle("y"));
        let unreached = |last| hash_of_first(&[("f", &[1]), ("a", &[]), (last, &[0])]);
        assert_eq!(unreached("x"), unreached("y"));
    }

    #[test]
    fn the_order_of_parts_counts_and_the_number_of_copies_does_not() {
        let of =
            |first, parts| hash_of_first(&[(first, parts), ("a", &[]), ("b", &[]), ("a", &[])]);
        assert_ne!(of("f", &[1, 2]), of("f", &[2, 1]));
        assert_eq!(of("any", &[1, 2]), of("any", &[2, 3, 1]));
        assert_ne!(of("any", &[1]), of("any", &[1, 2]));
    }
}

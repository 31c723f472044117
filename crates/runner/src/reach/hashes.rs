//! One hash for each function of a program, of its code and of all data that it can get at.
//!
//! A function is known to others by its name alone, since a benchmark that calls it is seen to enter it.
//! Data has no such entry, so whatever refers to it takes in its contents, at any remove.

use std::collections::HashMap;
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
    /// Definitions of one symbol. If they are unlike, the linker chose by their order, and by the facts
    /// that have this hash.
    ChosenBy(Digest),
}

impl<Id> Piece<Id> {
    pub fn new() -> Piece<Id> {
        Piece { hasher: Hasher::new(), parts: Vec::new(), are: Parts::Each }
    }

    pub fn any_of(parts: impl IntoIterator<Item = Id>) -> Piece<Id> {
        Piece { parts: parts.into_iter().collect(), are: Parts::AnyOf, ..Piece::new() }
    }

    pub fn one_of(parts: impl IntoIterator<Item = Id>, chosen_by: Digest) -> Piece<Id> {
        Piece { are: Parts::ChosenBy(chosen_by), ..Piece::any_of(parts) }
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
    let mut whole = Vec::from_iter(nodes.iter().map(|node| node.own));
    // A circle comes after all that it refers to.
    for mut circle in kosaraju_scc(&graph) {
        circle.sort();
        hash_circle(&circle, &nodes, &mut whole);
    }
    Ok(roots.iter().map(|root| whole[root.index()]).collect())
}

/// Pieces that refer to each other, or a single one. Each member starts with the hash of its own bytes, and
/// then takes in those of its parts, again and again. Once that tells no more members apart, their hashes
/// together say which one refers to which.
fn hash_circle(circle: &[NodeIndex], nodes: &[Node], whole: &mut [Digest]) {
    /// A long chain of equal pieces would need a pass for each. They are then told apart by their places.
    const MOST_PASSES: usize = 32;
    let unlike = |whole: &[Digest]| as_set(circle.iter().map(|member| whole[member.index()]));
    let mut known = unlike(whole);
    for pass in 1.. {
        let members = Vec::from_iter(circle.iter().map(|it| nodes[it.index()].with_parts(whole)));
        for (place, (member, hash)) in circle.iter().zip(members).enumerate() {
            let place = (pass == MOST_PASSES).then(|| Digest::of(place.to_le_bytes()));
            whole[member.index()] = place.map_or(hash, |place| joined(hash, vec![place]));
        }
        let before = std::mem::replace(&mut known, unlike(whole)).len();
        if pass > MOST_PASSES || pass < MOST_PASSES && known.len() == before {
            break;
        }
    }
    let all = joined(Digest::of(""), known);
    circle
        .iter()
        .for_each(|member| whole[member.index()] = joined(whole[member.index()], vec![all]));
}

impl Node {
    fn with_parts(&self, hashes: &[Digest]) -> Digest {
        let parts = self.parts.iter().map(|part| hashes[part.index()]);
        let parts = match self.are {
            Parts::Each => parts.collect(),
            Parts::ChosenBy(facts) if as_set(parts.clone()).len() > 1 => {
                parts.chain([facts]).collect()
            }
            Parts::AnyOf | Parts::ChosenBy(_) => as_set(parts),
        };
        joined(self.own, parts)
    }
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
    fn within_a_circle_it_counts_which_piece_refers_to_which() {
        // Each of three states leads to the next through a pointer, and all the pointers look alike.
        let states = |[a, b, c]: [usize; 3]| {
            let pointers: [(&str, &[usize]); 3] = [("", &[a]), ("", &[b]), ("", &[c])];
            hash_of_first(&[[("a", &[3][..]), ("b", &[4]), ("c", &[5])], pointers].concat())
        };
        assert_ne!(states([1, 2, 0]), states([2, 0, 1]));
        // Two marks on a ring of equal pieces, too far apart for any pass to see both.
        let ring = |mark: usize| {
            let next = Vec::from_iter((0..300).map(|at| [(at + 1) % 300]));
            let text = |at| {
                if at == 0 {
                    "a"
                } else if at == mark {
                    "b"
                } else {
                    ""
                }
            };
            hash_of_first(&Vec::from_iter(
                next.iter().enumerate().map(|(at, it)| (text(at), &it[..])),
            ))
        };
        assert_ne!(ring(100), ring(101));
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

//! Sorting with few copies of the standard library's sort.
//!
//! The compiler makes a new copy for each closure that sorts, and those copies would take a twentieth
//! of the crate's build.

use std::cmp::Ordering;

/// The stable sorts of a slice.
pub trait Sorting<T> {
    fn order_by(&mut self, compare: impl Fn(&T, &T) -> Ordering);

    /// Each key is made once.
    fn order_by_key<K: Ord>(&mut self, key: impl Fn(&T) -> K);

    fn order(&mut self)
    where
        T: Ord,
    {
        self.order_by(T::cmp);
    }
}

impl<T> Sorting<T> for [T] {
    fn order_by(&mut self, compare: impl Fn(&T, &T) -> Ordering) {
        let sources = sources(self.len(), &|a, b| compare(&self[a], &self[b]));
        permute(sources, &mut |a, b| self.swap(a, b));
    }

    fn order_by_key<K: Ord>(&mut self, key: impl Fn(&T) -> K) {
        let mut keys = Vec::with_capacity(self.len());
        for item in &*self {
            keys.push(key(item));
        }
        let sources = sources(keys.len(), &|a, b| keys[a].cmp(&keys[b]));
        permute(sources, &mut |a, b| self.swap(a, b));
    }
}

/// For each place in the sorted order, the index of the item that belongs there.
fn sources(len: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut sources = Vec::from_iter(0..len);
    sources.sort_by(|a, b| compare(*a, *b));
    sources
}

fn permute(mut sources: Vec<usize>, swap: &mut dyn FnMut(usize, usize)) {
    for start in 0..sources.len() {
        let mut place = start;
        while sources[place] != start {
            swap(place, sources[place]);
            place = std::mem::replace(&mut sources[place], place);
        }
        sources[place] = place;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_short_list_comes_out_as_from_the_standard_stable_sort() {
        for len in 0..=6 {
            for number in 0..4usize.pow(len) {
                let list = Vec::from_iter((0..len).map(|at| (number >> (2 * at) & 3, at)));
                let [mut expected, mut compared, mut keyed] = [(); 3].map(|()| list.clone());
                expected.sort_by_key(|it| it.0);
                compared.order_by(|a, b| a.0.cmp(&b.0));
                keyed.order_by_key(|it| it.0);
                assert_eq!([compared, keyed], [expected.clone(), expected]);
            }
        }
    }
}

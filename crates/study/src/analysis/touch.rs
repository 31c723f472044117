//! Whether a change reaches a benchmark.
//!
//! Until a program enters a function that differs, or reads a file that does, both arms do the same.
//! So a benchmark is untouched if its base did neither.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem::{Discriminant, discriminant};

use oneknob_format::records::{Content, Reach, Reached, Touch, Traced, TreeEntry};

/// One arm on one case.
pub struct Side<'a> {
    reach: Reach,
    /// By path, as `reach` has them.
    files: BTreeMap<String, &'a Content>,
}

impl<'a> Side<'a> {
    /// Each tree comes with the folder of its task.
    pub fn new(reach: Reach, trees: impl Iterator<Item = (&'a str, &'a [TreeEntry])>) -> Side<'a> {
        let files = trees.flat_map(|(folder, files)| {
            files.iter().map(move |file| (format!("{folder}/{}", file.path), &file.is))
        });
        Side { reach, files: files.collect() }
    }

    /// What listing a directory would tell: each name, and its kind unless it is a directory with
    /// something in it. Python makes its caches as it likes.
    fn listing(&self, dir: &str) -> BTreeMap<&str, Option<Discriminant<Content>>> {
        let start = format!("{dir}/");
        let inside = self.files.range(start.clone()..);
        let inside = inside.map_while(|(path, is)| Some((path.strip_prefix(&start)?, *is)));
        let entries = inside.map(|(path, is)| match path.split_once('/') {
            Some((name, _)) => (name, None),
            None => (path, Some(discriminant(is))),
        });
        entries.filter(|(name, _)| *name != "__pycache__").collect()
    }

    fn is_directory(&self, path: &str) -> bool {
        let start = format!("{path}/");
        self.files.range(start.clone()..).next().is_some_and(|it| it.0.starts_with(&start))
    }

    /// What opening a path would find.
    fn contents(&self, path: &str) -> (Option<&Content>, bool) {
        (self.files.get(path).copied(), self.is_directory(path))
    }

    /// What asking about a path would tell. The size of code is no input of the code.
    fn status(&self, path: &str) -> impl PartialEq {
        let (file, is_directory) = self.contents(path);
        let size = file.and_then(Content::blob).filter(|_| !self.reach.code.contains_key(path));
        (file.map(discriminant), size.map(|blob| blob.bytes), is_directory)
    }
}

/// `variants` has each with its name and its base.
pub fn reached<'a>(
    case: &str,
    variants: impl Iterator<Item = (&'a str, &'a Side<'a>, &'a Side<'a>)>,
) -> Reached {
    let (whole, benchmarks) = Default::default();
    let mut reached = Reached { case: case.to_owned(), whole, benchmarks, is_lengthened: false };
    for (name, variant, base) in variants {
        let changes = Changes::between(base, variant);
        for traced in &base.reach.traces {
            let touches = match &traced.benchmark {
                Some(benchmark) => reached.benchmarks.entry(benchmark.clone()).or_default(),
                None => &mut reached.whole,
            };
            touches.insert(name.to_owned(), changes.touch(traced));
        }
    }
    reached
}

struct Changes<'a> {
    base: &'a Side<'a>,
    variant: &'a Side<'a>,
    /// For each file of code that both have, the functions that differ, by their places in the base's.
    functions: BTreeMap<&'a str, BTreeMap<u32, Differing<'a>>>,
}

struct Differing<'a> {
    symbol: &'a str,
    is_own: bool,
    /// By how many bytes its code has grown or shrunk, if both sides have it.
    resized: u64,
}

impl<'a> Changes<'a> {
    fn between(base: &'a Side<'a>, variant: &'a Side<'a>) -> Changes<'a> {
        let functions = base.reach.code.iter().filter_map(|(path, old)| {
            let new = variant.reach.code.get(path)?;
            let new_sizes = BTreeMap::from_iter(new.functions.keys().zip(&new.sizes));
            let all = (0..).zip(&old.functions);
            let differing =
                all.filter(|(_, (symbol, hash))| new.functions.get(*symbol) != Some(hash));
            let differing = differing.map(|(place, (symbol, _))| {
                let sizes = old.sizes.get(place as usize).zip(new_sizes.get(symbol));
                let resized = sizes.map_or(0, |(old, new)| old.abs_diff(**new));
                (place, Differing { symbol, is_own: old.own.contains(&place), resized })
            });
            Some((path.as_str(), differing.collect()))
        });
        Changes { base, variant, functions: functions.collect() }
    }

    fn touch(&self, traced: &Traced) -> Touch {
        let Changes { base, variant, .. } = *self;
        let differs = |path: &&String| base.contents(path) != variant.contents(path);
        let run = || traced.entered.keys().filter(differs);
        let relinked = || {
            let context = |side: &Side, path| side.reach.code.get(path).map(|code| code.context);
            run().find(|path| context(base, *path) != context(variant, *path))
        };
        let file = || {
            let tested = || traced.tested.iter().find(|it| base.status(it) != variant.status(it));
            let listed = || traced.listed.iter().find(|it| base.listing(it) != variant.listing(it));
            traced.read.iter().find(differs).or_else(tested).or_else(listed)
        };
        self.function(traced)
            .or_else(|| file().cloned().map(Touch::File))
            .or_else(|| relinked().cloned().map(Touch::Linked))
            .or_else(|| traced.doubt.clone().map(Touch::Doubt))
            .unwrap_or(Touch::Untouched)
    }

    /// A function that differs and was entered; one of the project's own if there is one. Those that share a
    /// section of constants with an edited function differ too, so the most resized comes first.
    fn function(&self, traced: &Traced) -> Option<Touch> {
        let entered = traced.entered.iter().flat_map(|(path, entered)| {
            let differing = self.functions.get(&**path).into_iter().flatten();
            differing.filter(|(place, _)| entered.contains(place)).map(move |it| (path, it.1))
        });
        let (path, function) = entered.min_by_key(|(_, it)| Reverse((it.is_own, it.resized)))?;
        Some(Touch::Function { symbol: function.symbol.to_owned(), path: path.clone() })
    }
}

//! What the journal says that a change reaches, held against the traces and the lists of files.
//!
//! To time a benchmark is never wrong, so a doubt needs no evidence. All else does.

use std::collections::{BTreeMap, BTreeSet};

use oneknob_format::records::{
    Case, CodeFile, Content, REACH_FILE, Reach, Reached, Touch, Traced, TreeEntry, trees_among,
};

use super::contents::Contents;
use super::evidence::Evidence;
use super::findings::{Checked, demand, wrong};

pub struct Arm<'a> {
    pub reach: Reach,
    /// By the folder of its task.
    trees: BTreeMap<&'a str, &'a [TreeEntry]>,
}

/// One for each arm of the plan.
pub fn read<'a>(evidence: &'a Evidence, case: &Case, contents: &Contents) -> Checked<Vec<Arm<'a>>> {
    let Evidence { plan, ledger, .. } = evidence;
    demand!(case.reach.len() == plan.arms.len(), Reach => "no trace is planned for its case");
    let arm = |id| {
        let text = contents.whole(contents.frozen(&format!("{id}/{REACH_FILE}"))?)?;
        let reach = serde_json::from_slice(&text)
            .map_err(|error| wrong!("{id}/{REACH_FILE} cannot be read: {error}"))?;
        let needs = ledger.receipt(id).into_iter().flat_map(|receipt| receipt.inputs.keys());
        let trees =
            trees_among(needs.filter_map(|need| Some(&*ledger.tasks.get(need.as_str())?.0)));
        Ok(Arm { reach, trees })
    };
    case.reach.iter().map(arm).collect()
}

/// A benchmark, the places of a variant and its base among the arms, and what its traces are said to show.
type Claim<'r> = (Option<&'r str>, [usize; 2], &'r Touch);

pub fn claims<'r>(evidence: &Evidence, reached: &'r Reached) -> Checked<Vec<Claim<'r>>> {
    let named = reached.benchmarks.iter().map(|(name, touches)| (Some(&**name), touches));
    let all = [(None, &reached.whole)].into_iter().chain(named);
    let each = all.flat_map(|(benchmark, touches)| touches.iter().map(move |it| (benchmark, it)));
    let place = |arm: &str| evidence.plan.arm_index(arm);
    each.map(|(benchmark, (arm, touch))| {
        let touch = if let Touch::Leftovers(traced) = touch { traced } else { touch };
        let pair = evidence.plan.pairs.iter().find(|pair| pair.arm == *arm);
        let places = pair.and_then(|pair| Some([place(arm)?, place(&pair.against)?]));
        Ok((benchmark, places.ok_or_else(|| wrong!("{arm} is no variant"))?, touch))
    })
    .collect()
}

pub fn check(evidence: &Evidence, arms: &[Arm], reached: &Reached) -> Checked {
    for (benchmark, [variant, base], touch) in claims(evidence, reached)? {
        let (name, variant, base) =
            (benchmark.unwrap_or("the command"), &arms[variant], &arms[base]);
        let traced = base.reach.traces.iter().find(|it| it.benchmark.as_deref() == benchmark);
        let traced = traced.ok_or_else(|| wrong!(Reach => "{name} was not traced"))?;
        let found = differences(traced, base, variant);
        match touch {
            Touch::Doubt(_) => {}
            Touch::Untouched => {
                let first = found.first();
                demand!(first.is_none(), Reach => "{name} is touched by {:?}", first.unwrap_or(touch));
            }
            _ => demand!(found.contains(touch), Reach => "{name} is not touched by {touch:?}"),
        }
    }
    Ok(())
}

/// Every way in which the variant could do otherwise than the base did.
fn differences(traced: &Traced, base: &Arm, variant: &Arm) -> BTreeSet<Touch> {
    let mut found = BTreeSet::from_iter(traced.doubt.clone().map(Touch::Doubt));
    let read = traced.read.iter().filter(|path| base.at(path) != variant.at(path));
    let tested = traced.tested.iter().filter(|path| base.outline(path) != variant.outline(path));
    let listed = traced.listed.iter().filter(|path| base.names(path) != variant.names(path));
    found.extend(read.chain(tested).chain(listed).cloned().map(Touch::File));
    for (path, entered) in &traced.entered {
        let [old, new] = [base, variant].map(|arm| arm.reach.code.get(path));
        let context = |code: Option<&CodeFile>| code.map(|code| code.context);
        if base.at(path) != variant.at(path) && (old.is_none() || context(old) != context(new)) {
            found.insert(Touch::Linked(path.clone()));
        }
        let Some((old, new)) = old.zip(new) else { continue };
        let run = (0..).zip(&old.functions).filter(|(place, _)| entered.contains(place));
        let changed = run.filter(|(_, (symbol, hash))| new.functions.get(*symbol) != Some(hash));
        found.extend(changed.map(|(_, (symbol, _))| Touch::Function {
            symbol: symbol.clone(),
            path: path.clone(),
        }));
    }
    found
}

impl Arm<'_> {
    /// The path of one of its files that the other arm does not have like that.
    pub fn file_unlike(&self, other: &Arm) -> Option<String> {
        let files = self.trees.iter().flat_map(|(folder, files)| {
            files.iter().map(move |file| format!("{folder}/{}", file.path))
        });
        files.into_iter().find(|path| self.at(path) != other.at(path))
    }

    /// The entries of a tree at or under a path, each with the rest of its own path.
    fn under(&self, path: &str) -> impl Iterator<Item = (&str, &Content)> {
        let mut parts = path.splitn(3, '/');
        let folder = parts.by_ref().take(2).collect::<Vec<_>>().join("/");
        let (files, inner) = (self.trees.get(&*folder).copied().unwrap_or_default(), parts.next());
        let inner = inner.unwrap_or_default().to_owned();
        let start = files.partition_point(|file| file.path < inner);
        let length = inner.len();
        let alike = files[start..].iter().take_while(move |file| file.path.starts_with(&inner));
        alike.filter_map(move |file| match &file.path[length..] {
            rest if length == 0 || rest.is_empty() => Some((rest, &file.is)),
            rest => Some((rest.strip_prefix('/')?, &file.is)),
        })
    }

    /// `Some(None)` for a directory with something in it.
    fn at(&self, path: &str) -> Option<Option<&Content>> {
        self.under(path).next().map(|(rest, content)| rest.is_empty().then_some(content))
    }

    /// The kind of what lies at a path, and its size unless it is code.
    fn outline(&self, path: &str) -> impl PartialEq {
        let has_size = !self.reach.code.contains_key(path);
        let size = move |content: &Content| content.blob().filter(|_| has_size).map(|it| it.bytes);
        self.at(path).map(|found| found.map(|it| (std::mem::discriminant(it), size(it))))
    }

    /// The names in a directory, each with the kind of what lies there.
    fn names(&self, dir: &str) -> BTreeMap<&str, impl PartialEq> {
        let names = self.under(dir).filter_map(|(rest, _)| rest.split('/').next());
        let kind = |name| self.at(&format!("{dir}/{name}")).flatten().map(std::mem::discriminant);
        let names = names.filter(|name| !["", "__pycache__"].contains(name));
        BTreeSet::from_iter(names).into_iter().map(|name| (name, kind(name))).collect()
    }
}

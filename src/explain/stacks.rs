//! The stacks of one profile, and what each function took in them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use oneknob_report::functions::{CALLERS_MISSING, NO_SYMBOL};

use super::names;

#[derive(Default)]
pub struct Stacks {
    /// Each stack, from the function that ran up through its callers, with its time or instructions.
    /// One that stops short of the outermost caller ends in [`CALLERS_MISSING`].
    weights: BTreeMap<Vec<String>, f64>,
    /// By the name of a function.
    origins: BTreeMap<String, BTreeSet<Origin>>,
}

/// Where the profiler found a function.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    pub symbol: String,
    /// A program, a library or a Python module.
    pub file: String,
}

const DEEPEST_PRINTED: usize = 39;
const MOST_PRINTED: usize = 300;

/// The name that stands for all code without symbols in a file.
pub fn unnamed(file: &str) -> String {
    // Code that is made while a program runs goes by its process's id.
    let is_generated = file.starts_with("/tmp/perf-");
    let name =
        if is_generated { "generated code" } else { file.rsplit('/').next().unwrap_or(file) };
    format!("{NO_SYMBOL}{}]", name.trim_matches(['[', ']']))
}

/// Go's runtime is linked into every Go program, and starts each of its stacks.
pub fn is_go_runtime(symbol: &str) -> bool {
    symbol.starts_with("runtime.")
}

impl Stacks {
    pub fn add(&mut self, frames: impl IntoIterator<Item = String>, is_whole: bool, weight: f64) {
        let mut frames = Vec::from_iter(frames);
        if !frames.is_empty() && weight > 0.0 {
            frames.extend((!is_whole).then(|| CALLERS_MISSING.to_owned()));
            *self.weights.entry(frames).or_default() += weight;
        }
    }

    pub fn locate(&mut self, symbol: &str, file: &str) {
        let known =
            self.origins.get(symbol).is_some_and(|all| all.iter().any(|it| it.file == file));
        if !known {
            let origin = Origin { symbol: symbol.to_owned(), file: file.to_owned() };
            self.origins.entry(symbol.to_owned()).or_default().insert(origin);
        }
    }

    /// From Callgrind, with no compression and with up to `most_callers` in the names. Returns how
    /// often `entry` was called from outside itself.
    pub fn add_callgrind(&mut self, dump: &str, most_callers: usize, entry: Option<&str>) -> u64 {
        let (mut object, mut function, mut callee, mut calls) = ("", "", "", 0);
        let mut lines = dump.lines();
        while let Some(line) = lines.next() {
            match line.split_once('=') {
                Some(("ob", path)) => object = path,
                Some(("fn", chain)) => {
                    function = chain;
                    self.locate(chain.split('\'').next().unwrap_or(chain), object);
                }
                Some(("cfn", chain)) => callee = chain,
                Some(("calls", counted)) => {
                    let is_entry = |name| Some(name) == entry;
                    if callee.split('\'').next().is_some_and(is_entry)
                        && !function.split('\'').any(is_entry)
                    {
                        calls +=
                            counted.split(' ').next().and_then(|n| n.parse().ok()).unwrap_or(0);
                    }
                    // That is the callee's cost.
                    lines.next();
                }
                None if line.starts_with(|first: char| first.is_ascii_digit()) => {
                    let cost = line.split(' ').nth(1).and_then(|cost| cost.parse().ok());
                    let mut frames = function.split('\'');
                    let is_outermost = |name| name == "(below main)" || Some(name) == entry;
                    let is_whole =
                        frames.clone().count() <= most_callers || frames.clone().any(is_outermost);
                    let is_named = |name: &&str| !name.starts_with("0x");
                    let own = frames.next().filter(is_named);
                    let callers = frames.take_while(|it| *it != "(below main)").filter(is_named);
                    let own = own.map_or_else(|| unnamed(object), str::to_owned);
                    self.add(
                        [own].into_iter().chain(callers.map(str::to_owned)),
                        is_whole,
                        cost.unwrap_or(0.0),
                    );
                }
                _ => {}
            }
        }
        calls
    }

    /// From `sampler.py`, which writes stacks as [`Stacks::folded`] does, and each function's file.
    pub fn add_python(&mut self, text: &str) {
        for line in text.lines() {
            if let Some((weight, frames)) = oneknob_report::functions::stack(line) {
                self.add(frames.map(str::to_owned), true, weight);
            } else if let ["file", name, file] = Vec::from_iter(line.splitn(3, '\t'))[..] {
                self.locate(name, file);
            }
        }
    }

    /// Gives symbols their names, and adds up the stacks that then are alike.
    pub fn named(self) -> Result<Stacks> {
        let symbols = Vec::from_iter(self.origins.keys().cloned());
        let symbols = self.weights.keys().flatten().chain(&symbols);
        let names = names::of(&BTreeSet::from_iter(symbols.map(String::as_str)))?;
        let mut named = Stacks::default();
        for (frames, weight) in &self.weights {
            named.add(frames.iter().map(|symbol| names[symbol.as_str()].clone()), true, *weight);
        }
        for (symbol, origins) in self.origins {
            named.origins.entry(names[symbol.as_str()].clone()).or_default().extend(origins);
        }
        Ok(named)
    }

    pub fn origins(&self) -> impl Iterator<Item = (&str, &Origin)> {
        self.origins.iter().flat_map(|(name, all)| all.iter().map(move |it| (name.as_str(), it)))
    }

    pub fn go_programs(&self) -> BTreeSet<&str> {
        let of_runtime = self.origins().filter(|(_, origin)| is_go_runtime(&origin.symbol));
        of_runtime.map(|(_, origin)| origin.file.as_str()).collect()
    }

    /// Whether both have the same weights in the same stacks.
    pub fn repeats(&self, other: &Stacks) -> bool {
        self.weights == other.weights
    }

    pub fn scale(&mut self, factor: f64) {
        self.weights.values_mut().for_each(|weight| *weight *= factor);
    }

    pub fn total(&self) -> f64 {
        self.weights.values().fold(0.0, |sum, weight| sum + weight)
    }

    /// What each function took itself.
    pub fn own(&self) -> BTreeMap<&str, f64> {
        self.innermost(|_| true)
    }

    /// What each chosen function took itself, or in calls that entered no other chosen one.
    pub fn innermost(&self, is_chosen: impl Fn(&str) -> bool) -> BTreeMap<&str, f64> {
        let mut parts = BTreeMap::new();
        for (frames, weight) in &self.weights {
            if let Some(name) = frames.iter().find(|name| is_chosen(name)) {
                *parts.entry(name.as_str()).or_default() += weight;
            }
        }
        parts
    }

    /// What a function took with all that it called. A stack counts once, however often it recurs there.
    pub fn inclusive(&self, name: &str) -> f64 {
        let stacks = self.weights.iter().filter(|(frames, _)| frames.iter().any(|it| it == name));
        stacks.fold(0.0, |sum, (_, weight)| sum + weight)
    }

    /// A line for each stack: its weight and its frames, between tabs. Light ones lose their callers,
    /// and deep ones the outermost.
    pub fn folded(&self) -> String {
        let mut stacks = Vec::from_iter(&self.weights);
        stacks.sort_by(|a, b| b.1.total_cmp(a.1));
        let mut printed = Stacks::default();
        for (rank, (frames, weight)) in stacks.into_iter().enumerate() {
            let kept = if rank < MOST_PRINTED { DEEPEST_PRINTED } else { 1 };
            printed.add(frames.iter().take(kept).cloned(), frames.len() <= kept, *weight);
        }
        let lines = printed.weights.iter();
        lines.map(|(frames, weight)| format!("{weight}\t{}\n", frames.join("\t"))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recursive_function_counts_once_in_each_stack() {
        let mut stacks = Stacks::default();
        stacks.add_python("5\tcopy\twalk\tvisit\twalk\tmain\n2\twalk\tmain\n1\tcopy\tmain\n");
        assert_eq!(["walk", "main", "copy"].map(|name| stacks.inclusive(name)), [7.0, 8.0, 6.0]);
        assert_eq!(stacks.innermost(|name| name != "copy"), [("main", 1.0), ("walk", 7.0)].into());
    }

    #[test]
    fn a_stack_that_is_too_deep_to_print_still_counts_towards_its_outermost_caller() {
        let mut stacks = Stacks::default();
        stacks.add_python(&format!("3\t{}main\n", "walk\t".repeat(100)));
        assert_eq!(stacks.inclusive("main"), 3.0);
        assert!(stacks.folded().ends_with("\twalk\t[callers missing]\n"));
    }

    #[test]
    fn callgrind_s_costs_of_calls_are_not_the_caller_s_own() {
        let dump = "events: Ir\nsummary: 59\n\nob=/app\nfl=a.c\nfn=main'(below main)\n3 5\n\
                    cfn=f'main'(below main)\ncalls=2 7\n3 50\n4 1\n\n\
                    fn=f'main'(below main)\n7 50\nfn=0x0001'main\n0 1\nfn=g'h'i\n0 2\ntotals: 59\n";
        let mut stacks = Stacks::default();
        assert_eq!(stacks.add_callgrind(dump, 2, Some("f")), 2);
        assert_eq!(
            stacks.folded(),
            "1\t[no symbol in app]\tmain\n50\tf\tmain\n2\tg\th\ti\t[callers missing]\n6\tmain\n"
        );
    }
}

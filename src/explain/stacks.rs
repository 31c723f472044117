//! Reading what the profilers write.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use oneknob_report::functions::NO_SYMBOL;

use super::names;

/// Each stack, from the function that ran up through its callers, with its time or instructions.
#[derive(Debug, Default, PartialEq)]
pub struct Stacks(BTreeMap<Vec<String>, f64>);

const DEEPEST: usize = 40;
const MOST_PRINTED: usize = 300;

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn unnamed(object: &str) -> String {
    // Code that is made while a program runs goes by its process's id.
    let object =
        if object.starts_with("/tmp/perf-") { "generated code" } else { file_name(object) };
    format!("{NO_SYMBOL}{}]", object.trim_matches(['[', ']']))
}

impl Stacks {
    fn add(&mut self, frames: impl IntoIterator<Item = String>, weight: f64) {
        let frames = Vec::from_iter(frames.into_iter().take(DEEPEST));
        if !frames.is_empty() && weight > 0.0 {
            *self.0.entry(frames).or_default() += weight;
        }
    }

    /// From `perf script -F period,ip,sym,dso`. Samples are kept by the object that they fell in.
    pub fn add_perf(&mut self, script: &str, is_kept: impl Fn(&Path) -> bool) {
        for sample in script.split("\n\n") {
            let mut lines = sample.trim().lines();
            let Some(period) = lines.next().and_then(|line| line.trim().parse().ok()) else {
                continue;
            };
            let mut frames = lines.filter_map(|line| {
                let (_address, rest) = line.trim().split_once(' ')?;
                rest.strip_suffix(')')?.split_once(" (")
            });
            let Some((own, object)) = frames.next().filter(|it| is_kept(it.1.as_ref())) else {
                continue;
            };
            let own = if own == "[unknown]" { unnamed(object) } else { own.to_owned() };
            // Without frame pointers the chain soon leads astray.
            let callers = frames.map(|(symbol, _)| symbol).take_while(|it| *it != "[unknown]");
            self.add([own].into_iter().chain(callers.map(str::to_owned)), period);
        }
    }

    /// From Callgrind, with no compression and with callers in the names. Returns how often `entry`
    /// was called from outside itself.
    pub fn add_callgrind(&mut self, dump: &str, entry: Option<&str>) -> u64 {
        let (mut object, mut function, mut callee, mut calls) = ("", "", "", 0);
        let mut lines = dump.lines();
        while let Some(line) = lines.next() {
            match line.split_once('=') {
                Some(("ob", path)) => object = path,
                Some(("fn", chain)) => function = chain,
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
                    let is_named = |name: &&str| !name.starts_with("0x");
                    let own = frames.next().filter(is_named);
                    let callers = frames.take_while(|it| is_named(it) && *it != "(below main)");
                    let own = own.map_or_else(|| unnamed(object), str::to_owned);
                    self.add(
                        [own].into_iter().chain(callers.map(str::to_owned)),
                        cost.unwrap_or(0.0),
                    );
                }
                _ => {}
            }
        }
        calls
    }

    /// From lines as [`Stacks::folded`] writes them.
    pub fn add_folded(&mut self, text: &str) {
        for (weight, frames) in text.lines().filter_map(oneknob_report::functions::stack) {
            self.add(frames.map(str::to_owned), weight);
        }
    }

    /// Gives symbols their names, and adds up the stacks that then are alike.
    pub fn named(self) -> Result<Stacks> {
        let names = names::of(&BTreeSet::from_iter(self.0.keys().flatten().map(String::as_str)))?;
        let mut named = Stacks::default();
        for (frames, weight) in &self.0 {
            named.add(frames.iter().map(|symbol| names[symbol.as_str()].clone()), *weight);
        }
        Ok(named)
    }

    pub fn scale(&mut self, factor: f64) {
        self.0.values_mut().for_each(|weight| *weight *= factor);
    }

    pub fn total(&self) -> f64 {
        self.0.values().fold(0.0, |sum, weight| sum + weight)
    }

    /// What each function took itself.
    pub fn own(&self) -> BTreeMap<&str, f64> {
        let mut own = BTreeMap::new();
        self.0.iter().for_each(|(frames, weight)| *own.entry(&*frames[0]).or_default() += weight);
        own
    }

    /// A line for each stack: its weight and its frames, between tabs. Light ones lose their callers.
    pub fn folded(&self) -> String {
        let mut stacks = Vec::from_iter(&self.0);
        stacks.sort_by(|a, b| b.1.total_cmp(a.1));
        let mut lines: BTreeMap<String, f64> = BTreeMap::new();
        for (rank, (frames, weight)) in stacks.into_iter().enumerate() {
            let kept = if rank < MOST_PRINTED { &frames[..] } else { &frames[..1] };
            *lines.entry(kept.join("\t")).or_default() += weight;
        }
        lines.iter().map(|(frames, weight)| format!("{weight}\t{frames}\n")).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn perf_s_samples_go_to_the_function_that_ran() {
        let sample = |frames: &str| format!("    250 \n{frames}\n");
        let script = [
            "\t 11a2 f (/a (1)/app)\n\t 1060 main (/app)\n\t 0 [unknown] ([unknown])\n\t 9 g (/app)\n",
            "\t 11a8 f (/app)\n\t 1060 main (/app)\n",
            "\t 2000 [unknown] (/lib/libz.so.1)\n",
            "\t 3000 own (/bin/runner)\n",
        ];
        let mut stacks = Stacks::default();
        stacks.add_perf(&script.map(sample).concat(), |object| !object.ends_with("runner"));
        assert_eq!(stacks.folded(), "250\t[no symbol in libz.so.1]\n500\tf\tmain\n");
    }

    #[test]
    fn callgrind_s_costs_of_calls_are_not_the_caller_s_own() {
        let dump = "events: Ir\nsummary: 57\n\nob=/app\nfl=a.c\nfn=main'(below main)\n3 5\n\
                    cfn=f'main'(below main)\ncalls=2 7\n3 50\n4 1\n\n\
                    fn=f'main'(below main)\n7 50\nfn=0x0001'main\n0 1\ntotals: 57\n";
        let mut stacks = Stacks::default();
        assert_eq!(stacks.add_callgrind(dump, Some("f")), 2);
        assert_eq!(stacks.folded(), "1\t[no symbol in app]\tmain\n50\tf\tmain\n6\tmain\n");
    }
}

//! From a study whose revision is a knob to the manifest that times some commits as a chain.

use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, TableLike, Value, value};

use crate::cohort::format::{Against, Check, Kind, Plan, Target};
use crate::manifest::limits;
use crate::stats::signed_rank::least_units;

/// How closely a probe is to look.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// The chance of a wrong interval that it may take.
    pub alpha: f64,
    pub margin: f64,
    /// A factor on the study's rounds or budget. The replicas grow with its root.
    pub effort: u32,
}

/// A manifest in which each arm is compared with the one before.
#[derive(Clone)]
pub struct Chain {
    document: DocumentMut,
    links: usize,
}

/// The name of a commit's arm. Names sort as their places do, since the last is `most`.
pub fn arm_name(place: usize, most: usize, commit: &str) -> String {
    format!("{place:0width$}-{commit:.10}", width = most.to_string().len())
}

/// The arms of commits that are numbered one after another.
pub fn numbered(commits: &[String]) -> Vec<(String, String)> {
    let arm = |(place, id): (usize, &String)| (arm_name(place, commits.len() - 1, id), id.clone());
    commits.iter().enumerate().map(arm).collect()
}

impl Chain {
    /// Replaces the arms of a study, and what names them, by these: each a name and a commit.
    pub fn of(study: &DocumentMut, knob: &str, arms: &[(String, String)]) -> Chain {
        let mut document = study.clone();
        let mut tables = Table::new();
        tables.set_implicit(true);
        for (index, (name, commit)) in arms.iter().enumerate() {
            let mut arm = Table::new();
            if index > 1 {
                arm["against"] = value(&arms[index - 1].0);
            }
            if index > 0 {
                arm["set"] = value(InlineTable::from_iter([(knob, commit)]));
            }
            tables[name] = Item::Table(arm);
        }
        document.remove("arms");
        document["arms"] = Item::Table(tables);
        let mut chain = Chain { document, links: arms.len() - 1 };
        chain.set("knobs", knob, &arms[0].1);
        chain.remove("replay", "order");
        // Outputs change over a history.
        chain.remove("analysis", "same_output");
        chain.set_rules(chain.rules().into_iter().filter(|rule| !rule.contains_key("arms")));
        chain
    }

    pub fn text(&self) -> String {
        self.document.to_string()
    }

    fn table(&mut self, name: &str) -> Option<&mut dyn TableLike> {
        self.document.entry(name).or_insert_with(toml_edit::table).as_table_like_mut()
    }

    /// Where the table is something else, the manifest's reader will say so.
    fn set(&mut self, table: &str, key: &str, to: impl Into<Value>) {
        if let Some(table) = self.table(table) {
            table.insert(key, value(to));
        }
    }

    fn remove(&mut self, table: &str, key: &str) {
        if let Some(table) = self.document.get_mut(table).and_then(Item::as_table_like_mut) {
            table.remove(key);
        }
    }

    fn get(&self, table: &str, key: &str) -> Option<&Item> {
        self.document.get(table)?.get(key)
    }

    fn rules(&self) -> Vec<Table> {
        let Some(rules) = self.document.get("verify").cloned() else { return Vec::new() };
        match rules.into_array_of_tables() {
            Ok(several) => several.into_iter().collect(),
            Err(one) => one.into_table().into_iter().collect(),
        }
    }

    fn set_rules(&mut self, rules: impl Iterator<Item = Table>) {
        self.document["verify"] = Item::ArrayOfTables(rules.collect());
    }

    pub fn describe(&mut self, name: &str, question: &str) {
        self.document["name"] = value(name);
        self.document["question"] = value(question);
    }

    /// Adds what every report is to warn of.
    pub fn caveat(&mut self, text: &str) {
        let mut caveats = match self.document.get("caveats").and_then(Item::as_value) {
            Some(Value::Array(several)) => several.clone(),
            one => Array::from_iter(one.cloned()),
        };
        caveats.push(text);
        self.document["caveats"] = value(caveats);
    }

    /// Outputs change over a history, so a difference from the oldest commit's only warns. A rule
    /// that says what is right without that counterpart still fails a commit.
    pub fn tolerate_outputs(&mut self, plan: &Plan) {
        let mut rules = self.rules();
        for rule in &mut rules {
            if !["expected", "contains", "lacks"].iter().any(|key| rule.contains_key(key)) {
                rule["warn"] = value(true);
            }
        }
        let setups = plan.cases.iter().filter_map(|case| case.setups.last());
        for planned in setups.flat_map(|setup| setup.rules.iter()) {
            let (Target::Output(output), Against::Baseline(_)) =
                (&planned.target, &planned.against)
            else {
                continue;
            };
            let names = |rule: &Table| rule.get("output").and_then(Item::as_str) == Some(output);
            if planned.check == Check::Bytes && !rules.iter().any(names) {
                rules.push(Table::from_iter([("output", value(output)), ("warn", value(true))]));
            }
        }
        self.set_rules(rules.into_iter());
    }

    /// Makes a probe of the study that `plan` stands for. The seed also picks its layouts.
    pub fn pace(&mut self, plan: &Plan, pace: Pace, seed: u64) {
        let replay = &plan.replay;
        for key in ["fail_if", "fail_beyond", "undecided"] {
            self.remove("analysis", key);
        }
        self.set("analysis", "confidence", 1.0 - pace.alpha);
        self.set("analysis", "margin", pace.margin);
        self.set("replay", "seed", seed as i64);
        if self.get("replay", "stop").is_none() {
            let is_reported = plan.measure.kind == Kind::Reported;
            self.set("replay", "stop", if is_reported { "each" } else { "decided" });
        }
        // With the very fewest units, one outlier would leave no verdict.
        let units = least_units(pace.alpha / (self.links * plan.cases.len()) as f64) + 2;
        let replicas = replay.replicas.map(|count| count * pace.effort.isqrt());
        let replicas = replicas.map(|count| count.max(units).min(limits::REPLICAS));
        replicas.into_iter().for_each(|count| self.set("replay", "replicas", i64::from(count)));
        let harder = |rounds: u32| {
            let rounds = (rounds * pace.effort).max(2 * units).min(limits::ROUNDS / 2);
            i64::from(rounds.next_multiple_of(2 * replicas.unwrap_or(1)))
        };
        if let Some(rounds) = replay.rounds {
            return self.set("replay", "rounds", harder(rounds));
        }
        let budget_ms = replay.budget_ns.div_ceil(1_000_000) * u64::from(pace.effort);
        self.set("replay", "budget", format!("{budget_ms}ms"));
        replay.max_rounds.into_iter().for_each(|it| self.set("replay", "max_rounds", harder(it)));
    }

    /// Has `oneknob harness run`, however it is started, run this benchmark alone.
    pub fn narrow(&mut self, benchmark: &str) {
        let Some(measure) = self.table("measure") else { return };
        let env = measure.entry("env").or_insert(value(InlineTable::new()));
        if let Some(env) = env.as_table_like_mut() {
            env.insert("ONEKNOB_ONLY", value(benchmark.replace("{{", "{{{{")));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_names_its_benchmark_however_the_command_is_written() {
        for measure in [
            "[measure]\ncommand = 'oneknob harness run go'",
            "measure = { shell = 'nice oneknob harness run go', env = { A = '1' } }",
            "measure.command = ['./bench']\n[measure.env]\nONEKNOB_ONLY = 'other'",
        ] {
            let arms = numbered(&["a".into(), "b".into()]);
            let mut chain = Chain::of(&measure.parse().unwrap(), "rev", &arms);
            chain.narrow("Parse/{{x");
            let read: toml::Table = chain.text().parse().unwrap();
            assert_eq!(read["measure"]["env"]["ONEKNOB_ONLY"].as_str(), Some("Parse/{{{{x"));
        }
    }
}

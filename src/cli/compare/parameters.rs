//! `-L` and `-P`: the values that stand for each `{NAME}`.

use std::collections::HashSet;

use anyhow::Result;
use clap::ArgAction;
use oneknob_format::error::refuse;
use oneknob_format::privacy::replace_home;
use oneknob_study::manifest::escaped;

const MOST_STEPS: i128 = 10_000;

#[derive(clap::Args)]
#[group(id = "parameter_flags")]
pub struct Flags {
    /// Put each comma-separated value in place of {NAME}: a sweep for one command, else cases
    #[arg(short = 'L', long, num_args = 2, value_names = ["NAME", "VALUES"])]
    #[arg(action = ArgAction::Append, allow_hyphen_values = true)]
    parameter_list: Vec<String>,
    /// The same for each number from MIN to MAX
    #[arg(short = 'P', long, num_args = 3, value_names = ["NAME", "MIN", "MAX"])]
    #[arg(action = ArgAction::Append, allow_hyphen_values = true)]
    parameter_scan: Vec<String>,
    /// The distance between those numbers [default: 1]
    #[arg(short = 'D', long, value_name = "STEP", requires = "parameter_scan")]
    parameter_step_size: Option<String>,
}

/// Each name with its values, of which there is at least one.
pub struct Parameters {
    pub lists: Vec<(String, Vec<String>)>,
    /// Whether they are knobs, and so compared with each other, or else cases.
    pub are_knobs: bool,
}

impl Parameters {
    pub fn of(flags: &Flags, are_knobs: bool) -> Result<Parameters> {
        let listed = flags.parameter_list.chunks(2).map(|it| Ok((&it[0], split_values(&it[1]))));
        let step = flags.parameter_step_size.as_deref();
        let scanned = flags
            .parameter_scan
            .chunks(3)
            .map(|it| scan(&it[1], &it[2], step).map(|v| (&it[0], v)));
        let mut lists: Vec<(String, Vec<String>)> = Vec::new();
        for list in listed.chain(scanned) {
            let (name, values) = list?;
            let in_name = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
            if name.is_empty() || !name.chars().all(in_name) {
                refuse!("`{name}` cannot name a parameter"; help: "write, say, `-L size 10,1000`");
            }
            if lists.iter().any(|(earlier, _)| earlier == name) {
                refuse!("the parameter `{name}` has two lists"; help: "join them with a comma");
            }
            let mut seen = HashSet::new();
            if let Some(twice) = values.iter().find(|it| are_knobs && !seen.insert(*it)) {
                refuse!("the parameter `{name}` has the value `{twice}` twice"; help: "list each once");
            }
            lists.push((name.clone(), values));
        }
        Ok(Parameters { lists, are_knobs })
    }

    /// The lists that `text` has a place for.
    pub fn used_in<'a>(&'a self, text: &'a str) -> impl Iterator<Item = &'a (String, Vec<String>)> {
        self.lists.iter().filter(|(name, _)| text.contains(&format!("{{{name}}}")))
    }

    /// `text` as a manifest writes it: each `{NAME}` and the home directory is a placeholder.
    pub fn template(&self, text: &str) -> String {
        let table = if self.are_knobs { "knob" } else { "case" };
        let template = self.replace(text, escaped, |name| format!("{{{{{table}.{name}}}}}"));
        replace_home(&template, "{{home}}")
    }

    /// `text` with the `chosen` values in their places.
    pub fn filled(&self, text: &str, chosen: &[(String, String)]) -> String {
        let value = |name: &str| chosen.iter().find(|(it, _)| it == name).map(|it| it.1.clone());
        self.replace(text, str::to_owned, |name| value(name).unwrap_or_default())
    }

    fn replace(
        &self,
        text: &str,
        between: impl Fn(&str) -> String,
        value: impl Fn(&str) -> String,
    ) -> String {
        let (mut replaced, mut copied) = (String::new(), 0);
        for (at, _) in text.match_indices('{') {
            let name = text[at + 1..].split_once('}').map(|(name, _)| name);
            if let Some((name, _)) = self.lists.iter().find(|(known, _)| Some(&**known) == name) {
                replaced += &(between(&text[copied..at]) + &value(name));
                copied = at + name.len() + 2;
            }
        }
        replaced + &between(&text[copied..])
    }

    /// Every choice of values for the parameters that `text` names.
    pub fn choices(&self, text: &str) -> Vec<Vec<(String, String)>> {
        self.used_in(text).fold(vec![Vec::new()], |choices, (name, values)| {
            let with = |choice: Vec<_>| {
                values.iter().map(move |it| [&choice[..], &[(name.clone(), it.clone())]].concat())
            };
            choices.into_iter().flat_map(with).collect()
        })
    }
}

/// Splits at commas, but for those after a backslash.
fn split_values(text: &str) -> Vec<String> {
    let (mut values, mut value) = (Vec::new(), String::new());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            ',' => values.push(std::mem::take(&mut value)),
            '\\' => value.push(chars.next_if(|next| matches!(next, ',' | '\\')).unwrap_or(c)),
            _ => value.push(c),
        }
    }
    values.push(value);
    values
}

/// Counts in the smallest decimal place that was written, so that no value drifts.
fn scan(min: &str, max: &str, step: Option<&str>) -> Result<Vec<String>> {
    let written = [min, max, step.unwrap_or("1")].map(|it| it.split_once('.').unwrap_or((it, "")));
    let places = written.iter().map(|(_, fraction)| fraction.len()).max().unwrap_or(0);
    let scaled = written.map(|(whole, fraction)| {
        let digits = format!("{whole}{fraction:0<places$}");
        digits.parse::<i64>().ok().filter(|_| places < 19).map(i128::from)
    });
    let [Some(low), Some(high), Some(by)] = scaled else {
        refuse!("-P and -D take decimal numbers"; help: "write, say, `-P delay 0.1 0.5 -D 0.2`");
    };
    if places > 0 && step.is_none() {
        refuse!("a scan of fractions needs its step"; help: "add, say, `-D 0.1`");
    }
    if low > high || by <= 0 {
        refuse!("the scan from {min} to {max} has no values"; help: "count upwards, by a step above 0");
    }
    if (high - low) / by >= MOST_STEPS {
        refuse!("the scan has more than {MOST_STEPS} values"; help: "take a larger step with -D");
    }
    let one = 10i128.pow(places as u32);
    let decimal = |step: i128| match low + step * by {
        value if places == 0 => value.to_string(),
        value => {
            let sign = if value < 0 { "-" } else { "" };
            format!("{sign}{}.{:0places$}", value.abs() / one, value.abs() % one)
        }
    };
    Ok((0..=(high - low) / by).map(decimal).collect())
}

#[cfg(test)]
mod tests {
    use super::scan;

    #[test]
    fn a_scan_counts_exactly() {
        assert_eq!(scan("0.1", "0.35", Some("0.1")).unwrap(), ["0.10", "0.20", "0.30"]);
        assert_eq!(scan("-.5", "0.5", Some(".5")).unwrap(), ["-0.5", "0.0", "0.5"]);
        assert_eq!(scan("-1", "4", Some("2")).unwrap(), ["-1", "1", "3"]);
        for (min, max, step) in [("2", "1", None), ("1", "2", Some("0")), ("1", "1e3", None)] {
            assert!(scan(min, max, step).is_err());
        }
    }
}

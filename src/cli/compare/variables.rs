//! `--env`: the variables of each command.

use anyhow::Result;
use oneknob_format::error::{error, refuse};
use oneknob_format::privacy::names::holds_secret;
use oneknob_format::text::plain;
use oneknob_runner::exec::environment::outranking;

/// Names and values, in the order written.
pub type Variables = Vec<(String, String)>;

/// One list for each of the `lines`.
pub fn parse(lines: &[String]) -> Result<Vec<Variables>> {
    lines.iter().map(|line| assignments(line)).collect()
}

fn assignments(line: &str) -> Result<Variables> {
    let Some(words) = shlex::split(line) else {
        refuse!("--env {}: a quote is left open", plain(line); help: "close it");
    };
    let is_name = |name: &str| {
        name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let mut variables = Variables::new();
    for word in &words {
        let Some((name, value)) = word.split_once('=').filter(|(name, _)| is_name(name)) else {
            refuse!(
                "`{}` in --env sets no variable", plain(word);
                help: "write, say, --env 'JOBS=8 CFLAGS=\"-O3 -g\"'"
            );
        };
        if holds_secret(name, value) && value.len() >= 8 && !std::path::Path::new(value).exists() {
            refuse!(
                "`{name}` is named like a secret, and the cohort would keep what --env gives it";
                help: "export it before you start oneknob, which hands it on and hides it"
            );
        }
        variables.retain(|(earlier, _)| earlier != name);
        variables.push((name.to_owned(), value.to_owned()));
    }
    warn_of_idle(&variables);
    Ok(variables)
}

/// Variables that would not do what they seem to, and so leave the commands alike.
fn warn_of_idle(variables: &Variables) {
    let set = std::env::vars_os().filter(|(_, value)| !value.is_empty());
    let names = Vec::from_iter(set.filter_map(|(name, _)| name.into_string().ok()));
    let is_own = |name: &&str| variables.iter().any(|(own, _)| own == name);
    let given = Vec::from_iter(names.iter().map(String::as_str).filter(|name| !is_own(name)));
    for (name, value) in variables {
        let unexpanded = (value.contains('$') || value.starts_with('~')).then(|| {
            error!(
                "no shell expands the value `{}` of {name}", plain(value);
                help: "unless that is meant, let yours do it, as in --env \"DIR=$HOME/lib\""
            )
        });
        let outranked = outranking(name, &given).map(|other| {
            error!(
                "--env sets {name}, but {other} from your environment overrides that";
                help: "start the line with `env -u {other}`"
            )
        });
        unexpanded.iter().chain(&outranked).for_each(|it| crate::cli::warn(&it.rendered()));
    }
}

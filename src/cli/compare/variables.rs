//! `--env`: the variables of each command.

use anyhow::Result;

use crate::error::refuse;
use crate::text::plain;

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
        variables.retain(|(earlier, _)| earlier != name);
        variables.push((name.to_owned(), value.to_owned()));
    }
    Ok(variables)
}

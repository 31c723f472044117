//! Commands with their knobs and case filled in.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// Text that still names what only a run can know: `${cohort}`, `${home}`, `${tool.NAME}`,
/// `${port}`, `${output}` and `${baseline}`. `$$` is a literal `$`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct Text(String);

/// A value that is filled in when a command starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Late<'a> {
    /// The absolute path of the cohort.
    Cohort,
    /// The home directory of whoever runs it.
    Home,
    /// The absolute path of a declared tool.
    Tool(&'a str),
    /// The port of the service.
    Port,
    /// The file that a checker judges.
    Output,
    /// The baseline's counterpart of that file.
    Baseline,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    Literal(&'a str),
    Late(Late<'a>),
}

impl Text {
    pub fn literal(text: &str) -> Text {
        Text(text.replace('$', "$$"))
    }

    pub fn push_literal(&mut self, text: &str) {
        self.0.push_str(&text.replace('$', "$$"));
    }

    pub fn push_late(&mut self, late: Late) {
        self.0.push_str(&late.to_string());
    }

    pub fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        let mut rest = self.0.as_str();
        std::iter::from_fn(move || {
            let (piece, after) = split_piece(rest)?;
            rest = after;
            Some(piece)
        })
    }

    pub fn fill(&self, mut value: impl FnMut(Late) -> String) -> String {
        let mut filled = String::with_capacity(self.0.len());
        for piece in self.pieces() {
            match piece {
                Piece::Literal(text) => filled.push_str(text),
                Piece::Late(late) => filled.push_str(&value(late)),
            }
        }
        filled
    }

    /// The declared tools that this text names.
    pub fn tools(&self) -> impl Iterator<Item = &str> {
        self.pieces().filter_map(|piece| match piece {
            Piece::Late(Late::Tool(name)) => Some(name),
            _ => None,
        })
    }

    /// The path under the cohort that this text names, if that is all it is.
    pub fn cohort_path(&self) -> Option<String> {
        let rest = Text(self.0.strip_prefix("${cohort}/")?.into());
        let literal = rest.pieces().all(|piece| matches!(piece, Piece::Literal(_)));
        literal.then(|| rest.to_string())
    }
}

fn split_piece(text: &str) -> Option<(Piece<'_>, &str)> {
    if text.is_empty() {
        return None;
    }
    let Some(after) = text.strip_prefix('$') else {
        let (literal, rest) = text.split_at(text.find('$').unwrap_or(text.len()));
        return Some((Piece::Literal(literal), rest));
    };
    let named = after.strip_prefix('{').and_then(|inner| inner.split_once('}'));
    let late = named.and_then(|(name, rest)| {
        let late = match name {
            "cohort" => Late::Cohort,
            "home" => Late::Home,
            "port" => Late::Port,
            "output" => Late::Output,
            "baseline" => Late::Baseline,
            _ => Late::Tool(name.strip_prefix("tool.")?),
        };
        Some((Piece::Late(late), rest))
    });
    Some(late.unwrap_or((Piece::Literal("$"), after.strip_prefix('$').unwrap_or(after))))
}

impl fmt::Display for Late<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Late::Cohort => f.write_str("${cohort}"),
            Late::Home => f.write_str("${home}"),
            Late::Tool(name) => write!(f, "${{tool.{name}}}"),
            Late::Port => f.write_str("${port}"),
            Late::Output => f.write_str("${output}"),
            Late::Baseline => f.write_str("${baseline}"),
        }
    }
}

/// For people: late values keep their names, and `$$` is `$` again.
impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.fill(|late| late.to_string()))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Command {
    pub run: Invocation,
    /// Absent for a fresh directory. `~` is the home directory, and a relative path starts at the
    /// manifest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cwd: Option<Text>,
    /// `[env]` and the command's own `env`, merged. Null unsets a variable.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, Option<Text>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_ns: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Invocation {
    Argv(Vec<Text>),
    /// A script for `sh -e`.
    Shell {
        script: String,
        /// The value of each placeholder. The script reads the first as `ONEKNOB_0`, and so on.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        values: Vec<Text>,
        /// The words that stand where the shell expects a program, to be fingerprinted.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        programs: Vec<Text>,
    },
}

impl Command {
    /// All of it that is filled in when it starts.
    pub fn texts(&self) -> impl Iterator<Item = &Text> {
        let (Invocation::Argv(texts) | Invocation::Shell { values: texts, .. }) = &self.run;
        texts.iter().chain(self.env.values().flatten()).chain(&self.cwd)
    }

    /// The declared tools that it names.
    pub fn tools(&self) -> impl Iterator<Item = &str> {
        self.texts().flat_map(Text::tools)
    }

    /// Whether it has the form of `oneknob harness run`.
    pub fn is_harness_run(&self) -> bool {
        let Invocation::Argv(words) = &self.run else { return false };
        words.get(1..3) == Some(&["harness", "run"].map(Text::literal))
    }

    /// Whether it runs in a directory that the cohort does not hold.
    pub fn runs_outside(&self) -> bool {
        self.cwd.as_ref().is_some_and(|cwd| cwd.cohort_path().is_none())
    }
}

/// The variable through which a script reads its placeholder number `index`.
pub fn shell_variable(index: usize) -> String {
    format!("ONEKNOB_{index}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn literal_text_never_turns_into_a_late_value() {
        for literal in ["${cohort}", "$", "$$", "a$", "${", "$${port}", ""] {
            let mut text = Text::literal(literal);
            text.push_late(Late::Tool("cc"));
            text.push_literal(literal);
            let filled = text.fill(|late| format!("<{late:?}>"));
            assert_eq!(filled, format!("{literal}<Tool(\"cc\")>{literal}"));
        }
    }
}

//! `command`: an argv array, or a string that is split as a shell would, with nothing expanded.

use serde_json::{Value as Json, json};

use super::document::{Item, Node};
use super::placeholder::Use;
use super::problem::Problems;
use super::read::{Read, mismatch};
use super::scalar::spelling;
use super::template::{Atom, Template};
use super::write::{Write, array};

#[derive(Clone, Debug)]
pub struct Words {
    pub list: Vec<Template>,
    /// The string that they were split from, whose quotes no list can express.
    pub(super) line: Option<Template>,
}

#[derive(Debug, Default)]
pub struct Split {
    pub words: Vec<Template>,
    /// The first `$`, `*` or `~` that a shell would have expanded.
    pub unexpanded: Option<char>,
    /// The first character of any kind that a shell might have acted on. It is often meant as text.
    pub special: Option<char>,
}

/// Why a string cannot run without a shell.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unsplittable {
    #[error("`{0}` is a shell operator, and no shell runs this command")]
    Operator(char),
    #[error("a line break starts a new command in a shell, and no shell runs this one")]
    LineBreak,
    #[error("this command starts by setting a variable, and no shell runs it")]
    Assignment,
    #[error("the quote `{0}` in this command is never closed")]
    OpenQuote(char),
}

pub fn split_words(line: &Template) -> Result<Split, Unsplittable> {
    let mut split = Split::default();
    let mut word: Option<Template> = None;
    let fresh = || Template { span: line.span, ..Template::default() };
    let mut atoms = line.atoms().into_iter().peekable();
    let mut line_ended = false;
    while let Some(atom) = atoms.next() {
        match atom {
            Atom::Char(c @ (' ' | '\t' | '\n')) => {
                split.words.extend(word.take());
                line_ended |= c == '\n' && !split.words.is_empty();
            }
            _ if line_ended => return Err(Unsplittable::LineBreak),
            Atom::Char(c @ ('|' | '&' | ';' | '<' | '>' | '(' | ')' | '`')) => {
                return Err(Unsplittable::Operator(c));
            }
            Atom::Char('\\') => match atoms.next() {
                Some(Atom::Char('\n')) => {}
                next => word.get_or_insert_with(fresh).push(next.unwrap_or(atom)),
            },
            Atom::Char(quote @ ('\'' | '"')) => {
                let active = quoted(quote, &mut atoms, word.get_or_insert_with(fresh))?;
                split.special = split.special.or(active);
            }
            _ => {
                let expanded = match (atom, atoms.peek()) {
                    (Atom::Char('$'), Some(Atom::Char('{' | '_' | 'A'..='Z' | 'a'..='z'))) => {
                        Some('$')
                    }
                    (Atom::Char('~'), Some(Atom::Char('/'))) if word.is_none() => Some('~'),
                    (Atom::Char('*'), _) => Some('*'),
                    _ => None,
                };
                let special = match atom {
                    Atom::Char(c @ ('$' | '*' | '?' | '[')) => Some(c),
                    Atom::Char(c @ ('~' | '#')) if word.is_none() => Some(c),
                    _ => None,
                };
                split.unexpanded = split.unexpanded.or(expanded);
                split.special = split.special.or(special);
                word.get_or_insert_with(fresh).push(atom);
            }
        }
    }
    split.words.extend(word);
    match split.words.first() {
        Some(first) if first.is_assignment() => Err(Unsplittable::Assignment),
        _ => Ok(split),
    }
}

/// Adds what stands before the closing `quote` to `word`, and returns a `$` or backtick that would act.
fn quoted<'a>(
    quote: char,
    atoms: &mut std::iter::Peekable<impl Iterator<Item = Atom<'a>>>,
    word: &mut Template,
) -> Result<Option<char>, Unsplittable> {
    word.quoted = true;
    let mut active = None;
    loop {
        match atoms.next().ok_or(Unsplittable::OpenQuote(quote))? {
            Atom::Char(c) if c == quote => return Ok(active),
            atom @ Atom::Char(c @ ('$' | '`')) if quote == '"' => {
                active = active.or(Some(c));
                word.push(atom);
            }
            Atom::Char('\\') if quote == '"' => {
                match atoms
                    .next_if(|next| matches!(next, Atom::Char('"' | '\\' | '$' | '`' | '\n')))
                {
                    Some(Atom::Char('\n')) => {}
                    escaped => word.push(escaped.unwrap_or(Atom::Char('\\'))),
                }
            }
            atom => word.push(atom),
        }
    }
}

fn from_line(line: &Template, name: &str, problems: &mut Problems) -> Option<Vec<Template>> {
    let shell = match name {
        "`command`" => "write `shell` in place of `command`".to_owned(),
        _ => format!("write `{} = {{ shell = \"...\" }}`", name.trim_matches('`')),
    };
    let error = match split_words(line) {
        Ok(Split { words, unexpanded, .. }) => {
            if let Some(c) = unexpanded {
                let message = format!("no shell runs this command, so its `{c}` is not expanded");
                problems.warn(line.span, message, format!("{shell}, or quote it to keep it"));
            }
            if line.atoms().contains(&Atom::Char('\u{a0}')) {
                let message = "this command holds a no-break space, which does not separate words";
                problems.warn(line.span, message, "retype it, or write the command as a list");
            }
            return Some(words);
        }
        Err(error) => error,
    };
    let help = match error {
        Unsplittable::Operator(_) => format!("{shell}, or quote it to pass it as text"),
        Unsplittable::LineBreak => format!("{shell}, or end the line with a backslash"),
        Unsplittable::Assignment => format!("move it to `env`, or {shell}"),
        Unsplittable::OpenQuote(_) => "close it, or write the command as a list".to_owned(),
    };
    problems.error(line.span, error.to_string(), help);
    // Its placeholders still count, or a knob in it would be called unused.
    Some(vec![line.clone()])
}

impl Read for Words {
    fn read(node: &Node, name: &str, problems: &mut Problems) -> Option<Words> {
        let example = "name a program and its arguments, as in [\"gzip\", \"-9\"]";
        let (words, line) = match &node.item {
            Item::List(_) => (Vec::read(node, name, problems)?, None),
            Item::Table(_) => return mismatch(node, name, "a list or a string", example, problems),
            _ => {
                let line = spelling::<String>(node, name, problems)?;
                let line = Template::parse(&line, node.span, problems);
                (from_line(&line, name, problems)?, Some(line))
            }
        };
        if words.is_empty() {
            problems.error(node.span, format!("{name} is empty"), example);
            return None;
        }
        Some(Words { list: words, line })
    }

    fn schema() -> Json {
        json!({ "type": ["array", "string"], "items": Template::schema(), "minItems": 1 })
    }

    fn collect<'a>(&'a self, found: &mut Vec<&'a Use>) {
        self.list.collect(found);
    }
}

impl Write for Words {
    fn write(&self) -> Option<toml_edit::Value> {
        self.line.write().or_else(|| Some(array(&self.list)))
    }
}

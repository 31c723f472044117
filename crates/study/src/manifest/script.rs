//! `shell`: enough of the POSIX grammar to know how each placeholder is quoted, and which words
//! name programs.
//!
//! A value never becomes part of the script, only a reference to its variable does. So a script
//! that this lexer misreads can split a value into words, but cannot run it.

use std::ops::Range;

use serde_json::{Value as Json, json};

use super::document::Node;
use super::limits;
use super::pipes::Pipes;
use super::placeholder::Use;
use super::problem::{Problems, Span};
use super::read::Read;
use super::scalar::spelling;
use super::template::{Atom, Part, Template};
use super::write::Write;

#[derive(Clone, Debug, Default)]
pub struct Script {
    written: Template,
    pub parts: Vec<ScriptPart>,
    /// The words in command position, where they are known before the script runs.
    pub programs: Vec<Template>,
    heads: Vec<Range<usize>>,
}

#[derive(Clone, Debug)]
pub enum ScriptPart {
    Code(String),
    Slot(Use, Quoting),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quoting {
    /// All of an unquoted word, which a list turns into several.
    Whole,
    Bare,
    Double,
    Single,
}

/// Words after which a command still has to come.
const LEADING: &[&str] =
    &["!", "{", "if", "then", "elif", "else", "while", "until", "do", "exec", "command", "time"];
/// Words that end a compound command. Another reserved word may follow at once, as in `fi esac`.
const CLOSING: &[&str] = &["}", "fi", "done"];
/// Words that start no program.
const BUILT_IN: &[&str] = &[
    ":", ".", "[", "[[", "alias", "break", "cd", "continue", "echo", "eval", "exit", "export",
    "false", "getopts", "kill", "local", "printf", "pwd", "read", "readonly", "return", "set",
    "shift", "test", "trap", "true", "type", "ulimit", "umask", "unset", "wait",
];

/// What the next word is.
#[derive(Clone, Copy, PartialEq)]
enum Expect {
    Command,
    Argument,
    /// Between `case` and `in`.
    Subject,
    /// The start of a pattern, or `esac`.
    Pattern,
    /// The rest of a pattern, in which `esac` is a word like any other.
    Alternative,
    /// After `for`.
    Variable,
    /// After `for NAME`.
    InOrDo,
}

impl Expect {
    /// Whether the shell would take this word, here, for a reserved one, if it is one.
    fn reserves(self, word: &str) -> bool {
        matches!(
            (self, word),
            (Expect::Command, _) | (Expect::Pattern, "esac") | (Expect::InOrDo, "do")
        )
    }
}

/// What a `)` would close.
#[derive(PartialEq)]
enum Open {
    Subshell,
    Case,
}

#[derive(Default)]
struct Word {
    text: Template,
    /// The shell expands something in it.
    dynamic: bool,
}

impl Word {
    /// Its text, if nothing in it is quoted or expanded.
    fn bare(&self) -> Option<&str> {
        self.text.literal().filter(|_| !self.text.quoted && !self.dynamic)
    }
}

struct Lexer<'a> {
    atoms: Vec<Atom<'a>>,
    at: usize,
    script: Script,
    /// The delimiters of the here-documents that start on the next line, and whether tabs may
    /// precede each.
    here_documents: Vec<(String, bool)>,
    /// Where we are, if a value would not stay text there.
    hazard: Option<&'static str>,
    depth: usize,
    span: Span,
    problems: &'a mut Problems,
}

impl<'a> Lexer<'a> {
    fn peek(&self) -> Option<Atom<'a>> {
        self.atoms.get(self.at).copied()
    }

    fn code(&mut self, c: char) {
        match self.script.parts.last_mut() {
            Some(ScriptPart::Code(code)) => code.push(c),
            _ => self.script.parts.push(ScriptPart::Code(c.into())),
        }
    }

    /// Copies the next atom into the script.
    fn take(&mut self, quoting: Quoting) -> Option<Atom<'a>> {
        let atom = self.peek()?;
        self.at += 1;
        match atom {
            Atom::Char(c) => self.code(c),
            Atom::Slot(slot) => {
                if let Some(hazard) = self.hazard {
                    let message = format!("a placeholder {hazard} might not stay text");
                    let help =
                        "set a variable to it first, as in `x={{knob.x}}`, and use `$x` here";
                    self.problems.error(slot.span, message, help);
                }
                self.script.parts.push(ScriptPart::Slot(slot.clone(), quoting));
            }
        }
        Some(atom)
    }

    fn eat(&mut self, c: char) -> bool {
        self.peek() == Some(Atom::Char(c)) && self.take(Quoting::Bare).is_some()
    }

    fn within(&mut self, hazard: &'static str, lex: impl FnOnce(&mut Self)) {
        let outer = self.hazard.replace(hazard);
        lex(self);
        self.hazard = outer;
    }

    fn unclosed(&mut self, opener: &str) {
        let message = format!("a `{opener}` in this script is never closed");
        self.problems.error(self.span, message, "close it, or put a backslash before it");
    }

    /// Lexes commands to the end, or to the `)` of a command substitution.
    fn commands(&mut self, substitution: bool) {
        let (mut expect, mut open) = (Expect::Command, Vec::new());
        let mut pipes = Pipes::default();
        while let Some(atom) = self.peek() {
            let at = self.at;
            let operator = match atom {
                Atom::Char(c) if ends_word(c) || c == '#' => c,
                _ => {
                    let word = self.word();
                    pipes.part(at);
                    if let Some(word) = word.bare().filter(|word| expect.reserves(word)) {
                        pipes.keyword(word);
                    }
                    expect = self.after_word(word, expect, &mut open);
                    continue;
                }
            };
            self.take(Quoting::Bare);
            match operator {
                ' ' | '\t' => {}
                '#' => self.comment(),
                '<' | '>' => {
                    pipes.part(at);
                    self.redirection(operator);
                }
                '\n' => {
                    pipes.end();
                    self.here_document_bodies();
                    if expect == Expect::Argument {
                        expect = Expect::Command;
                    }
                }
                ';' if self.eat(';') => expect = Expect::Pattern,
                '(' | '|' if matches!(expect, Expect::Pattern | Expect::Alternative) => {
                    expect = Expect::Alternative;
                }
                '(' if self.eat('(') => self.arithmetic(),
                ')' if open.is_empty() && substitution => return,
                _ => {
                    expect = Expect::Command;
                    match operator {
                        '(' => {
                            open.push(Open::Subshell);
                            pipes.part(at);
                            pipes.enter();
                        }
                        ')' if open.pop_if(|open| *open == Open::Subshell).is_some() => {
                            pipes.leave()
                        }
                        '|' if !self.eat('|') => self.script.heads.extend(pipes.head(at)),
                        _ => pipes.end(),
                    }
                }
            }
        }
        if substitution {
            self.unclosed("$(");
        }
    }

    fn after_word(&mut self, word: Word, expect: Expect, open: &mut Vec<Open>) -> Expect {
        let bare = word.bare();
        let descriptor = matches!(self.peek(), Some(Atom::Char('<' | '>')))
            && bare.is_some_and(|word| word.parse::<u8>().is_ok());
        match (expect, bare) {
            // A line continuation, or the 2 of `2>file`.
            _ if bare == Some("") || descriptor => expect,
            (Expect::Subject, Some("in")) => Expect::Pattern,
            (Expect::Command | Expect::Pattern, Some("esac")) => {
                open.pop_if(|open| *open == Open::Case);
                Expect::Command
            }
            (Expect::Argument | Expect::Subject | Expect::Pattern | Expect::Alternative, _) => {
                expect
            }
            (Expect::Variable, _) => Expect::InOrDo,
            (Expect::InOrDo, Some("do")) => Expect::Command,
            (Expect::InOrDo, _) => Expect::Argument,
            (_, Some("for")) => Expect::Variable,
            (_, Some("case")) => {
                open.push(Open::Case);
                Expect::Subject
            }
            (_, Some(word)) if LEADING.contains(&word) || CLOSING.contains(&word) => {
                Expect::Command
            }
            _ if word.text.is_assignment() => Expect::Command,
            _ => {
                let defined = self.peek() == Some(Atom::Char('('));
                let no_program = |word: &str| BUILT_IN.contains(&word) || word.starts_with('-');
                if !word.dynamic && !defined && !bare.is_some_and(no_program) {
                    self.script.programs.push(word.text);
                }
                Expect::Argument
            }
        }
    }

    /// A placeholder in a comment is no use of it, so it is left out.
    fn comment(&mut self) {
        while let Some(atom) = self.peek().filter(|atom| *atom != Atom::Char('\n')) {
            self.at += 1;
            if let Atom::Char(c) = atom {
                self.code(c);
            }
        }
    }

    fn redirection(&mut self, first: char) {
        let here_document = first == '<' && self.eat('<') && !self.eat('<');
        let indented = here_document && self.eat('-');
        while self.eat('>') || self.eat('&') || self.eat('|') || self.eat(' ') || self.eat('\t') {}
        if !here_document {
            self.word();
            return;
        }
        self.within("in a here-document", |lexer| {
            let delimiter = lexer.word().text.literal().unwrap_or_default().to_owned();
            lexer.here_documents.push((delimiter, indented));
        });
    }

    fn here_document_bodies(&mut self) {
        for (delimiter, indented) in std::mem::take(&mut self.here_documents) {
            self.within("in a here-document", |lexer| {
                while lexer.peek().is_some() {
                    while indented && lexer.eat('\t') {}
                    let mut line = Template::default();
                    let atoms = std::iter::from_fn(|| lexer.take(Quoting::Bare));
                    atoms.take_while(|atom| *atom != Atom::Char('\n')).for_each(|a| line.push(a));
                    if line.literal() == Some(&delimiter) {
                        break;
                    }
                }
            });
        }
    }

    fn word(&mut self) -> Word {
        let (mut word, start) = (Word::default(), self.at);
        let ends = |atom: Option<&Atom>| match atom {
            Some(Atom::Char(c)) => ends_word(*c),
            atom => atom.is_none(),
        };
        while !ends(self.atoms.get(self.at)) {
            let whole = self.at == start && ends(self.atoms.get(start + 1));
            match self.take(if whole { Quoting::Whole } else { Quoting::Bare }) {
                Some(Atom::Char('\'')) => self.single_quotes(&mut word),
                Some(Atom::Char('"')) => self.double_quotes(&mut word),
                Some(atom) => {
                    word.dynamic |= matches!(atom, Atom::Char('*' | '?' | '~'));
                    self.expandable(atom, &mut word, false);
                }
                None => break,
            }
            if !word.dynamic && !word.text.quoted && word.text.parts.is_empty() {
                break;
            }
        }
        word
    }

    fn single_quotes(&mut self, word: &mut Word) {
        word.text.quoted = true;
        loop {
            match self.take(Quoting::Single) {
                Some(Atom::Char('\'')) => return,
                Some(atom) => word.text.push(atom),
                None => return self.unclosed("'"),
            }
        }
    }

    fn double_quotes(&mut self, word: &mut Word) {
        word.text.quoted = true;
        loop {
            match self.take(Quoting::Double) {
                Some(Atom::Char('"')) => return,
                Some(atom) => self.expandable(atom, word, true),
                None => return self.unclosed("\""),
            }
        }
    }

    /// Handles an atom that was taken where backslashes and expansions work.
    fn expandable(&mut self, atom: Atom, word: &mut Word, in_quotes: bool) {
        match atom {
            Atom::Char('\\') => self.within("after a backslash", |lexer| {
                let escaped = lexer.take(Quoting::Bare).filter(|atom| *atom != Atom::Char('\n'));
                escaped.into_iter().for_each(|atom| word.text.push(atom));
            }),
            Atom::Char('`') => {
                word.dynamic = true;
                self.within("between backticks", |lexer| lexer.skip_to('`'));
            }
            Atom::Char('$') if self.depth > limits::NESTING => {
                let help = format!("the limit is {} levels of nesting", limits::NESTING);
                self.problems.error(self.span, "this script is nested too deeply", help);
                self.at = self.atoms.len();
            }
            Atom::Char('$') => {
                word.dynamic = true;
                self.depth += 1;
                self.dollar(in_quotes);
                self.depth -= 1;
            }
            _ => word.text.push(atom),
        }
    }

    fn dollar(&mut self, in_quotes: bool) {
        if let Some(Atom::Slot(slot)) = self.peek() {
            let help = "remove the `$`, or write `\\$` for a dollar sign";
            self.problems.error(slot.span, "a placeholder after `$` might not stay text", help);
        } else if self.eat('(') {
            if self.eat('(') { self.arithmetic() } else { self.commands(true) }
        } else if self.eat('{') {
            self.within("inside `${...}`", |lexer| lexer.parameter(in_quotes));
        } else if !in_quotes && self.eat('\'') {
            self.within("inside `$'...'`", |lexer| lexer.skip_to('\''));
        } else {
            self.eat('$');
        }
    }

    fn parameter(&mut self, in_quotes: bool) {
        let mut word = Word::default();
        // In the pattern of `${x#...}` and `${x%...}`, quotes work as they do outside any others.
        let in_name =
            |atom: &&Atom| matches!(atom, Atom::Char(c) if c.is_alphanumeric() || *c == '_');
        let operator = self.atoms[self.at..].iter().skip(1).find(|atom| !in_name(atom));
        let in_quotes = in_quotes && !matches!(operator, Some(Atom::Char('#' | '%')));
        loop {
            match self.take(Quoting::Bare) {
                Some(Atom::Char('}')) => return,
                Some(Atom::Char('\'')) if !in_quotes => self.single_quotes(&mut word),
                Some(Atom::Char('"')) => self.double_quotes(&mut word),
                Some(atom) => self.expandable(atom, &mut word, in_quotes),
                None => return self.unclosed("${"),
            }
        }
    }

    fn arithmetic(&mut self) {
        self.within("in arithmetic", |lexer| {
            let mut open = 2;
            while open > 0 {
                match lexer.take(Quoting::Bare) {
                    Some(Atom::Char('(')) => open += 1,
                    Some(Atom::Char(')')) => open -= 1,
                    Some(_) => {}
                    None => return lexer.unclosed("(("),
                }
            }
        });
    }

    fn skip_to(&mut self, closer: char) {
        loop {
            match self.take(Quoting::Bare) {
                Some(Atom::Char(c)) if c == closer => return,
                Some(Atom::Char('\\')) => _ = self.take(Quoting::Bare),
                Some(_) => {}
                None => return self.unclosed(&closer.to_string()),
            }
        }
    }
}

fn ends_word(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\n' | ';' | '&' | '|' | '(' | ')' | '<' | '>')
}

impl Script {
    pub fn lex(template: &Template, problems: &mut Problems) -> Script {
        let mut lexer = Lexer {
            atoms: template.atoms(),
            at: 0,
            script: Script { written: template.clone(), ..Script::default() },
            here_documents: Vec::new(),
            hazard: None,
            depth: 0,
            span: template.span,
            problems,
        };
        lexer.commands(false);
        lexer.script
    }

    /// The commands before each `|` of a script without placeholders, as ranges of its characters.
    pub fn heads_of(script: &str) -> Vec<Range<usize>> {
        let template =
            Template { parts: vec![Part::Literal(script.into())], ..Template::default() };
        Script::lex(&template, &mut Problems::default()).heads
    }
}

impl Read for Script {
    fn read(node: &Node, name: &str, problems: &mut Problems) -> Option<Script> {
        let text = spelling::<String>(node, name, problems)?;
        Some(Script::lex(&Template::parse(&text, node.span, problems), problems))
    }

    fn schema() -> Json {
        json!({ "type": "string" })
    }

    fn collect<'a>(&'a self, found: &mut Vec<&'a Use>) {
        for part in &self.parts {
            if let ScriptPart::Slot(slot, _) = part {
                found.push(slot);
            }
        }
    }
}

impl Write for Script {
    fn write(&self) -> Option<toml_edit::Value> {
        self.written.write()
    }
}

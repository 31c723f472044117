//! Filling in a [`Manifest`](super::Manifest) from code, as a command such as `vs` does.
//!
//! Where a key takes placeholders, a string is manifest text. What a user typed goes through
//! [`escaped`] first. Such a manifest is planned from its TOML, which is also what a cohort stores.

use oneknob_format::privacy::replace_home;

use super::problem::{At, Problems, Span};
use super::read::Map;
use super::script::Script;
use super::sections::Run;
use super::template::Template;
use super::words::Words;

/// Manifest text that stands for `text` itself.
pub fn escaped(text: &str) -> String {
    text.replace("{{", "{{{{")
}

/// The same, with `{{home}}` for the home directory. Not every key takes that.
pub fn escaped_from_home(text: &str) -> String {
    replace_home(&escaped(text), "{{home}}")
}

/// A value that no file gave.
pub fn at<T>(value: T) -> At<T> {
    At { value, span: Span::Whole }
}

pub trait Put<T> {
    /// Adds an entry after the others, in place of any that has its name.
    fn put(&mut self, name: impl Into<String>, value: impl Into<T>);
}

impl<T> Put<T> for Map<T> {
    fn put(&mut self, name: impl Into<String>, value: impl Into<T>) {
        let span = Span::Entry(self.len() as u32);
        self.insert(name.into(), At { value: value.into(), span });
    }
}

impl From<&str> for Template {
    fn from(text: &str) -> Template {
        Template::parse(text, Span::Whole, &mut Problems::default())
    }
}

impl From<String> for Template {
    fn from(text: String) -> Template {
        text.as_str().into()
    }
}

impl Run {
    /// A program and its arguments.
    pub fn words(words: impl IntoIterator<Item = impl Into<Template>>) -> Run {
        let words = Words { list: words.into_iter().map(Into::into).collect(), line: None };
        Run { command: Some(at(words)), ..Run::default() }
    }

    pub fn script(script: impl Into<Template>) -> Run {
        Run { shell: Some(Script::lex(&script.into(), &mut Problems::default())), ..Run::default() }
    }

    /// Gives a variable one word of manifest text.
    pub fn set_env(&mut self, name: &str, text: impl Into<Template>) {
        self.env.put(name, vec![text.into()]);
    }
}

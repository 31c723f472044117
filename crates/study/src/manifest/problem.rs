//! What is wrong with a manifest, and where.

use std::collections::HashSet;
use std::ops::Deref;

/// Where something was written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Span {
    /// Bytes of the manifest.
    Text(u32, u32),
    /// A command-line flag, by its place in [`Problems::flags`].
    Flag(u32),
    /// An entry that a command put into a table, by its place among the entries there.
    Entry(u32),
    /// The manifest as a whole.
    #[default]
    Whole,
}

impl From<std::ops::Range<usize>> for Span {
    fn from(range: std::ops::Range<usize>) -> Span {
        Span::Text(range.start as u32, range.end as u32)
    }
}

/// A value and where it was written.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct At<T> {
    pub value: T,
    pub span: Span,
}

impl<T> Deref for At<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

#[derive(Debug)]
pub struct Problem {
    pub fatal: bool,
    /// It only warns that the study can give no verdict.
    pub is_about_verdicts: bool,
    pub span: Span,
    pub message: String,
    pub help: String,
}

/// Everything found so far, with the text that it points into.
#[derive(Debug, Default)]
pub struct Problems {
    /// Says where a key belongs that was found in another table.
    pub(super) home_of: Option<fn(&str) -> Option<&'static str>>,
    pub found: Vec<Problem>,
    /// The manifest, without its byte order mark and carriage returns.
    pub text: String,
    pub flags: Vec<String>,
    blamed: HashSet<(Span, bool)>,
}

impl Problems {
    pub fn error(&mut self, span: Span, message: impl Into<String>, help: impl Into<String>) {
        self.add(Problem {
            fatal: true,
            is_about_verdicts: false,
            span,
            message: message.into(),
            help: help.into(),
        });
    }

    pub fn warn(&mut self, span: Span, message: impl Into<String>, help: impl Into<String>) {
        self.add(Problem {
            fatal: false,
            is_about_verdicts: false,
            span,
            message: message.into(),
            help: help.into(),
        });
    }

    pub fn warn_of_no_verdict(
        &mut self,
        span: Span,
        message: impl Into<String>,
        help: impl Into<String>,
    ) {
        let (message, help) = (message.into(), help.into());
        self.add(Problem { fatal: false, is_about_verdicts: true, span, message, help });
    }

    /// A place is blamed once: what follows there is the same fault in another arm or case.
    fn add(&mut self, problem: Problem) {
        if self.blamed.insert((problem.span, problem.fatal)) || problem.span == Span::Whole {
            self.found.push(problem);
        }
    }

    /// Like [`suggest`], but with no search once there are far more problems than will be shown.
    pub fn suggest<'a>(
        &self,
        typed: &str,
        kinds: &str,
        names: impl IntoIterator<Item = &'a str, IntoIter: Clone>,
    ) -> String {
        const FLOOD: usize = 500;
        if self.found.len() > FLOOD {
            return format!("name one of the {kinds}");
        }
        suggest(typed, kinds, names)
    }

    pub fn errors(&self) -> usize {
        self.found.iter().filter(|problem| problem.fatal).count()
    }

    /// Registers a flag as typed, so that problems can point at it.
    pub fn flag(&mut self, typed: String) -> Span {
        self.flags.push(typed);
        Span::Flag(self.flags.len() as u32 - 1)
    }

    /// The first `needle` in `span`, or all of `span` if escapes hide it.
    pub fn narrow(&self, span: Span, needle: &str) -> Span {
        let Span::Text(start, end) = span else { return span };
        let found = self.text.get(start as usize..end as usize).and_then(|text| text.find(needle));
        found.map_or(span, |at| (start as usize + at..start as usize + at + needle.len()).into())
    }
}

/// The name that was probably meant, if one is near enough.
pub fn closest<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Bounds the work on a generated manifest with a mistake in each of its many steps.
    const TRIED: usize = 500;
    let fold = |name: &str| -> String {
        name.chars().take(64).map(|c| if c == '-' { '_' } else { c.to_ascii_lowercase() }).collect()
    };
    let typed = fold(typed);
    let scored = names.into_iter().take(TRIED).filter_map(|name| {
        let folded = fold(name);
        let (short, long) = (typed.len().min(folded.len()), typed.len().max(folded.len()));
        let distance = strsim::osa_distance(&typed, &folded);
        let begins = short >= 3 && (folded.starts_with(&typed) || typed.starts_with(&folded));
        (distance <= long / 3 || begins).then_some((distance, name))
    });
    scored.min().map(|(_, name)| name)
}

/// "`a`, `b` and `c`", cut short when there are many.
pub fn listing<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 40;
    let mut names: Vec<String> =
        names.into_iter().take(SHOWN + 1).map(|name| format!("`{name}`")).collect();
    if let Some(cut) = names.get_mut(SHOWN) {
        *cut = "more".to_owned();
    }
    match names.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => names.concat(),
    }
}

/// The remedy for a name that is not among `names`, which are `kinds` ("knobs").
pub fn suggest<'a>(
    typed: &str,
    kinds: &str,
    names: impl IntoIterator<Item = &'a str, IntoIter: Clone>,
) -> String {
    let names = names.into_iter();
    match closest(typed, names.clone()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if names.clone().next().is_none() => {
            format!("there are no {kinds}; declare `{typed}` first")
        }
        None => format!("the {kinds} are {}", listing(names)),
    }
}

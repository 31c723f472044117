//! Problems as a person sees them: the line, and the remedy.

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use oneknob_format::privacy::{secrets, without_credentials};
use oneknob_format::text::{count, plain, plain_lines};

use super::problem::{Problem, Problems, Span};

/// More than this many come from a generator, and repeat one mistake.
const SHOWN: usize = 200;

/// All problems in the order of the file, with terminal styles.
pub fn render(problems: &Problems, path: &str) -> String {
    let mut sorted: Vec<&Problem> = problems.found.iter().collect();
    sorted.sort_by_key(|problem| (!problem.fatal, problem.span));
    let path = plain(path);
    let mut text = String::new();
    for problem in sorted.iter().take(SHOWN) {
        text += &Renderer::styled().render(&[group(problem, problems, &path)]);
        text += "\n\n";
    }
    if sorted.len() > SHOWN {
        text += &format!("... and {}\n\n", count(sorted.len() - SHOWN, "more problem"));
    }
    text
}

fn group<'a>(problem: &Problem, problems: &Problems, path: &'a str) -> Group<'a> {
    let level = if problem.fatal { Level::ERROR } else { Level::WARNING };
    let title = level.primary_title(plain(&shown(&problem.message)).into_owned());
    let group = match problem.span {
        Span::Text(start, end) => {
            title.element(excerpt(&problems.text, start as usize, end as usize).path(path))
        }
        Span::Flag(index) => {
            let flag = shown(&problems.flags[index as usize]);
            title.element(Origin::path(plain(&flag).into_owned()))
        }
        Span::Entry(_) | Span::Whole => title.element(Origin::path(path)),
    };
    group.element(Level::HELP.message(plain_lines(&shown(&problem.help)).into_owned()))
}

/// The line on which a span starts, with the span marked and no password shown.
fn excerpt<'a>(
    text: &str,
    start: usize,
    end: usize,
) -> Snippet<'a, annotate_snippets::Annotation<'a>> {
    let boundary = |at: usize| (0..=at).rev().find(|&at| text.is_char_boundary(at)).unwrap_or(0);
    let start = boundary(start.min(text.trim_end().len()));
    let first = text[..start].rfind('\n').map_or(0, |at| at + 1);
    let last = text[start..].find('\n').map_or(text.len(), |at| start + at);
    let end = boundary(end.clamp(start, last));
    let line = shown(&text[first..last]);
    let marked = if line == text[first..last] { start - first..end - first } else { 0..line.len() };
    let number = 1 + memchr::memchr_iter(b'\n', &text.as_bytes()[..first]).count();
    Snippet::source(line).line_start(number).annotation(AnnotationKind::Primary.span(marked))
}

fn shown(text: &str) -> String {
    secrets::conceal(&without_credentials(text))
}

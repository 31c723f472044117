//! Which benchmarks a change reaches, and through what.

use std::collections::{BTreeMap, BTreeSet};

use oneknob_format::records::{Touch, Verdict};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{count, some_of};

use super::words;

pub fn is_all_untouched(sealed: &Sealed) -> bool {
    let rows = &sealed.results.comparisons;
    !rows.is_empty() && rows.iter().all(|row| row.verdict == Verdict::Untouched)
}

/// One line for all that is untouched, and one for each way in which the others are reached.
pub fn notes(sealed: &Sealed) -> Vec<String> {
    let leftovers = Touch::Leftovers(Touch::Untouched.into());
    let mut subjects: BTreeMap<(&str, &Touch), BTreeSet<String>> = BTreeMap::new();
    for row in sealed.results.comparisons.iter().filter(|row| row.verdict != Verdict::Failed) {
        let Some(touch) = row.touch.as_deref() else { continue };
        let subject = words::subject(&row.case, row.benchmark.as_deref());
        let subject = if subject == "default" { "the command".to_owned() } else { subject };
        let ways = match touch {
            Touch::Leftovers(traced) if **traced == Touch::Untouched => vec![&leftovers],
            Touch::Leftovers(traced) => vec![&leftovers, traced],
            _ => vec![touch],
        };
        for way in ways {
            subjects.entry((&row.arm, way)).or_default().insert(subject.clone());
        }
    }
    let line = |((arm, touch), subjects): ((&str, &Touch), BTreeSet<String>)| {
        let arm = if sealed.plan.pairs.len() > 1 { format!("{arm}: ") } else { String::new() };
        let named = some_of(&subjects, 3);
        arm + &match touch {
            Touch::Untouched => {
                let (which, them) = match subjects.len() {
                    1 => (format!("{named} is"), "it"),
                    many => (format!("{} are", count(many, "benchmark")), "them"),
                };
                format!(
                    "{which} untouched: no code or file that differs is used by {them}. `--all` times {them}"
                )
            }
            Touch::Function { symbol, path } => {
                format!("`{}` differs, and is run by {named}", function(symbol, inner(path)))
            }
            Touch::Linked(path) => {
                format!("{} is linked or initialised otherwise, and is run by {named}", inner(path))
            }
            Touch::File(path) if path.ends_with("/.oneknob/programs.json") => format!(
                "the list of benchmarks or a variable of theirs, such as the package's version, differs for {named}"
            ),
            Touch::File(path) => format!("{} differs, and is used by {named}", inner(path)),
            Touch::Leftovers(_) => format!(
                "unscored runs did not rule out that the change reaches {named} through data that other \
                 benchmarks leave behind, so the whole suite ran together"
            ),
            Touch::Doubt(why) => format!("what reaches {named} is not known: {why}"),
        }
    };
    subjects.into_iter().map(line).collect()
}

/// A path without the folder of its task.
fn inner(path: &str) -> &str {
    path.splitn(3, '/').nth(2).unwrap_or("the top directory")
}

fn function(symbol: &str, file: &str) -> String {
    let of_cpp = || cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok();
    match rustc_demangle::try_demangle(symbol) {
        _ if file.ends_with(".py") => format!("{file}:{symbol}"),
        Ok(name) => format!("{name:#}"),
        Err(_) => symbol.starts_with("_Z").then(of_cpp).flatten().unwrap_or(symbol.to_owned()),
    }
}

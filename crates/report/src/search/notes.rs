//! What the cohorts of a search say beside the figures that it went by.

use oneknob_format::records::{Comparison, Verdict, WarningKind};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::count;

use crate::ratios::change;
use crate::words;

const MOST: usize = 8;

fn warnings<'a>(sealed: &'a Sealed, kinds: &'a [WarningKind]) -> impl Iterator<Item = String> + 'a {
    let such = sealed.results.warnings.iter().filter(|it| kinds.contains(&it.kind));
    such.map(|it| words::first_line(&it.message).to_owned())
}

/// Some of these rows by name, each with its change.
pub fn listing<'a>(rows: impl Iterator<Item = &'a Comparison>) -> Option<String> {
    let named = Vec::from_iter(rows.map(|row| {
        let name = words::metric_of(&row.case, row.benchmark.as_deref(), &row.metric);
        format!("{name} ({})", row.change().map_or(row.verdict.to_string(), change))
    }));
    (!named.is_empty()).then(|| words::some_of(named, MOST))
}

/// `went_on` names what was followed, if the search went on from the ends.
pub fn of_ends(
    sealed: &Sealed,
    path: &str,
    is_followed: impl Fn(&Comparison) -> bool,
    went_on: Option<String>,
) -> Vec<String> {
    let (results, mut notes) = (&sealed.results, Vec::new());
    if let Some(followed) = went_on.filter(|_| results.comparisons.len() > 1) {
        let all = count(results.comparisons.len(), "comparison");
        notes.push(format!("Of {all} of the ends, the search followed {followed}"));
    }
    let others = results.comparisons.iter().filter(|row| !is_followed(row));
    if let Some(changed) =
        listing(others.filter(|row| matches!(row.verdict, Verdict::Better | Verdict::Worse)))
    {
        notes.push(format!(
            "Also changed, and not followed: {changed}. --follow NAME takes another"
        ));
    }
    let said = Vec::from_iter(warnings(sealed, &[WarningKind::LeftOut, WarningKind::RareRuns]));
    let more = said.len().saturating_sub(MOST);
    notes.extend(said.into_iter().take(MOST).map(|note| format!("At the ends: {note}")));
    notes.extend((more > 0).then(|| format!("The report of {path} has {more} more")));
    if !results.unmatched.is_empty() {
        let names = words::some_of(results.unmatched.iter().map(|row| &row.benchmark), MOST);
        notes.push(format!("Only one end has these, so they were not compared: {names}"));
    }
    notes
}

/// What holds for every probe of a study.
pub fn of_study(sealed: &Sealed) -> Vec<String> {
    warnings(sealed, &[WarningKind::LeftOut, WarningKind::Caveat]).take(MOST).collect()
}

pub fn of_confirmation(sealed: &Sealed) -> impl Iterator<Item = String> {
    const BEARS: [WarningKind; 4] = [
        WarningKind::Output,
        WarningKind::Caveat,
        WarningKind::LayoutNotVaried,
        WarningKind::RareRuns,
    ];
    warnings(sealed, &BEARS).chain(crate::layouts::notes(sealed)).take(MOST)
}

//! The report for a terminal. A reader sees its end first, so the answer comes last.

use anyhow::Result;
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{count, shell_word};

use super::screen::{BOLD, DIM, PLAIN, Screen};
use super::table::{Table, Tone};
use super::view::View;
use super::{functions, listing};
use crate::notice::Fact;

const MOST_NOTICES: usize = 12;
const MOST_IN_FULL: usize = 3;
const MOST_LISTINGS: usize = 8;
const MOST_LISTING_LINES: usize = 40;

/// What `run` prints, which gives the listings one line and says where the cohort is.
pub fn summary<'a>(sealed: &'a Sealed, path: &str, more: Option<Table<'a>>) -> Result<String> {
    let mut view = View::of(sealed);
    view.comparisons.splice(..0, more);
    let mut screen = opening(&view, |fact| !fact.is_routine());
    let listings = listing::find(sealed)?;
    if let Some(most) = listings.iter().map(|listing| listing.changed_lines).max() {
        let (pairs, lines) = (count(listings.len(), "pair"), count(most, "line"));
        let is_floor = listings.iter().any(|listing| listing.at_least);
        let bound = if is_floor { "one with at least" } else { "with at most" };
        let text = format!("{pairs}, {bound} {lines} changed; `oneknob report` shows the diff");
        screen.fact("listings", &text, Tone::Plain);
    }
    tables(&mut screen, &view);
    // The run has printed the details of each failure as it happened.
    notices(&mut screen, &view, 0);
    answer(&mut screen, &view);
    screen.gap();
    let invitation = functions::invitation(sealed, path);
    let path = shell_word(path);
    screen.unbroken("saved in", &path);
    screen.unbroken("for details", &format!("oneknob show {path}"));
    screen.unbroken("for plots", &format!("oneknob report {path} --out report.html"));
    invitation.iter().for_each(|line| screen.unbroken("for why", line));
    Ok(screen.finish())
}

pub fn report(sealed: &Sealed) -> Result<String> {
    let view = View::of(sealed);
    let mut screen = opening(&view, |_| true);
    tables(&mut screen, &view);
    let (diffs, more) = listing::diffs(sealed, MOST_LISTINGS, MOST_LISTING_LINES)?;
    for diff in diffs {
        screen.heading(&diff.title, &diff.about);
        diff.lines.iter().for_each(|line| screen.verbatim(2, line, listing::tone(line).style()));
    }
    more.iter().for_each(|note| screen.line(0, note, DIM));
    notices(&mut screen, &view, MOST_IN_FULL);
    answer(&mut screen, &view);
    Ok(screen.finish())
}

/// The question, and those facts of the run that are wanted and no part of the answer.
fn opening(view: &View, is_wanted: fn(&Fact) -> bool) -> Screen {
    let (mut screen, plan) = (Screen::default(), &view.sealed.plan);
    screen.heading(&plan.name, plan.question.as_deref().unwrap_or_default());
    let facts =
        view.facts.iter().filter(|it| is_wanted(it) && it.label != "gates" && !it.is_advice());
    facts.for_each(|fact| screen.fact(fact.label, &fact.text, fact.tone));
    screen
}

fn tables(screen: &mut Screen, view: &View) {
    for table in view.comparisons.iter().chain(&view.extras) {
        screen.table(table);
        table.tally().iter().chain(&table.notes).for_each(|note| screen.line(2, note, BOLD));
    }
    if let Some(fold) = view.fold() {
        screen.gap();
        screen.line(0, &format!("{fold} are in the HTML report, and in results.json"), DIM);
    }
    let margin = view.sealed.plan.analysis.margin;
    view.replication.iter().for_each(|table| screen.plotted(table, margin));
}

fn notices(screen: &mut Screen, view: &View, mut in_full: usize) {
    for notice in &view.notices {
        screen.gap();
        screen.line(0, notice.title, notice.tone.style().bold());
        for item in notice.abridged(MOST_NOTICES) {
            screen.item(&item.text);
            if in_full > 0 && !item.details.is_empty() {
                in_full -= 1;
                let lines = item.details.iter().map(|line| line.replace('\t', " "));
                lines.for_each(|line| screen.line(6, &line, PLAIN));
            }
        }
    }
}

fn answer(screen: &mut Screen, view: &View) {
    screen.answers(&view.answers);
    let advice = view.facts.iter().filter(|fact| fact.is_advice());
    advice.for_each(|fact| screen.fact(fact.label, &fact.text, fact.tone));
}

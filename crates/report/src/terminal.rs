//! The report for a terminal.

use anyhow::Result;
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{count, shell_word};

use super::functions::{self, Explanation};
use super::listing;
use super::screen::{BOLD, DIM, PLAIN, Screen};
use super::table::{Table, Tone};
use super::view::View;

const MOST_NOTICES: usize = 12;
const MOST_IN_FULL: usize = 3;
const MOST_LISTINGS: usize = 8;
const MOST_LISTING_LINES: usize = 40;

/// What `run` prints, which gives the listings one line and says where the cohort is.
pub fn summary<'a>(sealed: &'a Sealed, path: &str, more: Option<Table<'a>>) -> Result<String> {
    let mut view = View::of(sealed);
    view.comparisons.splice(..0, more);
    let mut screen = tables(&view);
    // The run has printed the details of each failure as it happened.
    notices(&mut screen, &view, 0);
    let listings = listing::find(sealed)?;
    if let Some(most) = listings.iter().map(|listing| listing.changed_lines).max() {
        let (pairs, lines) = (count(listings.len(), "pair"), count(most, "line"));
        let is_floor = listings.iter().any(|listing| listing.at_least);
        let bound = if is_floor { "one with at least" } else { "with at most" };
        let text = format!("{pairs}, {bound} {lines} changed; `oneknob report` shows the diff");
        screen.fact("listings", &text, Tone::Plain);
    }
    facts(&mut screen, &view);
    let invitation = functions::invitation(sealed, path);
    let path = shell_word(path);
    screen.unbroken("saved in", &path);
    screen.unbroken("for plots", &format!("oneknob report {path} --out report.html"));
    invitation.iter().for_each(|line| screen.unbroken("for why", line));
    Ok(screen.finish())
}

pub fn report(sealed: &Sealed) -> Result<String> {
    let view = View::of(sealed);
    let mut screen = tables(&view);
    let (diffs, more) = listing::diffs(sealed, MOST_LISTINGS, MOST_LISTING_LINES)?;
    for diff in diffs {
        screen.heading(&diff.title, &diff.about);
        diff.lines.iter().for_each(|line| screen.verbatim(2, line, listing::tone(line).style()));
    }
    more.iter().for_each(|note| screen.line(0, note, DIM));
    notices(&mut screen, &view, MOST_IN_FULL);
    facts(&mut screen, &view);
    Ok(screen.finish())
}

fn tables(view: &View) -> Screen {
    let mut screen = Screen::default();
    let plan = &view.sealed.plan;
    screen.heading(&plan.name, plan.question.as_deref().unwrap_or_default());
    if let Some(answer) = super::answer::of_rerun(view.sealed) {
        screen.line(0, &format!("{}{}.", answer.lead, answer.rest), answer.tone.style().bold());
    }
    view.replication.iter().for_each(|table| screen.plotted(table, plan.analysis.margin));
    if let Some(explanation) = Explanation::of(view.sealed) {
        explanation.show(&mut screen);
        return screen;
    }
    for table in view.comparisons.iter().chain(&view.extras) {
        screen.table(table);
        table.tally().iter().chain(&table.notes).for_each(|note| screen.line(2, note, BOLD));
    }
    if let Some(fold) = view.fold() {
        screen.gap();
        screen.line(0, &format!("{fold} are in the HTML report, and in results.json"), DIM);
    }
    screen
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
    screen.gap();
}

fn facts(screen: &mut Screen, view: &View) {
    view.facts.iter().for_each(|fact| screen.fact(fact.label, &fact.text, fact.tone));
}

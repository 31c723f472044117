//! Two arms' listings as a diff, so that a reader sees whether one thing changed.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use oneknob_format::cohort::output_path;
use oneknob_format::records::{Blob, Found, Target};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::count;
use similar::TextDiff;

use super::table::Tone;
use super::words::some_of;

/// One pair of listings, however many arms and cases have it.
pub struct Listing {
    artifact: String,
    arms: Vec<String>,
    cases: Vec<String>,
    own: Blob,
    against: Blob,
    pub changed_lines: u64,
    /// Counting stopped there.
    pub at_least: bool,
}

pub struct Diff {
    pub title: String,
    pub about: String,
    pub lines: Vec<String>,
}

pub fn find(sealed: &Sealed) -> Result<Vec<Listing>> {
    let cases: HashMap<&str, _> = sealed.plan.cases.iter().map(|case| (&*case.id, case)).collect();
    let baseline = sealed.plan.arms.first().map(|arm| &arm.name);
    let mut listings: Vec<Listing> = Vec::new();
    let mut known = HashMap::new();
    sealed.verify_visits(|visit| {
        for finding in &visit.checks {
            let Found::Listing { listing: own, against, changed_lines, at_least } = finding.found
            else {
                continue;
            };
            // The baseline is held against itself, which shows nothing.
            if own == against && baseline.is_some_and(|it| *it == visit.arm) {
                continue;
            }
            let index = *known.entry((own, against)).or_insert_with(|| {
                let setups = cases.get(&*visit.case).map_or(&[][..], |case| &case.setups);
                let setup = setups.iter().find(|setup| setup.arm == visit.arm);
                let rule = setup.and_then(|setup| setup.rules.get(finding.rule as usize));
                let artifact = rule.map(|rule| name(&rule.target)).unwrap_or_default();
                let (arms, cases) = Default::default();
                listings.push(Listing {
                    artifact,
                    arms,
                    cases,
                    own,
                    against,
                    changed_lines,
                    at_least,
                });
                listings.len() - 1
            });
            let listing = &mut listings[index];
            if !listing.arms.contains(&visit.arm) {
                listing.arms.push(visit.arm.to_string());
            }
            if listing.cases.last().is_none_or(|case| *case != visit.case) {
                listing.cases.push(visit.case.to_string());
            }
        }
    })?;
    listings.sort_by_key(|listing| listing.changed_lines == 0);
    Ok(listings)
}

/// `steps/NAME/KEY/PATH` as `NAME/PATH`, which is the same for every arm.
fn name(target: &Target) -> String {
    let (Target::Artifact(path) | Target::Output(path)) = target;
    match path.splitn(4, '/').collect::<Vec<_>>()[..] {
        [_, step, _, file] => format!("{step}/{file}"),
        _ => path.clone(),
    }
}

/// The first `most` listings as diffs of at most `lines` lines, and a note if there are more.
pub fn diffs(sealed: &Sealed, most: usize, lines: usize) -> Result<(Vec<Diff>, Option<String>)> {
    let listings = find(sealed)?;
    let diffs = listings.iter().take(most).map(|listing| listing.diff(sealed, lines));
    let more = listings.len().saturating_sub(most);
    let note = (more > 0).then(|| format!("Left out: {}.", count(more, "more listing")));
    Ok((diffs.collect::<Result<_>>()?, note))
}

impl Listing {
    fn diff(&self, sealed: &Sealed, most: usize) -> Result<Diff> {
        let mut title = format!("Listing of {} for arm {}", self.artifact, some_of(&self.arms, 4));
        if self.cases.len() < sealed.plan.cases.len() {
            title += &format!(" ({})", some_of(&self.cases, 3));
        }
        let floor = if self.at_least { "at least " } else { "" };
        let changed = format!("{floor}{} changed", count(self.changed_lines, "line"));
        let (Some(old), Some(new)) = (text(sealed, self.against)?, text(sealed, self.own)?) else {
            let about = format!("{changed}; the pack left the listings out");
            return Ok(Diff { title, about, lines: Vec::new() });
        };
        let about =
            format!("{changed}; {} → {} instructions", instructions(&old), instructions(&new));
        Ok(Diff { title, about, lines: unified(&old, &new, 3, most) })
    }
}

/// The first `most` lines of a unified diff, and a line that counts the rest.
pub fn unified(old: &str, new: &str, context: usize, most: usize) -> Vec<String> {
    // Past the time limit the diff is still right, but no longer the shortest.
    let diff = TextDiff::configure().timeout(Duration::from_secs(2)).diff_lines(old, new);
    let text = diff.unified_diff().context_radius(context).to_string();
    let mut all = text.lines();
    let mut lines: Vec<String> = all.by_ref().take(most).map(str::to_owned).collect();
    match all.count() {
        0 => {}
        more => lines.push(format!("… and {}", count(more, "more line"))),
    }
    lines
}

fn text(sealed: &Sealed, blob: Blob) -> Result<Option<String>> {
    if blob.bytes == 0 {
        return Ok(Some(String::new()));
    }
    let bytes = sealed.read(&output_path(blob.sha256))?;
    Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
}

/// Counts the lines that hold more than a label, a directive or a comment.
fn instructions(listing: &str) -> usize {
    let is_instruction = |line: &&str| {
        let word = line.split_whitespace().find(|word| !word.ends_with(':'));
        let heading = !line.starts_with(char::is_whitespace) && line.trim_end().ends_with(':');
        !heading && word.is_some_and(|word| !word.starts_with(['.', '#', ';', '/', '@']))
    };
    listing.lines().filter(is_instruction).count()
}

pub fn tone(line: &str) -> Tone {
    match line.as_bytes().first() {
        Some(b'+') => Tone::Good,
        Some(b'-') => Tone::Bad,
        _ => Tone::Plain,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_directives_and_comments_are_no_instructions() {
        let listing = "\t.text\n# sum\nsum:\n\tadd %rsi,%rax\n1:\tdec %rdi # count\n\n\tret\n";
        assert_eq!(instructions(listing), 3);
    }
}

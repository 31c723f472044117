//! The report of an ablation: the parts that carry a patch's change, and what the rest does together.

use anyhow::Result;
use oneknob_format::cohort::search::SearchDir;
use oneknob_format::records::{Ablation, Gate, Link, Outcome, Part, Verdict, goal_of};
use oneknob_format::text::{count, percent};

use super::trials::{
    cohort_of, course, fatal, followed, follows, gate_words, head, phrase, row, steps, unsteady,
};
use super::{Story, notes, outcome, table, undecided};
use crate::answer::Answer;
use crate::table::{Row, Table, Tone};
use crate::words;

const MOST_LEFT_OUT: usize = 12;

/// `within` gives the path of a file of the search, as a word for a shell.
pub(super) fn story(
    dir: &SearchDir,
    ablation: &Ablation,
    within: impl Fn(&str) -> String,
) -> Result<Story> {
    let (trials, mut all_notes) = (&ablation.probes, Vec::new());
    if let Some((whole, goal)) = ablation.whole.as_ref().zip(goal_of(trials)) {
        let (ends, sealed) = cohort_of(dir, whole)?;
        all_notes = notes::of_ends(
            &sealed,
            &whole.probe,
            |row| follows(goal, row),
            whole.link.is_change().then(|| followed(trials)),
        );
        all_notes.extend(ends.outputs_differ.then(|| {
            "The whole patch prints something else than the base, so no output tells whether fewer parts are right".to_owned()
        }));
    }
    if let Some(confirmation) = &ablation.confirmation {
        all_notes.extend(notes::of_confirmation(&cohort_of(dir, confirmation)?.1));
    }
    all_notes.extend(unsteady(trials).into_iter().map(|(choice, why)| {
        let lacked = (&ablation.all() - choice).into_iter().map(|it| (it + 1).to_string());
        format!(
            "Fails at times, and so is not offered: the patch without {}. {why}",
            words::some_of(lacked, 6)
        )
    }));
    let apply = |file| {
        (
            "kept parts",
            format!(
                "git -C \"$(git rev-parse --show-toplevel)\" apply < {}  # on {:.10}",
                within(file),
                ablation.base
            ),
        )
    };
    Ok(Story {
        title: format!(
            "ablate {} since {:.10}: {}",
            count(ablation.parts.len(), "part"),
            ablation.base,
            followed(trials)
        ),
        answer: with_gate(ablation, answer(ablation)),
        tables: tables(ablation),
        course: Some(course(trials)),
        steps: steps(trials),
        notes: all_notes,
        facts: ablation.kept_file().map(apply).into_iter().collect(),
        confirmations: ablation.confirmation.iter().map(|it| it.probe.clone()).collect(),
        ..Story::default()
    })
}

fn with_gate(ablation: &Ablation, answer: Answer) -> Answer {
    match ablation.probes.iter().find_map(|it| Some((it.gate?, &it.path))) {
        None | Some((Gate::Passed, _)) => answer,
        Some((gate, path)) => Answer {
            rest: format!("{}. The report of {path} says why {}", answer.rest, gate_words(gate)),
            tone: answer.tone.max(Tone::Unsure),
            ..answer
        },
    }
}

fn answer(ablation: &Ablation) -> Answer {
    let [whole, own] =
        [&ablation.whole, &ablation.confirmation].map(|it| it.as_ref().map(|it| it.link));
    let (kept, all, margin) =
        (ablation.kept().len(), ablation.parts.len(), percent(ablation.study.margin));
    let compared = ablation.study.follow.as_deref().unwrap_or("what both sides measure");
    let say = |link: &Link| phrase(&ablation.probes, link);
    let text = match (ablation.outcome, whole, own) {
        (Some(Outcome::NoChange), ..) => return outcome("No change", format!(" beyond ±{margin} in {compared}"), Tone::Plain),
        (Some(Outcome::Found), _, Some(own)) => {
            let rest = match all - kept {
                0 => "No part could be left out".to_owned(),
                _ if ablation.rest.as_ref().is_some_and(|it| it.link.verdict == Verdict::Untouched) => {
                    "The rest of the patch does not reach what is timed".to_owned()
                }
                1 => format!("The other one changes less than {margin}"),
                others => format!("The other {others} together change less than {margin}"),
            };
            return outcome("Found", format!(": with {kept} of {} it is {}. {rest}", count(all, "part"), say(&own)), own.verdict.into());
        }
        (_, None, _) => "the patch could not be compared with its base".to_owned(),
        _ if fatal(&ablation.probes).is_some() => "a probe failed, and no part is to blame".to_owned(),
        (_, Some(whole), _) if !whole.is_change() => {
            "the patch is shown neither to differ from its base nor to be equivalent, so no part is named. A larger --budget or more --replicas may tell".to_owned()
        }
        (_, Some(whole), _) => format!("the whole patch is {}, but {kept} of its {} are not confirmed to do the same", say(&whole), count(all, "part")),
    };
    undecided(&text)
}

fn tables(ablation: &Ablation) -> Vec<Table<'static>> {
    let trials = &ablation.probes;
    let sums = [
        ("the whole patch, against the base", &ablation.whole),
        ("the kept parts, against the base", &ablation.confirmation),
        ("the other parts, on top of those", &ablation.rest),
    ];
    let sums =
        sums.into_iter().filter_map(|(label, it)| Some(row(trials, label, &it.as_ref()?.link)));
    let mut tables = vec![table(
        "The change",
        "each from a probe that had both sides",
        head("parts"),
        sums.collect(),
    )];
    if ablation.confirmation.is_some() {
        let numbered = || ablation.parts.iter().zip(1..);
        let kept = numbered()
            .filter(|it| it.0.kept)
            .map(|(part, number)| kept_row(ablation, part, number));
        tables.push(table(
            "Kept",
            "the kept parts against themselves less this one",
            head("part"),
            kept.collect(),
        ));
        let left_out = numbered().filter(|it| !it.0.kept);
        let rows = left_out
            .clone()
            .take(MOST_LEFT_OUT)
            .map(|(part, number)| Row::new(&number.to_string(), [], &part.label));
        let more = left_out.count().checked_sub(MOST_LEFT_OUT).filter(|more| *more > 0);
        let about = "judged together and for this one figure, so a part may still matter elsewhere";
        tables.push(Table {
            notes: more
                .map(|more| format!("and {more} more, which ablate.json lists"))
                .into_iter()
                .collect(),
            ..table("Left out", about, Row::new("part", [], ""), rows.collect())
        });
    }
    tables.retain(|table| !table.rows.is_empty());
    tables
}

fn kept_row(ablation: &Ablation, part: &Part, number: usize) -> Row<'static> {
    let label = format!("{number} {}", part.label);
    let mut row = match part.link() {
        Some(link) => row(&ablation.probes, &label, &link),
        None => Row::new(&label, ["", ""], "the others do not build or verify without it"),
    };
    if !part.joined_with.is_empty() {
        row.remark += &format!(
            ", as one with {}",
            words::some_of(part.joined_with.iter().map(|it| (it + 1).to_string()), 4)
        );
    }
    row
}

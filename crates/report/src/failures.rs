//! What failed, and which cases the run then never timed.

use std::collections::HashMap;

use oneknob_format::cohort::task_log_path;
use oneknob_format::records::{Failure, Work};
use oneknob_format::sealed::{Missing, Sealed};
use oneknob_format::text::count;

use super::origins;
use super::words::{first_line, joined, some_of};
use crate::notice::Item;

/// The failures whose command and logs are shown. `results.json` has those of all.
const MOST_IN_FULL: usize = 200;
const MOST_NAMED: usize = 20;
const LEAST_FOLDED: usize = 3;

/// "1 failed and 59 not timed, of 60 cases", with the flag that would have timed those.
pub fn in_a_line(sealed: &Sealed) -> Option<String> {
    let Missing { failed, not_timed, .. } = &sealed.missing;
    let counts = match (failed.len(), not_timed.len()) {
        (0, 0) => return None,
        (failed, 0) => format!("{failed} failed"),
        (0, idle) => format!("{idle} not timed"),
        (failed, idle) => format!("{failed} failed and {idle} not timed"),
    };
    let advice = match not_timed.is_empty() || sealed.run.keep_going || sealed.plan.cases.len() == 1
    {
        true => "",
        false => "; with `--keep-going` the run goes on after a failure",
    };
    Some(format!("{counts}, of {}{advice}", count(sealed.plan.cases.len(), "case")))
}

pub fn items(sealed: &Sealed) -> Vec<Item> {
    let Missing { failed, not_timed, .. } = &sealed.missing;
    let lists = [("failed", failed), ("not timed", not_timed)].into_iter();
    let lists = lists.filter(|(_, cases)| !cases.is_empty() && sealed.plan.cases.len() > 1);
    let lists = lists.map(|(how, cases)| format!("{how}: {}", some_of(cases, MOST_NAMED)));
    in_a_line(sealed).into_iter().chain(lists).map(Item::from).chain(folded(sealed)).collect()
}

/// Where many failures say the same, the first stands for them all.
fn folded(sealed: &Sealed) -> Vec<Item> {
    let (mut groups, mut places) = (Vec::<Vec<Item>>::new(), HashMap::new());
    for (index, failure) in sealed.results.failures.iter().enumerate() {
        let item = Item {
            text: headline(failure),
            details: if index < MOST_IN_FULL { details(sealed, failure) } else { Vec::new() },
            anchor: Some(anchor(index)),
            alike: Vec::new(),
        };
        let place = *places
            .entry((kind(first_line(&failure.message)), last_words(failure)))
            .or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(item);
    }
    for group in groups.iter_mut().filter(|group| group.len() >= LEAST_FOLDED) {
        group[0].alike = group.split_off(1);
        let more = format!(", and {} more failed in the same way", group[0].alike.len());
        group[0].text += &more;
    }
    groups.concat()
}

/// Who failed and how, without the case, the round or the knobs that stand between the two.
fn kind(line: &str) -> (&str, &str) {
    let Some((subject, how)) = line.split_once(") ") else { return (line, "") };
    let end = [" on case ", " ("].iter().filter_map(|mark| subject.find(mark)).min();
    (&subject[..end.unwrap_or(subject.len())], how)
}

/// The last line that the command printed, without the case and any numbers, which differ in one and the same error.
fn last_words(failure: &Failure) -> String {
    let line = failure.message.lines().rfind(|line| line.trim_start().starts_with('|'));
    let line = line.unwrap_or_default().replace(failure.case.as_deref().unwrap_or_default(), "");
    line.replace(|c: char| c.is_ascii_digit(), "")
}

fn anchor(index: usize) -> String {
    format!("failure-{index}")
}

/// For each case that has no figures, the anchor of its reason: its own failure, or that of a task which
/// it needs, or else the one that stopped the run.
pub fn reasons(sealed: &Sealed) -> HashMap<&str, String> {
    let failures = Vec::from_iter(sealed.results.failures.iter().enumerate().rev());
    let of_cases: HashMap<_, _> =
        failures.iter().filter_map(|(index, it)| Some((it.case.as_ref()?, *index))).collect();
    let mut of_tasks: HashMap<_, _> =
        failures.iter().filter_map(|(index, it)| Some((it.task.as_ref()?, *index))).collect();
    for task in &sealed.plan.tasks {
        if let Some(&index) = task.needs.iter().find_map(|need| of_tasks.get(need)) {
            of_tasks.entry(&task.id).or_insert(index);
        }
    }
    let cases = sealed.plan.cases.iter().filter(|_| !failures.is_empty()).map(|case| {
        let mut needs = case.all_setups().flat_map(|it| it.needs.iter().chain(&it.model));
        let index = of_cases.get(&case.id).or_else(|| needs.find_map(|need| of_tasks.get(need)));
        (&*case.id, anchor(index.copied().unwrap_or(0)))
    });
    cases.collect()
}

/// The first line of a failure, after whatever it concerns and does not name itself.
fn headline(of: &Failure) -> String {
    let line = first_line(&of.message);
    let places =
        [("task", of.task.as_deref()), ("case", of.case.as_deref()), ("arm", of.arm.as_deref())];
    let places = places.into_iter().filter_map(|(kind, name)| {
        let name = name?;
        let spellings = [format!("{kind} {name}"), format!("`{name}`")];
        let named = spellings.iter().any(|spelling| line.contains(spelling));
        (!named).then(|| format!("{kind} {name}"))
    });
    match joined(places).as_str() {
        "" => line.to_owned(),
        places => format!("{places}: {line}"),
    }
}

/// The command and the ends of its logs, as the run recorded them while it knew the secrets. The
/// logs themselves are never quoted, since by now nothing can tell a secret in them.
fn details(sealed: &Sealed, failure: &Failure) -> Vec<String> {
    let lines = failure.message.trim_start().lines().skip(1);
    let mut lines =
        Vec::from_iter(lines.map(|line| line.strip_prefix("  ").unwrap_or(line).to_owned()));
    if sealed.results.rules == 1 {
        lines.extend(from_the_plan(sealed, failure).into_iter().flatten());
    }
    lines
}

/// For a cohort of the first release, which recorded neither.
fn from_the_plan(sealed: &Sealed, failure: &Failure) -> Option<Vec<String>> {
    let (lines, log) = match &failure.task {
        Some(id) => {
            let task = sealed.plan.tasks.iter().find(|task| task.id == *id)?;
            let Work::Step(step) = &task.work else { return None };
            (origins::command(&step.command), task_log_path(id, "stderr"))
        }
        None => {
            let setup = sealed.setup(failure.case.as_ref()?, failure.arm.as_ref()?)?;
            (origins::subject(setup), "logs/visits".to_owned())
        }
    };
    let lines = lines.iter().map(|line| format!("{}: {}", line.label, line.text));
    Some(lines.chain([format!("what it wrote to stderr is under {log}")]).collect())
}

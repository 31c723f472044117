//! What failed, and which cases the run then never timed.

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
    let failures = sealed.results.failures.iter().enumerate().map(|(i, failure)| Item {
        text: headline(failure),
        details: if i < MOST_IN_FULL { details(sealed, failure) } else { Vec::new() },
    });
    in_a_line(sealed).into_iter().chain(lists).map(Item::from).chain(failures).collect()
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

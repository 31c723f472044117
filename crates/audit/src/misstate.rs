//! The faults that drills plant in `results.json`, each in a view of one case's rows.

use oneknob_format::cohort::RESULTS;
use oneknob_format::records::{Comparison, Gate};

use super::case_visits::CaseVisits;
use super::evidence::Evidence;
use super::figures::Rows;
use super::findings::{Fault, Findings};
use super::gates;
use super::recompute::Recomputer;
use super::summary::{Taken, check_case};

/// Small enough to show that the figures are held tightly.
const NUDGE: f64 = 1e-6;

pub fn nudge(figure: &mut f64) {
    *figure = if figure.is_normal() { *figure * (1.0 - NUDGE) } else { NUDGE };
}

/// The first row that `alter` applies to, altered.
fn altered<T: Clone>(rows: &[T], alter: impl Fn(&mut T) -> Option<()>) -> Option<(&T, T)> {
    rows.iter().find_map(|row| {
        let mut copy = row.clone();
        alter(&mut copy).map(|()| (row, copy))
    })
}

fn swap<'a, T>(rows: &mut [&'a T], (old, new): &'a (&T, T)) {
    rows.iter_mut().filter(|row| std::ptr::eq(**row, *old)).for_each(|row| *row = new);
}

fn figure_of(row: &mut Comparison, fault: Fault) -> Option<()> {
    match fault {
        Fault::LossBound => row
            .loss_bound
            .as_mut()
            .or(row.excess.as_mut().map(|it| &mut it[1]))
            .map(|bound| *bound -= NUDGE * bound.abs().max(1.0)),
        Fault::Total => row.total_ratio.as_mut().map(nudge),
        Fault::RareRuns => {
            row.total_interval.as_mut().map(|it| &mut it[1]).or(row.total_p.as_mut()).map(nudge)
        }
        Fault::Replica => row.replica_ratios.last_mut().map(nudge),
        Fault::Unsliced => row.unsliced.as_mut().map(nudge),
        Fault::AsBuilt => row.as_built.as_mut().map(nudge),
        _ => row.median_ratio.as_mut().map(nudge),
    }
}

/// What the audit finds once the figure that this fault is about is wrong, if there is one.
pub fn plant(
    evidence: &Evidence,
    courses: &[CaseVisits],
    fault: Fault,
) -> Option<(Fault, Findings)> {
    let (results, mut found) = (&evidence.results, Findings::default());
    let rows_of = |case: &str| {
        let mut taken = Taken::default();
        let mut each = evidence.plan.cases.iter().map(|it| (it, taken.next(results, &it.id)));
        each.find(|(planned, _)| planned.id == case).map(|(_, rows)| rows)
    };
    let mut check = |case: &str, rows: Rows| {
        let course = courses.iter().find(|course| course.case.id == case)?;
        check_case(&mut Recomputer::new(evidence), course, &rows, &mut found);
        Some(())
    };
    macro_rules! check_with {
        ($rows:ident, $alter:expr) => {{
            let forged = altered(&results.$rows, $alter)?;
            let mut rows = rows_of(&forged.0.case)?;
            swap(&mut rows.$rows, &forged);
            check(&forged.0.case, rows)?
        }};
    }
    match fault {
        Fault::Gate => {
            let other = if results.gate? == Gate::Passed { Gate::Undecided } else { Gate::Passed };
            found.note(gates::check(evidence, Some(other)), || RESULTS.to_owned());
        }
        Fault::Median => check_with!(arms, |row| {
            nudge(&mut row.median);
            Some(())
        }),
        Fault::Interaction => check_with!(interactions, |row| row.estimate.as_mut().map(nudge)),
        Fault::Effect => check_with!(effects, |row| row.estimate.as_mut().map(nudge)),
        Fault::JointEffect => check_with!(joint_effects, |row| row.estimate.as_mut().map(nudge)),
        Fault::Ranking => check_with!(rankings, |row| row.best.pop().map(drop)),
        _ => check_with!(comparisons, |row| figure_of(row, fault)),
    }
    Some((fault, found))
}

//! The tables of sweeps, grids and screens: every arm against the base, the grid's edges, and interactions.

use std::collections::{BTreeSet, HashMap};

use oneknob_format::records::{Comparison, Group, Interaction, Ranking, Verdict};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::percent;

use super::table::{self, Medians, Row, Table};
use super::tools;
use super::words::{self, joined};
use oneknob_format::records::{ArmRole, Pair};

/// Beside its effects, a grid shows its arms if it has no more than this, and all else if it has four.
const ARMS_AT_A_GLANCE: usize = 12;

/// A report's tables of comparisons.
#[derive(Default)]
pub struct Tables<'a> {
    pub open: Vec<Table<'a>>,
    /// The details of grids and screens, which a reader has to ask for.
    pub folded: Vec<Table<'a>>,
}

/// A sweep of one value is a pair like any other.
pub fn of(sealed: &Sealed) -> impl Iterator<Item = &Group> {
    sealed.plan.groups.iter().filter(|group| group.arms.len() > 2)
}

type Key<'a> = (&'a str, Option<&'a str>, &'a str);

fn key(row: &Comparison) -> Key<'_> {
    (&row.case, row.benchmark.as_deref(), &row.metric)
}

/// `own` are the comparisons of the group's arms against their bases.
pub fn tables<'a>(
    sealed: &'a Sealed,
    group: &Group,
    own: Vec<&'a Comparison>,
    medians: &Medians<'a>,
) -> Vec<Table<'a>> {
    let base = &group.arms[0];
    let rankings = sealed.results.rankings.iter().filter(|it| it.group == group.name);
    let (mut rows, mut edges): (Vec<_>, Vec<_>) =
        own.into_iter().partition(|it| it.against == *base);
    rows.extend(rankings.clone().flat_map(|ranking| &ranking.comparisons));
    let places: HashMap<&str, usize> = group.arms.iter().map(String::as_str).zip(0..).collect();
    let mut series = HashMap::new();
    for (index, row) in sealed.results.comparisons.iter().enumerate() {
        series.entry(key(row)).or_insert(index);
    }
    let place =
        |row: &&Comparison| (series.get(&key(row)).copied(), places.get(&*row.arm).copied());
    rows.sort_by_key(place);
    edges.sort_by_key(place);
    let ranked: HashMap<Key, &Ranking> =
        rankings.map(|it| ((&*it.case, it.benchmark.as_deref(), &*it.metric), it)).collect();
    let mut main = by_arm(sealed, &rows, [base, "arm"], medians, |row| row.arm.to_string());
    main.title = format!("{} against {base}{}", group.name, main.title);
    main.about = knobs(sealed, group);
    let series = rows.chunk_by(|a, b| key(a) == key(b)).filter_map(|it| ranked.get(&key(it[0])));
    main.notes = series.map(|ranking| best(ranking, ranked.len() > 1)).collect();
    let step = |row: &Comparison| format!("{} from {}", row.arm, row.against);
    let mut steps = by_arm(sealed, &edges, ["from", "to"], medians, step);
    steps.title = format!("{}, one knob at a time{}", group.name, steps.title);
    let all = [main, steps, interactions(sealed, group)];
    all.into_iter().filter(|table| !table.rows.is_empty()).collect()
}

fn by_arm<'a>(
    sealed: &'a Sealed,
    rows: &[&'a Comparison],
    heads: [&str; 2],
    medians: &Medians<'a>,
    arm: impl Fn(&Comparison) -> String,
) -> Table<'a> {
    let subject = |row: &Comparison| words::arm_on(&row.case, row.benchmark.as_deref(), &arm(row));
    let mut table = table::of_comparisons(sealed, rows, heads, medians, subject);
    table.head.label = "arm".to_owned();
    table
}

/// Each knob that the group turns, with its value in the base.
fn knobs(sealed: &Sealed, group: &Group) -> String {
    let base = sealed.plan.knobs_of(&group.arms[0]);
    let members: BTreeSet<&String> = group.arms[1..].iter().collect();
    let arms = sealed.plan.arms.iter().filter(|arm| members.contains(&arm.name));
    let turned: BTreeSet<&str> = arms.flat_map(|arm| arm.changes()).map(|it| &*it.knob).collect();
    let values = base.iter().filter(|(knob, _)| turned.contains(*knob));
    format!(
        "from {}",
        joined(values.map(|(knob, value)| format!("{knob} = {}", tools::setting(sealed, value))))
    )
}

fn best(ranking: &Ranking, is_one_of_many: bool) -> String {
    let Ranking { case, benchmark, metric, .. } = ranking;
    let subject =
        is_one_of_many.then(|| words::metric_of(case, benchmark.as_deref(), metric) + ": ");
    let found = match &ranking.best[..] {
        [only] => format!("{only} is the best"),
        all if all.len() == ranking.arms.len() => "no arm is shown to be worse than another".into(),
        several => format!("not shown to be worse than the best: {}", words::some_of(several, 12)),
    };
    subject.unwrap_or_default() + &found
}

fn interactions<'a>(sealed: &'a Sealed, group: &Group) -> Table<'a> {
    let analysis = &sealed.plan.analysis;
    let squares: BTreeSet<_> = group.squares.iter().map(|square| &square.arms).collect();
    let row = |row: &Interaction| {
        let [first, second] = &row.knobs;
        let knobs = match squares.len() {
            1 => format!("{first} with {second}"),
            _ => format!("{first} with {second} in {}", row.arms[3]),
        };
        let subject = words::metric_of(&row.case, row.benchmark.as_deref(), &row.metric);
        let [estimate, interval] = words::figures(row.estimate, row.interval);
        let remark = match row.verdict {
            Verdict::Better | Verdict::Worse => format!("{} together", row.verdict),
            Verdict::Equivalent => format!("none beyond ±{}", percent(analysis.margin)),
            other => other.to_string(),
        };
        Row {
            tone: row.verdict.into(),
            ..Row::new(&format!("{subject}, {knobs}"), [&estimate, &interval], &remark)
        }
    };
    // A single square's row is the grid's joint effect again, at a stricter level.
    let is_repeated = |row: &Interaction| {
        let mut joint = sealed.results.joint_effects.iter().filter(|it| it.group == group.name);
        squares.len() == 1
            && joint.any(|it| {
                (&it.case, &it.benchmark, &it.metric) == (&row.case, &row.benchmark, &row.metric)
                    && matches!(it.verdict, Verdict::Better | Verdict::Worse)
            })
    };
    let rows = sealed.results.interactions.iter();
    let rows = rows.filter(|row| squares.contains(&row.arms) && !is_repeated(row));
    let interval = words::interval_at(analysis.confidence);
    Table {
        title: format!("{}, interactions", group.name),
        about: "two knobs together, beyond what their single effects predict".to_owned(),
        head: Row::new("knobs", ["change", &interval], "interaction"),
        rows: rows.map(row).collect(),
        totals: Vec::new(),
        notes: Vec::new(),
    }
}

/// Each arm's change over all the cases, if there are several.
fn means<'a>(
    sealed: &'a Sealed,
    group: &Group,
    pairs: &[(&Pair, Vec<&'a Comparison>)],
    medians: &Medians<'a>,
) -> Option<Table<'a>> {
    let of_pair = |(pair, rows): &(&Pair, Vec<&'a Comparison>)| {
        let totals = table::pair_table(sealed, pair, rows.clone(), medians).totals;
        Vec::from_iter(totals.into_iter().map(|total| Row {
            label: total.label.replacen(table::MEAN, &pair.arm, 1),
            figures: total.figures[2..4].into(),
            ..total
        }))
    };
    let rows = Vec::from_iter(pairs.iter().flat_map(of_pair));
    let interval = words::interval_at(sealed.plan.analysis.confidence);
    (!rows.is_empty()).then(|| Table {
        title: format!("{}, {}", group.name, table::MEAN),
        about: format!("against {}", group.arms[0]),
        head: Row::new("arm", ["change", &interval], "verdict"),
        rows,
        totals: Vec::new(),
        notes: Vec::new(),
    })
}

/// A table for each pair, and those of each sweep or grid.
pub fn comparisons<'a>(sealed: &'a Sealed) -> Tables<'a> {
    let medians = Medians::of(sealed);
    let mut by_pair: HashMap<_, Vec<&Comparison>> = HashMap::new();
    for row in sealed.results.comparisons.iter().filter(|row| row.verdict != Verdict::Untouched) {
        by_pair.entry((&*row.arm, &*row.against)).or_default().push(row);
    }
    let mut tables = Tables::default();
    let mut groups = Vec::from_iter(of(sealed));
    for pair in &sealed.plan.pairs {
        let owns = |group: &Group, pair: &Pair| {
            pair.role == ArmRole::Variant && group.arms[1..].contains(&pair.arm)
        };
        let mut rows_of = |pair: &'a Pair| by_pair.remove(&(&*pair.arm, &*pair.against));
        if let Some(at) = groups.iter().position(|group| owns(group, pair)) {
            let group = groups.remove(at);
            let own = sealed.plan.pairs.iter().filter(|pair| owns(group, pair));
            let own = Vec::from_iter(own.filter_map(|pair| Some((pair, rows_of(pair)?))));
            let means = means(sealed, group, &own, &medians);
            let rows = own.into_iter().flat_map(|(_, rows)| rows).collect();
            let mut details = self::tables(sealed, group, rows, &medians);
            details.extend(means);
            let mut effects = super::effects::tables(sealed, group);
            let shown = match group.arms.len() {
                _ if effects.is_empty() => details.len(),
                _ if group.is_screen => 0,
                ..=4 => details.len(),
                5..=ARMS_AT_A_GLANCE => 1,
                _ => 0,
            };
            if let (0, [knobs, ..], [arms, ..]) = (shown, &mut effects[..], &details[..]) {
                knobs.notes.splice(..0, arms.notes.iter().cloned());
            }
            tables.folded.extend(details.split_off(shown.min(details.len())));
            tables.open.extend(effects.into_iter().chain(details));
        } else if let Some(rows) = rows_of(pair) {
            tables.open.push(table::pair_table(sealed, pair, rows, &medians));
        }
    }
    tables
}

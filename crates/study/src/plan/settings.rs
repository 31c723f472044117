//! `[replay]`, `[analysis]`, `[host]` and `[slurm]`: their defaults and their ranges.

use std::collections::BTreeSet;
use std::ops::RangeBounds;

use oneknob_format::records::{Analysis, ArmRole, HostLimits, Kind, Order, Plan, Replay, Slurm};
use oneknob_format::text::{count, percent};

use super::arms::Arms;
use super::intervals::Intervals;
use super::keys::kind_of;
use super::order::{cycle_rounds, least_rounds, pass_rounds};
use crate::manifest::{
    self, Amount, At, Duration, Manifest, Problems, Span, Warmup, limits, listing, suggest,
};

const MILLISECOND: u64 = 1_000_000;
/// Unless `sample_time` is written, a visit of a function lasts so long and makes so many calls.
const LONG_RUN_MS: u64 = 250;
const LONG_RUN_CALLS: u32 = 10;

fn within<T: PartialOrd + std::fmt::Display>(
    written: Option<At<T>>,
    range: impl RangeBounds<T>,
    help: &str,
    problems: &mut Problems,
) -> Option<T> {
    let At { value, span } = written?;
    if !range.contains(&value) {
        problems.error(span, format!("{value} is out of range"), help);
        return None;
    }
    Some(value)
}

pub fn counted(
    written: Option<At<u64>>,
    least: u64,
    limit: u32,
    problems: &mut Problems,
) -> Option<u32> {
    let help = format!("write a number from {least} to the limit of {limit}");
    within(written, least..=limit.into(), &help, problems).map(|count| count as u32)
}

fn amount(written: Option<At<Amount>>) -> Option<At<f64>> {
    written.map(|at| At { value: at.0, span: at.span })
}

pub fn replay(
    manifest: &Manifest,
    arms: &Arms,
    drawn_seed: u64,
    problems: &mut Problems,
) -> Replay {
    let (written, kind) = (&manifest.replay, kind_of(manifest));
    let (usual_samples, budget) = match kind {
        Kind::Process | Kind::Reported => (1, 3000),
        Kind::Native => (7, 3000),
        // Interpreters differ by more than the visits of one do, so its visits are few.
        Kind::Python => (3, 1000),
    };
    let nanoseconds = |written: Option<Duration>, default| written.map_or(default, |time| time.0);
    if !kind.calls_in_batches() {
        let help = "remove it; it is for the kinds `native` and `python`";
        written.keys.forbid(&["sample_time"], &format!("the kind `{kind}`"), help, problems);
    }
    let (warmup_visits, warmup_ns) = warmup(written.warmup, kind, problems);
    let slice_ns = slice(manifest, problems);
    // It is the warm-up that shows whether a command waits.
    let warmup_visits = warmup_visits.max(slice_ns.is_some().into());
    let samples = counted(written.samples, 1, limits::SAMPLES, problems).unwrap_or(usual_samples);
    let batched = kind.calls_in_batches();
    let sample_time = if batched { LONG_RUN_MS.div_ceil(samples.into()) } else { 0 };
    let seed = within(written.seed, ..1 << 53, "a seed must be below 2^53", problems);
    let order = written.order.as_ref().filter(|order| check_order(order, arms, problems));
    Replay {
        order: order.map_or(Order::Mirrored, |order| order.value.clone()),
        rounds: counted(written.rounds, 1, limits::ROUNDS, problems),
        budget_ns: nanoseconds(written.budget, budget * MILLISECOND),
        min_rounds: counted(written.min_rounds, 1, limits::ROUNDS, problems),
        max_rounds: counted(written.max_rounds, 1, limits::ROUNDS, problems),
        samples,
        warmup_visits,
        warmup_ns,
        sample_time_ns: nanoseconds(written.sample_time, sample_time * MILLISECOND),
        min_calls: batched.then_some(if written.sample_time.is_some() {
            1
        } else {
            LONG_RUN_CALLS
        }),
        seed: seed.unwrap_or(drawn_seed),
        stop: written.stop,
        replicas: None,
        skip: written.skip,
        slice_ns,
    }
}

fn slice(manifest: &Manifest, problems: &mut Problems) -> Option<u64> {
    let (Duration(length), kind) = (manifest.replay.slice?, kind_of(manifest));
    let span = manifest.replay.keys.span_of("slice");
    if kind != Kind::Process {
        let message = format!(
            "the kind `{kind}` reads a clock of its own, which would run on between slices"
        );
        problems.error(
            span,
            message,
            "remove `slice`; it is for commands that are timed as a whole",
        );
    } else if !(MILLISECOND / 2..=1000 * MILLISECOND).contains(&length) {
        problems.error(span, "a slice must last from 500us to 1s", "write `slice = \"16ms\"`");
    }
    Some(length)
}

/// Visits, and nanoseconds.
fn warmup(written: Option<At<Warmup>>, kind: Kind, problems: &mut Problems) -> (u32, u64) {
    let Some(At { value, span }) = written else {
        return match kind {
            Kind::Process => (1, 0),
            Kind::Reported => (0, 0),
            Kind::Native | Kind::Python => (0, 100 * MILLISECOND),
        };
    };
    let (wanted, help) = match (value, kind) {
        (Warmup::Time(time), Kind::Native | Kind::Python) => return (0, time.0),
        (Warmup::Visits(0), _) => return (0, 0),
        (Warmup::Visits(_), Kind::Native | Kind::Python) => {
            ("a duration", "write `warmup = \"100ms\"`")
        }
        (Warmup::Time(_), _) => ("a number of visits", "write `warmup = 3`"),
        (Warmup::Visits(value), _) => {
            return (
                counted(Some(At { value, span }), 0, limits::ROUNDS, problems).unwrap_or(0),
                0,
            );
        }
    };
    problems.error(span, format!("for the kind `{kind}`, `warmup` is {wanted}"), help);
    (0, 0)
}

fn check_order(order: &At<Order>, arms: &Arms, problems: &mut Problems) -> bool {
    let names: BTreeSet<&str> = arms.all.iter().map(|arm| arm.planned.name.as_str()).collect();
    let fault = match &order.value {
        Order::All if names.len() > limits::ARMS_IN_ALL_ORDERS => {
            let (arms, limit) = (names.len(), limits::ARMS_IN_ALL_ORDERS);
            let message = format!("{arms} arms are over the limit of {limit} for the order `all`");
            Some((message, "n arms have n! orders; use `order = \"mirrored\"`".to_owned()))
        }
        Order::Listed(rounds) if !names.is_empty() => {
            rounds.iter().find_map(|round| fault_in_round(round, &names))
        }
        _ => None,
    };
    fault.map(|(message, help)| problems.error(order.span, message, help)).is_none()
}

fn fault_in_round(round: &[String], arms: &BTreeSet<&str>) -> Option<(String, String)> {
    if let Some(name) = round.iter().find(|name| !arms.contains(name.as_str())) {
        return Some((
            format!("unknown arm `{name}`"),
            suggest(name, "arms", arms.iter().copied()),
        ));
    }
    let whole = round.len() == arms.len() && BTreeSet::from_iter(round).len() == arms.len();
    let help = || format!("list {} in each", listing(arms.iter().copied()));
    (!whole).then(|| ("a round must visit every arm once".to_owned(), help()))
}

pub fn analysis(
    written: &manifest::Analysis,
    arms: &Arms,
    holdout: Vec<String>,
    problems: &mut Problems,
) -> Analysis {
    if !arms.all.is_empty() && !arms.all.iter().any(|arm| arm.is(ArmRole::Variant)) {
        for gate in written.keys.among(&["fail_if", "fail_beyond"]) {
            let help = "gates see only variants against their bases; add an arm with `set`";
            problems.warn(written.keys.span_of(gate), format!("`{gate}` can never trip"), help);
        }
    }
    let help = "write a fraction from 0.5 to below 1, such as 0.95";
    let confidence = within(amount(written.confidence), 0.5..1.0, help, problems);
    if let Some(At { value, span }) =
        written.fail_beyond.filter(|it| !it.in_percent && it.value.value >= 1.0)
    {
        let (fraction, shown) = (value.value, percent(value.value));
        let message = format!("`fail_beyond = {fraction}` allows a loss of {shown}");
        problems.warn(
            span,
            message,
            format!("write \"{fraction}%\" for so many percent, or \"{shown}\" if it is meant"),
        );
    }
    if written.keys.among(&["fail_if", "fail_beyond"]).is_empty() && written.keys.has("undecided") {
        let (span, help) = (written.keys.span_of("undecided"), "add `fail_beyond` or `fail_if`");
        problems.warn(span, "there is no gate that could be undecided", help);
    }
    let margin = written.margin.map(|at| At { value: at.value.value, span: at.span });
    let help = "write a fraction below 1; 2% is 0.02 or \"2%\"";
    Analysis {
        confidence: confidence.unwrap_or(0.95),
        margin: within(margin, ..1.0, help, problems).unwrap_or(0.01),
        fail_if: written.fail_if.clone(),
        fail_beyond: written.fail_beyond.map(|fraction| fraction.value.value),
        undecided: written.undecided,
        same_output: written.same_output,
        holdout,
    }
}

pub fn host(written: &manifest::Host, problems: &mut Problems) -> HostLimits {
    let default = HostLimits::default();
    let mut share = |at| within(amount(at), ..=1.0, "write a fraction; 10% is 0.1", problems);
    HostLimits {
        max_other_cpu: share(written.max_other_cpu).unwrap_or(default.max_other_cpu),
        max_steal: share(written.max_steal).unwrap_or(default.max_steal),
        max_swap_pages: written.max_swap_pages.unwrap_or(default.max_swap_pages),
        max_throttle_events: written.max_throttle_events.unwrap_or(default.max_throttle_events),
        allow_battery: written.allow_battery.unwrap_or(default.allow_battery),
    }
}

/// Why an argument of `sbatch` is refused: oneknob sets it, or would lose track of its jobs.
pub fn reserved_by_us(argument: &str) -> Option<String> {
    const RESERVED: &str = "--array -a --job-name -J --nodes -N --oversubscribe -s --clusters \
                            --cluster -M --wait -W --chdir -D --export --wrap --test-only";
    let option = RESERVED.split(' ').find(|option| {
        let rest = argument.strip_prefix(option);
        rest.is_some_and(|rest| option.len() == 2 || rest.is_empty() || rest.starts_with('='))
    })?;
    Some(format!("sbatch cannot be given `{option}`, since oneknob lays out and tracks the jobs"))
}

pub fn slurm(written: &manifest::Slurm, problems: &mut Problems) -> Slurm {
    for why in written.args.iter().filter_map(|argument| reserved_by_us(argument)) {
        problems.error(written.keys.span_of("args"), why, "take it out of `args`");
    }
    Slurm {
        partition: written.partition.clone(),
        account: written.account.clone(),
        constraint: written.constraint.clone(),
        time_limit_ns: written.time_limit.map(|limit| limit.0),
        gpus: written.gpus.as_ref().map(|gpus| gpus.0.clone()),
        args: written.args.clone(),
    }
}

pub fn check_rounds(
    manifest: &Manifest,
    plan: &Plan,
    (cases, intervals): (usize, Intervals),
    problems: &mut Problems,
) {
    let Some(rounds) = plan.replay.rounds.filter(|_| !plan.arms.is_empty()) else { return };
    let span = manifest.replay.rounds.map_or(Span::Whole, |rounds| rounds.span);
    let (order, arms) = (&plan.replay.order, plan.arms.len());
    // A faulty order has been replaced by the default, of which nothing should be said.
    if manifest.replay.keys.has("order") && manifest.replay.order.as_deref() != Some(order) {
        return;
    }
    let cycle = cycle_rounds(order, arms);
    let m = intervals.compared;
    let [needed, to_rank] =
        [m, intervals.most].map(|m| least_rounds(order, arms, 1.0 - plan.analysis.confidence, m));
    let have = format!("`rounds = {rounds}`");
    if rounds % cycle != 0 {
        let unit = if *order == Order::Mirrored { "blocks" } else { "cycles" };
        let help =
            format!("write a multiple of {cycle}, such as {}", rounds.next_multiple_of(cycle));
        problems.error(span, format!("{have} does not make whole {unit}"), help);
    } else if (arms * cases).saturating_mul(rounds as usize) > limits::VISITS {
        let message = format!("{have} is over the limit of {} visits in all", limits::VISITS);
        problems.error(span, message, "use fewer rounds, or pick cases with `--case`");
    } else if let Some(replicas) = plan.replay.replicas {
        let pass = pass_rounds(plan);
        if rounds < pass {
            let help = format!("write {pass} for one block of each, or {} for four", 4 * pass);
            problems.error(
                span,
                format!("{have} does not reach each of {replicas} replicas"),
                help,
            );
        }
    } else if m > 0 && rounds < needed {
        let help = format!("{needed} rounds are needed for {}", count(m, "comparison"));
        if !plan.analysis.is_gated() {
            problems.warn_of_no_verdict(
                span,
                format!("{have} gives no interval, and so no verdict"),
                help,
            );
        } else {
            let message =
                format!("{have} gives no interval, which `fail_if` and `fail_beyond` need");
            problems.error(span, message, help);
        }
    } else if m > 0 && rounds < to_rank {
        let message = format!("{have} is too few to rank the arms or to tell every effect");
        problems.warn_of_no_verdict(span, message, format!("{to_rank} rounds are needed for that"));
    }
}

//! The keys that are the same for all arms and cases.

use std::collections::BTreeMap;

use super::document::{Node, choose, parse, tidy};
use super::fill::{Part, parts};
use super::{differs, same};
use crate::audit::arithmetic::agree;
use crate::audit::findings::{Checked, demand};
use crate::cohort::format::{
    Counter, Format, HostLimits, Kind, Metric, MetricOrigin, Order, Plan, Verdict,
};

const MILLISECOND: u64 = 1_000_000;

pub fn check(root: &Node, plan: &Plan) -> Checked {
    demand!(root["schema"].number()?.unwrap_or(1u64) == 1, "the manifest has another `schema`");
    // Without the key it is the name of a file that the cohort does not know.
    if let Some(name) = root["name"].string()? {
        same("`name`", &plan.name, &name)?;
    }
    same("`question`", &plan.question, &root["question"].string()?)?;
    same("`caveats`", &plan.caveats, &root["caveats"].strings()?)?;
    same("`left_out`", &plan.left_out, &root["left_out"].strings()?)?;
    let qualification = root["qualification"].choice()?.unwrap_or_default();
    same("`qualification`", &plan.qualification, &qualification)?;
    same("`pass_env`", &plan.pass_env, &root["pass_env"].strings()?)?;
    // The first release had no limit.
    let max_output = root["max_output"].size()?.or(plan.max_output_bytes.map(|_| 1 << 30));
    same("`max_output`", &plan.max_output_bytes, &max_output)?;
    check_replicas(root, plan.replay.replicas)?;
    let (explains, written) = (plan.explains.as_ref(), &root["explains"]);
    same(
        "`explains.cohort`",
        &explains.map(|it| it.cohort),
        &written["cohort"].text()?.map(parse).transpose()?,
    )?;
    let difference = explains.and_then(|it| it.difference);
    same("`explains.difference`", &difference, &written["difference"].number()?)?;
    check_measure(root, plan)?;
    check_replay(&root["replay"], plan)?;
    check_analysis(&root["analysis"], plan)?;
    check_host(&root["host"], plan)?;
    check_slurm(&root["slurm"], plan)?;
    check_model(&root["model"], plan)
}

fn check_measure(root: &Node, plan: &Plan) -> Checked {
    let (written, measure) = (&root["measure"], &plan.measure);
    same("`measure.kind`", &measure.kind, &written["kind"].choice()?.unwrap_or_default())?;
    same("`measure.format`", &measure.format, &written["format"].choice()?.unwrap_or_default())?;
    let boundary = written["boundary"].text()?.unwrap_or(match measure.kind {
        Kind::Process => "from the spawn of the process to its exit",
        Kind::Native => "calls of the entry, in batches inside one worker process",
        Kind::Python if measure.device.is_some() => {
            "each call between two events on the GPU, and on the host until its work is done"
        }
        Kind::Python => "calls of the entry, in batches inside one interpreter",
        Kind::Reported => "",
    });
    same("`measure.device`", &measure.device, &written["device"].choice()?)?;
    let is_python = measure.kind == Kind::Python;
    let idle_memory = written["idle_memory"].size()?.or(is_python.then_some(1 << 30));
    same("`measure.idle_memory`", &measure.idle_memory_bytes, &idle_memory)?;
    let on_device = is_python && measure.device.is_some();
    same("`measure.boundary`", &*measure.boundary, boundary)?;

    let mut compared: Vec<String> = Vec::new();
    for name in written["metrics"].strings()? {
        compared.extend((!compared.contains(&name)).then_some(name));
    }
    let mut metrics = built_in(measure.kind, on_device, &compared);
    for (name, metric) in root["metrics"].entries() {
        metrics.insert(name.to_owned(), declared(name, metric, measure.format)?);
    }
    match measure.kind {
        Kind::Reported if compared.is_empty() => compared.extend(metrics.keys().cloned()),
        Kind::Reported => {}
        _ if compared.is_empty() && on_device => compared = vec!["device".into(), "wall".into()],
        _ if compared.is_empty() => compared.push("wall".to_owned()),
        _ => compared.iter().for_each(|name| _ = metrics.entry(name.clone()).or_default()),
    }
    same("`measure.metrics`", &measure.metrics, &compared)?;
    for name in plan.metrics.keys().chain(metrics.keys()) {
        same(format_args!("the metric {name}"), &plan.metrics.get(name), &metrics.get(name))?;
    }
    Ok(())
}

fn built_in(kind: Kind, on_device: bool, requested: &[String]) -> BTreeMap<String, Metric> {
    let asked = |name: &str| requested.iter().any(|it| it == name);
    let (process, measured) = (kind == Kind::Process, kind != Kind::Reported);
    let all = [
        ("wall", "ns", measured),
        ("device", "ns", on_device),
        ("user", "ns", process),
        ("sys", "ns", process),
        ("max_rss", "bytes", process),
        ("tsc", "reference ticks", kind == Kind::Native && asked("tsc")),
        ("cycles", "cycles", measured && asked("cycles")),
        ("instructions", "instructions", measured && asked("instructions")),
    ];
    let metric = |(name, unit, _): (&str, &str, bool)| {
        let (unit, from) = (unit.to_owned(), MetricOrigin::BuiltIn);
        (name.to_owned(), Metric { unit, from, ..Metric::default() })
    };
    all.into_iter().filter(|(.., has)| *has).map(metric).collect()
}

fn declared(name: &str, written: &Node, format: Format) -> Checked<Metric> {
    let mut metric = Metric {
        unit: written["unit"].string()?.unwrap_or_default(),
        better: written["better"].choice()?.unwrap_or_default(),
        exact: written["exact"].flag()?,
        counter: Counter {
            overhead: written["overhead"].number()?.unwrap_or(0),
            bits: written["bits"].number()?,
            shift: written["shift"].number()?.unwrap_or(0),
            frequency: written["frequency"].number()?,
            clock: written["clock"].string()?,
        },
        ..Metric::default()
    };
    if let Some(output) = written["size_of"].text()? {
        (metric.unit, metric.exact) = ("bytes".to_owned(), true);
        metric.from = MetricOrigin::SizeOf(tidy(output)?);
    } else if let Some(pattern) = written["pattern"].string()? {
        metric.from = MetricOrigin::Pattern(pattern);
    } else if format == Format::ChromeTrace {
        let name = written["event"].text()?.unwrap_or(name).to_owned();
        let track = written["track"].word()?.map(str::to_owned);
        metric.from = MetricOrigin::Event { name, track };
    }
    Ok(metric)
}

fn check_replay(written: &Node, Plan { replay, measure, .. }: &Plan) -> Checked {
    let order = match &written["order"] {
        Node::List(rounds) => {
            Order::Listed(rounds.iter().map(Node::strings).collect::<Checked<_>>()?)
        }
        named => named.choice()?.unwrap_or(Order::Mirrored),
    };
    same("`replay.order`", &replay.order, &order)?;
    same("`replay.rounds`", &replay.rounds, &written["rounds"].number()?)?;
    same("`replay.min_rounds`", &replay.min_rounds, &written["min_rounds"].number()?)?;
    same("`replay.max_rounds`", &replay.max_rounds, &written["max_rounds"].number()?)?;
    let usual = if measure.kind == Kind::Python { 1000 } else { 3000 };
    let budget = written["budget"].duration()?.unwrap_or(usual * MILLISECOND);
    same("`replay.budget`", &replay.budget_ns, &budget)?;
    let (samples, mut sample_time, mut warmup) = match measure.kind {
        Kind::Process => (1, 0, (1, 0)),
        Kind::Reported => (1, 0, (0, 0)),
        Kind::Native => (7, 30 * MILLISECOND, (0, 100 * MILLISECOND)),
        Kind::Python => (3, 5 * MILLISECOND, (0, 20 * MILLISECOND)),
    };
    let samples: u32 = written["samples"].number()?.unwrap_or(samples);
    same("`replay.samples`", &replay.samples, &samples)?;
    // Plans that have no `min_calls` were made with the shorter defaults above.
    if let Some(min_calls) = replay.min_calls {
        demand!(measure.kind.calls_in_batches(), "only a function has a least number of calls");
        sample_time = 250u64.div_ceil(samples.max(1).into()) * MILLISECOND;
        warmup = (0, 100 * MILLISECOND);
        let usual = if written["sample_time"].is_given() { 1 } else { 10 };
        same("the least calls of a visit", &min_calls, &usual)?;
    }
    let sample_time = written["sample_time"].duration()?.unwrap_or(sample_time);
    same("`replay.sample_time`", &replay.sample_time_ns, &sample_time)?;
    let warmup = match written["warmup"].number() {
        Ok(visits) => visits.map_or(warmup, |visits| (visits, 0)),
        Err(_) => (0, written["warmup"].duration()?.unwrap_or(0)),
    };
    same("`replay.warmup`", &(replay.warmup_visits, replay.warmup_ns), &warmup)?;
    same("`replay.seed`", &replay.seed, &written["seed"].number()?.unwrap_or(replay.seed))?;
    same("`replay.stop`", &replay.stop, &written["stop"].choice()?.unwrap_or_default())
}

/// Unless it is written, their number follows from the comparisons, and is 16 at least.
fn check_replicas(root: &Node, planned: Option<u32>) -> Checked {
    let written = match root["replay"]["replicas"].number()? {
        Some(count) => Some(count).filter(|count| *count > 1),
        None if root["steps"].entries().any(|(_, step)| step["relink"].lists("true")) => {
            planned.max(Some(16))
        }
        None if root["measure"]["kind"].lists("python") => planned.max(Some(16)),
        None => planned.filter(|_| names_replica(root)).map(|count| count.max(16)),
    };
    same("`replay.replicas`", &planned, &written)
}

fn names_replica(node: &Node) -> bool {
    match node {
        Node::Single { text, .. } => parts(text).contains(&Part::Slot("replica")),
        Node::List(items) => items.iter().any(names_replica),
        _ => node.entries().any(|(_, node)| names_replica(node)),
    }
}

fn check_analysis(written: &Node, Plan { analysis, .. }: &Plan) -> Checked {
    for (key, planned, default) in [
        ("confidence", Some(analysis.confidence), Some(0.95)),
        ("margin", Some(analysis.margin), Some(0.01)),
        ("fail_beyond", analysis.fail_beyond, None),
    ] {
        let written = fraction(&written[key])?.or(default);
        if !planned.zip(written).map_or(planned == written, |(a, b)| agree(a, b)) {
            return Err(differs(format_args!("`analysis.{key}`"), &planned, &written));
        }
    }
    same(
        "`analysis.undecided`",
        &analysis.undecided,
        &written["undecided"].choice()?.unwrap_or_default(),
    )?;
    same("`analysis.same_output`", &analysis.same_output, &written["same_output"].flag()?)?;
    let fail_if = written["fail_if"].strings()?;
    let fail_if = fail_if.iter().map(|name| choose(name)).collect::<Checked<Vec<Verdict>>>()?;
    same("`analysis.fail_if`", &analysis.fail_if, &fail_if)
}

/// 0.05 or "5%".
fn fraction(written: &Node) -> Checked<Option<f64>> {
    match written.word()?.and_then(|word| word.trim().strip_suffix('%')) {
        Some(percent) => Ok(Some(parse::<f64>(percent.trim())? / 100.0)),
        None => written.number(),
    }
}

fn check_host(written: &Node, plan: &Plan) -> Checked {
    let limits = HostLimits {
        max_other_cpu: fraction(&written["max_other_cpu"])?.unwrap_or(0.1),
        max_steal: fraction(&written["max_steal"])?.unwrap_or(0.02),
        max_swap_pages: written["max_swap_pages"].number()?.unwrap_or(0),
        max_throttle_events: written["max_throttle_events"].number()?.unwrap_or(0),
        allow_battery: written["allow_battery"].flag()?,
    };
    same("`host`", &plan.host, &limits)
}

fn check_slurm(written: &Node, Plan { slurm, .. }: &Plan) -> Checked {
    same("`slurm.partition`", &slurm.partition, &written["partition"].string()?)?;
    same("`slurm.account`", &slurm.account, &written["account"].string()?)?;
    same("`slurm.constraint`", &slurm.constraint, &written["constraint"].string()?)?;
    same("`slurm.time_limit`", &slurm.time_limit_ns, &written["time_limit"].duration()?)?;
    same("`slurm.gpus`", &slurm.gpus.as_deref(), &written["gpus"].word()?)?;
    same("`slurm.args`", &slurm.args, &written["args"].strings()?)
}

fn check_model(written: &Node, plan: &Plan) -> Checked {
    same("having a `model`", &plan.model.is_some(), &written.is_given())?;
    let Some(model) = &plan.model else { return Ok(()) };
    let metric = written["metric"].text()?.or(plan.measure.metrics.first().map(String::as_str));
    same("`model.metric`", &Some(&*model.metric), &metric)?;
    same("`model.tolerance`", &model.tolerance, &fraction(&written["tolerance"])?.unwrap_or(0.1))?;
    same("`model.pattern`", &model.pattern, &written["pattern"].string()?)
}

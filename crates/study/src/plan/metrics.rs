//! Built-in and declared metrics, and which of them get verdicts.

use std::collections::BTreeMap;

use oneknob_format::records::{
    Counter, DEVICE_TIME, Format, Kind, Measure, Metric, MetricOrigin, Model, Qualification,
};
use oneknob_format::text::nanoseconds_in;

use super::keys::kind_of;
use crate::manifest::{
    self, At, Inside, Manifest, Pattern, Problems, Scalar, Template, closest, suggest,
};

const COUNTER: &[&str] = &["overhead", "bits", "shift", "frequency", "clock"];

type NamesAndUnits = &'static [(&'static str, &'static str)];

/// The names and units of the metrics that a kind always has, and of those it has on request.
fn built_in(manifest: &Manifest) -> (NamesAndUnits, NamesAndUnits) {
    match kind_of(manifest) {
        Kind::Python if manifest.measure.device.is_some() => {
            (&[(DEVICE_TIME, "ns"), ("wall", "ns")], &[])
        }
        Kind::Python => (&[("wall", "ns")], &[]),
        Kind::Process => (
            &[("wall", "ns"), ("user", "ns"), ("sys", "ns"), ("max_rss", "bytes")],
            &[("cycles", "cycles"), ("instructions", "instructions")],
        ),
        Kind::Native => (
            &[("wall", "ns")],
            &[("tsc", "reference ticks"), ("cycles", "cycles"), ("instructions", "instructions")],
        ),
        Kind::Reported => (&[], &[]),
    }
}

pub fn resolve(
    manifest: &Manifest,
    problems: &mut Problems,
) -> (Measure, BTreeMap<String, Metric>) {
    let (written, kind) = (&manifest.measure, kind_of(manifest));
    let (always, on_request) = built_in(manifest);
    let requested = |name: &str| written.metrics.iter().any(|listed| listed.value == name);
    let measured = always.iter().chain(on_request.iter().filter(|(name, _)| requested(name)));
    let mut metrics: BTreeMap<String, Metric> = measured
        .map(|&(name, unit)| {
            (
                name.into(),
                Metric { unit: unit.into(), from: MetricOrigin::BuiltIn, ..Metric::default() },
            )
        })
        .collect();
    for (name, metric) in &manifest.metrics {
        if always.iter().any(|(own, _)| own == name) {
            let help = "give yours another name; `metrics` in [measure] picks built-in ones";
            problems.error(metric.span, format!("`{name}` is a built-in metric"), help);
        }
        metrics.insert(name.clone(), declare(name, metric, kind, written.format, problems));
    }
    if kind != Kind::Reported {
        let help = "remove it; only a command that reports its own times has benchmarks";
        written.keys.forbid(&["benchmarks"], &format!("the kind `{kind}`"), help, problems);
    }
    let patterned = manifest.metrics.values().any(|metric| metric.keys.has("pattern"));
    if written.format == Format::Regex && !patterned {
        let help = "add a `[metrics.time]` with `pattern = 'took (\\S+) (\\w+)'`";
        problems.error(written.keys.span_of("format"), "no metric has a `pattern`", help);
    }
    if written.format == Format::ChromeTrace && manifest.metrics.is_empty() {
        let help = "add a `[metrics.NAME]` for each event, with its name in `event`";
        problems.error(written.keys.span_of("format"), "no metric names an event", help);
    }
    if written.format == Format::ChromeTrace && manifest.qualification == Qualification::Qualified {
        let help = "tracing disturbs the program; write `qualification = \"diagnostic\"`";
        let span = manifest.keys.span_of("qualification");
        problems.error(span, "a study of traces cannot be qualified", help);
    }
    let measure = Measure {
        kind,
        boundary: match kind {
            Kind::Process => "from the spawn of the process to its exit".to_owned(),
            Kind::Native => "calls of the entry, in batches inside one worker process".to_owned(),
            Kind::Python if written.device.is_some() => {
                "each call between two events on the GPU, and on the host until its work is done"
                    .to_owned()
            }
            Kind::Python => "calls of the entry, in batches inside one interpreter".to_owned(),
            Kind::Reported => written.boundary.clone().unwrap_or_default(),
        },
        format: written.format,
        benchmarks: written.benchmarks.clone(),
        device: written.device,
        idle_memory_bytes: (kind == Kind::Python)
            .then(|| written.idle_memory.map_or(1 << 30, |size| size.0)),
        metrics: compared(manifest, &mut metrics, problems),
    };
    (measure, metrics)
}

/// The metrics that get verdicts. A process may report one that is not declared.
fn compared(
    manifest: &Manifest,
    metrics: &mut BTreeMap<String, Metric>,
    problems: &mut Problems,
) -> Vec<String> {
    let kind = kind_of(manifest);
    let mut compared = Vec::new();
    for name in &manifest.measure.metrics {
        if kind != Kind::Reported && !metrics.contains_key(name.as_str()) {
            let on_request = built_in(manifest).1.iter().map(|(name, _)| *name);
            let known: Vec<&str> = metrics.keys().map(String::as_str).chain(on_request).collect();
            let slip = closest(name, known.clone()).is_some() || name.value == "tsc";
            if kind.calls_in_batches() || slip {
                let help = suggest(name, &format!("metrics of the kind `{kind}`"), known);
                let help = format!("{help}\none that the command reports needs a [metrics.NAME]");
                problems.error(name.span, format!("unknown metric `{}`", name.value), help);
            }
            metrics.insert(name.value.clone(), Metric::default());
        }
        const OF_GOOGLE: [&str; 4] = ["time", "cpu_time", "bytes_per_second", "items_per_second"];
        if manifest.measure.format == Format::GoogleBenchmark
            && !metrics.contains_key(name.as_str())
            && !OF_GOOGLE.contains(&name.as_str())
        {
            let message = format!("less of the counter `{}` will count as better", name.value);
            problems.warn(name.span, message, "say which it is with `better` in a [metrics.NAME]");
        }
        if !compared.contains(&name.value) {
            compared.push(name.value.clone());
        }
    }
    match kind {
        _ if !compared.is_empty() => compared,
        Kind::Reported => metrics.keys().cloned().collect(),
        Kind::Python if manifest.measure.device.is_some() => {
            vec![DEVICE_TIME.to_owned(), "wall".to_owned()]
        }
        _ => vec!["wall".to_owned()],
    }
}

fn declare(
    name: &str,
    written: &manifest::Metric,
    kind: Kind,
    format: Format,
    problems: &mut Problems,
) -> Metric {
    check_keys(written, kind, format, problems);
    doubt_unit(written, problems);
    let (unit, exact) = (written.unit.clone().unwrap_or_default(), written.exact.unwrap_or(false));
    let (unit, exact, from) = match (&written.size_of, &written.pattern) {
        (Some(file), _) => {
            let from = sized_output(file).map_or(MetricOrigin::SizeOfFile, MetricOrigin::SizeOf);
            ("bytes".to_owned(), true, from)
        }
        (_, Some(pattern)) => (unit, exact, MetricOrigin::Pattern(with_group(pattern, problems))),
        _ if format == Format::ChromeTrace => {
            let name = written.event.clone().unwrap_or_else(|| name.to_owned());
            let track = written.track.as_ref().map(|track| track.0.clone());
            (unit, exact, MetricOrigin::Event { name, track })
        }
        _ => (unit, exact, MetricOrigin::Reported),
    };
    Metric { unit, better: written.better, exact, from, counter: counter(written, problems) }
}

/// The output that a `size_of` names. One with a placeholder names a frozen file instead.
pub fn sized_output(size_of: &Template) -> Option<String> {
    Some(Inside::parse(size_of.literal()?).ok()?.0)
}

/// Warns where a default is likely to give a wrong figure or verdict.
fn doubt_unit(written: &manifest::Metric, problems: &mut Problems) {
    let (keys, unit) = (&written.keys, written.unit.as_deref().unwrap_or_default());
    let is_time = |unit: &str| nanoseconds_in(unit).is_some() || unit == "sec";
    let is_rate = unit.split_once('/').is_some_and(|(of, per)| !is_time(of) && is_time(per));
    if is_rate && !keys.has("better") {
        let help = "add `better = \"higher\"`, or `\"lower\"` if that is meant";
        problems.warn(keys.span_of("unit"), "less of this rate will count as better", help);
    }
    if is_time(unit) && keys.has("shift") && !keys.has("frequency") {
        let message = format!("each step of this counter will count as 1 {unit}");
        problems.warn(keys.span_of("unit"), message, "add its steps a second as `frequency`");
    }
}

fn check_keys(written: &manifest::Metric, kind: Kind, format: Format, problems: &mut Problems) {
    let keys = &written.keys;
    let this_format = format!("the format `{format}`");
    if keys.has("size_of") {
        let help = "remove it; a size is exact, and in bytes";
        keys.forbid(&[COUNTER, &["pattern", "event", "track"]].concat(), "a size", help, problems);
        if written.exact == Some(false) {
            keys.forbid(&["exact"], "a size", help, problems);
        }
        if written.unit.as_deref().is_some_and(|unit| !["bytes", "B"].contains(&unit)) {
            keys.forbid(&["unit"], "a size", help, problems);
        }
    } else if kind == Kind::Python {
        let help = "remove it, or time a script that reports it, with the kind `reported`";
        problems.error(keys.span, "a Python function reports no metrics of its own", help);
    } else if kind == Kind::Native {
        let help = "list `tsc`, `cycles` or `instructions` in the `metrics` of [measure] instead";
        problems.error(keys.span, "a native entry reports no metrics of its own", help);
    } else if format == Format::Regex && !keys.has("pattern") {
        let help = "add a regular expression whose first group is the number";
        problems.error(keys.span, format!("a metric needs a `pattern` in {this_format}"), help);
    }
    if kind == Kind::Reported && format != Format::Regex {
        keys.forbid(
            &["pattern"],
            &this_format,
            "write `format = \"regex\"` in [measure]",
            problems,
        );
    }
    if format != Format::ChromeTrace {
        let help = "write `format = \"chrome-trace\"` in [measure]";
        keys.forbid(&["event", "track"], &this_format, help, problems);
    }
    if format != Format::Lines || keys.has("pattern") {
        let help = "a counter's `start` and `end` come in the format `lines`";
        keys.forbid(COUNTER, "this metric", help, problems);
    }
}

fn counter(written: &manifest::Metric, problems: &mut Problems) -> Counter {
    let bits = written.bits.map_or(64, |bits| bits.value);
    if let Some(at) = written.bits.filter(|_| !(1..=64).contains(&bits)) {
        problems.error(at.span, format!("a counter cannot have {bits} bits"), "write 1 to 64");
    } else if let Some(shift) = written.shift.filter(|shift| shift.value >= bits) {
        problems.error(shift.span, "this shift leaves no bits", format!("write less than {bits}"));
    }
    if let Some(frequency) = written.frequency.filter(|frequency| frequency.0 == 0.0) {
        problems.error(frequency.span, "this frequency is zero", "write the steps in a second");
    }
    Counter {
        overhead: written.overhead,
        bits: written.bits.map(|bits| bits.value as u32),
        shift: written.shift.map_or(0, |shift| shift.value as u32),
        frequency: written.frequency.map(|frequency| frequency.0),
        clock: written.clock.clone(),
    }
}

fn with_group(pattern: &At<Pattern>, problems: &mut Problems) -> String {
    if regex::bytes::Regex::new(&pattern.0).is_ok_and(|regex| regex.captures_len() < 2) {
        let help = "put parentheses around the number, as in 'took (\\S+)'";
        problems.error(pattern.span, "this pattern has no group", help);
    }
    pattern.0.clone()
}

pub fn model(
    manifest: &Manifest,
    measure: &Measure,
    metrics: &BTreeMap<String, Metric>,
    problems: &mut Problems,
) -> Option<Model> {
    let model = manifest.model.as_ref()?;
    let pattern = model.pattern.as_ref().map(|pattern| with_group(pattern, problems));
    let open_ended = measure.kind == Kind::Reported && measure.metrics.is_empty();
    let known = || metrics.keys().chain(&measure.metrics).map(String::as_str);
    let metric = match (&model.metric, measure.metrics.first()) {
        (Some(name), _) if open_ended || known().any(|known| known == name.value) => &name.value,
        (Some(name), _) => {
            let help = suggest(name, "metrics", known());
            problems.error(name.span, format!("unknown metric `{}`", name.value), help);
            return None;
        }
        (None, Some(first)) => first,
        (None, None) => {
            problems.error(model.keys.span, "[model] needs a `metric`", "name what it predicts");
            return None;
        }
    };
    let tolerance = model.tolerance.map_or(0.1, |tolerance| tolerance.0);
    Some(Model { metric: metric.clone(), tolerance, pattern })
}

//! Durations of named events in Chrome's trace format, which XProf and the PyTorch profiler export.

mod spans;
mod stream;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use oneknob_format::error::fail;
use oneknob_format::records::{Format, MetricOrigin, WarningKind};
use oneknob_format::text::quote;

use super::Result;
use super::collect::{Collector, Column, check_count};
use super::log::Log;
use super::parser::{Parser, Stdout};
use spans::Edges;
use stream::Event;

pub struct ChromeTrace;

impl Parser for ChromeTrace {
    fn format(&self) -> Format {
        Format::ChromeTrace
    }

    fn read(&self, files: &[PathBuf], _: &Log, out: &mut Collector) -> Result<()> {
        read(files, out)
    }

    fn stdout(&self) -> Stdout {
        Stdout::JsonOrOwn
    }

    fn help_if_silent(&self) -> &'static str {
        "write the trace to $ONEKNOB_READINGS, or name it in `readings`"
    }

    fn is_of_harness(&self) -> bool {
        false
    }

    fn is_result(&self, file: &std::path::Path) -> bool {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        name.trim_end_matches(".gz").ends_with(".trace.json")
    }
}

/// How many names of events or tracks an error suggests.
const SUGGESTED: usize = 12;

/// A process and a thread, by id.
type Track = (String, String);

struct Span {
    name: String,
    /// Where it began.
    track: Track,
    /// It belongs to its process, and to no one thread.
    is_async: bool,
    microseconds: f64,
}

#[derive(Default)]
struct Trace {
    spans: Vec<Span>,
    edges: Edges,
    processes: BTreeMap<String, String>,
    /// PyTorch gives all processes one name, and tells `CPU` from `GPU 0` by these.
    labels: BTreeMap<String, String>,
    threads: BTreeMap<Track, String>,
    other_names: BTreeSet<String>,
}

pub fn read(files: &[PathBuf], out: &mut Collector) -> Result<()> {
    let picks = out.metrics.iter().filter_map(|(metric, declared)| match &declared.from {
        MetricOrigin::Event { name, track } => Some((metric, name.as_str(), track.as_deref())),
        _ => None,
    });
    let picks: Vec<_> = picks.collect();
    let wanted = picks.iter().map(|(_, name, _)| *name).collect();
    let traces = files.iter().map(|file| Trace::load(file, &wanted, out.strict));
    let traces = traces.collect::<Result<Vec<_>>>()?;
    let Some(first) = traces.first() else { return Ok(()) };
    if picks.is_empty() {
        fail!("no metric names an `event`"; help: "{}", first.suggest(""));
    }
    for (metric, name, track) in picks {
        let mut spans = traces.iter().flat_map(|trace| trace.pick(name, track)).peekable();
        if spans.peek().is_none() {
            let place = track.map(|track| format!(" on track {}", quote(track)));
            fail!(
                "the trace has no event {}{} with a duration", quote(name), place.unwrap_or_default();
                help: "{}", first.suggest(name)
            );
        }
        if out.strict {
            check_one_track(&traces, name, track, out)?;
        }
        let column = Column { main: true, ..Column::new(metric, "us") };
        spans.try_for_each(|span| out.add(None, column, span.microseconds))?;
    }
    Ok(())
}

/// A host's `step` and a device's are two things, and their pooled median is neither. Ids change from
/// file to file, so between files, and once `track` has chosen, tracks are told apart by their names.
fn check_one_track(
    traces: &[Trace],
    name: &str,
    on: Option<&str>,
    out: &mut Collector,
) -> Result<()> {
    let (mut named, mut most) = (BTreeSet::new(), 0);
    for trace in traces {
        let tracks = trace.pick(name, on).map(|span| (&span.track, span.is_async));
        let mut ids = BTreeSet::new();
        for (track, is_async) in tracks.collect::<BTreeSet<_>>() {
            let [process, label, thread] = trace.names(track);
            ids.insert((&track.0, (!is_async).then_some(&track.1)));
            named.insert(((process, label), (!is_async).then_some(thread)));
        }
        most = most.max(ids.len());
    }
    let processes: BTreeSet<_> = named.iter().map(|(process, _)| process).collect();
    let shown = || {
        let each = named.iter().map(|((_, label), thread)| match thread {
            Some(thread) => format!("{label}/{thread}"),
            None => (*label).to_owned(),
        });
        list(&each.collect())
    };
    match on {
        _ if named.len() == 1 && (most == 1 || on.is_some()) => {}
        Some(on) if processes.len() == 1 => out.caution(
            WarningKind::Harness,
            format!(
                "track {} has event {} on several threads, whose durations count together; \
             `PROCESS/THREAD` picks one",
                quote(on),
                quote(name)
            ),
        ),
        _ => fail!(
            "event {} is on more than one track: {}", quote(name), shown();
            help: "set the metric's `track` to one of them, or to the part before a `/`"
        ),
    }
    Ok(())
}

fn list(names: &BTreeSet<String>) -> String {
    names.iter().take(SUGGESTED).map(quote).collect::<Vec<_>>().join(", ")
}

impl Trace {
    fn load(file: &Path, wanted: &BTreeSet<&str>, strict: bool) -> Result<Trace> {
        let mut trace = Trace::default();
        stream::events(file, &mut |event| trace.take(event, wanted, strict))?;
        trace.spans.extend(std::mem::take(&mut trace.edges).join(strict)?);
        match trace.spans.iter().find(|span| span.microseconds < 0.0) {
            Some(span) => fail!("event {} has a negative duration", quote(&span.name)),
            None => Ok(trace),
        }
    }

    fn take(&mut self, event: Event, wanted: &BTreeSet<&str>, strict: bool) -> Result<()> {
        let is_wanted = wanted.contains(event.name.as_str());
        if matches!(&*event.ph, "X" | "B" | "b" | "S") && self.other_names.len() < SUGGESTED {
            self.other_names.insert(event.name.clone());
        }
        match (&*event.ph, &*event.name) {
            ("M", "process_name") => {
                drop(self.processes.insert(event.track().0, event.arg("name")))
            }
            ("M", "process_labels") => {
                drop(self.labels.insert(event.track().0, event.arg("labels")))
            }
            ("M", "thread_name") => drop(self.threads.insert(event.track(), event.arg("name"))),
            ("X", _) if is_wanted => {
                let (track, microseconds) = (event.track(), event.duration()?);
                self.spans.push(Span { name: event.name, track, is_async: false, microseconds });
            }
            _ => self.edges.take(event, is_wanted, strict)?,
        }
        check_count(self.spans.len() + self.edges.count / 2)
    }

    /// The process's name, its label, and the thread's name. Ids stand in for what is missing.
    fn names<'a>(&'a self, track: &'a Track) -> [&'a str; 3] {
        let process = self.processes.get(&track.0).unwrap_or(&track.0);
        let label = self.labels.get(&track.0).unwrap_or(process);
        [process, label, self.threads.get(track).unwrap_or(&track.1)]
    }

    fn is_on(&self, track: &Track, on: &str) -> bool {
        let names @ [process, label, thread] = self.names(track);
        let before_thread = on.strip_suffix(thread).and_then(|on| on.strip_suffix('/'));
        names.contains(&on) || before_thread.is_some_and(|on| on == process || on == label)
    }

    fn pick<'a>(&'a self, name: &'a str, on: Option<&'a str>) -> impl Iterator<Item = &'a Span> {
        let named = self.spans.iter().filter(move |span| span.name == name);
        named.filter(move |span| on.is_none_or(|on| self.is_on(&span.track, on)))
    }

    /// The tracks that an event is on, or else some events that there are.
    fn suggest(&self, name: &str) -> String {
        let tracks = self.pick(name, None).map(|span| self.names(&span.track));
        let tracks: BTreeSet<_> =
            tracks.map(|[_, label, thread]| format!("{label}/{thread}")).collect();
        match (tracks.is_empty(), self.other_names.is_empty()) {
            (false, _) => format!("it is on {}", list(&tracks)),
            (true, false) => format!("the first events in it are {}", list(&self.other_names)),
            (true, true) => "it has none at all; check what the profiler records".to_owned(),
        }
    }
}

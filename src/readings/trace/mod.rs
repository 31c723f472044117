//! Durations of named events in Chrome's trace format, which XProf and the PyTorch profiler export.

mod stream;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::collect::{Collector, Column, check_count};
use super::{Result, quote};
use crate::cohort::format::MetricOrigin;
use crate::error::error;
use stream::Event;

/// How many names of events or tracks an error suggests.
const SUGGESTED: usize = 12;

/// A process and a thread, by id.
type Track = (String, String);

struct Span {
    name: String,
    track: Track,
    microseconds: f64,
}

/// A `B` or `E` event, or their asynchronous `b` or `e`.
struct Edge {
    at: f64,
    begins: bool,
    /// The span that it begins, if that is wanted.
    wanted: Option<(String, Track)>,
}

#[derive(Default)]
struct Trace {
    spans: Vec<Span>,
    /// By what they nest within: a track, or for asynchronous events a process, a name and an id.
    edges: BTreeMap<(Track, String), Vec<Edge>>,
    edge_count: usize,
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
    let traces = files.iter().map(|file| Trace::load(file, &wanted)).collect::<Result<Vec<_>>>()?;
    let Some(first) = traces.first() else { return Ok(()) };
    if picks.is_empty() {
        return Err(error!("no metric names an `event`"; help: "{}", first.suggest("")));
    }
    for (metric, name, track) in picks {
        let mut spans = traces.iter().flat_map(|trace| trace.pick(name, track)).peekable();
        if spans.peek().is_none() {
            let place = track.map(|track| format!(" on track {}", quote(track)));
            return Err(error!(
                "the trace has no event {}{} with a duration",
                quote(name),
                place.unwrap_or_default();
                help: "{}",
                first.suggest(name)
            ));
        }
        let column = Column { main: true, ..Column::new(metric, "us") };
        spans.try_for_each(|span| out.add(None, column, span.microseconds))?;
    }
    Ok(())
}

impl Trace {
    fn load(file: &Path, wanted: &BTreeSet<&str>) -> Result<Trace> {
        let mut trace = Trace::default();
        stream::events(file, &mut |event| trace.take(event, wanted))?;
        trace.join_edges()?;
        match trace.spans.iter().find(|span| span.microseconds < 0.0) {
            Some(span) => Err(error!("event {} has a negative duration", quote(&span.name))),
            None => Ok(trace),
        }
    }

    fn take(&mut self, event: Event, wanted: &BTreeSet<&str>) -> Result<()> {
        let is_wanted = wanted.contains(event.name.as_str());
        if matches!(&*event.ph, "X" | "B" | "b") && self.other_names.len() < SUGGESTED {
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
                self.spans.push(Span { name: event.name, track, microseconds });
            }
            // An `E` need not have a name, so every `B` takes part in the nesting.
            ("B" | "E", _) => self.edge((event.track(), String::new()), event, is_wanted)?,
            ("b" | "e", name) if is_wanted => {
                let within = ((event.track().0, String::new()), format!("{name} {}", event.id));
                self.edge(within, event, true)?;
            }
            _ => {}
        }
        check_count(self.spans.len() + self.edge_count / 2)
    }

    fn edge(&mut self, within: (Track, String), event: Event, is_wanted: bool) -> Result<()> {
        let (at, begins, track) = (event.time()?, matches!(&*event.ph, "B" | "b"), event.track());
        let wanted = (begins && is_wanted).then_some((event.name, track));
        self.edges.entry(within).or_default().push(Edge { at, begins, wanted });
        self.edge_count += 1;
        Ok(())
    }

    /// An end with no beginning is from before tracing started, and is ignored.
    fn join_edges(&mut self) -> Result<()> {
        for mut edges in std::mem::take(&mut self.edges).into_values() {
            edges.sort_by(|a, b| a.at.total_cmp(&b.at));
            let mut open = Vec::new();
            for edge in edges {
                if edge.begins {
                    open.push(edge);
                } else if let Some(Edge { at, wanted: Some((name, track)), .. }) = open.pop() {
                    self.spans.push(Span { name, track, microseconds: edge.at - at });
                }
            }
            if let Some((name, _)) = open.into_iter().find_map(|edge| edge.wanted) {
                return Err(error!(
                    "event {} begins and never ends",
                    quote(name);
                    help: "wait for it before stopping the trace"
                ));
            }
        }
        Ok(())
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
        let list = |names: &BTreeSet<String>| {
            names.iter().take(SUGGESTED).map(quote).collect::<Vec<_>>().join(", ")
        };
        match (tracks.is_empty(), self.other_names.is_empty()) {
            (false, _) => format!("it is on {}", list(&tracks)),
            (true, false) => format!("the first events in it are {}", list(&self.other_names)),
            (true, true) => "it has none at all; check what the profiler records".to_owned(),
        }
    }
}

//! Pairing the events that begin and end a span.

use std::collections::BTreeMap;

use oneknob_format::error::fail;
use oneknob_format::text::quote;

use super::super::Result;
use super::stream::Event;
use super::{Span, Track};

/// What a span's beginning and its end have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Nest {
    /// `B` and `E` nest on their thread, whatever their names.
    Thread(Track),
    /// Asynchronous events share a name, a category, a scope and an id. A local id holds within one
    /// process, and any other across them all.
    Async { name: String, category: String, scope: String, id: String, process: Option<String> },
}

struct Edge {
    at: f64,
    begins: bool,
    /// The event's name and track, if that name is wanted.
    wanted: Option<Box<(String, Track)>>,
}

#[derive(Default)]
pub struct Edges {
    nests: BTreeMap<Nest, Vec<Edge>>,
    pub count: usize,
}

impl Edges {
    /// Keeps the event if it begins or ends a span that matters.
    pub fn take(&mut self, event: Event, is_wanted: bool, strict: bool) -> Result<()> {
        let nest = match &*event.ph {
            // An `E` need not have a name, so every `B` takes part in the nesting.
            "B" | "E" => Nest::Thread(event.track()),
            // `S` and `F` are the older form.
            "b" | "e" | "S" | "F" if is_wanted && strict => {
                let ((id, is_local), (category, scope)) = (event.id(), event.category_and_scope());
                let process = is_local.then(|| event.track().0);
                Nest::Async { name: event.name.clone(), category, scope, id, process }
            }
            // The first rules knew only `id`, and took it to be local.
            "b" | "e" if is_wanted => {
                let (name, process) = (event.name.clone(), Some(event.track().0));
                let (category, scope) = Default::default();
                Nest::Async { name, category, scope, id: event.id.to_string(), process }
            }
            _ => return Ok(()),
        };
        let (at, begins, track) = (event.time()?, "BbS".contains(&event.ph), event.track());
        let wanted = is_wanted.then(|| Box::new((event.name, track)));
        self.nests.entry(nest).or_default().push(Edge { at, begins, wanted });
        self.count += 1;
        Ok(())
    }

    /// An end with no beginning is from before tracing started, and is ignored.
    pub fn join(self, strict: bool) -> Result<Vec<Span>> {
        let mut spans = Vec::new();
        for (nest, mut edges) in self.nests {
            let is_async = matches!(nest, Nest::Async { .. });
            edges.sort_by(|a, b| a.at.total_cmp(&b.at));
            let mut open = Open::default();
            for edge in edges {
                if edge.begins {
                    open.push(edge, is_async);
                    continue;
                }
                let Some(begin) = open.pop(&edge, is_async) else { continue };
                if let Some(end) = edge.name().filter(|end| strict && Some(*end) != begin.name()) {
                    fail!(
                        "event {} ends while another that began after it is open", quote(end);
                        help: "`B` and `E` must nest on a thread; write spans that overlap as `b` and `e`"
                    );
                }
                if let Some((name, track)) = begin.wanted.map(|wanted| *wanted) {
                    spans.push(Span { name, track, is_async, microseconds: edge.at - begin.at });
                }
            }
            if let Some(name) = open.0.values().flatten().find_map(Edge::name) {
                fail!(
                    "event {} begins and never ends", quote(name);
                    help: "wait for it before stopping the trace"
                );
            }
        }
        Ok(spans)
    }
}

impl Edge {
    fn name(&self) -> Option<&str> {
        self.wanted.as_ref().map(|wanted| wanted.0.as_str())
    }

    fn process(&self, is_async: bool) -> &str {
        self.wanted.as_ref().filter(|_| is_async).map_or("", |wanted| &wanted.1.0)
    }
}

/// The spans of a nest that have begun, by process. Programs that count their ids from 0 use the same
/// ones in every process, so an end belongs to its own process wherever that has a span open.
#[derive(Default)]
struct Open(BTreeMap<String, Vec<Edge>>);

impl Open {
    fn push(&mut self, begin: Edge, is_async: bool) {
        self.0.entry(begin.process(is_async).to_owned()).or_default().push(begin);
    }

    fn pop(&mut self, end: &Edge, is_async: bool) -> Option<Edge> {
        let own = self.0.remove_entry(end.process(is_async));
        let (process, mut begins) = own.or_else(|| self.0.pop_first())?;
        let begin = begins.pop();
        if !begins.is_empty() {
            self.0.insert(process, begins);
        }
        begin
    }
}

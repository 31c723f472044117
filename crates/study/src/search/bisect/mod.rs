//! The search for the commits that changed a metric.

mod graph;
#[cfg(test)]
mod tests;

pub use graph::Graph;

use std::collections::HashSet;
use std::ops::RangeInclusive;

use oneknob_format::records::{
    Better, Bisection, Culprit, Link, Outcome, Probe, Purpose, Reason, Stretch, Verdict,
};

use super::study::Pace;
use super::{HARDER, Next};
use graph::Node;

/// A change that is shown to lie in so many stretches, none of which stands out, is a drift.
const DRIFT_STRETCHES: usize = 8;

#[derive(Debug)]
pub struct Request {
    pub purpose: Purpose,
    /// Oldest first.
    pub commits: Vec<String>,
    pub pace: Pace,
    /// The commits under suspicion.
    pub suspects: usize,
    /// About how many probes are left, this one included.
    pub probes_left: u32,
}

#[derive(Debug)]
pub struct Ending {
    pub outcome: Outcome,
    pub culprits: Vec<Culprit>,
    pub stretches: Vec<Stretch>,
}

/// `None` if the record's ends are not joined by its commits, or its probes are of another search.
pub fn next(search: &Bisection) -> Option<Next<Request, Ending>> {
    let graph = Graph::of(&search.commits);
    let line = graph.line(&search.good, &search.bad)?;
    let (unusable, open) = (HashSet::new(), vec![line.len() - 1]);
    let mut walk = Walk { search, graph, asked: 0, confirmations: 0, effort: 1, unusable, open };
    match walk.whole(&line) {
        Ok(ending) => Some(Next::End(ending)),
        Err(Halt::Needs(request)) => Some(Next::Probe(request)),
        Err(Halt::Astray) => None,
    }
}

enum Halt {
    Needs(Request),
    Astray,
}

type Asked<T> = Result<T, Halt>;

/// Places on a line, the first of which is the last commit before the stretch.
type Span = RangeInclusive<usize>;

/// A stretch whose ends were shown to differ.
struct Piece {
    span: Span,
    link: Link,
}

#[derive(Default)]
struct Found {
    culprits: Vec<Culprit>,
    stretches: Vec<Stretch>,
}

/// The search of one line of descent.
struct Hunt<'l> {
    line: &'l [Node],
    open: Vec<Piece>,
    /// Every stretch that has been open.
    searched: HashSet<Span>,
    /// What the stretches that need no more probes came to.
    closed: Vec<(Span, Found)>,
}

impl Hunt<'_> {
    fn reopen(&mut self, span: Span, link: Link) {
        self.searched.insert(span.clone());
        self.open.push(Piece { span, link });
    }
}

struct Walk<'a> {
    search: &'a Bisection,
    graph: Graph<'a>,
    asked: usize,
    confirmations: u32,
    /// What the ends needed, which is where every other probe starts.
    effort: u32,
    unusable: HashSet<Node>,
    /// The lengths of the stretches that are left.
    open: Vec<usize>,
}

impl<'a> Walk<'a> {
    fn whole(&mut self, line: &[Node]) -> Asked<Ending> {
        let ends = [line[0], line[line.len() - 1]];
        let mut probe = self.ask(Purpose::Ends, &ends, None, 1)?;
        if probe.links.iter().any(|link| link.verdict == Verdict::Inconclusive) {
            self.effort = HARDER;
            probe = self.ask(Purpose::Ends, &ends, None, HARDER)?;
        }
        let Found { culprits, mut stretches } = match probe.links.first() {
            Some(link) if link.is_change() => self.explain(line, *link)?,
            _ => Found::default(),
        };
        let outcome = match probe.links.first().map(|link| link.verdict) {
            Some(Verdict::Equivalent | Verdict::Untouched) => Outcome::NoChange,
            _ if culprits.is_empty() => Outcome::Undecided,
            _ => Outcome::Found,
        };
        if outcome == Outcome::Undecided && stretches.is_empty() {
            let reason = if probe.links.is_empty() { Reason::Unusable } else { Reason::Noise };
            stretches.push(self.stretch(line, reason));
        }
        Ok(Ending { outcome, culprits, stretches })
    }

    /// The recorded answer, or else the question. `margin` replaces the study's.
    fn ask(
        &mut self,
        purpose: Purpose,
        nodes: &[Node],
        margin: Option<f64>,
        effort: u32,
    ) -> Asked<&'a Probe> {
        let (study, commits) = (&self.search.study, self.graph.ids(nodes));
        self.confirmations += u32::from(purpose == Purpose::Confirm);
        if let Some(probe) = self.search.probes.get(self.asked) {
            self.asked += 1;
            let is_whole = [0, commits.len() - 1].contains(&probe.links.len());
            let fits = probe.purpose == purpose && probe.commits == commits && is_whole;
            return fits.then_some(probe).ok_or(Halt::Astray);
        }
        let k = f64::from(self.confirmations);
        let share = match purpose {
            // They may be timed twice.
            Purpose::Ends => 0.5,
            // However many suspects are tried, these shares sum to less than a half.
            Purpose::Confirm => 0.5 / (k * (k + 1.0)),
            Purpose::Split | Purpose::Branch | Purpose::Rest => 1.0,
        };
        let margin = margin.unwrap_or(0.0).max(study.margin);
        let pace = Pace { alpha: (1.0 - study.confidence) * share, margin, effort };
        let halvings = self.open.iter().map(|length| length.next_power_of_two().ilog2() + 1);
        let probes_left = halvings.sum::<u32>() + 1 + u32::from(purpose == Purpose::Ends);
        let suspects = self.open.iter().sum();
        Err(Halt::Needs(Request { purpose, commits, pace, suspects, probes_left }))
    }

    /// Asks once more, and harder, unless the first probe `settles` the question.
    fn insist(
        &mut self,
        (purpose, nodes): (Purpose, &[Node]),
        margin: Option<f64>,
        settles: impl Fn(&Probe) -> bool,
    ) -> Asked<&'a Probe> {
        let probe = self.ask(purpose, nodes, margin, self.effort)?;
        if settles(probe) { Ok(probe) } else { self.ask(purpose, nodes, None, HARDER) }
    }

    /// The log of a link's ratio, above 0 for a loss. A change to or from 0 counts as large.
    fn loss(&self, link: &Link) -> f64 {
        let more_is_better = self.search.followed().is_some_and(|it| it.better == Better::Higher);
        match (link.estimate, link.verdict) {
            (Some(ratio), _) => libm::log(ratio) * if more_is_better { -1.0 } else { 1.0 },
            (None, Verdict::Worse) => 1.0,
            (None, Verdict::Better) => -1.0,
            (None, _) => 0.0,
        }
    }

    fn stretch(&self, line: &[Node], reason: Reason) -> Stretch {
        let after = self.graph.commit(line[0]).commit.clone();
        Stretch { reason, after, commits: self.graph.ids(&line[1..]) }
    }

    fn give_up(&self, hunt: &mut Hunt, span: Span, reason: Reason) {
        let stretches = vec![self.stretch(&hunt.line[span.clone()], reason)];
        hunt.closed.push((span, Found { stretches, ..Found::default() }));
    }

    /// Finds what makes the ends of a line differ as `link` says.
    fn explain(&mut self, line: &[Node], link: Link) -> Asked<Found> {
        let (open, searched, closed) = Default::default();
        let mut hunt = Hunt { line, open, searched, closed };
        hunt.reopen(0..=line.len() - 1, link);
        while !hunt.open.is_empty() {
            // A step keeps its size while a drift is halved, so the largest first finds every step.
            hunt.open.sort_by(|a, b| self.loss(&a.link).abs().total_cmp(&self.loss(&b.link).abs()));
            self.open = hunt.open.iter().map(|it| it.span.end() - it.span.start()).collect();
            let piece = hunt.open.pop().expect("one is open");
            let is_alike = |other: &mut Piece| other.link.verdict == piece.link.verdict;
            let mut alike = Vec::from_iter(hunt.open.extract_if(.., is_alike));
            let others: f64 = alike.iter().map(|other| self.loss(&other.link)).sum();
            if alike.len() + 1 >= DRIFT_STRETCHES && others / self.loss(&piece.link) > 3.0 {
                for Piece { span, .. } in alike.into_iter().chain([piece]) {
                    self.give_up(&mut hunt, span, Reason::Drift);
                }
            } else {
                hunt.open.append(&mut alike);
                match self.middle(line, &piece.span) {
                    Some(middle) => self.split(&mut hunt, piece, middle)?,
                    None => self.confirm(&mut hunt, piece)?,
                }
            }
            if hunt.open.is_empty() {
                self.open.clear();
                self.check_rest(&mut hunt)?;
            }
        }
        Ok(in_order(hunt.closed))
    }

    /// The middle of the longest run of commits inside a stretch that may be usable.
    fn middle(&self, line: &[Node], span: &Span) -> Option<usize> {
        let inside = Vec::from_iter(span.start() + 1..*span.end());
        let runs = inside.split(|place| self.unusable.contains(&line[*place]));
        let longest = runs.max_by_key(|run| run.len())?;
        longest.get(longest.len() / 2).copied()
    }

    fn split(&mut self, hunt: &mut Hunt, piece: Piece, middle: usize) -> Asked<()> {
        let (low, high) = piece.span.clone().into_inner();
        let nodes = [low, middle, high].map(|place| hunt.line[place]);
        let (change, id) = (self.loss(&piece.link), self.graph.ids(&nodes[1..2]));
        // With this margin a half is settled as soon as it cannot hold the whole change.
        let margin = piece.link.estimate.map(|_| libm::expm1(change.abs() * 2.0 / 3.0).min(0.25));
        let has_change = |probe: &Probe| probe.links.iter().any(Link::is_change);
        let is_untouched = |link: &Link| link.verdict == Verdict::Untouched;
        let settles =
            |it: &Probe| it.unusable == id || has_change(it) || it.links.iter().any(is_untouched);
        let probe = self.insist((Purpose::Split, &nodes), margin, settles)?;
        let halves = [low..=middle, middle..=high].into_iter().zip(&probe.links);
        if probe.unusable == id {
            self.unusable.insert(nodes[1]);
            hunt.open.push(piece);
        } else if probe.links.iter().any(is_untouched) {
            // The whole change lies in the other half, which therefore was not timed.
            let others = halves.filter(|(_, link)| !is_untouched(link));
            others.for_each(|(span, _)| hunt.reopen(span, piece.link));
        } else if has_change(probe) {
            halves.filter(|it| it.1.is_change()).for_each(|(span, link)| hunt.reopen(span, *link));
        } else if let [first, second] = &probe.links[..] {
            let shares = [first, second].map(|link| self.loss(link) / change);
            let seen = shares[0] + shares[1];
            // With less than half of it seen again, the change was chance.
            if seen >= 0.5 {
                let is_spread = shares.iter().all(|share| *share >= seen / 4.0);
                self.give_up(
                    hunt,
                    piece.span,
                    if is_spread { Reason::Drift } else { Reason::Noise },
                );
            }
        } else {
            self.give_up(hunt, piece.span, Reason::Noise);
        }
        Ok(())
    }

    /// Times the ends of a stretch that cannot be cut, with samples and layouts of their own.
    fn confirm(&mut self, hunt: &mut Hunt, Piece { span, link: suspected }: Piece) -> Asked<()> {
        let [parent, suspect] = [span.start(), span.end()].map(|place| hunt.line[*place]);
        let probe = self.insist((Purpose::Confirm, &[parent, suspect]), None, has_verdict)?;
        match probe.links.first() {
            Some(link) if link.is_no_change() => {}
            Some(link) if link.verdict == suspected.verdict && span.end() - span.start() == 1 => {
                let commit = self.graph.commit(suspect);
                let culprit = Culprit {
                    commit: commit.commit.clone(),
                    subject: commit.subject.clone(),
                    parent: self.graph.commit(parent).commit.clone(),
                    estimate: link.estimate,
                    interval: link.interval,
                    verdict: link.verdict,
                    probe: probe.path.clone(),
                    merge: None,
                };
                let branches = self.graph.branches(parent, suspect);
                hunt.closed.push((span, self.go_into(culprit, link, &branches)?));
            }
            Some(link) if link.verdict == suspected.verdict => {
                self.give_up(hunt, span, Reason::Unusable);
            }
            _ => self.give_up(hunt, span, Reason::Noise),
        }
        Ok(())
    }

    /// A merge stays the culprit unless its branches account for its change.
    fn go_into(&mut self, merge: Culprit, change: &Link, branches: &[Vec<Node>]) -> Asked<Found> {
        let mut found = Found::default();
        for line in branches {
            self.open = vec![line.len() - 1];
            let ends = [line[0], line[line.len() - 1]];
            let settles = |probe: &Probe| has_verdict(probe) || !probe.unusable.is_empty();
            let probe = self.insist((Purpose::Branch, &ends), None, settles)?;
            if let Some(link) = probe.links.first().filter(|it| it.verdict == change.verdict) {
                let Found { culprits, stretches } = self.explain(line, *link)?;
                found.culprits.extend(culprits);
                found.stretches.extend(stretches);
            }
        }
        let mut share = 0.0;
        for Culprit { estimate, interval, verdict, merge: by, .. } in &mut found.culprits {
            let link = Link { estimate: *estimate, interval: *interval, verdict: *verdict };
            share += self.loss(&link) / self.loss(change);
            by.get_or_insert_with(|| merge.commit.clone());
        }
        if share < 0.5 && found.stretches.iter().all(|it| it.reason != Reason::Unusable) {
            found.culprits.push(merge);
        }
        Ok(found)
    }

    /// Times the gaps between all that is closed, which doubts every earlier answer at once.
    fn check_rest(&mut self, hunt: &mut Hunt) -> Asked<()> {
        let bounds = hunt.closed.iter().flat_map(|(span, _)| [*span.start(), *span.end()]);
        let mut places = Vec::from_iter(bounds.chain([0, hunt.line.len() - 1]));
        places.sort();
        places.dedup();
        let spans = Vec::from_iter(places.windows(2).map(|pair| pair[0]..=pair[1]));
        if spans.iter().all(|span| hunt.searched.contains(span)) {
            return Ok(());
        }
        let nodes = Vec::from_iter(places.iter().map(|place| hunt.line[*place]));
        let probe = self.ask(Purpose::Rest, &nodes, None, self.effort)?;
        for (span, link) in spans.into_iter().zip(&probe.links) {
            if link.is_change() && !hunt.searched.contains(&span) {
                hunt.reopen(span, *link);
            }
        }
        Ok(())
    }
}

fn has_verdict(probe: &Probe) -> bool {
    probe.links.iter().any(|link| link.verdict != Verdict::Inconclusive)
}

/// Oldest first, with drifts that touch made one.
fn in_order(mut closed: Vec<(Span, Found)>) -> Found {
    closed.sort_by_key(|(span, _)| *span.start());
    let mut all = Found::default();
    for (_, found) in closed {
        all.culprits.extend(found.culprits);
        all.stretches.extend(found.stretches);
    }
    all.stretches.dedup_by(|later, earlier| {
        let joins = [earlier.reason, later.reason] == [Reason::Drift; 2]
            && earlier.commits.last() == Some(&later.after);
        earlier.commits.extend(later.commits.iter().filter(|_| joins).cloned());
        joins
    });
    all
}

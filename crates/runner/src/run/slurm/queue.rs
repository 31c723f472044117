//! Keeping a bounded number of our jobs in Slurm's queue, and noticing when each is over.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::fs::File;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow};
use oneknob_format::error::{Interrupted, error};
use oneknob_format::text::count;

use super::batch::{Batch, END, Extent, Item, Kind, await_file, patience, read_json};
use super::client::{self, ARGS_VARIABLE, Listing, Row};
use crate::capture::label;
use crate::exec::study::Study;
use crate::sys::signals;

/// Slurm's default `MaxArraySize` is 1,001.
const LARGEST_ARRAY: usize = 1000;
/// How often a step or a case may be cut off before the run stops.
const TRIES: u32 = 3;
/// The pause between two calls of `squeue` grows with the time since the last submission.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// Long enough for a controller to restart.
const LONGEST_SILENCE: Duration = Duration::from_secs(600);

pub struct Job {
    pub batch: Rc<Batch>,
    pub number: usize,
    /// It came to write its `end.json`, and all that this vouches for has arrived.
    pub is_whole: bool,
    /// What Slurm last said of it.
    row: Option<Row>,
    was_refused: bool,
    /// Since when Slurm has been done with it.
    ended: Option<Instant>,
}

impl Job {
    pub fn items(&self) -> &[Item] {
        &self.batch.order.shares[self.number]
    }

    /// "job 12_3 on node n1".
    pub fn label(&self) -> String {
        match &self.row {
            Some(row) if row.node.is_empty() => format!("job {}_{}", row.id, self.number),
            Some(row) => format!("job {}_{} on node {}", row.id, self.number, row.node),
            None => format!("job {} of {}", self.number, self.batch.name),
        }
    }

    /// Why it left work undone.
    pub fn fate(&self) -> String {
        let what = match &self.row {
            Some(row) if row.was_requeued => "was requeued".to_owned(),
            Some(row) if row.state == "CANCELLED" => "was cancelled".to_owned(),
            Some(row) if row.state == "TIMEOUT" => "reached its time limit".to_owned(),
            Some(row) if row.has_ended() => format!("ended as {}", row.state),
            _ => "was lost".to_owned(),
        };
        format!("{} {what}", self.label())
    }

    /// The end of what it printed.
    pub fn log(&self) -> String {
        const LINES: usize = 200;
        let bytes = std::fs::read(self.batch.log(self.number)).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<&str> = text.lines().collect();
        lines[lines.len().saturating_sub(LINES)..].join("\n")
    }

    /// Once the cohort's records hold all of it, a resume need not look at it again.
    pub fn mark_merged(&self) -> Result<()> {
        let mark = self.batch.merged_mark(self.number);
        File::create(&mark).map(drop).with_context(|| format!("cannot create {}", mark.display()))
    }

    /// Whether no more of its files will show up. Slurm is done with it.
    fn has_settled(&mut self) -> Result<bool> {
        let dir = self.batch.job_dir(self.number);
        if let Some(extent) = read_json::<Extent>(&dir.join(END)) {
            await_file(&dir, || extent.has_arrived(&dir).then_some(()))?;
            self.is_whole = true;
        }
        let never_ran = match &self.row {
            Some(row) => row.has_ended() && row.node.is_empty() && !row.was_requeued,
            None => self.was_refused,
        };
        let waited = self.ended.get_or_insert_with(Instant::now).elapsed();
        Ok(self.is_whole || never_ran || waited >= patience()?)
    }
}

pub struct Queue<'a> {
    study: &'a Study,
    most_jobs: usize,
    backlog: BTreeMap<Kind, Vec<Item>>,
    live: Vec<Job>,
    over: VecDeque<Job>,
    /// How often each step or case has been cut off.
    strikes: HashMap<usize, u32>,
    is_halted: bool,
    /// What is returned when the last job is over.
    trouble: Option<Error>,
    submitted: Instant,
    answered: Instant,
    summary: String,
}

impl<'a> Queue<'a> {
    pub fn new(study: &'a Study, most_jobs: usize) -> Queue<'a> {
        Queue {
            study,
            most_jobs,
            backlog: BTreeMap::new(),
            live: Vec::new(),
            over: VecDeque::new(),
            strikes: HashMap::new(),
            is_halted: false,
            trouble: None,
            submitted: Instant::now(),
            answered: Instant::now(),
            summary: String::new(),
        }
    }

    pub fn add(&mut self, kind: Kind, item: Item) {
        self.backlog.entry(kind).or_default().push(item);
    }

    /// Follows the jobs of a batch that have not been merged, and returns how many those are.
    pub fn follow(&mut self, batch: Batch, was_refused: bool) -> usize {
        let (batch, before) = (Rc::new(batch), self.live.len());
        let numbers = 0..batch.order.shares.len();
        for number in numbers.filter(|number| !batch.merged_mark(*number).exists()) {
            let batch = batch.clone();
            self.live.push(Job {
                batch,
                number,
                is_whole: false,
                row: None,
                was_refused,
                ended: None,
            });
        }
        self.live.len() - before
    }

    /// Submits what there is room for, and waits for a job to be over. `None` when all are.
    pub fn next(&mut self) -> Result<Option<Job>> {
        while self.over.is_empty() {
            signals::check()?;
            self.submit()?;
            if self.live.is_empty() {
                return self.trouble.take().map_or(Ok(None), Err);
            }
            let pause = (self.submitted.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            let paused = Instant::now();
            while paused.elapsed() < pause {
                std::thread::sleep(Duration::from_millis(50));
                signals::check()?;
            }
            self.poll()?;
        }
        Ok(self.over.pop_front())
    }

    /// From now on no job starts. Those that are running go on, unless the run is void.
    pub fn halt(&mut self) {
        if !std::mem::replace(&mut self.is_halted, true) {
            self.cancel(self.study.ledger.failures().is_empty());
        }
    }

    fn halt_for(&mut self, trouble: impl Into<Error>) {
        let trouble = trouble.into();
        self.trouble.get_or_insert(trouble);
        self.halt();
    }

    /// Hands out again what a job left undone, unless that would be in vain.
    pub fn retry(&mut self, job: &Job, left: Vec<Item>) {
        let (plan, kind) = (&self.study.plan, job.batch.order.kind);
        let Some(first) = left.first().filter(|_| !self.is_halted) else { return };
        let name = match kind.is_steps() {
            true => label(&plan.tasks[first.index]),
            false => format!("case {}", plan.cases[first.index].id),
        };
        let fate = job.fate();
        if job.row.as_ref().is_none_or(|row| row.state != "TIMEOUT") {
            let strikes = self.strikes.entry(first.index).or_default();
            *strikes += 1;
            if *strikes >= TRIES {
                let said = match job.log() {
                    log if log.is_empty() => {
                        "it left no log; every node must see the cohort at the same path".to_owned()
                    }
                    log => format!("its log says:\n{log}"),
                };
                return self.halt_for(anyhow!(
                    "{name} was cut off {TRIES} times; at last {fate}, and {said}"
                ));
            }
        } else if left.len() == job.items().len() {
            return self.halt_for(error!(
                "{fate} before {name} was done";
                help: "raise `time_limit` in [slurm], or for this cohort set \
                 {ARGS_VARIABLE}=--time=MINUTES"
            ));
        }
        self.study.progress.note(&format!("{fate}, so {name} starts again"));
        left.into_iter().for_each(|item| self.add(kind, item));
    }

    /// The more there is to do, the more each job gets, so that the controller's load is bounded.
    fn submit(&mut self) -> Result<()> {
        for kind in self.backlog.keys().copied().collect::<Vec<_>>() {
            loop {
                let room = self.most_jobs.saturating_sub(self.live.len()).min(LARGEST_ARRAY);
                let items = self.backlog.entry(kind).or_default();
                if self.is_halted || room == 0 || items.is_empty() {
                    break;
                }
                let share = items.len().div_ceil(self.most_jobs);
                let taken: Vec<Item> = items.drain(..items.len().min(room * share)).collect();
                let shares = taken.chunks(share).map(<[Item]>::to_vec).collect();
                let batch = Batch::create(&self.study.cohort, kind, shares)?;
                let refusal = client::submit(self.study, &batch).err();
                // An sbatch that gave up on a slow controller may have got through all the same.
                self.follow(batch, refusal.is_some());
                (self.submitted, self.answered) = (Instant::now(), Instant::now());
                if let Some(refusal) = refusal {
                    self.halt_for(error!(
                        "Slurm refused the jobs: {refusal:#}";
                        help: "correct [slurm] in the manifest, or for this cohort put other \
                         sbatch arguments in {ARGS_VARIABLE}; lower --jobs if you may only \
                         queue a few"
                    ));
                }
            }
        }
        Ok(())
    }

    fn names(&self) -> Vec<&str> {
        let names: BTreeSet<&str> = self.live.iter().map(|job| &*job.batch.name).collect();
        names.into_iter().collect()
    }

    fn poll(&mut self) -> Result<()> {
        let listing = match Listing::of(&self.names()) {
            Ok(listing) => listing,
            Err(error) if self.trouble.is_none() && self.answered.elapsed() < LONGEST_SILENCE => {
                self.tell(format!("waiting for squeue to answer: {error:#}"));
                return Ok(());
            }
            Err(error) => {
                return Err(self.trouble.take().unwrap_or(error.context("squeue does not answer")));
            }
        };
        self.answered = Instant::now();
        let (mut requeued, mut states) = (Vec::new(), BTreeMap::<String, usize>::new());
        let (mut too_long, mut is_over) = (None, Vec::new());
        for job in &mut self.live {
            let row = listing.row(&job.batch.name, job.number);
            match row {
                Some(row) => job.row = Some(row.clone()),
                None => job.row.iter_mut().for_each(Row::conclude),
            }
            let active = row.filter(|row| !row.has_ended());
            let has_settled = active.is_none() && job.has_settled()?;
            is_over.push(has_settled);
            let state = match active {
                Some(row) if row.state == "PENDING" && row.reason != "None" => {
                    format!("pending ({})", row.reason)
                }
                Some(row) => row.state.to_lowercase(),
                None if has_settled => "ended".to_owned(),
                None => "gone, whose files may yet show up".to_owned(),
            };
            *states.entry(state).or_default() += 1;
            let Some(row) = active else { continue };
            // Started again, it would do nothing, so it need not wait for its turn.
            if row.was_requeued {
                requeued.push(format!("{}_{}", row.id, job.number));
            }
            if row.reason == "PartitionTimeLimit" || row.reason.contains("MaxWallDurationPerJob") {
                too_long = Some(&row.reason);
            }
        }
        let mut is_over = is_over.into_iter();
        self.over.extend(self.live.extract_if(.., |_| is_over.next() == Some(true)));
        let states = states.iter().map(|(state, jobs)| format!("{} {state}", count(*jobs, "job")));
        self.tell(states.collect::<Vec<_>>().join(", "));
        if !requeued.is_empty() {
            // If this fails, the next poll tries again.
            let _ = client::cancel_jobs(&requeued);
        }
        if let Some(reason) = too_long.filter(|_| !self.is_halted) {
            self.halt_for(error!(
                "the jobs ask for more time than Slurm allows ({reason}), and would never start";
                help: "lower `time_limit` in [slurm], or for this cohort set \
                 {ARGS_VARIABLE}=--time=MINUTES"
            ));
        }
        Ok(())
    }

    fn tell(&mut self, summary: String) {
        if summary != self.summary {
            self.study.progress.working_on(|| summary.clone());
            self.summary = summary;
        }
    }

    fn cancel(&self, only_pending: bool) {
        for name in self.names() {
            if let Err(error) = client::cancel_batch(name, only_pending) {
                self.study.progress.note(
                    &error!(
                        "some jobs may still be in the queue: {error:#}";
                        help: "cancel them with `scancel --name={name}`"
                    )
                    .rendered(),
                );
            }
        }
    }
}

impl Drop for Queue<'_> {
    /// Only a user's request to stop cancels the jobs. They outlast a dropped connection.
    fn drop(&mut self) {
        match signals::check() {
            Err(Interrupted(signal)) if signal != libc::SIGHUP => self.cancel(false),
            _ if self.live.iter().all(|job| job.was_refused) => {}
            _ => self.study.progress.note("the jobs go on, and `resume` will pick them up"),
        }
    }
}

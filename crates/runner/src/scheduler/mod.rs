//! Runs a graph of tasks on several threads, each once all that it needs has been committed.

use std::collections::{HashMap, VecDeque};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use oneknob_format::records::{Task, TaskId, Work};
use petgraph::Direction;
use petgraph::graph::{DiGraph, NodeIndex};

/// While tasks are queued, results are committed at most this often. A commit waits for the disk,
/// and takes little longer for a hundred results than for one.
const COMMIT_INTERVAL: Duration = Duration::from_millis(50);

/// Tasks that are still to run, and which of them can.
pub struct Graph<'a> {
    graph: DiGraph<&'a Task, ()>,
    nodes: HashMap<&'a TaskId, NodeIndex>,
    /// For each task, how many of its needs have not succeeded yet.
    waiting: Vec<usize>,
}

impl<'a> Graph<'a> {
    /// Every need of these tasks is either among them or already done.
    pub fn new(tasks: &[&'a Task]) -> Graph<'a> {
        let mut graph = DiGraph::new();
        let nodes: HashMap<&TaskId, NodeIndex> =
            tasks.iter().map(|task| (&task.id, graph.add_node(*task))).collect();
        for task in tasks {
            for need in task.needs.iter().filter_map(|need| nodes.get(need)) {
                graph.add_edge(*need, nodes[&task.id], ());
            }
        }
        let needs = |node| graph.neighbors_directed(node, Direction::Incoming).count();
        let waiting = graph.node_indices().map(needs).collect();
        Graph { graph, nodes, waiting }
    }

    /// The tasks that can run at the start.
    pub fn roots(&self) -> Vec<&'a Task> {
        let free = self.graph.node_indices().filter(|node| self.waiting[node.index()] == 0);
        free.map(|node| self.graph[node]).collect()
    }

    /// Notes that a task has succeeded, and returns those that can now run.
    pub fn release(&mut self, id: &TaskId) -> Vec<&'a Task> {
        let mut freed = Vec::new();
        for node in self.nodes.get(id).into_iter().flat_map(|node| self.graph.neighbors(*node)) {
            self.waiting[node.index()] -= 1;
            if self.waiting[node.index()] == 0 {
                freed.push(self.graph[node]);
            }
        }
        // Neighbours come newest first.
        freed.reverse();
        freed
    }
}

/// What to do with each task.
pub trait Job: Sync {
    /// What one thread keeps from task to task.
    type Worker: Default;
    type Outcome: Send;

    /// An error is the runner's own trouble, and stops everything. A task that fails is an outcome.
    fn run(&self, worker: &mut Self::Worker, task: &Task) -> Result<Self::Outcome>;

    fn succeeded(outcome: &Self::Outcome) -> bool;

    /// Makes outcomes last. Nothing that needs them starts before this returns.
    fn commit(&self, outcomes: Vec<Self::Outcome>) -> Result<()>;
}

/// Runs what can be run. After a failure nothing more starts, unless `keep_going`; whatever happens,
/// tasks that finish are committed.
pub fn run<J: Job>(mut graph: Graph, jobs: usize, keep_going: bool, job: &J) -> Result<()> {
    let queue = Queue::default();
    let (sender, receiver) = mpsc::channel();
    thread::scope(|scope| {
        for _ in 0..jobs.min(graph.waiting.len()) {
            let (queue, sender) = (&queue, sender.clone());
            scope.spawn(move || {
                let _close = CloseOnDrop(queue);
                let mut worker = J::Worker::default();
                while let Some(task) = queue.take() {
                    let outcome = job.run(&mut worker, task);
                    let go_on = outcome.as_ref().is_ok_and(|it| keep_going || J::succeeded(it));
                    queue.finish(go_on);
                    let _ = sender.send((task, outcome));
                }
            });
        }
        drop(sender);
        let _close = CloseOnDrop(&queue);
        coordinate(&mut graph, &queue, &receiver, job)
    })
}

fn coordinate<'a, J: Job>(
    graph: &mut Graph<'a>,
    queue: &Queue<'a>,
    finished: &Receiver<(&'a Task, Result<J::Outcome>)>,
    job: &J,
) -> Result<()> {
    let mut outstanding = queue.add(graph.roots());
    let mut trouble = None;
    let mut committed: Option<Instant> = None;
    while outstanding > 0 {
        // The channel closes when the queue has been closed and the last worker has left.
        let Ok(first) = finished.recv() else { break };
        if let Some(committed) = committed {
            queue.await_idle(COMMIT_INTERVAL.saturating_sub(committed.elapsed()));
        }
        let (mut outcomes, mut freed) = (Vec::new(), Vec::new());
        for (task, outcome) in [first].into_iter().chain(finished.try_iter()) {
            outstanding -= 1;
            match outcome {
                Ok(outcome) => {
                    if J::succeeded(&outcome) {
                        freed.extend(graph.release(&task.id));
                    }
                    outcomes.push(outcome);
                }
                Err(error) => trouble = trouble.or(Some(error)),
            }
        }
        job.commit(outcomes)?;
        committed = Some(Instant::now());
        outstanding += queue.add(freed);
    }
    trouble.map_or(Ok(()), Err)
}

#[derive(Default)]
struct Queue<'a> {
    state: Mutex<State<'a>>,
    changed: Condvar,
    emptied: Condvar,
}

#[derive(Default)]
struct State<'a> {
    ready: VecDeque<&'a Task>,
    running: usize,
    /// The one task that is running wants to be alone.
    alone: bool,
    closed: bool,
}

impl<'a> Queue<'a> {
    fn lock(&self) -> MutexGuard<'_, State<'a>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, tasks: Vec<&'a Task>) -> usize {
        self.lock().ready.extend(&tasks);
        self.changed.notify_all();
        tasks.len()
    }

    /// Waits for a task that may start now. `None` once the queue is closed.
    fn take(&self) -> Option<&'a Task> {
        let exclusive = |task: &Task| matches!(&task.work, Work::Step(step) if step.exclusive);
        let must_wait = |state: &mut State| {
            let fits = |next: &&Task| state.running == 0 || !state.alone && !exclusive(next);
            !state.closed && !state.ready.front().is_some_and(fits)
        };
        let mut state = self.changed.wait_while(self.lock(), must_wait).ok()?;
        let task = state.ready.pop_front().filter(|_| !state.closed)?;
        state.running += 1;
        state.alone = exclusive(task);
        if state.ready.is_empty() {
            self.emptied.notify_all();
        }
        Some(task)
    }

    fn finish(&self, go_on: bool) {
        let mut state = self.lock();
        state.running -= 1;
        state.closed |= !go_on;
        self.changed.notify_all();
    }

    /// Returns when no task is queued, or after `patience`.
    fn await_idle(&self, patience: Duration) {
        let busy = |state: &mut State| !state.ready.is_empty() && !state.closed;
        drop(self.emptied.wait_timeout_while(self.lock(), patience, busy));
    }
}

/// However a thread ends, even by a panic, the others must not wait for it.
struct CloseOnDrop<'q, 'a>(&'q Queue<'a>);

impl Drop for CloseOnDrop<'_, '_> {
    fn drop(&mut self) {
        self.0.lock().closed = true;
        self.0.changed.notify_all();
        self.0.emptied.notify_all();
    }
}

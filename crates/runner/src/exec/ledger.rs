//! `tasks.jsonl` while it grows, with what it holds so far at hand.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use oneknob_format::cohort::lines::Appender;
use oneknob_format::records::{
    Dropped, Fingerprint, Finished, LedgerItem, LedgerLine, Node, Outside, TaskId, TaskStatus,
    Version,
};

pub struct Ledger {
    file: Mutex<Appender>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    tasks: HashMap<TaskId, Arc<Finished>>,
    tools: Vec<Fingerprint>,
    nodes: Vec<Node>,
    failures: Vec<String>,
    dropped: Option<Arc<Dropped>>,
    outside: Vec<Outside>,
}

impl Ledger {
    /// Opens the file for appending, without reading it.
    pub fn open(path: &Path) -> Result<Ledger> {
        Ok(Ledger { file: Mutex::new(Appender::open(path)?), known: Mutex::default() })
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes note of an item that is already on record.
    pub fn learn(&self, item: LedgerItem) {
        let mut known = self.known();
        match item {
            LedgerItem::Task(task) => {
                drop(known.tasks.insert(task.receipt.id.clone(), task.into()))
            }
            LedgerItem::Tool(tool) => known.tools.push(tool),
            LedgerItem::Node(node) => known.nodes.push(node),
            LedgerItem::Failure(message) => known.failures.push(message),
            LedgerItem::Dropped(dropped) => known.dropped = Some(dropped.into()),
            LedgerItem::Outside(part) => known.outside.push(*part),
        }
    }

    /// Returns once the items are on the disk. What they vouch for must be there already.
    pub fn append(&self, items: Vec<LedgerItem>) -> Result<()> {
        if items.is_empty() {
            return Ok(());
        }
        let line = |item| LedgerLine { schema: Version, item: self.shortened(item) };
        let lines = Vec::from_iter(items.iter().map(line));
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.append(&lines)?;
        file.sync()?;
        items.into_iter().for_each(|item| self.learn(item));
        Ok(())
    }

    /// A layout lists only what differs from its step. A cluster's jobs hand over whole lists.
    fn shortened(&self, item: &LedgerItem) -> LedgerItem {
        if let LedgerItem::Task(task) = item
            && task.receipt.layout.is_some()
            && task.receipt.placement.is_none()
        {
            let known = self.known();
            let needs = task.receipt.inputs.keys().filter_map(|id| known.tasks.get(id.as_str()));
            let mut steps =
                needs.filter(|it| it.receipt.layout.is_none() && it.receipt.source.is_none());
            if let Some(short) = steps.find_map(|step| task.shortened(step)) {
                return LedgerItem::Task(short.into());
            }
        }
        item.clone()
    }

    /// What is to go at the seal, once that is decided.
    pub fn dropped(&self) -> Option<Arc<Dropped>> {
        self.known().dropped.clone()
    }

    pub fn task(&self, id: &str) -> Option<Arc<Finished>> {
        self.known().tasks.get(id).cloned()
    }

    pub fn tasks(&self) -> HashMap<TaskId, Arc<Finished>> {
        self.known().tasks.clone()
    }

    pub fn succeeded(&self, id: &TaskId) -> bool {
        self.task(id).is_some_and(|task| task.receipt.status == TaskStatus::Ok)
    }

    pub fn any_task_failed(&self) -> bool {
        self.known().tasks.values().any(|task| task.receipt.status == TaskStatus::Failed)
    }

    pub fn tools(&self) -> Vec<Fingerprint> {
        self.known().tools.clone()
    }

    pub fn outside(&self) -> Outside {
        Outside::joined(self.known().outside.iter().cloned())
    }

    /// What a cluster's job has used outside and no earlier one has, if there is any such thing.
    pub fn unknown(&self, mut part: Outside) -> Option<Box<Outside>> {
        for known in &self.known().outside {
            let files: HashSet<&String> = known.files.iter().map(|file| &file.path).collect();
            part.files.retain(|file| !files.contains(&file.path));
            part.links.retain(|link, _| !known.links.contains_key(link));
            part.present.retain(|path| !known.present.contains(path));
            part.gaps.retain(|gap| !known.gaps.contains(gap));
        }
        (part != Outside::default()).then(|| part.into())
    }

    pub fn nodes(&self) -> Vec<Node> {
        self.known().nodes.clone()
    }

    /// What has voided the whole run.
    pub fn failures(&self) -> Vec<String> {
        self.known().failures.clone()
    }
}

//! `visits.jsonl` while it grows, with what it says of each case so far.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::Result;
use oneknob_format::cohort::lines::Appender;
use oneknob_format::cohort::{Cohort, VISITS};
use oneknob_format::error::damaged;
use oneknob_format::records::{Abandon, Blob, Event, Plan, Record, Stage};
use oneknob_study::analysis::history::History;

pub struct Journal<'a> {
    plan: &'a Plan,
    file: Appender,
    index: HashMap<&'a str, usize>,
    /// One for each case of the plan.
    pub cases: Vec<History>,
    /// Each stored file that some visit names, and the stage of the first to do so.
    pub stored: BTreeMap<String, (Stage, Blob)>,
}

impl<'a> Journal<'a> {
    /// Opens the file for appending, without reading it.
    pub fn at(path: &Path, plan: &'a Plan) -> Result<Journal<'a>> {
        Ok(Journal {
            plan,
            file: Appender::open(path)?,
            index: plan.cases.iter().enumerate().map(|(i, case)| (case.id.as_str(), i)).collect(),
            cases: plan.cases.iter().map(|_| History::new(plan)).collect(),
            stored: BTreeMap::new(),
        })
    }

    pub fn open(cohort: &Cohort, plan: &'a Plan) -> Result<Journal<'a>> {
        let mut journal = Journal::at(&cohort.path(VISITS), plan)?;
        for record in cohort.records()? {
            journal.learn(record?)?;
        }
        Ok(journal)
    }

    /// Takes note of a record that is already in the cohort.
    pub fn learn(&mut self, record: Record) -> Result<()> {
        if let Record::Visit(visit) = &record {
            for (path, blob) in visit.stored_files() {
                self.stored.entry(path).or_insert((visit.stage, blob));
            }
        }
        let history = self.index.get(record.case()).map(|index| &mut self.cases[*index]);
        let known = history.and_then(|history| history.learn(self.plan, record));
        Ok(known.ok_or_else(|| damaged!("{VISITS} names a case or an arm that is not planned"))?)
    }

    /// The files that the records name must be on the disk already.
    pub fn append(&mut self, records: Vec<Record>) -> Result<()> {
        self.file.append(&records)?;
        records.into_iter().try_for_each(|record| self.learn(record))
    }

    /// Takes back a case's visits of `stage` from `round` on.
    pub fn abandon(&mut self, case: usize, stage: Stage, round: u32, reason: &str) -> Result<()> {
        let (id, attempt) = (self.plan.cases[case].id.clone(), self.cases[case].attempt);
        let abandon = Abandon { case: id, stage, round, attempt, reason: reason.to_owned() };
        self.append(vec![Event::Abandon(abandon).into()])
    }

    /// Gives up the samples, which are the bulk of it.
    pub fn into_stored(self) -> BTreeMap<String, (Stage, Blob)> {
        self.stored
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync()
    }
}

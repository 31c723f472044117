//! The directory of a search: its record, the study that it varies, and a cohort for each probe.

use std::path::Path;

use anyhow::Result;

use super::{Cohort, Digest, limit, stays_inside};
use crate::error::{damaged, refuse};
use crate::records::{Probe, Search};
use crate::text::shell_word;

pub const SEARCH: &str = "bisect.json";
pub const STUDY: &str = "study.toml";
pub const PROBES: &str = "probes";

pub fn is_search(dir: &Path) -> bool {
    dir.join(SEARCH).is_file()
}

pub struct SearchDir {
    /// Reads and writes the files at its top as it would a cohort's.
    pub files: Cohort,
    pub search: Search,
}

impl SearchDir {
    pub fn open(path: &Path) -> Result<SearchDir> {
        let (files, most_bytes) = (Cohort::at(path)?, limit::record_bytes());
        for name in [SEARCH, STUDY] {
            if files.path(name).metadata().is_ok_and(|file| file.len() > most_bytes) {
                return Err(limit::exceeded(name, most_bytes).into());
            }
        }
        Ok(SearchDir { search: files.read(SEARCH)?, files })
    }

    /// Like [`SearchDir::open`], but refuses a search that has no outcome yet.
    pub fn ended(path: &Path) -> Result<SearchDir> {
        let dir = SearchDir::open(path)?;
        if dir.search.outcome.is_none() {
            refuse!(
                "the search in {} has not ended", path.display();
                help: "finish it with `oneknob resume {}`", shell_word(&path.to_string_lossy())
            );
        }
        Ok(dir)
    }

    /// It covers every probe, since the record holds their ids.
    pub fn id(&self) -> Result<Digest> {
        Ok(Digest::of(self.files.bytes(SEARCH)?))
    }

    /// The cohort that the record names, which must lie in the directory and have the recorded id.
    pub fn cohort(&self, probe: &Probe) -> Result<Cohort> {
        let is_own =
            |it: &Cohort| stays_inside(&probe.path) && it.root() == self.files.path(&probe.path);
        let Some(cohort) = Cohort::at(&self.files.path(&probe.path)).ok().filter(is_own) else {
            return Err(damaged!("the probe {} is missing", probe.path).into());
        };
        let cohort = cohort.limited()?;
        if cohort.id().ok() != Some(probe.cohort) {
            return Err(damaged!("{} is not the cohort that {SEARCH} names", probe.path).into());
        }
        Ok(cohort)
    }
}

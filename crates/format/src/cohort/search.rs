//! The directory of a search: its record, the study that it varies, and a cohort for each probe.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use super::{Cohort, Digest, limit, stays_inside};
use crate::error::{damaged, refuse};
use crate::records::Search;
use crate::text::shell_word;

const BISECT: &str = "bisect.json";
const TUNE: &str = "tune.json";
const ABLATE: &str = "ablate.json";
pub const STUDY: &str = "study.toml";
pub const PROBES: &str = "probes";

fn record_in(dir: &Path) -> Option<&'static str> {
    [BISECT, TUNE, ABLATE].into_iter().find(|name| dir.join(name).is_file())
}

pub fn is_search(dir: &Path) -> bool {
    record_in(dir).is_some()
}

pub struct SearchDir {
    /// Reads and writes the files at its top as it would a cohort's.
    pub files: Cohort,
    pub search: Search,
}

impl SearchDir {
    pub fn open(path: &Path) -> Result<SearchDir> {
        let (files, most_bytes) = (Cohort::at(path)?, limit::record_bytes());
        let record = record_in(path).unwrap_or(BISECT);
        for name in [record, STUDY] {
            if files.path(name).metadata().is_ok_and(|file| file.len() > most_bytes) {
                return Err(limit::exceeded(name, most_bytes).into());
            }
        }
        let search = match record {
            TUNE => Search::Tune(files.read(record)?),
            ABLATE => Search::Ablate(files.read(record)?),
            _ => Search::Bisect(files.read(record)?),
        };
        Ok(SearchDir { search, files })
    }

    /// Like [`SearchDir::open`], but refuses a search that has no outcome yet.
    pub fn ended(path: &Path) -> Result<SearchDir> {
        let dir = SearchDir::open(path)?;
        if !dir.search.has_ended() {
            refuse!(
                "the search in {} has not ended", path.display();
                help: "finish it with `oneknob resume {}`", shell_word(&path.to_string_lossy())
            );
        }
        Ok(dir)
    }

    /// The name of the record's file.
    pub fn record(&self) -> &'static str {
        match self.search {
            Search::Bisect(_) => BISECT,
            Search::Tune(_) => TUNE,
            Search::Ablate(_) => ABLATE,
        }
    }

    pub fn save(&self) -> Result<()> {
        self.files.write(self.record(), &self.search).map(drop)
    }

    /// It covers every probe and every other file, since the record holds their hashes.
    pub fn id(&self) -> Result<Digest> {
        Ok(Digest::of(self.files.bytes(self.record())?))
    }

    /// The files beside the record and the probes, each with the hash that the record gives it.
    pub fn own_files(&self) -> BTreeMap<&str, Option<Digest>> {
        let mut files = BTreeMap::from([(STUDY, self.search.study().sha256)]);
        if let Search::Ablate(ablation) = &self.search {
            files.extend(ablation.patches.iter().map(|(path, hash)| (&**path, Some(*hash))));
        }
        files
    }

    /// The bytes of one of those, which must have that hash.
    pub fn own_file(&self, path: &str) -> Result<Vec<u8>> {
        let expected = self.own_files().get(path).copied().flatten();
        let bytes = stays_inside(path).then(|| self.files.bytes(path).ok()).flatten();
        let intact = bytes.filter(|bytes| Some(Digest::of(bytes)) == expected);
        intact.ok_or_else(|| damaged!("{path} is missing or has changed").into())
    }

    /// The cohort that the record names, which must lie in the directory and have the recorded id.
    pub fn cohort(&self, path: &str, id: Digest) -> Result<Cohort> {
        let is_own = |it: &Cohort| stays_inside(path) && it.root() == self.files.path(path);
        let Some(cohort) = Cohort::at(&self.files.path(path)).ok().filter(is_own) else {
            return Err(damaged!("the probe {path} is missing").into());
        };
        let cohort = cohort.limited()?;
        if cohort.id().ok() != Some(id) {
            return Err(damaged!("{path} is not the cohort that {} names", self.record()).into());
        }
        Ok(cohort)
    }
}

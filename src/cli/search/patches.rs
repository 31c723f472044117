//! The patch that gives each arm of an ablation its parts.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oneknob_format::cohort::search::SearchDir;
use oneknob_format::cohort::{tree, write_file};
use oneknob_format::privacy::mask;
use oneknob_format::records::{Ablation, By, Choice, Digest};
use oneknob_runner::source::{NO_CHANGE, Repository};
use oneknob_study::search::ablate::diff;

/// Holds the patches of the probe that is running.
const OF_ARMS: &str = "arms";

pub struct Patches {
    /// The search's directory.
    dir: PathBuf,
    repository: Repository,
    base: String,
    by: By,
    diffs: Vec<Vec<u8>>,
}

impl Patches {
    pub fn of(dir: &SearchDir, ablation: &Ablation, checkout: &Path) -> Result<Patches> {
        let (by, base) = (ablation.by, ablation.base.clone());
        let diffs = 0..if by == By::Commit { ablation.parts.len() } else { 1 };
        let diffs = diffs
            .map(|part| dir.own_file(&Ablation::diff_name(by, part)))
            .collect::<Result<_>>()?;
        let repository = Repository::open(checkout, "the checkout")
            .with_context(|| format!("cannot read {}", checkout.display()))?;
        Ok(Patches { dir: dir.files.root().to_owned(), repository, base, by, diffs })
    }

    fn text_of(&self, choice: &Choice) -> Vec<u8> {
        if self.by != By::Commit {
            return diff::select(&self.diffs[0], self.by, choice);
        }
        match self.repository.compose(&self.base, &self.diffs, choice) {
            Ok(patch) if patch.is_empty() => NO_CHANGE.to_vec(),
            Ok(patch) => patch,
            // That is no patch, so its arm fails.
            Err(_) => b"These commits conflict.\n".to_vec(),
        }
    }

    fn file_of(&self, choice: &Choice) -> PathBuf {
        self.dir.join(OF_ARMS).join(Ablation::patch_name(choice))
    }

    /// As a manifest names it. The base has none.
    pub fn path_of(&self, choice: &Choice) -> String {
        if choice.is_empty() {
            String::new()
        } else {
            mask(&self.file_of(choice).to_string_lossy())
        }
    }

    /// Writes those of a probe, in place of the last one's.
    pub fn write<'c>(&self, arms: impl Iterator<Item = &'c Choice>) -> Result<()> {
        tree::remove(&self.dir.join(OF_ARMS))?;
        fs::create_dir(self.dir.join(OF_ARMS))?;
        arms.filter(|it| !it.is_empty())
            .try_for_each(|it| write_file(&self.file_of(it), &self.text_of(it)))
    }

    /// Leaves only the patch of the kept parts, and enters that in the record.
    pub fn conclude(&self, mut ended: Ablation) -> Result<Ablation> {
        tree::remove(&self.dir.join(OF_ARMS))?;
        if let Some(name) = ended.kept_file() {
            let text = self.text_of(&ended.kept());
            write_file(&self.dir.join(name), &text)?;
            ended.patches.insert(name.to_owned(), Digest::of(text));
        }
        Ok(ended)
    }
}

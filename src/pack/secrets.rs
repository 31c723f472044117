//! Refusing to pack a file that holds a secret.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use oneknob_format::cohort::search::SearchDir;
use oneknob_format::cohort::{Cohort, MANIFEST, PLAN};
use oneknob_format::error::refuse;
use oneknob_format::privacy::files::looks_like_credential;
use oneknob_format::privacy::scan::has_secret;
use oneknob_format::privacy::{secrets, urls};
use oneknob_format::records::{ArtifactRole, Digest, Provenance, is_of_package};
use oneknob_format::text::{count, plain};
use oneknob_runner::run::holders_of_secrets;
use serde::Deserialize;

use super::uncommitted::{self, lists_functions};

const MOST_NAMED: usize = 10;

/// The files of a pack that hold a secret, by their paths in it.
#[derive(Default)]
pub(super) struct Holders(BTreeMap<String, Holder>);

struct Holder {
    /// What it holds.
    words: String,
    is_log: bool,
}

impl Holders {
    /// Adds what the run found when it sealed the cohort at `prefix`, and what this process can find.
    pub fn add_cohort(&mut self, top: &Cohort, prefix: &str, seal: &Provenance) -> Result<()> {
        #[derive(Deserialize)]
        struct Passed {
            #[serde(default)]
            pass_env: Vec<String>,
        }
        let cohort = Cohort::at(&top.path(prefix))?;
        let manifest = cohort.bytes(MANIFEST)?;
        secrets::learn_variables(&cohort.read::<Passed>(PLAN)?.pass_env, &manifest);
        secrets::recall(&cohort.bytes(PLAN)?, &manifest);
        let mut found = uncommitted::holders(&cohort, seal)?;
        found.extend(holders_of_secrets(&cohort, &seal.artifacts)?);
        found.extend(seal.secrets.clone());
        found.extend(credentials(&cohort, seal));
        found.extend(password_in(MANIFEST, &manifest));
        for (path, words) in found {
            let is_log = seal.artifacts.get(&path).is_some_and(|it| it.role == ArtifactRole::Log);
            self.0.insert(format!("{prefix}{path}"), Holder { words, is_log });
        }
        Ok(())
    }

    /// Adds the search's own files. Its probes come first, since their plans name the secrets.
    pub fn add_search(&mut self, top: &Cohort) -> Result<()> {
        let mut found = holders_of_secrets(top, &BTreeMap::new())?;
        for name in SearchDir::open(top.root())?.own_files().into_keys() {
            found.extend(password_in(name, &top.bytes(name)?));
        }
        let holder = |(path, words)| (path, Holder { words, is_log: false });
        self.0.extend(found.into_iter().map(holder));
        Ok(())
    }

    /// Fails if any of them is to be packed.
    pub fn refuse(mut self, is_packed: impl Fn(&str) -> bool) -> Result<()> {
        self.0.retain(|path, _| is_packed(path));
        if self.0.is_empty() {
            return Ok(());
        }
        let line = |(path, it): (&String, &Holder)| {
            format!("\n  {} holds {}", plain(path), plain(&it.words))
        };
        let mut lines: String = self.0.iter().take(MOST_NAMED).map(line).collect();
        if self.0.len() > MOST_NAMED {
            lines += &format!("\n  and so do {}", count(self.0.len() - MOST_NAMED, "other file"));
        }
        let remedy = match self.0.values().all(|holder| holder.is_log) {
            true => "--omit-logs leaves out the logs",
            false => {
                "run the study again with the secret only in a variable that `pass_env` names \
                      and that no command prints or stores"
            }
        };
        refuse!(
            "the pack would give away a secret{lines}";
            help: "{remedy}. If it is no secret, or whoever gets the pack may know it, give --allow-secrets"
        )
    }
}

fn password_in(name: &str, manifest: &[u8]) -> Option<(String, String)> {
    let text = String::from_utf8_lossy(manifest);
    let words = if urls::has_password(&text) {
        "a URL with a password or token"
    } else {
        "what looks like a token"
    };
    has_secret(&text).then(|| (name.to_owned(), words.to_owned()))
}

/// The credential files that a source took all the same or that a step brought in, and all copies.
fn credentials<'a>(
    cohort: &Cohort,
    seal: &'a Provenance,
) -> impl Iterator<Item = (String, String)> + 'a {
    let taken = seal.sources.iter().flat_map(|source| {
        source.pinned.credentials.iter().map(move |path| format!("{}/{path}", source.task))
    });
    let under = |dir: &'static str| seal.artifacts.iter().filter(move |it| it.0.starts_with(dir));
    let of_sources: HashSet<Digest> = under("sources/").map(|(_, it)| it.sha256).collect();
    let brought = under("steps/").filter(|(path, it)| {
        !of_sources.contains(&it.sha256)
            && !is_of_package(path)
            && !lists_functions(path)
            && looks_like_credential(cohort.root(), path)
    });
    let found = taken.filter_map(|path| seal.artifacts.get(&path)).chain(brought.map(|it| it.1));
    let hashes: HashSet<Digest> = found.filter(|it| it.bytes > 0).map(|it| it.sha256).collect();
    let copies = seal.artifacts.iter().filter(move |(_, it)| hashes.contains(&it.sha256));
    copies.map(|(path, _)| (path.clone(), "what looks like a credential".to_owned()))
}

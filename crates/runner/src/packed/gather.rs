//! Collecting from this machine the files that a run has used.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result};
use oneknob_format::parallel;
use oneknob_format::privacy::scan::Scanner;
use oneknob_format::privacy::{names, secrets, unmask, urls};
use oneknob_format::records::{Blob, Digest, Outside, PackedEntry, PackedTools, hash_file};
use oneknob_format::sealed::Sealed;

use super::drivers;
use crate::exec::outside::{self, Installations, places};
use crate::sys::{host, signals};

pub struct Gathered {
    pub tools: PackedTools,
    /// Where to find the bytes of each file.
    pub sources: BTreeMap<Digest, (Blob, PathBuf)>,
    /// The paths of the files that were withheld as secret.
    pub private: Vec<String>,
}

/// What is known of a path before it is looked at.
struct Wanted {
    path: PathBuf,
    /// Its bytes were read, or it is part of a tool.
    is_whole: bool,
    /// A package owns it, so its name and form make it no credential.
    is_published: bool,
    is_private: bool,
}

enum Taken {
    Entry(PackedEntry),
    Withheld(&'static str),
}

const PRIVATE: &str = "it looks like a credential, or holds a secret";

/// Gathers what `used` lists. The caller has seen to it that none of that has changed.
pub fn gather(sealed: &Sealed, used: &Outside) -> Result<Gathered> {
    let origin = PathBuf::from(unmask(&sealed.run.origin));
    let installed = Installations::of(used, &sealed.provenance.tools, &origin);
    let mut wanted = BTreeMap::new();
    for name in &used.present {
        let path = PathBuf::from(unmask(name));
        let (is_whole, is_published) = (installed.hold(&path), places::is_installed(&path));
        wanted.insert(name, Wanted { path, is_whole, is_published, is_private: false });
    }
    for file in &used.files {
        let path = PathBuf::from(unmask(&file.path));
        let is_published = file.package.is_some() || places::is_installed(&path);
        wanted.insert(
            &file.path,
            Wanted { path, is_whole: true, is_published, is_private: file.private },
        );
    }
    let (wanted, scanner) = (Vec::from_iter(wanted.into_values()), Scanner::of_known());
    let taken = parallel::map(&wanted, |wanted| {
        signals::check()?;
        take(wanted, scanner.as_ref())
            .with_context(|| format!("cannot read {}", wanted.path.display()))
    });

    let mut tools = PackedTools {
        arch: host::describe().arch,
        home: unmask("~"),
        user: Some(unmask("<user>")).filter(|user| user != "<user>"),
        cohort: sealed.cohort.root().to_string_lossy().into_owned(),
        variables: sealed.plan.pass_env.iter().filter_map(harmless_variable).collect(),
        ..PackedTools::default()
    };
    let links = used.links.iter().map(|(link, to)| (unmask(link), PackedEntry::Link(unmask(to))));
    tools.entries.extend(links);
    let (mut sources, mut private) = (BTreeMap::new(), Vec::new());
    for (Wanted { path, .. }, taken) in wanted.into_iter().zip(taken) {
        let name = path.to_string_lossy().into_owned();
        match taken? {
            Taken::Withheld(why) => {
                private.extend((why == PRIVATE).then(|| name.clone()));
                tools.withheld.insert(name, why.to_owned());
            }
            Taken::Entry(entry) => {
                if let PackedEntry::File { contents, .. } = &entry
                    && contents.bytes > 0
                {
                    sources.insert(contents.sha256, (*contents, path));
                }
                tools.entries.insert(name, entry);
            }
        }
    }
    Ok(Gathered { tools, sources, private })
}

fn take(wanted: &Wanted, scanner: Option<&Scanner>) -> Result<Taken> {
    let path: &Path = &wanted.path;
    let found = match path.symlink_metadata() {
        _ if places::is_of_machine(path) => return Ok(Taken::Withheld("it describes the machine")),
        _ if drivers::is_driver(path) => {
            return Ok(Taken::Withheld("it is part of a GPU's driver"));
        }
        _ if places::is_of_kernel(path) => return Ok(Taken::Withheld("it is the kernel's")),
        Ok(found) if found.is_dir() => return Ok(Taken::Entry(PackedEntry::Directory)),
        Ok(found) if found.is_file() => found,
        _ => return Ok(Taken::Withheld("it has gone")),
    };
    let is_readable = std::fs::File::open(path).is_ok();
    let contents = if wanted.is_whole && is_readable {
        let holds_secret =
            |scanner: &Scanner| anyhow::Ok(scanner.find(std::fs::File::open(path)?)?.is_some());
        if wanted.is_private
            || !wanted.is_published && outside::is_private(path, found.len(), None)
            || scanner.map_or(Ok(false), holds_secret)?
        {
            return Ok(Taken::Withheld(PRIVATE));
        }
        hash_file(path)?
    } else {
        // Of a file of the user's that was only asked about, a stranger gets the name alone.
        Blob { sha256: Digest::of(""), bytes: 0 }
    };
    let modified = found.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
    let executable = found.permissions().mode() & 0o111 != 0;
    Ok(Taken::Entry(PackedEntry::File {
        contents,
        executable,
        modified_ns: modified.as_nanos() as u64,
    }))
}

fn harmless_variable(name: &String) -> Option<(String, String)> {
    let value = std::env::var(name).ok()?;
    let is_secret = names::holds_secret(name, &value)
        || names::holds_token(name, &value)
        || urls::has_password(&value)
        || secrets::conceal(&value) != value;
    (!is_secret).then(|| (name.clone(), value))
}

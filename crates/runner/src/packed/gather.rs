//! Collecting from this machine the files that a run has used.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result};
use oneknob_format::parallel;
use oneknob_format::privacy::files::is_named_like_credential;
use oneknob_format::privacy::scan::{Scanner, values_in_file};
use oneknob_format::privacy::{names, secrets, unmask, urls};
use oneknob_format::records::{
    Blob, Digest, Outside, OutsideFile, PackedEntry, PackedTools, hash_file,
};
use oneknob_format::sealed::Sealed;

use super::drivers;
use crate::exec::command::may_have_other_variables;
use crate::exec::outside::{self, Installations, places};
use crate::sys::{host, signals};

pub struct Gathered {
    pub tools: PackedTools,
    /// Where to find the bytes of each file.
    pub sources: BTreeMap<Digest, (Blob, PathBuf)>,
    /// The paths of the files that were withheld as secret.
    pub private: Vec<String>,
}

struct Wanted<'a> {
    path: PathBuf,
    /// Its record, unless it was only asked about.
    read: Option<&'a OutsideFile>,
}

/// Decides what a stranger may have.
struct Screen {
    installed: Installations,
    /// Where the links lead that are named like credentials, or like a directory of them.
    behind_private_links: Vec<PathBuf>,
    scanner: Option<Scanner>,
}

impl Screen {
    /// Why the bytes of a file must stay here.
    fn objection(
        &self,
        Wanted { path, read }: &Wanted,
        bytes: u64,
    ) -> Result<Option<&'static str>> {
        let is_published = read.is_some_and(|it| it.package.is_some()) || places::is_in_store(path);
        let is_code_with_secret = || {
            let text = places::module_of_bytecode(path).unwrap_or_else(|| path.clone());
            !self.installed.is_part_of_tool(path)
                && File::open(&text)
                    .and_then(|file| values_in_file(&text, file))
                    .is_ok_and(|it| !it.is_empty())
        };
        let holds_secret =
            |scanner: &Scanner| anyhow::Ok(scanner.find(File::open(path)?)?.is_some());
        let is_private = read.is_some_and(|it| it.private)
            || !is_published
                && (self.behind_private_links.iter().any(|it| path.starts_with(it))
                    || outside::is_private(path, bytes, None)
                    || is_code_with_secret())
            || self.scanner.as_ref().map_or(Ok(false), holds_secret)?;
        Ok(is_private
            .then_some(PRIVATE)
            .or(self.installed.may_be_personal(path).then_some(PERSONAL)))
    }
}

enum Taken {
    Entry(PackedEntry),
    Withheld(&'static str),
}

const PRIVATE: &str = "it looks like a credential, or holds a secret";
const PERSONAL: &str = "it is a personal setting, which may hold a secret";

/// Gathers what `used` lists. The caller has seen to it that none of that has changed.
pub fn gather(sealed: &Sealed, used: &Outside) -> Result<Gathered> {
    let origin = PathBuf::from(unmask(&sealed.run.origin));
    let is_private = |link: &PathBuf| {
        is_named_like_credential(link) || link.is_dir() && is_named_like_credential(&link.join("a"))
    };
    let private_links = used.links.keys().map(|link| unmask(link).into()).filter(is_private);
    let screen = Screen {
        installed: Installations::of(used, &sealed.provenance.tools, &origin),
        behind_private_links: private_links.filter_map(|link| link.canonicalize().ok()).collect(),
        scanner: Scanner::of_known(),
    };
    let asked_about = used.present.iter().map(|name| (name, None));
    let all =
        BTreeMap::from_iter(asked_about.chain(used.files.iter().map(|it| (&it.path, Some(it)))));
    let wanted = Vec::from_iter(
        all.into_iter().map(|(name, read)| Wanted { path: unmask(name).into(), read }),
    );
    let taken = parallel::map(&wanted, |wanted| {
        signals::check()?;
        take(wanted, &screen).with_context(|| format!("cannot read {}", wanted.path.display()))
    });

    let mut tools = PackedTools {
        arch: host::describe().arch,
        home: unmask("~"),
        user: Some(unmask("<user>")).filter(|user| user != "<user>"),
        cohort: sealed.cohort.root().to_string_lossy().into_owned(),
        variables: sealed.plan.pass_env.iter().filter_map(harmless_variable).collect(),
        ..PackedTools::default()
    };
    let is_left_out =
        |name: &String| std::env::var_os(name).is_some() && !tools.variables.contains_key(name);
    tools.other_variables = may_have_other_variables(&sealed.plan, &sealed.run)
        || sealed.plan.pass_env.iter().any(is_left_out);
    let links = used.links.iter().map(|(link, to)| (unmask(link), PackedEntry::Link(unmask(to))));
    tools.entries.extend(links);
    let (mut sources, mut private) = (BTreeMap::new(), Vec::new());
    for (Wanted { path, .. }, taken) in wanted.into_iter().zip(taken) {
        let name = path.to_string_lossy().into_owned();
        match taken? {
            Taken::Withheld(why) => {
                private.extend([PRIVATE, PERSONAL].contains(&why).then(|| name.clone()));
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

fn take(wanted: &Wanted, screen: &Screen) -> Result<Taken> {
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
    // Of a file that was only asked about, a stranger gets the name and the size. A tool may want its own whole.
    let is_wanted = wanted.read.is_some() || screen.installed.is_part_of_tool(path);
    let mut contents = Blob { sha256: Digest::of(""), bytes: 0 };
    if is_wanted && File::open(path).is_ok() {
        match screen.objection(wanted, found.len())? {
            None => contents = hash_file(path)?,
            Some(why) if wanted.read.is_some() => return Ok(Taken::Withheld(why)),
            Some(_) => {}
        }
    }
    let modified = found.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
    let executable = found.permissions().mode() & 0o111 != 0;
    Ok(Taken::Entry(PackedEntry::File {
        contents,
        zeros: if is_wanted { 0 } else { found.len() },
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

//! Telling installed tools from data, and what stays the same from what changes by itself.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use oneknob_format::privacy::unmask;
use oneknob_format::records::{Fingerprint, Outside, OutsideFile};
use oneknob_harness::programs::{is_machine_code, is_program};

use super::{dpkg, places};
use crate::exec::hashed_files::Stamp;

/// The places of the tools that a run has used.
pub struct Installations {
    /// Each with all that lies under it.
    roots: HashSet<PathBuf>,
    home: PathBuf,
}

impl Installations {
    /// A compiled program in `PREFIX/bin` makes `PREFIX` an installation, unless that holds the home
    /// directory or the manifest's, which is `origin`.
    pub fn of(outside: &Outside, tools: &[Fingerprint], origin: &Path) -> Installations {
        let home = PathBuf::from(unmask("~"));
        let used = outside.files.iter().map(|file| &file.path).chain(outside.links.keys());
        let prefixes = used.filter(|path| path.contains("/bin/")).filter_map(|program| {
            let program = PathBuf::from(unmask(program));
            let prefix = program.parent().filter(|dir| dir.ends_with("bin"))?.parent()?;
            let holds_more = origin.starts_with(prefix) || home.join(".local").starts_with(prefix);
            (!holds_more && is_machine_code(&program)).then(|| prefix.to_owned())
        });
        let prefixes =
            HashSet::<PathBuf>::from_iter(prefixes).into_iter().flat_map(installed_parts);
        let tools = tools.iter().filter_map(|it| Path::new(&unmask(&it.path)).canonicalize().ok());
        Installations { roots: prefixes.chain(tools).collect(), home }
    }

    pub fn is_part_of_tool(&self, path: &Path) -> bool {
        path.ancestors().any(|dir| self.roots.contains(dir)) || places::is_installed(path)
    }

    /// Whether it is one of the user's settings, other than those that say how a toolchain builds.
    fn is_personal_setting(&self, path: &Path) -> bool {
        let is_personal = |inner: &Path| {
            let is_dotfile = inner.iter().count() == 1 && inner.to_string_lossy().starts_with('.');
            is_dotfile || inner.starts_with(".config") && !inner.starts_with(".config/go")
        };
        path.strip_prefix(&self.home).is_ok_and(is_personal) && !self.is_part_of_tool(path)
    }

    /// The same, and also what a program keeps in a hidden directory of the home. Programs, downloads
    /// and the files of a toolchain's manager are nobody's own.
    pub fn may_be_personal(&self, path: &Path) -> bool {
        const IMPERSONAL: [&str; 11] = [
            ".asdf",
            ".cache",
            ".cargo",
            ".config/go",
            ".gradle/caches",
            ".m2/repository",
            ".nvm",
            ".pyenv",
            ".rbenv",
            ".rustup",
            ".sdkman",
        ];
        let is_hidden = |inner: &Path| {
            inner.to_string_lossy().starts_with('.')
                && !IMPERSONAL.iter().any(|dir| inner.starts_with(dir))
        };
        self.is_personal_setting(path)
            || path.strip_prefix(&self.home).is_ok_and(is_hidden)
                && !self.is_part_of_tool(path)
                && !is_program(path)
                && !is_machine_code(path)
    }

    /// Whether a file is part of a tool, or one of the system's or the user's settings.
    fn hold(&self, path: &Path) -> bool {
        let of_toolchains = [".cargo", ".config/go", ".rustup"].map(|it| self.home.join(it));
        self.is_part_of_tool(path)
            || self.is_personal_setting(path)
            || of_toolchains.iter().any(|dir| path.starts_with(dir))
            || ["/etc", "/run"].iter().any(|dir| path.starts_with(dir))
                && !path.starts_with("/run/media")
    }
}

/// All of a virtual environment, of conda's, of Go or of a JDK. Any other directory with a `bin` may
/// be a project, with data beside its programs, so only the places that installers fill count.
fn installed_parts(prefix: PathBuf) -> Vec<PathBuf> {
    const SIGNS: [&str; 4] = ["conda-meta", "jmods", "pkg/tool", "pyvenv.cfg"];
    const PARTS: [&str; 7] = ["bin", "include", "lib", "lib64", "libexec", "sbin", "share"];
    match SIGNS.iter().any(|sign| prefix.join(sign).exists()) {
        true => vec![prefix],
        false => PARTS.map(|part| prefix.join(part)).into(),
    }
}

/// The lines of `outside.jsonl`, for a run that `started` then.
pub fn describe(
    outside: Outside,
    installed: &Installations,
    started: SystemTime,
) -> Vec<OutsideFile> {
    let unowned = outside.files.iter().filter(|file| file.package.is_none());
    let mut owners = dpkg::owners(&Vec::from_iter(unowned.map(|file| file.path.clone())));
    let complete = |mut file: OutsideFile| {
        if let Some((name, version)) = owners.remove(&file.path) {
            (file.package, file.version) = (Some(name), version);
        }
        let path = PathBuf::from(unmask(&file.path));
        let found = path.metadata().ok();
        let is_changed = found.as_ref().is_none_or(|it| Stamp::of(it).changed() >= started);
        let is_made = found.is_none_or(|it| it.created().is_ok_and(|made| made >= started));
        let is_unowned = file.package.is_none();
        file.volatile =
            is_changed || places::is_volatile(&path) || is_unowned && places::is_in_store(&path);
        file.data = is_unowned && !is_made && !installed.hold(&path) && !is_machine_code(&path);
        file
    };
    outside.files.into_iter().map(complete).collect()
}

/// A sandbox has no records of packages, so its files are owned as they were where they were packed.
/// Both lists are in the order of their paths.
pub fn copy_owners(packers: &[OutsideFile], ours: &mut [OutsideFile]) {
    for file in ours {
        if let Ok(found) = packers.binary_search_by(|it| it.path.cmp(&file.path)) {
            let OutsideFile { package, version, data, .. } = packers[found].clone();
            (file.package, file.version, file.data) = (package, version, data);
        }
    }
}

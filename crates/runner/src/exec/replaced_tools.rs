//! Putting the programs that `rerun --tool` names in the place of their namesakes on `PATH`.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use oneknob_format::error::{Error, error};
use oneknob_format::privacy::unmask;
use oneknob_format::records::{Deviation, Plan, RunInfo};
use oneknob_format::text::shell_word;

use super::ledger::Ledger;

/// The replaced tools that the manifest does not declare, and that commands so find by their names.
pub fn undeclared<'a>(plan: &Plan, info: &'a RunInfo) -> Vec<(&'a String, PathBuf)> {
    let replaced = info.replaced_tools.iter();
    let replaced =
        replaced.filter(|(name, _)| !plan.tools.contains_key(*name) && !name.contains('/'));
    replaced.map(|(name, path)| (name, unmask(path).into())).collect()
}

/// Fills a directory that is to come first on `PATH`.
pub fn install(tools: &[(&String, PathBuf)], dir: &Path) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    tools.iter().try_for_each(|(name, program)| {
        let ours = dir.join(name);
        // Python finds its virtual environment beside the path that it is started by.
        if program.ancestors().nth(2).is_some_and(|prefix| prefix.join("pyvenv.cfg").exists()) {
            let script =
                format!("#!/bin/sh\nexec {} \"$@\"\n", shell_word(&program.to_string_lossy()));
            fs::write(&ours, script)?;
            return fs::set_permissions(&ours, Permissions::from_mode(0o755));
        }
        symlink(program, ours)
    })
}

/// An error for each tool that this rerun has replaced in vain, once its verify visits are made.
pub fn unused(plan: &Plan, info: &RunInfo, ledger: &Ledger) -> Vec<Error> {
    let is_own = |name: &String| {
        info.deviations
            .iter()
            .any(|it| matches!(it, Deviation::Tool { name: own, .. } if own == name))
    };
    let mut replaced = undeclared(plan, info);
    replaced.retain(|(name, _)| is_own(name));
    let used = if replaced.is_empty() { return Vec::new() } else { ledger.outside() };
    let is_used = |program: &Path| {
        let real = program.canonicalize().unwrap_or_default();
        !used.gaps.is_empty()
            || used.files.iter().any(|file| Path::new(&unmask(&file.path)) == real)
    };
    let complaint = |(name, program): (&String, PathBuf)| {
        error!(
            "no command started {}, so `--tool {name}` had no effect", program.display();
            help: "it replaces a declared tool, or one that commands look up on PATH; change a command \
                   or a variable that names another path with --set"
        )
    };
    replaced.into_iter().filter(|(_, program)| !is_used(program)).map(complaint).collect()
}

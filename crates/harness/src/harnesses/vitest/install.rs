//! Giving a side the packages that its own lock file names.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oneknob_format::error::error;

use crate::drive::{run, tool};

const PROGRAM: &str = "node_modules/vitest/vitest.mjs";
const INSTALLERS: [(&str, &str, &[&str]); 5] = [
    ("pnpm-lock.yaml", "pnpm", &["install", "--frozen-lockfile"]),
    ("yarn.lock", "yarn", &["install", "--frozen-lockfile"]),
    ("bun.lock", "bun", &["install", "--frozen-lockfile"]),
    ("package-lock.json", "npm", &["ci", "--no-audit", "--no-fund"]),
    ("package.json", "npm", &["install", "--no-audit", "--no-fund"]),
];

/// The path of vitest's program. The packages are installed first, unless the user's build has done that.
pub fn vitest(dir: &Path) -> Result<PathBuf> {
    let dir = Path::new(".").join(dir);
    let nearest = |name: &str| {
        dir.ancestors().find(|dir| !dir.as_os_str().is_empty() && dir.join(name).is_file())
    };
    let installer =
        INSTALLERS.iter().find_map(|(file, name, args)| Some((nearest(file)?, name, args)));
    if let Some((root, name, args)) = installer.filter(|_| nearest(PROGRAM).is_none()) {
        run(tool(name, root)?.args(*args))?;
    }
    let installed = nearest(PROGRAM).context(error!(
        "this revision's packages do not include vitest";
        help: "install them with --build, as in --build 'npm ci --include=dev'"
    ))?;
    Ok(installed.join(PROGRAM))
}

pub fn major_version(program: &Path) -> Result<u32> {
    let package: serde_json::Value =
        serde_json::from_slice(&fs::read(program.with_file_name("package.json"))?)?;
    let major = package["version"].as_str().and_then(|it| it.split('.').next()?.parse().ok());
    major.context("vitest's package.json gives no version")
}

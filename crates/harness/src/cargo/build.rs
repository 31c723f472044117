//! Building benchmarks with cargo, and learning from cargo how it would start them.
//!
//! oneknob is cargo's `runner` for one `cargo bench`. So it sees each program's directory and
//! variables, whatever the version of cargo and the project's configuration, and adds no flag.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use oneknob_format::cohort::tree;
use oneknob_format::error::fail;
use serde::{Deserialize, Serialize};

use crate::drive::{Build, DIRECTORY, Program, WARM, files_under, holds, stdout_of, tool};
use crate::harnesses::ALL;
use crate::interface::Harness;
use crate::programs::{is_library, own_executable};

const TARGET: &str = ".oneknob/target";

/// The lines of cargo's JSON that matter here, and the runner's own.
#[derive(Serialize, Deserialize)]
#[serde(tag = "reason", rename_all = "kebab-case")]
enum Message {
    CompilerArtifact {
        package_id: String,
        target: Target,
        filenames: Vec<PathBuf>,
        executable: Option<PathBuf>,
        profile: Profile,
    },
    BuildScriptExecuted {
        package_id: String,
        out_dir: PathBuf,
    },
    Started {
        program: PathBuf,
        dir: PathBuf,
        env: BTreeMap<String, String>,
    },
}

#[derive(Serialize, Deserialize)]
struct Target {
    name: String,
    kind: Vec<String>,
    src_path: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Profile {
    test: bool,
}

/// What the runner prints in place of starting `program`.
pub fn recorded_start(program: PathBuf) -> Result<String> {
    let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        Some((name.into_string().ok()?, value.into_string().ok()?))
    };
    let env = std::env::vars_os().filter_map(text).collect();
    let started = Message::Started { program, dir: std::env::current_dir()?, env };
    Ok(serde_json::to_string(&started)? + "\n")
}

/// Looks at a program of the harness and at its main source file, and says whether it has benchmarks.
type Examine = fn(&mut Program, &Path) -> Result<bool>;

pub fn build(build: &Build, harness: &dyn Harness, examine: Examine) -> Result<()> {
    // Paths under the target directory are compiled in, so what is kept must lie where it was built,
    // and the rest moves aside.
    tree::remove(TARGET.as_ref())?;
    tree::remove(WARM.as_ref())?;
    fs::create_dir_all(TARGET)?;
    let printed = bench(build);
    fs::rename(TARGET, WARM)?;
    let printed = printed?;
    let messages = printed.lines().filter_map(|line| serde_json::from_str(line).ok());
    let programs = keep(&messages.collect::<Vec<_>>(), harness, examine)?;
    if !programs.iter().any(Program::is_built) {
        fail!(
            "this revision has no {} benchmarks that `cargo bench` builds", harness.name();
            help: "if they are behind a feature, add `--arg=--features=NAME`"
        );
    }
    Program::save(&programs)
}

fn bench(build: &Build) -> Result<String> {
    let target = std::env::current_dir()?.join(TARGET);
    let (mut cargo, mut asking) = (cargo_bench(build.dir)?, Command::new("cargo"));
    asking.envs(cargo.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let version =
        stdout_of(asking.current_dir(cargo.get_current_dir().unwrap_or(build.dir)).arg("-vV"))?;
    // Only a variable outranks a runner of the project's, which is a string in some and a list in
    // others. cargo splits it at spaces.
    let links = tempfile::tempdir()?;
    let mut program = own_executable()?;
    if program.to_string_lossy().contains(char::is_whitespace) {
        let link = links.path().join("oneknob");
        std::os::unix::fs::symlink(std::mem::replace(&mut program, link.clone()), link)?;
    }
    let runner = format!("{} harness record", program.display());
    for host in version.lines().filter_map(|line| line.strip_prefix("host: ")) {
        let host = host.to_uppercase().replace(['-', '.'], "_");
        cargo.env(format!("CARGO_TARGET_{host}_RUNNER"), &runner);
    }
    // This covers other targets.
    cargo
        .arg("--config")
        .arg(format!("target.'cfg(all(all()))'.runner={}", toml::Value::from(runner)));
    cargo.env("CARGO_TARGET_DIR", &target).env("CARGO_BUILD_BUILD_DIR", &target);
    cargo.arg("--message-format=json-render-diagnostics");
    stdout_of(cargo.args(build.args).args(["--", "--list"]))
}

/// cargo merges the configuration of every directory above its own. In a cohort under the user's
/// checkout that would give each revision the checkout's flags, so there it starts from `/`.
fn cargo_bench(dir: &Path) -> Result<Command> {
    let top = std::env::current_dir()?;
    let configuration = |dir: &Path| {
        [".cargo/config", ".cargo/config.toml"].iter().map(|it| dir.join(it)).find(|it| it.exists())
    };
    let is_checkout = |dir: &Path| dir.join(".git").exists() || dir.join("Cargo.toml").exists();
    let is_foreign = |dir: &Path| is_checkout(dir) && configuration(dir).is_some();
    let mut cargo = tool("cargo", dir)?;
    cargo.arg("bench");
    if !top.ancestors().skip(1).any(is_foreign) {
        return Ok(cargo);
    }
    // rustup, too, looks from the directory. Without rustup there is one toolchain.
    let active = tool("rustup", dir)?.args(["show", "active-toolchain"]).output();
    let active = active.map(|it| String::from_utf8_lossy(&it.stdout).into_owned());
    cargo.envs(
        active.unwrap_or_default().split_whitespace().next().map(|it| ("RUSTUP_TOOLCHAIN", it)),
    );
    let dir = top.join(dir);
    let own = dir.ancestors().take_while(|dir| dir.starts_with(&top)).filter_map(configuration);
    for file in own.collect::<Vec<_>>().iter().rev() {
        cargo.arg("--config").arg(file);
    }
    cargo.current_dir("/").arg("--manifest-path").arg(dir.join("Cargo.toml"));
    Ok(cargo)
}

/// Copies back the benchmarks of this harness, and what they may load, start or read.
fn keep(messages: &[Message], harness: &dyn Harness, examine: Examine) -> Result<Vec<Program>> {
    let top = std::env::current_dir()?;
    let (mut programs, mut targets, mut criterion) = (Vec::new(), BTreeMap::new(), None);
    let mut has_no_plots = false;
    for message in messages {
        match message {
            Message::CompilerArtifact { package_id, target, filenames, executable, profile } => {
                if target.name == "criterion" && target.kind.iter().any(|kind| kind == "lib") {
                    let version = package_id.rsplit_once(['@', '#']).map(|(_, version)| version);
                    let version = version.or_else(|| package_id.split(' ').nth(1));
                    criterion = version
                        .and_then(|it| it.strip_prefix("0.")?.split('.').next()?.parse().ok());
                    has_no_plots = package_id.contains("criterion2");
                }
                targets.extend(executable.iter().map(|path| (path, target)));
                let is = |kind: &str| target.kind.iter().any(|it| it == kind) && !profile.test;
                let is_needed = |path: &&PathBuf| {
                    is("bin") && Some(*path) == executable.as_ref()
                        || (is("dylib") || is("cdylib")) && is_library(path)
                };
                filenames.iter().filter(is_needed).try_for_each(|path| copy_back(path, &top))?;
            }
            Message::BuildScriptExecuted { package_id, out_dir } => {
                let files = files_under(&aside(out_dir, &top)?)?.into_iter();
                let mut files = files.map(|path| out_dir.join(path));
                let is_local = package_id.contains("path+file:");
                files.try_for_each(|path| match is_local || is_library(&path) {
                    true => copy_back(&path, &top),
                    false => Ok(()),
                })?;
            }
            Message::Started { program: path, dir, env } => {
                let target = targets.get(path).map(|it| (it.name.clone(), it.src_path.clone()));
                let (name, source) = target.unwrap_or_default();
                match harness_of(&fs::read(aside(path, &top)?)?) {
                    Some(found) if found.name() == harness.name() => {}
                    Some(_) => continue,
                    None => {
                        let why = "this target's harness is not Criterion, divan or libtest";
                        let left_out = [(name, why.to_owned())].into();
                        programs.push(Program { left_out, ..Program::default() });
                        continue;
                    }
                }
                copy_back(path, &top)?;
                let mut program = Program {
                    path: path.strip_prefix(&top)?.into(),
                    dir: dir.strip_prefix(&top).unwrap_or(dir).into(),
                    name,
                    criterion,
                    has_no_plots,
                    ..Program::default()
                };
                for (name, value) in env.iter().filter(|(name, value)| is_cargos(name, value)) {
                    program.set(name, value, &top);
                }
                match examine(&mut program, &source)? {
                    true => programs.push(program),
                    false => fs::remove_file(path)?,
                }
            }
        }
    }
    Ok(programs)
}

/// Whether a variable came from cargo, and not from the step or from this file.
fn is_cargos(name: &str, value: &str) -> bool {
    let ours = ["CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR", "GIT_CEILING_DIRECTORIES", "PWD"];
    let is_ours =
        ours.contains(&name) || name.starts_with("CARGO_TARGET_") && name.ends_with("_RUNNER");
    !is_ours && std::env::var_os(name).is_none_or(|ours| ours != value)
}

fn harness_of(program: &[u8]) -> Option<&'static dyn Harness> {
    ALL.iter().copied().find(|it| it.sign_in_program().is_some_and(|sign| holds(program, sign)))
}

/// Where a path under the target directory lies now.
fn aside(path: &Path, top: &Path) -> Result<PathBuf> {
    let inside = path.strip_prefix(top.join(TARGET));
    Ok(Path::new(WARM).join(inside.with_context(|| {
        format!("cargo built {}, which is not under {DIRECTORY}", path.display())
    })?))
}

fn copy_back(path: &Path, top: &Path) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(top))?;
    fs::copy(aside(path, top)?, path).with_context(|| format!("cannot keep {}", path.display()))?;
    Ok(())
}

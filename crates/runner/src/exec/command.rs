//! From a command of the plan to a process: its directory, its environment and its program.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use oneknob_format::cohort::Cohort;
use oneknob_format::error::Error;
use oneknob_format::privacy::{self, secrets};
use oneknob_format::records::{
    Command, Digest, Invocation, Late, Plan, RunInfo, SELF, Text, shell_variable,
};
use oneknob_harness::programs::{find_program, is_program, own_executable};

use super::git_fence::{self, GitFence};
use crate::sys::launcher::Process;
use crate::sys::lock;

const SHELL: &str = "/bin/sh";

/// In `pass_env`, the caller's whole environment.
const EVERYTHING: &str = "*";

/// What every command of a new run starts with, as it is recorded.
pub fn fresh_environment() -> BTreeMap<String, String> {
    let locale = if cfg!(target_os = "macos") { "en_US.UTF-8" } else { "C.UTF-8" };
    // LC_ALL would outrank the LANG or LC_CTYPE that a command sets. Python would write its caches
    // into frozen sources.
    let fixed = [("LANG", locale), ("TZ", "UTC"), ("PYTHONDONTWRITEBYTECODE", "1")];
    let mut environment: BTreeMap<String, String> =
        fixed.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    environment.insert("PATH".into(), "/usr/local/bin:/usr/bin:/bin".into());
    for name in ["PATH", "HOME"] {
        if let Ok(value) = std::env::var(name) {
            environment.insert(name.into(), privacy::mask(&value));
        }
    }
    environment
}

pub fn passes_everything(plan: &Plan) -> bool {
    plan.pass_env.iter().any(|name| name == EVERYTHING)
}

/// A hash of the values that `pass_env` names, made slow so that a secret is hard to guess from it.
pub fn passed_env_digest(plan: &Plan, salt: &str) -> Option<Digest> {
    if plan.pass_env.is_empty() || passes_everything(plan) {
        return None;
    }
    let values: BTreeMap<_, _> =
        plan.pass_env.iter().map(|name| (name, std::env::var_os(name))).collect();
    let first = Digest::of(format!("{salt}\0{values:?}"));
    Some((0..50_000).fold(first, |digest, _| Digest::of(digest.0)))
}

/// Whether the variables that a plan passes on differ from those of an earlier run, or cannot be compared.
pub fn may_have_other_variables(plan: &Plan, earlier: &RunInfo) -> bool {
    passes_everything(plan) || passed_env_digest(plan, &earlier.started) != earlier.passed_env
}

/// What a tool's `path` names: a program on `search`, or else a path from the manifest's directory.
pub fn locate_tool(written: &str, search: &OsStr, origin: &Path) -> PathBuf {
    if written == SELF {
        return own_executable().unwrap_or_default();
    }
    let written = privacy::unmask(written);
    let on_path = find_program(written.as_ref(), search, origin);
    on_path.unwrap_or_else(|| origin.join(written)).components().collect()
}

/// The programs behind those that only start another, as in `taskset 1 nice app`.
fn wrapped(process: &Process) -> Vec<PathBuf> {
    const WRAPPERS: [&str; 11] = [
        "chrt", "env", "ionice", "nice", "nohup", "numactl", "setarch", "stdbuf", "taskset",
        "time", "timeout",
    ];
    let wraps = |program: &Path| WRAPPERS.iter().any(|name| program.ends_with(name));
    let words = process.argv.iter().skip(1);
    let mut candidates =
        words.filter_map(|word| process.find(word)).filter(|path| is_program(path));
    let mut programs: Vec<PathBuf> = Vec::new();
    while wraps(programs.last().unwrap_or(&process.program))
        && let Some(next) = candidates.next()
    {
        programs.push(next);
    }
    programs
}

/// All that the commands of one run have in common.
pub struct Surroundings {
    root: String,
    /// The directory of the manifest.
    pub origin: PathBuf,
    env: BTreeMap<OsString, OsString>,
    tools: BTreeMap<String, PathBuf>,
    unnamed: Vec<PathBuf>,
    _fence: Option<GitFence>,
}

/// What differs between two starts of one command.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    /// Where the command runs, unless it names a `cwd`.
    pub dir: &'a Path,
    pub tmp: &'a Path,
    pub port: Option<u16>,
    /// For a checker: the output, and the baseline's.
    pub judged: Option<[&'a Path; 2]>,
}

impl Surroundings {
    pub fn new(cohort: &Cohort, plan: &Plan, info: &RunInfo) -> io::Result<Surroundings> {
        let recorded = info.environment.iter();
        let mut env: BTreeMap<OsString, OsString> =
            if passes_everything(plan) && !info.among_packed_tools {
                std::env::vars_os().collect()
            } else {
                recorded.map(|(name, value)| (name.into(), privacy::unmask(value).into())).collect()
            };
        let passed = plan.pass_env.iter().filter(|name| *name != EVERYTHING);
        env.extend(passed.filter_map(|name| Some((name.into(), std::env::var_os(name)?))));
        // Whoever gave the caller one GPU of several did it with these.
        let devices = ["CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"].into_iter();
        let devices = devices.filter(|_| plan.measure.device.is_some());
        env.extend(devices.filter_map(|name| Some((name.into(), std::env::var_os(name)?))));
        if info.among_packed_tools {
            // cargo would ask the network for news of packages that it has.
            env.insert("CARGO_NET_OFFLINE".into(), "true".into());
        }
        env.insert(lock::VARIABLE.into(), lock::INHERITED.into());
        let fence = GitFence::around(cohort.root())?;
        env.extend(fence.as_ref().map(|it| (git_fence::VARIABLE.into(), it.ceiling.clone())));

        let origin = PathBuf::from(privacy::unmask(&info.origin));
        let search = env.get(OsStr::new("PATH")).cloned().unwrap_or_default();
        let tools = plan.tools.iter().map(|(name, tool)| {
            let written = info.replaced_tools.get(name).unwrap_or(&tool.path);
            (name.clone(), locate_tool(written, &search, &origin))
        });
        let tools: BTreeMap<String, PathBuf> = tools.collect();
        let named: BTreeSet<&str> = plan.commands().flat_map(Command::tools).collect();
        let unnamed = tools.iter().filter(|(name, _)| !named.contains(name.as_str()));
        let unnamed = unnamed.map(|(_, path)| path.clone()).collect();
        let root = cohort.root().to_string_lossy().into_owned();
        Ok(Surroundings { root, origin, env, tools, unnamed, _fence: fence })
    }

    /// Hands these variables on to every command, as far as this process has them.
    pub fn pass(&mut self, names: &[&str]) {
        self.env
            .extend(names.iter().filter_map(|name| Some((name.into(), std::env::var_os(name)?))));
    }

    /// Puts a directory at the start of a variable such as `PATH`.
    pub fn search_first(&mut self, variable: &str, dir: &Path) {
        let rest = self.env.remove(OsStr::new(variable));
        let dirs = Vec::from_iter([dir.into()].into_iter().chain(rest));
        self.env.insert(variable.into(), dirs.join(OsStr::new(":")));
    }

    /// Where each declared tool lies.
    pub fn tools(&self) -> &BTreeMap<String, PathBuf> {
        &self.tools
    }

    pub fn fill(&self, text: &Text, place: &Place) -> String {
        let path =
            |path: Option<&Path>| path.unwrap_or(Path::new("")).to_string_lossy().into_owned();
        let filled = text.fill(|late| match late {
            Late::Cohort => self.root.clone(),
            Late::Home => privacy::unmask("~"),
            Late::Tool(name) => path(self.tools.get(name).map(PathBuf::as_path)),
            Late::Port => place.port.map(|port| port.to_string()).unwrap_or_default(),
            Late::Output => path(place.judged.map(|[output, _]| output)),
            Late::Baseline => path(place.judged.map(|[_, baseline]| baseline)),
        });
        secrets::reveal(&filled)
    }

    /// The common environment with a command's own changes.
    pub fn environment(
        &self,
        own: &BTreeMap<String, Option<Text>>,
        place: &Place,
    ) -> BTreeMap<OsString, OsString> {
        let mut env = self.env.clone();
        env.insert("TMPDIR".into(), place.tmp.into());
        for (name, value) in own {
            match value {
                Some(value) => env.insert(name.into(), self.fill(value, place).into()),
                None => env.remove(OsStr::new(name)),
            };
        }
        env
    }

    /// A program that is not found is left empty, and fails when it is started.
    pub fn process(&self, command: &Command, place: &Place) -> Process {
        let cwd = match &command.cwd {
            Some(cwd) => privacy::locate(&self.origin, &self.fill(cwd, place)),
            None => place.dir.to_owned(),
        };
        let mut env = self.environment(&command.env, place);
        let argv: Vec<OsString> = match &command.run {
            Invocation::Argv(words) => {
                words.iter().map(|word| self.fill(word, place).into()).collect()
            }
            Invocation::Shell { script, values, .. } => {
                for (index, value) in values.iter().enumerate() {
                    env.insert(shell_variable(index).into(), self.fill(value, place).into());
                }
                [SHELL, "-e", "-c", "--", &secrets::reveal(script)].map(OsString::from).into()
            }
        };
        let mut process = Process {
            program: PathBuf::new(),
            argv,
            env: env.into_iter().collect(),
            cwd,
            timeout: command.timeout_ns.map(Duration::from_nanos),
        };
        let found = process.argv.first().and_then(|name| process.find(name));
        process.program = found.unwrap_or_default();
        process
    }

    /// The programs that a command starts, as far as its text tells, and the tools that it names.
    pub fn programs(&self, command: &Command, process: &Process, place: &Place) -> Vec<PathBuf> {
        // A shell runs its own version of these, and not the file.
        const BUILT_IN: [&str; 8] = ["[", "echo", "false", "kill", "printf", "pwd", "test", "true"];
        let in_script = match &command.run {
            Invocation::Argv(_) => &[][..],
            Invocation::Shell { programs, .. } => programs,
        };
        let names = in_script.iter().map(|name| self.fill(name, place));
        let started = names.filter(|name| !BUILT_IN.contains(&name.as_str()));
        let mut programs = vec![process.program.clone()];
        programs.extend(wrapped(process));
        programs.extend(started.filter_map(|name| process.find(name.as_ref())));
        programs.extend(command.tools().filter_map(|name| self.tools.get(name).cloned()));
        programs
    }

    /// The declared tools that no command names. Any step may reach one, as through `make`.
    pub fn unnamed_tools(&self) -> &[PathBuf] {
        &self.unnamed
    }

    /// Makes a message fit to be stored: it names no secret, and neither the cohort's place nor the
    /// user's.
    pub fn impersonal(&self, message: &str) -> String {
        privacy::mask(&secrets::conceal(&message.replace(&format!("{}/", self.root), "")))
    }

    /// A failure as it is stored. Its command and the ends of its logs go with it, since a report
    /// is made when the secrets in a log can no longer be told.
    pub fn account(&self, error: &Error, details: &Error) -> String {
        // Thousands of cases may fail alike. The command is at the start, and stderr at the end.
        const ENDS: usize = 1500;
        let details = self.impersonal(details.rendered().trim_end());
        let head = details.char_indices().nth(ENDS).map(|(at, _)| at);
        let tail = details.char_indices().nth_back(ENDS).map(|(at, _)| at);
        let details = match head.zip(tail).filter(|(head, tail)| head < tail) {
            Some((head, tail)) => format!("{}\n  …\n  {}", &details[..head], &details[tail..]),
            None => details,
        };
        format!("{}\n{details}", self.impersonal(&error.rendered())).trim_end().to_owned()
    }
}

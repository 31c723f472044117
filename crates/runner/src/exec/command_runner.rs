//! A launcher with private directories and logs, for running one command after another.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oneknob_format::cohort::tree;
use oneknob_format::error::{Error, error};
use oneknob_format::records::{Caution, Command, VisitStatus, WarningKind};
use oneknob_format::remarks::TO_ACCEPT_A_FAILED_HEAD;
use oneknob_format::text::{quantity, shell_word};

use super::command::Place;
use super::pipes::{self, Watched};
use super::study::Study;
use crate::sys::launcher::{Ending, Exit, Launch, Launcher, Manner, Part, Process};
use crate::sys::watch::{Depth, FailedHead, Watch};
use crate::sys::{disk, perf};

/// How much of the end of a log a failure shows.
const TAIL_BYTES: u64 = 4096;
const TAIL_LINES: usize = 20;

pub struct CommandRunner {
    pub launcher: Launcher,
    pub files: RunDirs,
    /// The heads of pipes that have failed and are not yet told of, with their exit codes.
    failed_heads: Vec<(String, i32)>,
}

pub struct RunDirs {
    /// Holds the rest, and whatever else its user needs.
    pub root: PathBuf,
    /// The fresh directory that a command runs in.
    pub cwd: PathBuf,
    pub tmp: PathBuf,
    pub stdout: PathBuf,
    pub stderr: PathBuf,
    max_output: u64,
}

/// What a visit adds to the start of a process. [`Launch`] describes each.
#[derive(Clone, Copy, Default)]
pub struct Extras<'a> {
    pub env: &'a [(OsString, OsString)],
    pub stdin: Option<&'a Path>,
    pub discard_stdout: bool,
    pub cpus: &'a [u32],
    pub counters: &'a [perf::Event],
    pub outputs: &'a [PathBuf],
    pub manner: Manner<'a>,
}

impl CommandRunner {
    /// No two runners of one name may be in use at once.
    pub fn open(study: &Study, name: &str) -> Result<CommandRunner> {
        CommandRunner::with(Launcher::start(&study.alive())?, study, name)
    }

    pub fn with(launcher: Launcher, study: &Study, name: &str) -> Result<CommandRunner> {
        let root = study.work.join(name);
        tree::make_empty(&root)?;
        let [cwd, tmp, stdout, stderr] =
            ["cwd", "tmp", "stdout", "stderr"].map(|name| root.join(name));
        let max_output = study.plan.max_output_bytes.unwrap_or(u64::MAX);
        let files = RunDirs { root, cwd, tmp, stdout, stderr, max_output };
        files.clear()?;
        Ok(CommandRunner { launcher, files, failed_heads: Vec::new() })
    }

    /// Runs a process with nothing on stdin, and returns what went wrong, if anything did.
    pub fn run(&mut self, process: &Process) -> Result<(Exit, Option<Trouble>)> {
        let exit = self.run_with(process, Extras::default(), true)?;
        Ok((exit, Trouble::with(process, &exit, &[0])))
    }

    /// The same for a command that is not timed, such as a checker. The first time that it
    /// meets a command, it notes what that uses beyond the cohort.
    pub fn run_noted(
        &mut self,
        study: &Study,
        command: &Command,
        process: &Process,
    ) -> Result<(Exit, Option<Trouble>)> {
        if !study.outside.is_first_start(command) {
            return self.run(process);
        }
        if let Ok((launcher, watch)) = Watch::launcher(&study.alive(), Depth::Files) {
            let plain = std::mem::replace(&mut self.launcher, launcher);
            let ran = self.run(process);
            self.launcher = plain;
            let trace = watch.take();
            if trace.privileged.is_none() {
                study.note_use(Ok(&trace), None);
                return ran;
            }
        }
        study.note_use(Err("a check could not be watched"), None);
        self.run(process)
    }

    /// With `watch`, which slows it a little, [`CommandRunner::cautions`] then tells what failed in its pipes.
    pub fn run_with(&mut self, process: &Process, extras: Extras, watch: bool) -> Result<Exit> {
        let watched = watch.then(|| Watched::new(process, self.files.root.join("pipes"))).flatten();
        let process = watched.as_ref().map_or(process, |watched| &watched.process);
        let exit = self.launcher.run(&self.files.launch_with(process, extras))?;
        if let Some(watched) = watched {
            self.failed_heads
                .extend(watched.failures(&tail(&self.files.stderr).unwrap_or_default()));
        }
        Ok(exit)
    }

    /// Takes what a watch saw fail in the pipes of the last commands, which wrote `stderr`.
    pub fn add_failed_heads(&mut self, seen: Vec<FailedHead>, stderr: &str) {
        self.failed_heads.extend(pipes::untrapped(seen, stderr));
    }

    /// What a reader should know of the commands since the last call, though they have not failed.
    pub fn cautions(&mut self, study: &Study, accepted: &[i32]) -> Vec<Caution> {
        let failed = self.failed_heads.drain(..).filter(|(_, code)| !accepted.contains(code));
        let caution = |(head, code): (String, i32)| {
            let message = format!(
                "ran `{head}` at the head of a pipe, where it exited with code {code} and the shell went \
                 on; {TO_ACCEPT_A_FAILED_HEAD}"
            );
            let message = study.surroundings.impersonal(&message);
            Caution { kind: WarningKind::Pipe, message, exit_code: Some(code) }
        };
        failed.map(caution).collect()
    }
}

impl RunDirs {
    pub fn place(&self) -> Place<'_> {
        Place { dir: &self.cwd, tmp: &self.tmp, port: None, judged: None }
    }

    /// What `ONEKNOB_READINGS` names.
    pub fn readings(&self) -> PathBuf {
        self.root.join("readings")
    }

    pub fn launch<'a>(&'a self, process: &'a Process) -> Launch<'a> {
        Launch {
            process,
            extra_env: &[],
            stdin: None,
            stdout: &self.stdout,
            stderr: &self.stderr,
            cpus: &[],
            counters: &[],
            max_output: self.max_output,
            outputs: &[],
            manner: Manner::Whole,
        }
    }

    pub fn launch_with<'a>(&'a self, process: &'a Process, extras: Extras<'a>) -> Launch<'a> {
        let Extras { env: extra_env, stdin, discard_stdout, cpus, counters, outputs, manner } =
            extras;
        let stdout = if discard_stdout { Path::new("/dev/null") } else { &self.stdout };
        Launch { extra_env, stdin, stdout, cpus, counters, outputs, manner, ..self.launch(process) }
    }

    /// Takes away all that the last command left.
    pub fn clear(&self) -> Result<()> {
        tree::make_empty(&self.cwd)?;
        tree::make_empty(&self.tmp)?;
        self.clear_logs()
    }

    pub fn clear_logs(&self) -> Result<()> {
        for log in [&self.stdout, &self.stderr].into_iter().filter(|log| has_bytes(log)) {
            fs::remove_file(log).with_context(|| format!("cannot remove {}", log.display()))?;
        }
        Ok(())
    }

    /// The lines that go under a failure: the command, its directory and the ends of its logs.
    pub fn explain(&self, study: &Study, process: &Process) -> Result<Error> {
        self.explain_with(study, process, &texts_of(process))
    }

    /// Like `explain`, where only `inputs` can name a file that the command has missed.
    pub fn explain_with(&self, study: &Study, process: &Process, inputs: &[&str]) -> Result<Error> {
        let words =
            process.argv.iter().map(|word| shell_word(&word.to_string_lossy()).into_owned());
        let mut lines = vec![
            format!("  command:   {}", words.collect::<Vec<_>>().join(" ").replace('\n', "\n    ")),
            format!("  directory: {}", process.cwd.display()),
        ];
        let script_values = process.env.iter().filter(|(name, _)| {
            name.to_string_lossy()
                .strip_prefix("ONEKNOB_")
                .is_some_and(|n| n.parse::<u32>().is_ok())
        });
        for (name, value) in script_values {
            lines.push(format!(
                "  with:      {}={}",
                name.display(),
                shell_word(&value.to_string_lossy())
            ));
        }
        let advice = undeclared_file(&study.surroundings.origin, process, inputs);
        Ok(advice.into_iter().fold(self.with_logs(lines)?, Error::help))
    }

    /// These lines, and then the ends of the logs.
    ///
    /// A command that failed for lack of room says nothing about the study, so that is an error
    /// instead, after which the run can resume.
    pub fn with_logs(&self, mut lines: Vec<String>) -> Result<Error> {
        let mut lacked_room = false;
        for (name, log) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            let end = tail(log).unwrap_or_default();
            lacked_room |= ["No space left on device", "Disk quota exceeded"]
                .iter()
                .any(|it| end.contains(it));
            let end: Vec<&str> = end.lines().collect();
            if !end.is_empty() {
                lines.push(format!("  the end of {name}:"));
            }
            let shown = &end[end.len().saturating_sub(TAIL_LINES)..];
            lines.extend(shown.iter().map(|line| format!("  | {line}")));
        }
        let explanation = lines.join("\n");
        if lacked_room || disk::is_full(&self.root) {
            let full = io::Error::from(io::ErrorKind::StorageFull);
            return Err(full).context(format!("a command ran out of room\n{explanation}\ncause"));
        }
        Ok(explanation.into())
    }
}

pub fn has_bytes(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.len() > 0)
}

/// The end of a log.
pub fn tail(log: &Path) -> io::Result<String> {
    let mut file = File::open(log)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// A process's arguments, and the values of its script's placeholders.
pub fn texts_of(process: &Process) -> Vec<&str> {
    let is_value = |name: &OsString| name.as_encoded_bytes().starts_with(b"ONEKNOB_");
    let values = process.env.iter().filter(|(name, _)| is_value(name)).map(|(_, value)| value);
    process.argv.iter().chain(values).filter_map(|text| text.to_str()).collect()
}

/// All in these texts that could be the name of a file.
pub fn words_in<'t>(texts: &[&'t str]) -> impl Iterator<Item = &'t str> {
    let separates = |c: char| c.is_whitespace() || "'\"<>|&;()=".contains(c);
    texts.iter().flat_map(move |&text| [text].into_iter().chain(text.split(separates)))
}

/// Advice for a command that names a file which lies beside the manifest, and not where it runs.
fn undeclared_file(origin: &Path, process: &Process, texts: &[&str]) -> Option<String> {
    let word = words_in(texts).find(|word| {
        let on_path = !word.contains('/') && process.find(word.as_ref()).is_some();
        Path::new(word).file_name().is_some()
            && Path::new(word).is_relative()
            && origin.join(word).exists()
            && !process.cwd.join(word).exists()
            && !on_path
    })?;
    let name = Path::new(word).file_name()?.to_str()?;
    let inside = if origin.join(word).is_dir() { String::new() } else { format!("/{name}") };
    Some(format!(
        "`{word}` lies beside the manifest, but a command runs in a directory of its own. \
         Declare it:\n    [sources.input]\n    path = {word:?}\n  \
         and write {{{{source.input}}}}{inside} in its place"
    ))
}

/// Why a command's run does not count.
#[derive(Clone, Debug)]
pub struct Trouble {
    pub status: VisitStatus,
    pub error: Error,
}

impl Trouble {
    pub fn new(status: VisitStatus, error: impl Into<Error>) -> Trouble {
        Trouble { status, error: error.into() }
    }

    /// Judges how a process ended. Whether it left others running is for the caller to judge.
    pub fn with(process: &Process, exit: &Exit, accepted: &[i32]) -> Option<Trouble> {
        let (status, error) = match exit.ending {
            Ending::Exited(code) if accepted.contains(&code) => return None,
            Ending::Exited(code) => (VisitStatus::Exited, error!("exited with code {code}")),
            Ending::Signaled(signal) => {
                let name = signal_hook::low_level::signal_name(signal);
                let name = name.map_or(format!("signal {signal}"), str::to_owned);
                (VisitStatus::Crashed, error!("was killed by {name}"))
            }
            Ending::Stopped => (VisitStatus::Crashed, "was stopped".into()),
            Ending::TimedOut => {
                let limit = process.timeout.unwrap_or_default().as_nanos() as f64;
                (VisitStatus::Timeout, error!("passed its timeout of {}", quantity(limit, "ns")))
            }
            Ending::Overflowed(limit) => (
                VisitStatus::TooMuchOutput,
                error!(
                    "passed the limit of {} on its output", quantity(limit as f64, "bytes");
                    help: "if that much is meant, raise `max_output` at the top of the manifest, \
                           or pass `--set max_output=16GiB`"
                ),
            ),
            Ending::NotStarted(part, errno) => {
                (VisitStatus::NotStarted, obstacle(process, part, errno).after("could not start: "))
            }
        };
        Some(Trouble { status, error })
    }
}

fn obstacle(process: &Process, part: Part, errno: i32) -> Error {
    let error = io::Error::from_raw_os_error(errno);
    let name = process.argv.first().map(|name| name.to_string_lossy()).unwrap_or_default();
    match part {
        Part::Directory => error!("its directory {}: {error}", process.cwd.display()),
        Part::Stdin => error!("its `stdin`: {error}"),
        Part::Logs => error!("its logs: {error}"),
        Part::Counters => error!("its perf events: {error}"),
        Part::Cpus => error!(
            "it cannot be pinned to its `cpus`";
            help: "name CPUs that this host lets you use; pinning needs Linux"
        ),
        Part::Program if process.program.as_os_str().is_empty() => {
            error!("`{name}` is not on PATH"; help: "install it, or give its path")
        }
        Part::Program => match errno {
            libc::ENOEXEC => {
                error!("`{name}` is not a program"; help: "start a script with a #! line")
            }
            libc::EACCES => {
                error!("`{name}` may not be run"; help: "make it executable with chmod +x")
            }
            libc::ENOENT if process.program.exists() => {
                error!(
                    "the interpreter of `{name}` is missing";
                    help: "check its #! line, and its line ends"
                )
            }
            _ => error!("`{name}`: {error}"),
        },
    }
}

//! Running git and curl.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Result, anyhow};
use oneknob_format::error::{error, fail};
use oneknob_format::privacy::without_credentials;
use oneknob_format::text::quantity;

use crate::sys::launcher::{Ending, Launch, Launcher, Process};

/// Starts a program that works on local files and whose output is read. If the runner dies, the
/// closed pipes end it.
pub fn piped(command: &mut Command, stdin: Stdio) -> Result<Child> {
    let spawned = command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    spawned.map_err(|error| cannot_start(command, error))
}

/// The stdout of such a program, which must succeed.
pub fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output = piped(command, Stdio::null())?.wait_with_output()?;
    check(output.status, &output.stderr)?;
    Ok(output.stdout)
}

/// Runs a program that may wait on a network, in the directory `dir`. No closed pipe would end it, so
/// a launcher does. Returns the file that holds its stdout.
pub fn supervised(
    command: &Command,
    dir: &Path,
    stdin: Option<&Path>,
    max_output: u64,
) -> Result<PathBuf> {
    let mut env: BTreeMap<OsString, OsString> = std::env::vars_os().collect();
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => env.insert(name.to_owned(), value.to_owned()),
            None => env.remove(name),
        };
    }
    let name = command.get_program();
    let process = Process {
        program: on_path(name)
            .ok_or_else(|| cannot_start(command, io::ErrorKind::NotFound.into()))?,
        argv: [name].into_iter().chain(command.get_args()).map(OsString::from).collect(),
        env: env.into_iter().collect(),
        cwd: dir.to_owned(),
        timeout: None,
    };
    let [alive, stdout, stderr] = ["alive", "stdout", "stderr"].map(|name| dir.join(name));
    File::create(&alive)?;
    let (stdout, stderr) = (&stdout, &stderr);
    let launch = Launch {
        process: &process,
        extra_env: &[],
        stdin,
        stdout,
        stderr,
        cpus: &[],
        counters: &[],
        max_output,
        outputs: &[],
        manner: Default::default(),
    };
    match Launcher::start(&alive)?.run(&launch)?.ending {
        Ending::Exited(0) => Ok(stdout.clone()),
        Ending::Overflowed(limit) => fail!(
            "it is larger than the limit of {}", quantity(limit as f64, "bytes");
            help: "if that is as it should be, raise `max_size` in this source"
        ),
        Ending::NotStarted(_, errno) => {
            Err(cannot_start(command, io::Error::from_raw_os_error(errno)))
        }
        _ => Err(failure(&format!("{} failed", name.display()), &fs::read(stderr)?)),
    }
}

fn on_path(name: &OsStr) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    let found = std::env::split_paths(&path).map(|dir| dir.join(name)).find(|file| file.is_file());
    std::path::absolute(found?).ok()
}

/// Turns a failure into an error in the program's own words.
pub fn check(status: ExitStatus, stderr: &[u8]) -> Result<()> {
    if status.success() { Ok(()) } else { Err(failure(&status.to_string(), stderr)) }
}

fn failure(ending: &str, stderr: &[u8]) -> anyhow::Error {
    let said = without_credentials(String::from_utf8_lossy(stderr).trim());
    let full = ["No space left on device", "Disk quota exceeded", "Failure writing output"];
    if full.iter().any(|sign| said.contains(sign)) {
        return io::Error::new(io::ErrorKind::StorageFull, said).into();
    }
    let lines = said.lines().filter(|line| !line.is_empty());
    let lines = lines.map(|line| line.trim_start_matches("fatal: ").trim_start_matches("error: "));
    match lines.collect::<Vec<_>>().join("\n  ") {
        said if said.is_empty() => anyhow!("{ending}"),
        said => anyhow!(said),
    }
}

fn cannot_start(command: &Command, error: io::Error) -> anyhow::Error {
    let program = command.get_program().display();
    error!("cannot run {program}: {error}"; help: "this source needs {program} on PATH").into()
}

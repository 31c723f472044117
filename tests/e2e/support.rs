//! A temporary directory to run the binary in.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// The start of a manifest with the arms `off` and `on`, which set the knob `k` to `a` and `b`.
pub const TWO_ARMS: &str = "[knobs]\nk = 'a'\n[arms.off]\n[arms.on]\nset = { k = 'b' }\n";

pub struct Space {
    _dir: tempfile::TempDir,
    root: PathBuf,
}

impl Space {
    pub fn new() -> Space {
        let dir = tempfile::tempdir().unwrap();
        Space { root: dir.path().canonicalize().unwrap(), _dir: dir }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }

    /// Writes a file, even over a frozen one.
    pub fn write(&self, relative: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        if let Ok(metadata) = fs::metadata(&path) {
            let mode = metadata.permissions().mode() | 0o200;
            fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        }
        fs::write(path, contents).unwrap();
    }

    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative))
            .unwrap_or_else(|error| panic!("{relative}: {error}"))
    }

    pub fn json(&self, relative: &str) -> Value {
        serde_json::from_str(&self.read(relative)).unwrap()
    }

    pub fn json_lines(&self, relative: &str) -> Vec<Value> {
        self.read(relative).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The visits of one stage in the cohort `out`.
    pub fn visits(&self, stage: &str) -> Vec<Value> {
        let mut lines = self.json_lines("out/visits.jsonl");
        lines.retain(|line| line["stage"] == stage);
        lines
    }

    /// Runs a script here that must succeed, and returns its stdout.
    pub fn sh(&self, script: &str) -> String {
        Ran::of(Command::new("sh").args(["-ec", script]).current_dir(&self.root)).exits(0).stdout
    }

    /// The binary, with a timing lock of its own so that tests do not wait for each other.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_oneknob"));
        command.args(args).current_dir(&self.root).stdin(Stdio::null());
        command.env("ONEKNOB_CACHE", self.path(".cache"));
        command.env("ONEKNOB_LOCK", self.path(".lock")).env("NO_COLOR", "1");
        command
    }

    pub fn oneknob(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(args))
    }

    /// Starts the binary, and keeps what it prints.
    pub fn spawn(&self, args: &[&str]) -> Child {
        self.command(args).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// Writes `study.toml`, with `@ROOT@` standing for this directory.
    pub fn manifest(&self, text: &str) {
        self.write("study.toml", text.replace("@ROOT@", self.root.to_str().unwrap()));
    }

    /// Writes `study.toml` and runs it into the cohort `out`.
    pub fn run(&self, manifest: &str) -> Ran {
        self.manifest(manifest);
        self.oneknob(&["run", "study.toml", "--out", "out"])
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Ran {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Ran {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that stdout or stderr holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Ran {
        assert!(self.holds(text), "no {text:?} in\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Ran {
        assert!(!self.holds(text), "{text:?} in\n{}\n{}", self.stdout, self.stderr);
        self
    }

    fn holds(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }
}

impl From<std::process::Output> for Ran {
    fn from(output: std::process::Output) -> Ran {
        Ran {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

/// Waits for something that must happen, however busy the machine is.
#[track_caller]
pub fn wait_until(what: &str, mut happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !happened() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub fn signal(child: &Child, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_child(child), signal).unwrap();
}

/// Whether there is a process with the id that a script wrote down.
pub fn is_alive(pid: &str) -> bool {
    let pid = rustix::process::Pid::from_raw(pid.trim().parse().unwrap()).unwrap();
    rustix::process::test_kill_process(pid).is_ok()
}

//! Taking a cohort through its stages under bubblewrap, with only a pack's tools in view.
//!
//! A second oneknob resumes the cohort in there. Its commands are a stranger's, so they get no file of
//! the user's but the cohort, no network, no terminal and none of the user's variables.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use oneknob_format::cohort::{Cohort, MANIFEST, PLAN, RUN, tree};
use oneknob_format::error::{Code, Error, error, refuse};
use oneknob_format::records::PackedTools;

use super::{drivers, portable, root};
use crate::exec::outside::places::OWN_IN_SANDBOX;
use crate::sys::lock::{self, Machine, Purpose};
use crate::sys::relay::relay;
use crate::sys::{host, signals};

/// Where the second oneknob finds the cohort that it reruns.
pub const PARENT: &str = "/.ok/parent";

const ISOLATION: [&str; 13] = [
    "--unshare-user",
    "--unshare-pid",
    "--unshare-net",
    "--unshare-ipc",
    "--unshare-uts",
    "--cap-drop",
    "ALL",
    "--new-session",
    "--die-with-parent",
    "--hostname",
    "localhost",
    "--chdir",
    "/",
];

const USE_HOSTS: &str = "to run the cohort's commands with this machine's own tools, and with access to \
                         your files, give `--tools host`";

/// Tries a sandbox with nothing in it.
pub fn why_no_sandbox() -> Option<Error> {
    if !cfg!(target_os = "linux") {
        return Some(
            error!("packed tools run only on Linux"; help: "rerun it there, as with `--on HOST`"),
        );
    }
    let mut trial = Command::new("bwrap");
    trial.args(ISOLATION).args(["--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "true"]);
    match trial.stdin(Stdio::null()).output() {
        Ok(tried) if tried.status.success() => None,
        Ok(tried) => Some(error!(
            "bubblewrap cannot make a sandbox here, as where user namespaces are forbidden ({})",
            String::from_utf8_lossy(&tried.stderr).trim();
            help: "on Ubuntu 24.04, run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`, or load \
                   the AppArmor profile `bwrap-userns-restrict`; elsewhere, raise `user.max_user_namespaces`; \
                   in Docker, give `--security-opt` each of `seccomp=unconfined`, `apparmor=unconfined` and \
                   `systempaths=unconfined`"
        )),
        Err(error) => Some(error!(
            "cannot start bwrap: {error}";
            help: "install bubblewrap, as with `apt install bubblewrap` or from conda-forge"
        )),
    }
}

/// Refuses tools that cannot run here.
pub fn check_host(tools: &PackedTools) -> Result<()> {
    let here = host::describe().arch;
    if tools.arch != here {
        refuse!(
            "the packed tools are for {}, and this machine is {here}", tools.arch;
            help: "rerun it on such a machine, as with `--on HOST`; {USE_HOSTS}"
        );
    }
    root::check(tools)?;
    why_no_sandbox().map_or(Ok(()), |why| Err(why.help(USE_HOSTS).code(Code::Usage).into()))
}

/// A root directory that goes when this does.
struct Scratch(PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = tree::remove(&self.0);
    }
}

/// Runs `oneknob ARGUMENTS COHORT` among the `tools` of `parent`, and returns its exit code. The user
/// knows the cohort as `shown`.
pub fn run_among(
    (parent, tools): (&Cohort, &PackedTools),
    (cohort, shown): (&Cohort, &str),
    arguments: &[OsString],
) -> Result<Option<i32>> {
    signals::watch().context("cannot watch for signals")?;
    let _tidying = signals::tidying()?;
    let machine = Machine::open()?;
    // Nothing in the sandbox may hold the user's lock, so this holds it throughout.
    machine.claim(Purpose::Timing, || {
        eprintln!("waiting, since another oneknob run of yours is busy")
    })?;
    let beside = cohort.root().parent().unwrap_or(cohort.root());
    let mut builder = tempfile::Builder::new();
    let made = builder.prefix(".oneknob-tools-").tempdir_in(beside).or_else(|_| builder.tempdir());
    let scratch = Scratch(made.context("cannot make a directory for the tools")?.keep());
    let (root, own) = (scratch.0.join("root"), scratch.0.join("own"));
    for dir in [&root, &own.join("parent"), &own.join("drivers")] {
        fs::create_dir_all(dir)?;
    }
    root::lay_out(parent, tools, &root)?;
    portable::install(&own).context("cannot copy oneknob into the sandbox")?;

    let mut command = Command::new(find_bwrap());
    let mut mount = |how: &str, from: &Path, to: &str| _ = command.arg(how).arg(from).arg(to);
    mount("--bind", &root, "/");
    mount("--ro-bind", &own, OWN_IN_SANDBOX);
    mount("--ro-bind", parent.root(), PARENT);
    mount("--ro-bind-try", Path::new("/sys"), "/sys");
    command.args(["--proc", "/proc", "--dev", "/dev"]);
    command.arg("--bind").arg(cohort.root()).arg(&tools.cohort);
    // These say how the cohort is to be resumed, which its commands must not decide.
    for name in [MANIFEST, PLAN, RUN] {
        command.arg("--ro-bind").arg(cohort.path(name)).arg(Path::new(&tools.cohort).join(name));
    }
    command.env_clear().env(lock::VARIABLE, lock::INHERITED);
    let (libraries, devices) = drivers::of_host(tools);
    for library in &libraries {
        fs::copy(library, own.join("drivers").join(library.file_name().unwrap_or_default()))?;
    }
    for device in &devices {
        command.arg("--dev-bind").args([device, device]);
    }
    // Given as arguments, since a variable such as LD_PRELOAD must not reach bubblewrap itself.
    let identity = [("HOME", Some(&tools.home)), ("USER", tools.user.as_ref())];
    let identity = identity.into_iter().filter_map(|(name, value)| Some((name, value?)));
    for (name, value) in
        tools.variables.iter().map(|(name, value)| (&**name, value)).chain(identity)
    {
        command.args(["--setenv", name, value]);
    }
    command
        .args(ISOLATION)
        .arg("--")
        .arg(format!("{OWN_IN_SANDBOX}/oneknob"))
        .args(arguments)
        .arg(&tools.cohort);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let (inside, shown) = (tools.cohort.clone(), shown.to_owned());
    relay(command.spawn().context("cannot start bwrap")?, move |line| line.replace(&inside, &shown))
}

/// Looked up here, since the command gets no `PATH`.
fn find_bwrap() -> PathBuf {
    let search = std::env::var_os("PATH").unwrap_or_default();
    oneknob_harness::programs::find_program("bwrap".as_ref(), &search, Path::new("."))
        .unwrap_or_default()
}

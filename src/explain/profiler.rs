//! Starting a process under a profiler, and gathering what that wrote.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result};
use oneknob_format::error::{fail, refuse};
use oneknob_harness::programs::{find_program, own_executable};
use serde::{Deserialize, Serialize};

use super::stacks::Stacks;
use super::{ProfileSpec, perf, perf_data};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Profiler {
    /// Sample machine code
    Perf,
    /// Sample Python's functions, inside the interpreter
    Python,
    /// The same as --count
    Callgrind,
}

/// `cpu-clock` works in virtual machines, and user space takes the least privilege. Nothing is cached
/// in the home directory.
const RECORD: &str = "record --quiet --no-buildid --no-buildid-cache --no-bpf-event -e cpu-clock:u";
/// Each sample copies this much of the stack, which is then unwound without frame pointers.
const UNWIND: &str = "--call-graph dwarf,16384";
/// With more samples a second than this, the copies would overflow perf's buffer.
const FASTEST_UNWOUND: u32 = 4000;
const CALLGRIND: &str = "--quiet --tool=callgrind --trace-children=yes --vgdb=no --demangle=no \
                         --separate-recs=1 --compress-strings=no --compress-pos=no \
                         --child-silent-after-fork=yes";
/// A forked process starts with its parent's counts. So Callgrind writes them out, which sets them
/// to 0, on entering the C library's functions that fork. A function may go by any of its aliases.
const FORKS: &str = "fork __fork __libc_fork _Fork vfork __vfork clone __clone clone3 __clone3";

impl Profiler {
    fn program(self) -> Result<PathBuf> {
        let (name, help) = match self {
            Profiler::Python => return Ok("/bin/sh".into()),
            Profiler::Perf => (
                "perf",
                "install it (linux-perf on Debian, linux-tools-generic on Ubuntu), or count \
                 instructions with --count",
            ),
            Profiler::Callgrind => ("valgrind", "install it, as by `apt install valgrind`"),
        };
        let search = std::env::var_os("PATH").unwrap_or_default();
        match find_program(name.as_ref(), &search, &std::env::current_dir()?) {
            Some(program) => Ok(program),
            None => refuse!("`{name}` is not on PATH"; help: "{help}"),
        }
    }

    /// Refuses, with a remedy, a profiler that cannot work here.
    pub fn admit(self, dir: &Path) -> Result<()> {
        let program = self.program()?;
        if self != Profiler::Perf {
            return Ok(());
        }
        let mut trial = Command::new(program);
        trial.args(RECORD.split(' ').filter(|word| *word != "--quiet"));
        let ended =
            output(trial.arg("-o").arg(dir.join("trial")).args(["--", "/bin/sh", "-c", ":"]))?;
        if !ended.status.success() {
            refuse!(
                "perf cannot sample here: {}", complaint(&ended);
                help: "allow it with `sudo sysctl kernel.perf_event_paranoid=2`, in a container also \
                       with `--cap-add PERFMON`; or use --count, which needs no privilege"
            );
        }
        Ok(())
    }
}

/// The words before a command that make it leave its profile in `dir`. With an `entry`, Callgrind
/// counts only inside that function.
pub fn wrapper(spec: &ProfileSpec, dir: &Path, entry: Option<&str>) -> Result<Vec<OsString>> {
    let dir = dir.to_str().context("the work directory's path is not UTF-8")?;
    let words = |text: &str| Vec::from_iter(text.split(' ').map(str::to_owned));
    let mut args;
    match spec.profiler {
        Profiler::Perf => {
            let (callers, frequency) = match spec.unwinds {
                true => (UNWIND, spec.frequency.min(FASTEST_UNWOUND)),
                false => ("-g", spec.frequency),
            };
            args = words(&format!("{RECORD} {callers} -F {frequency} -o"));
            args.extend([format!("{dir}/out.perf"), "--".to_owned()]);
        }
        Profiler::Callgrind => {
            args = words(CALLGRIND);
            args.push(format!("--separate-callers={}", counted_callers(spec)));
            args.extend(entry.map(|entry| format!("--toggle-collect={entry}")));
            args.extend(FORKS.split(' ').map(|name| format!("--dump-before={name}")));
            let dir = dir.replace('%', "%%");
            args.push(format!("--callgrind-out-file={dir}/out.%p"));
            // Only a process that has started a program gets one.
            args.push(format!("--log-file={dir}/log.%p"));
        }
        Profiler::Python => {
            fs::write(Path::new(dir).join("sitecustomize.py"), include_str!("sampler.py"))?;
            let only = if spec.iteration.is_some() { "ONEKNOB_LOOP_ONLY=1" } else { "" };
            let script =
                format!(r#"{only} PYTHONPATH="$0${{PYTHONPATH:+:$PYTHONPATH}}" exec "$@""#);
            args = vec!["-c".to_owned(), script, dir.to_owned()];
        }
    }
    let program = spec.profiler.program()?;
    Ok([program.into()].into_iter().chain(args.into_iter().map(OsString::from)).collect())
}

/// How many callers Callgrind keeps. Each further one costs memory and time.
fn counted_callers(spec: &ProfileSpec) -> usize {
    if spec.unwinds { 48 } else { 12 }
}

/// All that was written into `dir`. With an `entry`, Callgrind's counts are those of one call.
pub fn gather(spec: &ProfileSpec, dir: &Path, entry: Option<&str>) -> Result<Stacks> {
    let (mut stacks, mut calls, mut files) = (Stacks::default(), 0, 0);
    let own = own_executable()?;
    // Neither oneknob nor the loader has a part in an iteration.
    let is_kept = |object: &Path| {
        let is_loader =
            object.file_name().is_some_and(|it| it.to_string_lossy().starts_with("ld-"));
        spec.iteration.is_none() || object != own && !is_loader
    };
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    let reading = perf::Reading { unwinds: spec.unwinds, names_inlined: spec.names_inlined };
    for file in fs::read_dir(dir)? {
        let file = file?.path();
        let Some(suffix) = suffix_of(&file, "out.") else { continue };
        files += 1;
        match spec.profiler {
            Profiler::Perf => {
                if spec.unwinds {
                    perf_data::tell_programs_apart(&file).context("cannot amend perf's profile")?;
                }
                perf::read(&text(script(&file)?), reading, is_kept, &mut stacks);
            }
            Profiler::Callgrind => {
                // The suffix is the process's id, and then the part if it is not the last.
                let process = suffix.split('.').next().unwrap_or_default();
                let dump = text(fs::read(&file)?);
                if !dir.join(format!("log.{process}")).exists() && is_inherited(&dump) {
                    fail!(
                        "a process was forked without the C library's `fork`, and Callgrind would \
                         count its parent's instructions twice";
                        help: "if that library is linked statically, keep its symbols; or leave \
                               out --count"
                    );
                }
                calls += stacks.add_callgrind(&dump, counted_callers(spec), entry);
            }
            Profiler::Python => stacks.add_python(&text(fs::read(file)?)),
        }
    }
    match spec.profiler {
        Profiler::Python if files == 0 => fail!(
            "no Python interpreter took up the profiler";
            help: "start Python without -I, -E and -S, and keep PYTHONPATH; or use --profiler perf"
        ),
        Profiler::Python => return Ok(stacks),
        _ if files == 0 => fail!("the profiler wrote nothing"),
        _ => {}
    }
    let mut stacks = stacks.named()?;
    if let Some(entry) = entry.filter(|_| spec.profiler == Profiler::Callgrind) {
        if calls == 0 {
            fail!("Callgrind saw no call of `{entry}`"; help: "leave out --count");
        }
        stacks.scale(1.0 / calls as f64);
    }
    Ok(stacks)
}

fn suffix_of<'a>(file: &'a Path, prefix: &str) -> Option<&'a str> {
    file.file_name()?.to_str()?.strip_prefix(prefix)
}

/// Whether a forked process's dump has counts from before the fork. Otherwise its first part begins
/// inside one of [`FORKS`], or nothing was being counted.
fn is_inherited(dump: &str) -> bool {
    let has = |line| dump.lines().any(|it| it == line);
    let mut functions = dump.lines().filter_map(|it| it.strip_prefix("fn=")?.split('\'').next());
    let is_fork = |name| FORKS.split(' ').any(|fork| fork == name);
    has("part: 1") && !has("summary: 0") && !functions.any(is_fork)
}

/// What Valgrind has said in `dir`, such as that it met an instruction that it does not know.
pub fn remarks(dir: &Path) -> Result<String> {
    let mut said = String::new();
    for file in fs::read_dir(dir)? {
        let file = file?.path();
        if suffix_of(&file, "log.").is_some() {
            said += &String::from_utf8_lossy(&fs::read(file)?);
        }
    }
    Ok(said.lines().take(20).map(|line| format!("\n  | {line}")).collect())
}

fn script(data: &Path) -> Result<Vec<u8>> {
    let mut command = Command::new(Profiler::Perf.program()?);
    let ended = output(command.args(perf::SCRIPT.split(' ')).arg("-i").arg(data))?;
    // A command can end before its first sample.
    if !ended.status.success() && !complaint(&ended).contains("no samples") {
        fail!("perf cannot read its own profile: {}", complaint(&ended));
    }
    Ok(ended.stdout)
}

fn output(command: &mut Command) -> Result<Output> {
    command.stdin(Stdio::null()).output().context("cannot start perf")
}

fn complaint(ended: &Output) -> String {
    let said = String::from_utf8_lossy(&ended.stderr);
    let lines = said.lines().map(str::trim).filter(|line| !["", "Error:"].contains(line));
    Vec::from_iter(lines.take(2)).join(" ")
}

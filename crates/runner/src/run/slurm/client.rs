//! `sbatch`, `squeue` and `scancel`. Nothing else of Slurm is needed, not even its accounting.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use oneknob_format::error::refuse;
use oneknob_format::privacy::secrets;
use oneknob_format::records::Slurm;
use oneknob_harness::programs::find_program;
use oneknob_study::plan::reserved_by_us;

use super::batch::{Batch, Kind, patience};
use super::job;
use crate::exec::study::Study;

/// Further arguments of `sbatch`, which unlike the manifest's can change when a run is resumed.
pub const ARGS_VARIABLE: &str = "ONEKNOB_SBATCH_ARGS";

/// Refuses what could never be submitted.
pub fn check(settings: &Slurm) -> Result<()> {
    let search = std::env::var_os("PATH").unwrap_or_default();
    for program in ["sbatch", "squeue", "scancel"] {
        if find_program(program.as_ref(), &search, Path::new(".")).is_none() {
            refuse!(
                "the Slurm executor needs `{program}`, which is not on PATH";
                help: "run oneknob on a login node of the cluster, or leave out `--executor \
                 slurm`"
            );
        }
    }
    for word in options(settings)? {
        if let Some(why) = reserved_by_us(&word) {
            refuse!("{why}"; help: "take it out of {ARGS_VARIABLE}");
        }
    }
    patience().map(drop)
}

/// What the user asks of every job. Of two options that set one thing, sbatch takes the later.
fn options(settings: &Slurm) -> Result<Vec<String>> {
    let minutes = settings.time_limit_ns.map(|ns| ns.div_ceil(60_000_000_000).max(1).to_string());
    let named = [
        ("partition", &settings.partition),
        ("account", &settings.account),
        ("constraint", &settings.constraint),
        ("time", &minutes),
        ("gpus", &settings.gpus),
    ];
    let named =
        named.iter().filter_map(|(key, value)| Some(format!("--{key}={}", value.as_ref()?)));
    let further = std::env::var_os(ARGS_VARIABLE).unwrap_or_default();
    let Some(further) = further.to_str().and_then(shlex::split) else {
        refuse!("{ARGS_VARIABLE} cannot be split into words"; help: "close its quotes");
    };
    Ok(named.chain(settings.args.iter().map(|arg| secrets::reveal(arg))).chain(further).collect())
}

pub fn submit(study: &Study, batch: &Batch) -> Result<()> {
    let script = batch.dir.join("job.sh");
    fs::write(&script, include_str!("job.sh"))
        .with_context(|| format!("cannot write {}", script.display()))?;
    let mut sbatch = client("sbatch");
    sbatch.arg("--output=/dev/null").args(options(&study.plan.slurm)?);
    sbatch.args(["--nodes=1", "--chdir=/", "--export=ALL"]);
    sbatch.args((batch.order.kind != Kind::Steps).then_some("--exclusive"));
    sbatch.arg(format!("--job-name={}", batch.name));
    sbatch.arg(format!("--array=0-{}", batch.order.shares.len() - 1));
    sbatch.arg(script).arg(patience()?.as_secs().to_string()).arg(&batch.dir);
    sbatch.arg(std::env::current_exe().context("cannot find oneknob's own file")?);
    sbatch.arg(job::ARGUMENT).arg(study.cohort.root()).arg(&batch.name);
    // The devices of this machine must not pass for those that a job was granted.
    for name in job::DEVICES.iter().filter(|name| !study.plan.pass_env.iter().any(|it| it == *name))
    {
        sbatch.env_remove(name);
    }
    // If we are killed, sbatch goes on and holds this lock. A resume waits for it, and so never
    // asks for the jobs before they are in the queue.
    let alive = File::open(study.alive())?;
    let _ = alive.lock_shared();
    output(sbatch.stdin(alive)).map(drop)
}

/// What `squeue` says of a job.
#[derive(Clone, Debug)]
pub struct Row {
    /// Of the array.
    pub id: String,
    pub state: String,
    pub was_requeued: bool,
    /// Empty unless it has started.
    pub node: String,
    pub reason: String,
    /// When a running job reaches its time limit, if it has one.
    pub deadline: Option<Instant>,
}

impl Row {
    /// Tells the end of a job that Slurm has forgotten since this row, as it does after `MinJobAge`.
    pub fn conclude(&mut self) {
        let ran_out = self.deadline.take().is_some_and(|deadline| deadline <= Instant::now());
        if !self.has_ended() && (ran_out || self.reason == "TimeLimit") {
            self.state = "TIMEOUT".to_owned();
        }
    }

    /// A job that is `COMPLETING` may still be writing.
    pub fn has_ended(&self) -> bool {
        const ENDS: [&str; 9] = [
            "BOOT_FAIL",
            "CANCELLED",
            "COMPLETED",
            "DEADLINE",
            "FAILED",
            "NODE_FAIL",
            "OUT_OF_MEMORY",
            "PREEMPTED",
            "TIMEOUT",
        ];
        ENDS.contains(&self.state.as_str())
    }
}

/// The jobs that Slurm remembers, by the name of their batch and their number in it.
pub struct Listing(HashMap<(String, Option<usize>), Row>);

impl Listing {
    pub fn of(batches: &[&str]) -> Result<Listing> {
        let mut squeue = client("squeue");
        squeue.args(["--noheader", "--all", "--array", "--states=all", &own_jobs()]);
        squeue.arg(format!("--name={}", batches.join(",")));
        squeue.arg(
            "--Format=Name:|,ArrayTaskID:|,ArrayJobID:|,State:|,RestartCnt:|,NodeList:|,Reason:|,TimeLeft:|",
        );
        let mut rows = HashMap::new();
        for line in output(&mut squeue)?.lines().filter(|line| line.contains('|')) {
            let fields: Vec<&str> = line.split('|').map(str::trim).collect();
            let [name, number, id, state, restarts, node, reason, ..] = fields[..] else {
                bail!("squeue printed a line that oneknob cannot read: {line}");
            };
            let was_requeued = restarts != "0";
            let left = fields.get(7).filter(|_| state == "RUNNING").and_then(|it| time_left(it));
            let deadline = left.and_then(|left| Instant::now().checked_add(left));
            let [name, id, state, node, reason] =
                [name, id, state, node, reason].map(str::to_owned);
            rows.insert(
                (name, number.parse().ok()),
                Row { id, state, was_requeued, node, reason, deadline },
            );
        }
        Ok(Listing(rows))
    }

    /// The jobs of an array that were cancelled before they started share a row with no number.
    pub fn row(&self, batch: &str, number: usize) -> Option<&Row> {
        [Some(number), None].into_iter().find_map(|number| self.0.get(&(batch.to_owned(), number)))
    }
}

/// Reads `[[DAYS-]HOURS:]MINUTES:SECONDS`. Slurm looks for overdue jobs only twice a minute, and until
/// then calls their time "INVALID".
fn time_left(text: &str) -> Option<Duration> {
    if text == "INVALID" {
        return Some(Duration::ZERO);
    }
    let parts = text.rsplit([':', '-']).zip([1, 60, 3600, 86400]);
    let seconds = parts.map(|(part, unit)| Some(u64::from(part.parse::<u32>().ok()?) * unit));
    seconds.sum::<Option<u64>>().map(Duration::from_secs)
}

/// Cancels the jobs of a batch, or only those that have not started.
pub fn cancel_batch(name: &str, only_pending: bool) -> Result<()> {
    let mut scancel = client("scancel");
    scancel.args(["--quiet", &own_jobs(), &format!("--name={name}")]);
    output(scancel.args(only_pending.then_some("--state=PENDING"))).map(drop)
}

pub fn cancel_jobs(ids: &[String]) -> Result<()> {
    output(client("scancel").arg("--quiet").args(ids)).map(drop)
}

fn own_jobs() -> String {
    format!("--user={}", rustix::process::getuid().as_raw())
}

/// One of Slurm's programs, without the variables that would hide our jobs or send them elsewhere.
fn client(program: &str) -> Command {
    let misleads = |name: &OsString| {
        let name = name.to_string_lossy();
        ["SQUEUE_", "SCANCEL_"].iter().any(|prefix| name.starts_with(prefix))
            || ["SBATCH_WAIT", "SBATCH_CLUSTERS", job::RESTARTS].contains(&&*name)
    };
    let mut command = Command::new(program);
    for name in std::env::vars_os().map(|(name, _)| name).filter(misleads) {
        command.env_remove(name);
    }
    // Ctrl-C must not end it halfway, with no word of whether it had its effect.
    command.stdin(Stdio::null()).process_group(0);
    command
}

fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot start {program}"))?;
    if !output.status.success() {
        match String::from_utf8_lossy(&output.stderr).trim() {
            "" => bail!("{program} failed with {}", output.status),
            said => bail!("{said}"),
        }
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_time_left_is_read_in_every_form() {
        let texts = ["0:07", "1:02:03", "2-00:00:01", "INVALID", "UNLIMITED", "NOT_SET", ""];
        let seconds = texts.map(|text| super::time_left(text).map(|left| left.as_secs()));
        assert_eq!(seconds, [Some(7), Some(3723), Some(172_801), Some(0), None, None, None]);
    }
}

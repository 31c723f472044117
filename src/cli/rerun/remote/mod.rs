//! `rerun --on HOST`: sending a cohort to another machine, and fetching its rerun.
//!
//! The rerun there does not depend on the connection. Until its cohort is back, `--out` holds only a
//! ticket, with which `oneknob resume` finds it again.

pub mod host;
mod ssh;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oneknob_format::cohort::{Cohort, PLAN, to_json, tree, write_file};
use oneknob_format::error::{Code, Error, damaged, error, refuse};
use oneknob_format::records::{Digest, Expansion};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::plain;
use oneknob_runner::capture::reuse::EarlierCohort;
use oneknob_runner::run;
use oneknob_runner::sys::signals;
use serde::{Deserialize, Serialize};

use super::{Args, Tools};
use crate::cli::audit::demand_sound;
use crate::cli::launch::{tell_size, with_remedy};
use crate::cli::run::tell;
use crate::pack::{self, Omit, Secrets};
use host::{END_OF_CHATTER, Request};
use ssh::Connection;

const TICKET: &str = "remote.json";

#[derive(Serialize, Deserialize)]
struct Ticket {
    host: String,
    /// Names the directory there.
    token: Digest,
    parent: Digest,
    parent_path: PathBuf,
}

/// Whether the directory waits for a cohort from another machine.
pub fn is_awaited(path: &Path) -> bool {
    path.join(TICKET).is_file() && !path.join(PLAN).exists()
}

pub(super) fn begin(
    args: &Args,
    host: &str,
    parent: &EarlierCohort,
    with_tools: bool,
) -> Result<Code> {
    let mut random = [0; 32];
    getrandom::fill(&mut random).map_err(|error| error!("cannot draw a name: {error}"))?;
    let parent_path = parent.cohort.root().to_owned();
    let ticket =
        Ticket { host: host.to_owned(), token: Digest(random), parent: parent.id, parent_path };
    let connection = Connection::to(host, ticket.token)?;
    let is_new = args.new.out.as_ref().is_none_or(|out| !out.exists());
    let path = run::make_directory(args.new.out.as_deref(), &parent.plan.name)?;
    if fs::read_dir(&path)?.next().is_some() {
        refuse!("{} is not empty", path.display(); help: "name a new directory with --out");
    }
    signals::watch().context("cannot watch for signals")?;
    let tidying = signals::tidying()?;
    let sent = send(args, &connection, parent, with_tools);
    if sent.is_err() && is_new {
        let _ = fs::remove_dir(&path);
    }
    sent?;
    write_file(&path.join(TICKET), &to_json(&ticket)?)?;
    drop(tidying);
    resume(&path, args.pace.quiet)
}

/// Leaves oneknob, the parent and the flags on the host, or nothing at all.
fn send(
    args: &Args,
    connection: &Connection,
    parent: &EarlierCohort,
    with_tools: bool,
) -> Result<()> {
    let dir = tempfile::tempdir().context("cannot make a temporary directory")?;
    let packed = dir.path().join("parent.tar.zst");
    let tools = if with_tools { pack::Tools::Packed } else { pack::Tools::None };
    // The host is the user's own, and the rerun there needs all that the cohort holds.
    pack::pack(&parent.cohort, Omit::default(), Secrets::Allow, tools, &packed)?;
    let mut flags = [args.pace.flags(), args.new.flags()].concat();
    for (flag, values) in
        [("set", &args.selection.set), ("case", &args.selection.case), ("tool", &args.tool)]
    {
        flags.extend(values.iter().map(|value| format!("--{flag}={value}")));
    }
    flags.extend(args.expect_same.then(|| "--expect-same".to_owned()));
    flags.extend((args.tools == Some(Tools::Host)).then(|| "--tools=host".to_owned()));
    let is_set = |name: &&String| !with_tools && std::env::var_os(name).is_some();
    let variables = parent.plan.pass_env.iter().filter(is_set).cloned().collect();
    let line = serde_json::to_string(&Request { flags, variables })? + "\n";
    if !args.pace.quiet {
        crate::cli::say(&format!("Sending {} to {}", args.cohort.display(), connection.host));
    }
    connection.install()?;
    let received = connection.ask("receive", line.as_bytes().chain(File::open(packed)?), None);
    received.and_then(|code| Ok(check(code, connection)?)).inspect_err(|_| connection.tidy())
}

/// The host has said what went wrong.
fn check(code: i32, connection: &Connection) -> Result<(), Error> {
    let failed = error!("the rerun could not go on on {}", connection.host);
    match code {
        0 => Ok(()),
        2 => Err(failed.code(Code::Usage)),
        _ => Err(failed),
    }
}

/// Follows the rerun that the ticket in `path` names to its end, and puts its cohort there.
pub fn resume(path: &Path, quiet: bool) -> Result<Code> {
    signals::watch().context("cannot watch for signals")?;
    let ticket: Ticket = Cohort::at(path)?.read(TICKET)?;
    let connection = Connection::to(&ticket.host, ticket.token)?;
    if let Err(error) = fetch(&connection, &ticket, path) {
        if Error::of(&error).code != Code::Usage {
            return Err(with_remedy(error, path));
        }
        // It was refused there, and nothing ran.
        connection.tidy();
        fs::remove_file(path.join(TICKET)).and_then(|()| fs::remove_dir(path)).ok();
        return Err(error);
    }
    connection.tidy();
    let cohort = Cohort::open(path)?;
    demand_sound(&cohort, path, "reported")?;
    if !quiet {
        tell_size("cohort", path);
    }
    let sealed = Sealed::open(&cohort)?;
    let parent =
        Cohort::open(&ticket.parent_path).ok().filter(|it| it.id().ok() == Some(ticket.parent));
    tell(&sealed, path, parent)?;
    Ok(run::exit_code(&sealed))
}

fn fetch(connection: &Connection, ticket: &Ticket, path: &Path) -> Result<()> {
    let _tidying = signals::tidying()?;
    let real = path.canonicalize()?;
    let mut builder = tempfile::Builder::new();
    let beside = real.parent().unwrap_or(&real);
    let dir =
        builder.prefix(".oneknob-").tempdir_in(beside).or_else(|_| builder.tempdir_in(&real))?;
    let (printed, packed, arrived) =
        ["printed", "pack", "cohort"].map(|it| dir.path().join(it)).into();
    check(connection.ask("attend", std::io::empty(), Some(File::create(&printed)?))?, connection)?;
    // A login script may print before oneknob does.
    let mut printed = BufReader::new(File::open(printed)?);
    let mut lines = printed.by_ref().split(b'\n').map_while(Result::ok);
    lines.find(|line| line == END_OF_CHATTER.as_bytes()).context("the host has sent no cohort")?;
    std::io::copy(&mut printed, &mut File::create(&packed)?)?;
    let unlimited = Expansion { max_size: Some(u64::MAX), max_entries: Some(u64::MAX) };
    pack::unpack(&packed, unlimited, &arrived)?;
    if Sealed::open(&Cohort::open(&arrived)?)?.provenance.parent != Some(ticket.parent) {
        return Err(damaged!("{} has sent the rerun of another cohort", plain(&ticket.host)).into());
    }
    // The plan makes the directory a cohort, so an interrupted move leaves it waiting still.
    let mut names =
        fs::read_dir(&arrived)?.map(|it| Ok(it?.file_name())).collect::<Result<Vec<_>>>()?;
    names.sort_by_key(|name| name == PLAN);
    for name in names {
        tree::remove(&real.join(&name))?;
        fs::rename(arrived.join(&name), real.join(&name))?;
    }
    Ok(fs::remove_file(real.join(TICKET))?)
}

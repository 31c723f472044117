//! A rerun among the tools that came in its parent's pack.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use oneknob_format::cohort::{Cohort, PACKED_TOOLS, RUN};
use oneknob_format::error::{Code, error, refuse};
use oneknob_format::records::{PackedTools, RunInfo};
use oneknob_format::sealed::Sealed;
use oneknob_runner::capture::reuse::EarlierCohort;
use oneknob_runner::{packed, run};

use super::{Args, Tools, refuse_with_packed_tools};
use crate::cli::audit::demand_sound;
use crate::cli::launch::with_remedy;
use crate::cli::run::{Pace, parent_of, tell};

/// The parent's packed tools, if the rerun is to use them.
pub(super) fn chosen(args: &Args, parent: &EarlierCohort) -> Result<Option<PackedTools>> {
    let (path, has_tools) = (args.cohort.display(), parent.cohort.path(PACKED_TOOLS).exists());
    match args.tools {
        Some(Tools::Host) => Ok(None),
        None if !has_tools && parent.info.among_packed_tools => refuse!(
            "{path} ran in a sandbox among packed tools, and does not hold those itself";
            help: "rerun its parent instead; or, if you trust its commands, give `--tools host`"
        ),
        None if !has_tools => Ok(None),
        _ if !has_tools => refuse!(
            "{path} has no packed tools";
            help: "unpack a pack that was made with `oneknob pack --with-tools`"
        ),
        _ if !args.tool.is_empty() => refuse_with_packed_tools("`--tool`"),
        _ if !args.new.is_local() => refuse_with_packed_tools("`--executor slurm`"),
        _ => Ok(Some(parent.cohort.read(PACKED_TOOLS)?)),
    }
}

/// Whether the directory is a cohort that may go on only in a sandbox.
pub fn is_among_packed_tools(path: &Path) -> bool {
    let info = Cohort::at(path).ok().and_then(|cohort| cohort.read::<RunInfo>(RUN).ok());
    info.is_some_and(|info| info.among_packed_tools)
}

/// Takes such a cohort from wherever it stands to its end, and says how it ended.
pub fn carry_out(path: &Path, pace: &Pace) -> Result<Code> {
    let cohort = Cohort::open(path)?;
    let info: RunInfo = cohort.read(RUN)?;
    if cohort.is_sealed() {
        refuse!("{} is sealed, and never changes", path.display(); help: "rerun its parent into a new directory");
    }
    run::check_host(&info, path)?;
    let Some(parent) = parent_of(&info).filter(|parent| parent.path(PACKED_TOOLS).exists()) else {
        refuse!(
            "this rerun needs the tools of its parent, which is no longer at {}",
            info.parent_path.unwrap_or_default();
            help: "put the parent back, or rerun it into a new directory"
        );
    };
    let tools: PackedTools = parent.read(PACKED_TOOLS)?;
    packed::check_host(&tools)?;
    let words = ["resume", "--in-sandbox"].map(String::from).into_iter().chain(pace.flags());
    let words = Vec::from_iter(words.map(OsString::from));
    let code = packed::run_among((&parent, &tools), (&cohort, &path.to_string_lossy()), &words);
    let code = code.map_err(|error| with_remedy(error, path))?;
    if !cohort.is_sealed() {
        return match code {
            // It has said why.
            Some(0) => Ok(Code::Done),
            Some(2) => Ok(Code::Usage),
            Some(3) => Ok(Code::Failed),
            _ => Err(with_remedy(error!("the sandbox ended before the run did").into(), path)),
        };
    }
    // The stranger's commands could write to the cohort until the sandbox ended.
    demand_sound(&Cohort::open(path)?, path, "reported")?;
    let sealed = Sealed::open(&cohort)?;
    tell(&sealed, path, Some(parent))?;
    Ok(run::exit_code(&sealed))
}

//! Making the directory of a new cohort, with the records that come before anything runs.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oneknob_format::cohort::tree::{self, Access};
use oneknob_format::cohort::{self, Cohort, is_cohort, to_json, write_file};
use oneknob_format::error::refuse;
use oneknob_format::privacy;
use oneknob_format::records::{
    Deviation, Digest, ExecutorKind, Plan, RULES, RunInfo, Runner, Version,
};
use oneknob_study::plan;

use super::OpenCohort;
use super::place::runs;
use crate::capture::reuse::EarlierCohort;
use crate::exec::command::{fresh_environment, passed_env_digest};
use crate::provenance;
use crate::sys::{disk, host, lock};

/// All that a new cohort starts from.
pub struct NewCohort {
    pub plan: Plan,
    pub manifest: Vec<u8>,
    /// The directory of the manifest.
    pub origin: PathBuf,
    pub parent: Option<Parentage>,
    pub executor: ExecutorKind,
    pub keep_going: bool,
}

/// What makes a new cohort a rerun.
pub struct Parentage {
    pub parent: EarlierCohort,
    pub deviations: Vec<Deviation>,
    pub expect_same: bool,
    pub other_variables: bool,
    /// If it is to run among its parent's packed tools: the path at which it will see itself.
    pub sandbox_place: Option<String>,
}

impl Parentage {
    fn changes_plan(&self) -> bool {
        self.deviations.iter().any(|it| !matches!(it, Deviation::Tool { .. }))
    }

    /// The parent's overrides as it has stored them, and then the rerun's own.
    fn overrides(&self) -> Vec<String> {
        let own = self.deviations.iter().filter_map(|deviation| match deviation {
            Deviation::Set(setting) => Some(setting),
            _ => None,
        });
        self.parent.plan.overrides.iter().chain(own).cloned().collect()
    }

    fn describe(&self, info: &mut RunInfo) {
        let theirs = &self.parent.info;
        (info.parent, info.parent_path) =
            (Some(self.parent.id), Some(masked(self.parent.cohort.root())));
        (info.deviations, info.expect_same) = (self.deviations.clone(), self.expect_same);
        info.other_variables = self.other_variables;
        info.replaced_tools = theirs.replaced_tools.clone();
        for deviation in &self.deviations {
            if let Deviation::Tool { name, path } = deviation {
                info.replaced_tools.insert(name.clone(), path.clone());
            }
        }
        if let Some(place) = &self.sandbox_place {
            (info.environment, info.origin) = (theirs.environment.clone(), theirs.origin.clone());
            (info.among_packed_tools, info.location, info.passed_env) =
                (true, Digest::of(place), None);
        }
    }
}

/// Returns the cohort, and its path as the user would write it.
pub fn create(new_cohort: NewCohort, out: Option<&Path>) -> Result<(OpenCohort, PathBuf)> {
    super::admit(&new_cohort.plan, new_cohort.executor)?;
    let path = make_directory(out, &new_cohort.plan.name)?;
    let cohort = Cohort::at(&path)?;
    let lock = claim_empty(&cohort, &path)?;
    match write_records(new_cohort, &cohort) {
        Ok(open) => Ok((open(lock), path)),
        Err(error) => {
            // Without a plan it could not resume, and it would be refused as not empty.
            let copies = [cohort::PARENT_PROVENANCE, cohort::PARENT_RESULTS];
            for name in [cohort::MANIFEST, cohort::RUN, cohort::VISITS, cohort::TASKS]
                .into_iter()
                .chain(copies)
            {
                let _ = fs::remove_file(cohort.path(name));
            }
            Err(error)
        }
    }
}

/// Makes `out` unless it exists, or else a new directory under `runs/`.
pub fn make_directory(out: Option<&Path>, name: &str) -> Result<PathBuf> {
    let wanted = out.unwrap_or(runs());
    check_place(wanted)?;
    let made = match out {
        Some(out) => fs::create_dir_all(out).map(|()| out.to_owned()),
        None => new_under_runs(name),
    };
    match made {
        Ok(path) => Ok(path),
        Err(error) => refuse!(
            "cannot create {}: {error}",
            wanted.display();
            help: "name a new directory that you may write with --out"
        ),
    }
}

/// Moves a sealed cohort, from any file system, to a new directory under `runs/`.
pub fn move_under_runs(cohort: &Cohort, name: &str) -> Result<PathBuf> {
    check_place(runs())?;
    let files = tree::snapshot(cohort.root(), |_, _| false)?;
    let path = new_under_runs(name)?;
    let copies: Vec<PathBuf> = files.iter().map(|file| path.join(&file.path)).collect();
    tree::copy(cohort.root(), &files, &path, Access::Frozen)
        .and_then(|()| Ok(disk::sync(&path, &copies)?))
        .inspect_err(|_| drop(tree::remove(&path)))?;
    let _ = tree::remove(cohort.root());
    Ok(path)
}

fn check_place(out: &Path) -> Result<()> {
    let absolute = std::path::absolute(out).context("cannot find the current directory")?;
    let existing = absolute.ancestors().find_map(|dir| Some((dir, dir.canonicalize().ok()?)));
    let Some((found, real)) = existing else { return Ok(()) };
    if absolute.to_str().and(real.to_str()).is_none() {
        refuse!("the path {} is not UTF-8", absolute.display(); help: "name another with --out");
    }
    // A run that a step or a visit starts lies in an unsealed cohort, and rightly so.
    let mut around = real.ancestors().skip(usize::from(found == absolute));
    if let Some(other) = around.find(|dir| is_cohort(dir) && dir.join(cohort::PROVENANCE).exists())
    {
        refuse!(
            "{} lies in the sealed cohort {}, which never changes",
            out.display(),
            other.display();
            help: "name a directory outside it with --out"
        );
    }
    Ok(())
}

/// `runs/NAME-DATE-TIME`, so that the runs of one study sort by their age.
fn new_under_runs(name: &str) -> io::Result<PathBuf> {
    let tame = |c: char| if c.is_alphanumeric() || c == '_' { c } else { '-' };
    let name: String = name.chars().take(40).map(tame).collect();
    let now = crate::provenance::now().replace(['-', ':', 'Z'], "").replace('T', "-");
    let stem = format!("{name}-{now}");
    let mut path = runs().join(stem.trim_start_matches('-'));
    fs::create_dir_all(runs())?;
    for number in 2.. {
        match fs::create_dir(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                path.set_file_name(format!("{}-{number}", stem.trim_start_matches('-')))
            }
            made => return made.map(|()| path),
        }
    }
    Ok(path)
}

/// Of two runners that find the directory empty, only one can create the ledger.
fn claim_empty(cohort: &Cohort, shown: &Path) -> Result<File> {
    let ledger = cohort.path(cohort::TASKS);
    let claimed = fs::read_dir(cohort.root()).and_then(|mut entries| match entries.next() {
        None => File::create_new(&ledger).and_then(|_| lock::try_exclusive(&ledger)),
        Some(_) => Ok(None),
    });
    let shown = shown.display();
    match claimed {
        Ok(Some(lock)) => return Ok(lock),
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            refuse!(
                "cannot write in {shown}: {error}";
                help: "name another directory with --out"
            )
        }
        _ => {}
    }
    let resumable = is_cohort(cohort.root()) && !cohort.is_sealed();
    let or =
        if resumable { format!(", or go on with `oneknob resume {shown}`") } else { String::new() };
    refuse!("{shown} is not empty"; help: "name a new directory with --out{or}")
}

/// The plan comes last, since it is what makes the directory a cohort.
fn write_records(
    new_cohort: NewCohort,
    cohort: &Cohort,
) -> Result<impl FnOnce(File) -> OpenCohort + use<>> {
    let mut plan = new_cohort.plan;
    let typed = Some(plan::make_storable(&mut plan));
    let (mut info, mut files) = (run_info(cohort, &plan, &new_cohort.origin), Vec::new());
    info.parent = plan.explains.as_ref().map(|explains| explains.cohort);
    if let Some(parentage) = &new_cohort.parent {
        plan.overrides = parentage.overrides();
        parentage.describe(&mut info);
        let theirs = &parentage.parent.cohort;
        files.push((cohort::PARENT_PROVENANCE, theirs.bytes(cohort::PROVENANCE)?));
        files.push((cohort::PARENT_RESULTS, theirs.bytes(cohort::RESULTS)?));
    }
    let plan_bytes = match new_cohort.parent.as_ref().filter(|it| !it.changes_plan()) {
        Some(Parentage { parent, .. }) => parent.cohort.bytes(cohort::PLAN)?,
        None => to_json(&plan)?,
    };
    let info = RunInfo {
        executor: new_cohort.executor,
        keep_going: new_cohort.keep_going,
        manifest_sha256: Digest::of(&new_cohort.manifest),
        plan_sha256: Digest::of(&plan_bytes),
        ..info
    };
    files.extend([
        (cohort::MANIFEST, new_cohort.manifest),
        (cohort::RUN, to_json(&info)?),
        (cohort::VISITS, Vec::new()),
    ]);
    for (name, bytes) in &files {
        fs::write(cohort.path(name), bytes).with_context(|| format!("cannot write {name}"))?;
    }
    let above = cohort.root().parent().unwrap_or(cohort.root());
    let paths = Vec::from_iter(files.iter().map(|(name, _)| cohort.path(name)));
    disk::sync(above, &paths).or_else(|_| disk::sync(cohort.root(), &paths))?;
    write_file(&cohort.path(cohort::PLAN), &plan_bytes)?;
    let (cohort, parent) = (cohort.clone(), new_cohort.parent.map(|it| it.parent));
    Ok(move |_lock| OpenCohort { cohort, plan, info, typed, parent, _lock })
}

/// The record of a run that starts here and now, before its manifest and plan are hashed.
pub(super) fn run_info(cohort: &Cohort, plan: &Plan, origin: &Path) -> RunInfo {
    let started = provenance::now();
    RunInfo {
        schema: Version,
        runner: Runner {
            name: "oneknob".to_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
        },
        rules: Some(RULES),
        parent: None,
        parent_path: None,
        deviations: Vec::new(),
        replaced_tools: Default::default(),
        expect_same: false,
        other_variables: false,
        among_packed_tools: false,
        executor: ExecutorKind::Local,
        keep_going: false,
        host: host::describe(),
        origin: masked(origin),
        environment: fresh_environment(),
        location: location(cohort),
        passed_env: passed_env_digest(plan, &started),
        manifest_sha256: Digest::of(""),
        plan_sha256: Digest::of(""),
        started,
    }
}

pub(super) fn location(cohort: &Cohort) -> Digest {
    Digest::of(cohort.root().as_os_str().as_encoded_bytes())
}

fn masked(path: &Path) -> String {
    privacy::mask(&path.to_string_lossy())
}

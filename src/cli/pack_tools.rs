//! `pack --with-tools`: finding all the files among which a cohort can rerun.

use std::path::Path;

use anyhow::{Context, Result};
use oneknob_format::cohort::{Cohort, MANIFEST, PLAN, tree};
use oneknob_format::error::{Code, error, fail, refuse};
use oneknob_format::privacy::{secrets, unmask};
use oneknob_format::records::{Outside, OutsideFile, SELF};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{plain, some_of};
use oneknob_runner::capture::reuse::EarlierCohort;
use oneknob_runner::exec::command::passed_env_digest;
use oneknob_runner::exec::outside::{Change, changes};
use oneknob_runner::exec::toolbox::hash_tool;
use oneknob_runner::packed::{Gathered, gather};
use oneknob_runner::run::{self, NewCohort, Parentage, Settings, Until};

use super::launch::{new_cohort, settings};
use super::load::Loaded;
use super::rerun::readiness::in_words;

pub fn find(sealed: &Sealed, path: &Path) -> Result<Gathered> {
    if !cfg!(target_os = "linux") {
        refuse!("only on Linux can oneknob see which files a command uses"; help: "leave out --with-tools");
    }
    if sealed.run.among_packed_tools {
        refuse!(
            "{} ran among packed tools, which are not this machine's", path.display();
            help: "pack it without --with-tools, and send its parent's pack with it"
        );
    }
    super::audit::demand_sound(&sealed.cohort, path, "packed")?;
    let manifest = sealed.cohort.bytes(MANIFEST)?;
    secrets::learn_variables(&sealed.plan.pass_env, &manifest);
    secrets::recall(&sealed.cohort.bytes(PLAN)?, &manifest);
    let recorded = sealed.outside()?;
    demand_unchanged(sealed, recorded.as_ref())?;
    if passed_env_digest(&sealed.plan, &sealed.run.started) != sealed.run.passed_env {
        super::warn(&format!(
            "the pack holds the present values of {}, which are not all what they were in the run",
            plain(&some_of(&sealed.plan.pass_env, 5))
        ));
    }
    let used = match recorded {
        Some(recorded) if recorded.gaps.is_empty() => recorded,
        recorded => Outside::joined(recorded.into_iter().chain([rebuild(sealed, manifest)?])),
    };
    let gathered = gather(sealed, &used)?;
    if !gathered.private.is_empty() {
        super::warn(&format!(
            "the pack leaves out {}, for fear of giving away a secret; a rerun that needs such a file will fail",
            plain(&some_of(&gathered.private, 5))
        ));
    }
    Ok(gathered)
}

fn demand_unchanged(sealed: &Sealed, recorded: Option<&Outside>) -> Result<()> {
    let mut changed = recorded.map(changes).unwrap_or_default();
    // No other record vouches for a directory, and an older cohort has no other at all.
    let tools = sealed.provenance.tools.iter().filter(|tool| tool.directory || recorded.is_none());
    for tool in tools {
        let found = hash_tool(unmask(&tool.path).as_ref()).ok();
        let file = OutsideFile { path: tool.path.clone(), ..OutsideFile::default() };
        let is_oneknob = sealed
            .plan
            .tools
            .iter()
            .any(|(name, it)| it.path == SELF && tool.name.as_ref() == Some(name));
        changed.extend(
            (found != Some(tool.sha256) && !is_oneknob)
                .then_some(Change { file, is_missing: found.is_none() }),
        );
    }
    changed.retain(|change| !change.file.private);
    if !changed.is_empty() {
        refuse!(
            "{}", in_words(&changed);
            help: "put those back; or rerun the cohort with what is here now, and pack the rerun"
        );
    }
    Ok(())
}

/// What the steps and the verify visits use when nothing comes from a cache.
fn rebuild(sealed: &Sealed, text: Vec<u8>) -> Result<Outside> {
    super::note(
        "the run did not see all that a rerun needs, so its steps and verify visits run once more",
    );
    // Tools look in the directories above a build, so these must be the same.
    let root = sealed.cohort.root();
    let dir =
        tempfile::Builder::new().prefix(".oneknob-").tempdir_in(root.parent().unwrap_or(root));
    let dir = dir.context(
        error!("cannot write beside the cohort"; help: "copy it to a place where you can"),
    )?;
    let parent = EarlierCohort::open(root)?;
    let loaded = Loaded { plan: parent.plan.clone(), text, dir: unmask(&sealed.run.origin).into() };
    let parent = Some(Parentage {
        parent,
        deviations: Vec::new(),
        expect_same: false,
        other_variables: false,
        sandbox_place: None,
    });
    let watched = (|| -> Result<Outside> {
        let (open, _) = run::create(
            NewCohort { parent, ..new_cohort(loaded, sealed.run.keep_going) },
            Some(dir.path()),
        )?;
        let ending =
            run::drive(open, Settings { until: Until::Verify, ..settings(false, false)? })?;
        if ending.code != Code::Done && sealed.results.failures.is_empty() {
            fail!("the cohort does not rerun on this machine"; help: "mend that, or leave out --with-tools");
        }
        Ok(Cohort::at(dir.path())?.outside()?.unwrap_or_default())
    })();
    let _ = tree::remove(dir.path());
    match watched? {
        Outside { gaps, .. } if !gaps.is_empty() => refuse!(
            "not all that the cohort uses can be seen: {}", some_of(gaps, 3);
            help: "leave out --with-tools"
        ),
        watched => Ok(watched),
    }
}

//! `plan.json` against `manifest.toml`: the manifest is planned again, with the plan's `overrides`,
//! `case_filters`, name and seed, and the two plans must agree.

mod difference;
mod masks;
#[cfg(test)]
mod tests;

use oneknob_format::cohort::{MANIFEST, PLAN};
use oneknob_format::privacy::secrets::conceal;
use oneknob_format::records::{Plan, Value, older};
use oneknob_study::manifest::{self, Problems};
use oneknob_study::plan::{self, Request};

use super::findings::{Checked, wrong};
use difference::Matcher;

/// What the two files are called in a problem.
pub fn subject() -> String {
    format!("{PLAN} does not follow from {MANIFEST}")
}

/// A manifest, and the stored plan that was found to follow from it.
pub struct Followed<'a> {
    manifest: Vec<u8>,
    stored: &'a Plan,
}

/// Stops at the first difference, since the later ones mostly repeat it.
pub fn check(manifest: Vec<u8>, stored: &Plan) -> Checked<Followed<'_>> {
    let followed = Followed { manifest, stored };
    followed.compare(stored.overrides.clone())?;
    Ok(followed)
}

impl Followed<'_> {
    fn compare(&self, overrides: Vec<String>) -> Checked {
        let attempt = |overrides: &[String]| {
            Matcher::new(&self.manifest, self.stored).compare(&self.plan_with(overrides)?)
        };
        // A `~` in an override was either typed so, or stands for the home directory.
        let unmasked = Vec::from_iter(overrides.iter().map(|it| masks::with_stand_ins(it)));
        attempt(&overrides).or_else(|trouble| match unmasked == overrides {
            true => Err(trouble),
            false => attempt(&unmasked),
        })
    }

    fn plan_with(&self, overrides: &[String]) -> Checked<Plan> {
        let (stored, mut problems) = (self.stored, Problems::default());
        let request = Request {
            stem: &stored.name,
            overrides,
            case_filters: &stored.case_filters,
            drawn_seed: stored.replay.seed,
            allow_unpinned: false,
        };
        let manifest = manifest::parse(&self.manifest, overrides, &mut problems);
        let planned = manifest.as_ref().and_then(|it| plan::build(it, &request, &mut problems));
        let Some((manifest, mut planned)) = manifest.zip(planned) else {
            let first = problems.found.iter().find(|problem| problem.fatal);
            let why = conceal(first.map_or("", |problem| &problem.message));
            return Err(wrong!(Manifest => "the manifest gives no plan: {why}"));
        };
        older::use_defaults_of(stored, &mut planned, manifest.replay.warmup.is_some());
        planned.overrides.clone_from(&stored.overrides);
        Ok(planned)
    }

    /// For a drill: the check of a plan whose first variant has another value for its knob.
    pub fn with_relabelled_knob(&self) -> Option<Checked> {
        let mut forged = self.stored.arms.clone();
        let change = forged.iter_mut().find_map(|arm| arm.change.as_mut())?;
        change.to = Value::List(vec![change.to.clone(), change.from.clone()]);
        Some(Matcher::new(&self.manifest, self.stored).part("arms", &forged, &self.stored.arms))
    }

    /// For a drill: the check of a manifest that gives the measured command one more variable.
    pub fn with_other_text(&self) -> Checked {
        let drill = "measure.env.VARIABLE_OF_A_DRILL=1".to_owned();
        self.compare([&self.stored.overrides[..], &[drill]].concat())
    }
}

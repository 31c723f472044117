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

/// What the same check says of two forgeries, for the drills. They are tried at once, since a
/// second plan is large, and should be gone before the other records are read.
pub struct Forgeries {
    /// A plan whose first variant has another value for its knob.
    pub relabelled_knob: Option<Checked>,
    /// A manifest that gives the measured command one more variable.
    pub other_text: Checked,
}

pub fn check(manifest: &[u8], stored: &Plan) -> Checked<Forgeries> {
    let pair = Pair { manifest, stored };
    pair.compare(stored.overrides.clone())?;
    let variable = "measure.env.VARIABLE_OF_A_DRILL=1".to_owned();
    Ok(Forgeries {
        relabelled_knob: pair.with_relabelled_knob(),
        other_text: pair.compare([&stored.overrides[..], &[variable]].concat()),
    })
}

/// A manifest, and the stored plan that should follow from it.
struct Pair<'a> {
    manifest: &'a [u8],
    stored: &'a Plan,
}

impl Pair<'_> {
    /// Stops at the first difference, since the later ones mostly repeat it.
    fn compare(&self, overrides: Vec<String>) -> Checked {
        let attempt = |overrides: &[String]| {
            Matcher::new(self.manifest, self.stored).compare(&self.plan_with(overrides)?)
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
            stored_replicas: stored.replay.replicas,
        };
        let manifest = manifest::parse(self.manifest, overrides, &mut problems);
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

    fn with_relabelled_knob(&self) -> Option<Checked> {
        let mut forged = self.stored.arms.clone();
        let change =
            forged.iter_mut().find_map(|arm| arm.change.as_mut().or(arm.bundle.first_mut()))?;
        change.to = Value::List(vec![change.to.clone(), change.from.clone()]);
        Some(Matcher::new(self.manifest, self.stored).part("arms", &forged, &self.stored.arms))
    }
}

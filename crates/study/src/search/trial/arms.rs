//! The arms of a probe's manifest.

use std::collections::BTreeMap;

use oneknob_format::records::{Choice, Plan, Value};

use super::Request;
use crate::manifest::{Arm, Manifest, Put, at};
use crate::search::study::clear_arms;

/// Knobs with their values.
pub type Settings = BTreeMap<String, Value>;

/// Puts a request's arms in place of the study's. `settings` gives the knobs that a choice turns.
pub fn put_arms(
    study: &mut Manifest,
    request: &Request,
    settings: impl Fn(&Choice) -> Vec<(String, Value)>,
) {
    let usual =
        Settings::from_iter(study.knobs.iter().map(|(knob, it)| (knob.clone(), it.value.clone())));
    let all_knobs =
        |choice: &Choice| Settings::from_iter(usual.clone().into_iter().chain(settings(choice)));
    clear_arms(study);
    study.analysis = Default::default();
    study.arms.put(name(request, 0), Arm::default());
    for (knob, value) in settings(&request.arms[0].0) {
        study.knobs.put(knob, value);
    }
    if request.is_screen {
        let (mut arm, options) = (Arm::default(), request.arms.iter().flat_map(|it| &it.0));
        for (knob, value) in settings(&options.copied().collect()) {
            arm.screen.put(knob, value);
        }
        return study.arms.put("screen", arm);
    }
    for (place, (choice, against)) in request.arms.iter().enumerate() {
        let Some(against) = *against else { continue };
        let (mut own, theirs) = (all_knobs(choice), all_knobs(&request.arms[against].0));
        own.retain(|knob, value| theirs[knob] != *value);
        let mut arm = Arm::turning(own);
        arm.against = (against > 0).then(|| at(name(request, against)));
        study.arms.put(name(request, place), arm);
    }
}

fn name(request: &Request, place: usize) -> String {
    match place {
        0 if request.arms[0].0.is_empty() => "base".to_owned(),
        0 => "whole".to_owned(),
        _ if place == request.centre => "candidate".to_owned(),
        _ => format!("other-{place:02}"),
    }
}

/// The name that each arm of a request has in the plan of its manifest.
pub fn names_in(
    plan: &Plan,
    request: &Request,
    settings: impl Fn(&Choice) -> Vec<(String, Value)>,
) -> Vec<String> {
    let of_screen = |choice: &Choice| {
        let wanted = Settings::from_iter(settings(choice));
        let mut arms = plan.arms.iter();
        arms.find(|arm| {
            Settings::from_iter(arm.changes().map(|it| (it.knob.clone(), it.to.clone()))) == wanted
        })
    };
    let named = |(place, (choice, _)): (usize, &(Choice, _))| {
        let planned = request.is_screen.then(|| of_screen(choice)).flatten();
        planned.map_or_else(|| name(request, place), |arm| arm.name.clone())
    };
    request.arms.iter().enumerate().map(named).collect()
}

impl Arm {
    /// A variant that gives these knobs these values, as one change.
    pub fn turning(settings: Settings) -> Arm {
        let mut arm = Arm::default();
        let turned = if settings.len() == 1 { &mut arm.set } else { &mut arm.bundle };
        settings.into_iter().for_each(|(knob, value)| turned.put(knob, value));
        arm
    }
}

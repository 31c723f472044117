//! What each knob of a grid or a screen does, alone and with another, averaged over the rest.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Change, Group, Plan, Series, Value, Verdict};

/// The arms with a knob turned, against those without, each side by its geometric mean. All such
/// rows share an error rate of their own. Where a value is 0 or less it has no figures.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Effect {
    pub group: String,
    pub case: String,
    pub benchmark: Option<String>,
    pub metric: String,
    pub knob: String,
    pub from: Value,
    pub to: Value,
    pub estimate: Option<f64>,
    pub interval: Option<[f64; 2]>,
    pub verdict: Verdict,
}

/// The interaction of two knobs, averaged over the others. These rows share an error rate too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct JointEffect {
    pub group: String,
    pub case: String,
    pub benchmark: Option<String>,
    pub metric: String,
    /// Several, where a screen cannot tell them apart. The estimate is then of their product.
    pub pairs: Vec<[Change; 2]>,
    pub estimate: Option<f64>,
    pub interval: Option<[f64; 2]>,
    pub verdict: Verdict,
}

/// The two sets of arms whose ratio tells the effect of `what`.
#[derive(Clone, Debug)]
pub struct Term<'p, T> {
    pub group: &'p str,
    pub what: T,
    pub above: Vec<&'p str>,
    pub below: Vec<&'p str>,
}

/// All effects that a plan's grids and screens can tell.
#[derive(Clone, Debug, Default)]
pub struct Terms<'p> {
    pub single: Vec<Term<'p, Change>>,
    /// The arms with both knobs turned or neither, against those with one.
    pub joint: Vec<Term<'p, Vec<[Change; 2]>>>,
}

impl<T> Term<'_, T> {
    /// Whether a series gets this term's row.
    pub fn applies_to(&self, series: &Series) -> bool {
        series.compared && self.above.iter().chain(&self.below).all(|arm| series.is_of(arm))
    }
}

impl Group {
    /// Whether it turns several knobs, in a way that tells the effect of each.
    pub fn has_effects(&self) -> bool {
        self.is_screen || !self.squares.is_empty()
    }
}

impl<'p> Terms<'p> {
    pub fn of(plan: &'p Plan) -> Terms<'p> {
        let mut terms = Terms::default();
        plan.groups.iter().filter(|it| it.has_effects()).for_each(|it| terms.add(plan, it));
        terms
    }

    fn add(&mut self, plan: &'p Plan, group: &'p Group) {
        let arms = Vec::from_iter(group.arms.iter().map(|arm| (&**arm, plan.knobs_of(arm))));
        // For each change, the arms that have it, and those that have its knob as the base does.
        let mut sides: Vec<(Change, [BTreeSet<&str>; 2])> = Vec::new();
        for (knob, from) in &arms[0].1 {
            let with = |value: &Value| {
                let such = arms.iter().filter(|(_, knobs)| knobs.get(knob) == Some(&value));
                BTreeSet::from_iter(such.map(|(arm, _)| *arm))
            };
            let mut values = vec![*from];
            for to in arms.iter().filter_map(|(_, knobs)| knobs.get(knob).copied()) {
                if !values.contains(&to) {
                    values.push(to);
                    let (knob, from) = ((*knob).to_owned(), (*from).clone());
                    let arms = [with(to), with(&from)];
                    sides.push((Change { knob, from, to: to.clone() }, arms));
                }
            }
        }
        let group = &*group.name;
        let mut places = BTreeMap::new();
        for (index, (first, [on, off])) in sides.iter().enumerate() {
            let [above, below] = [on, off].map(|arms| Vec::from_iter(arms.iter().copied()));
            self.single.push(Term { group, what: first.clone(), above, below });
            for (second, [also_on, also_off]) in
                sides[index + 1..].iter().filter(|(second, _)| second.knob != first.knob)
            {
                let above = Vec::from_iter(&(on & also_on) | &(off & also_off));
                let below = Vec::from_iter(&(on & also_off) | &(off & also_on));
                let place = *places.entry(above.clone()).or_insert_with(|| {
                    self.joint.push(Term { group, what: Vec::new(), above, below });
                    self.joint.len() - 1
                });
                self.joint[place].what.push([first.clone(), second.clone()]);
            }
        }
    }
}

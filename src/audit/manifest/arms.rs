//! The knobs, and the arms with what each changes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::json;

use super::document::Node;
use super::{masks, same, within, words_of};
use crate::audit::findings::{Checked, Fault, Trouble, demand, wrong};
use crate::cohort::format::{self, ArmRole, Change, Named, Plan, Value};

pub type Knobs<'a> = BTreeMap<&'a str, Value>;

/// An arm of the plan, once it is known to be the manifest's.
pub struct Arm<'a> {
    pub planned: &'a format::Arm,
    /// The name of its table, which the arms of a sweep share.
    pub table: &'a str,
    pub written: &'a Node,
    /// Those that it or its bases set.
    pub knobs: Knobs<'a>,
}

/// An arm as its table gives it.
struct Declared<'a> {
    name: String,
    table: &'a str,
    role: ArmRole,
    /// Among the arms that are made.
    base: Option<usize>,
    settings: Vec<(&'a str, Value)>,
}

/// Goes through the manifest's arms, and finds each in the plan.
struct Maker<'a> {
    root: &'a Node,
    plan: &'a Plan,
    /// The plan's arms that are still to be found.
    left: Vec<&'a format::Arm>,
    made: Vec<Arm<'a>>,
    /// Each sweep and grid, with its arms and the number of its squares.
    groups: Vec<(String, Vec<&'a str>, usize)>,
}

/// Returns the arms in the order of `planned`, which are the plan's but for a drill.
pub fn check<'a>(
    root: &'a Node,
    plan: &'a Plan,
    planned: &'a [format::Arm],
) -> Checked<Vec<Arm<'a>>> {
    let written = root["knobs"].entries().map(|(name, node)| (name.to_owned(), node.value()));
    same("`knobs`", &plan.knobs, &written.collect())?;
    let (made, groups) = Default::default();
    let mut maker = Maker { root, plan, left: planned.iter().collect(), made, groups };
    let tables = root["arms"].entries().map(|(table, it)| Ok((role_of(table, it)?, table)));
    let mut waiting: Vec<_> = tables.collect::<Checked<_>>()?;
    waiting.sort();
    while let Some(at) = waiting.iter().position(|it| !maker.bases(it.0, it.1).is_empty()) {
        let (role, table) = waiting.remove(at);
        maker.table(role, table)?;
    }
    if let Some((_, table)) = waiting.first() {
        return Err(wrong!(Manifest => "arm {table} has no base in the manifest"));
    }
    if let Some(arm) = maker.left.first() {
        return Err(wrong!(Manifest => "the manifest has no arm {}", arm.name));
    }
    // The first release recorded no groups, and had no grids.
    if !plan.groups.is_empty() || root["arms"].entries().any(|(_, arm)| arm["grid"].is_given()) {
        let groups = plan.groups.iter().map(|group| {
            let arms = Vec::from_iter(group.arms.iter().map(String::as_str));
            (group.name.clone(), arms, group.squares.len())
        });
        same("`groups`", &groups.collect(), &maker.groups)?;
    }
    maker.made.sort_by_key(|arm| planned.iter().position(|it| it.name == arm.planned.name));
    Ok(maker.made)
}

fn role_of(table: &str, written: &Node) -> Checked<ArmRole> {
    let role = match () {
        () if written["reference"].flag()? => ArmRole::Reference,
        () if written["control"].flag()? => ArmRole::Control,
        () if written.has_any(&["set", "sweep", "grid", "against"]) => ArmRole::Variant,
        () => ArmRole::Baseline,
    };
    let runs = ["command", "shell", "env", "cwd", "timeout", "library", "entry", "args", "call"];
    let changes = ["set", "sweep", "grid"].iter().filter(|key| written[key].is_given()).count();
    let fits = (role == ArmRole::Reference || !written.has_any(&runs))
        && changes <= usize::from(role == ArmRole::Variant)
        && (role == ArmRole::Control || !written.has_any(&["rebuild"]));
    demand!(fits, "arm {table} has a key that no {role} takes");
    Ok(role)
}

impl<'a> Maker<'a> {
    /// What a table's arms are based on, among those made so far: one arm, a whole sweep, or nothing.
    fn bases(&self, role: ArmRole, table: &str) -> Vec<Option<usize>> {
        if matches!(role, ArmRole::Baseline | ArmRole::Reference) {
            return vec![None];
        }
        let against = self.root["arms"][table]["against"].text().ok().flatten();
        let is_meant = |Arm { planned, table, .. }: &Arm| match against {
            None => planned.role == ArmRole::Baseline,
            Some(name) => {
                planned.role <= ArmRole::Variant
                    && (name == *table || masks::hides(name, &planned.name))
            }
        };
        (0..self.made.len()).filter(|at| is_meant(&self.made[*at])).map(Some).collect()
    }

    fn name(&self, arm: usize) -> &'a str {
        &self.made[arm].planned.name
    }

    fn table(&mut self, role: ArmRole, table: &'a str) -> Checked {
        let (written, bases) = (&self.root["arms"][table], self.bases(role, table));
        let against = written["against"].text()?.zip(bases[0]);
        let on_many = against.filter(|(name, base)| !masks::hides(name, self.name(*base)));
        let first = self.made.len();
        for base in bases {
            let suffix =
                on_many.and(base).map_or(String::new(), |it| format!("@{}", self.name(it)));
            match base.filter(|_| written.has_any(&["sweep", "grid"])) {
                Some(base) => self.many(table, base, &suffix)?,
                None => {
                    let settings = written["set"].entries().map(|(knob, it)| (knob, it.value()));
                    let (name, settings) = (format!("{table}{suffix}"), settings.collect());
                    self.add(Declared { name, table, role, base, settings })?;
                }
            }
        }
        // One change on top of each arm of a sweep makes a sweep too, from the same base.
        if let Some((_, member)) = on_many.filter(|_| written["set"].is_given()) {
            let sweep = self.groups.iter().find(|it| it.1[1..].contains(&self.name(member)));
            let mut arms = vec![sweep.map_or(self.name(0), |sweep| sweep.1[0])];
            arms.extend((first..self.made.len()).map(|arm| self.name(arm)));
            self.groups.push((table.to_owned(), arms, 0));
        }
        Ok(())
    }

    /// The arms of a sweep or a grid. Each is based on the one that lacks its last change.
    fn many(&mut self, table: &'a str, base: usize, suffix: &str) -> Checked {
        let (written, group) = (&self.root["arms"][table], format!("{table}{suffix}"));
        let is_grid = written["grid"].is_given();
        let mut axes = Vec::new();
        for (knob, values) in written[if is_grid { "grid" } else { "sweep" }].entries() {
            let mut values = Vec::from_iter(values.items().iter().map(Node::value));
            let own = self.made[base].knobs.get(knob).or(self.plan.knobs.get(knob)).map(words_of);
            if is_grid && values.len() > 1 {
                values.retain(|value| Some(words_of(value)) != own);
            }
            axes.push((knob, values));
        }
        // The order of the keys only names the arms, so it is taken from the plan's last one.
        let planned = self.plan.groups.iter().find(|it| masks::hides(&group, &it.name));
        let named = |name: &String| self.plan.arms.iter().find(|arm| arm.name == *name);
        let last = planned.and_then(|group| named(group.arms.last()?));
        let lineage = std::iter::successors(last, |arm| named(arm.against.as_ref()?));
        let turned = Vec::from_iter(lineage.take(axes.len()).flat_map(|arm| &arm.change));
        axes.sort_by_key(|(knob, _)| Reverse(turned.iter().position(|it| it.knob == *knob)));

        let mut found = (group, vec![self.name(base)], 0);
        self.extend(&mut found, (table, suffix, is_grid), base, &[], &axes)?;
        self.groups.push(found);
        Ok(())
    }

    /// Adds to `group` all that `axes` make of `base`, which has the `turned` values already.
    fn extend(
        &mut self,
        group: &mut (String, Vec<&'a str>, usize),
        naming @ (table, suffix, is_grid): (&'a str, &str, bool),
        base: usize,
        turned: &[String],
        axes: &[(&'a str, Vec<Value>)],
    ) -> Checked {
        for (at, (knob, values)) in axes.iter().enumerate().rev() {
            for value in values {
                let word = words_of(value).join(",");
                let turned = [turned, &[format!("{knob}={word}")]].concat();
                let name = match is_grid {
                    true => format!("{table}:{}{suffix}", turned.join(",")),
                    false => format!("{table}={word}{suffix}"),
                };
                let (role, settings) = (ArmRole::Variant, vec![(*knob, value.clone())]);
                let arm = self.add(Declared { name, table, role, base: Some(base), settings })?;
                group.1.push(self.name(arm));
                group.2 += turned.len() * (turned.len() - 1) / 2;
                self.extend(group, naming, arm, &turned, &axes[at + 1..])?;
            }
        }
        Ok(())
    }

    fn add(&mut self, declared: Declared<'a>) -> Checked<usize> {
        let Declared { name, table, base, .. } = &declared;
        let exact = self.left.iter().position(|arm| arm.name == *name);
        let at = exact.or_else(|| self.left.iter().position(|arm| masks::hides(name, &arm.name)));
        let at = at.ok_or_else(|| wrong!(Manifest => "the plan lacks the arm {name}"))?;
        let (planned, table, base) = (self.left.remove(at), *table, *base);
        let set = base.map(|base| self.made[base].knobs.clone()).unwrap_or_default();
        let set = check_arm(planned, declared, base.map(|it| self.name(it)), &self.plan.knobs, set);
        let knobs = within(format_args!("arm {}", planned.name), set)?;
        self.made.push(Arm { planned, table, written: &self.root["arms"][table], knobs });
        Ok(self.made.len() - 1)
    }
}

/// Returns the knobs that are `set` in its base, with its own.
fn check_arm<'a>(
    arm: &'a format::Arm,
    declared: Declared<'a>,
    base: Option<&str>,
    knobs: &Named<Value>,
    mut set: Knobs<'a>,
) -> Checked<Knobs<'a>> {
    same("its role", &arm.role, &declared.role)?;
    same("its base", &arm.against.as_deref(), &base)?;
    let mut changes = Vec::new();
    for (knob, to) in declared.settings {
        let from = set.get(knob).or(knobs.get(knob)).cloned();
        let from = from.ok_or_else(|| wrong!("it sets {knob}, which is no knob"))?;
        let (old, new) = (words_of(&from), words_of(&to));
        let is_planned = arm.change.as_ref().is_some_and(|change| change.knob == knob);
        if old == new {
            set.insert(knob, to);
        } else if is_planned || !masks::same_json(&json!(new), &json!(old)) {
            changes.push(Change { knob: knob.to_owned(), from, to });
        }
    }
    let planned = Vec::from_iter(arm.change.clone());
    same("its change", &planned, &changes).map_err(|trouble| match trouble {
        Trouble::Wrong(_, why) => Trouble::Wrong(Fault::Knob, why),
        other => other,
    })?;
    // The plan's value, since an override may have masked the manifest's.
    set.extend(arm.change.iter().map(|change| (&*change.knob, change.to.clone())));
    Ok(set)
}

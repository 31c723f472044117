//! Arms, their knobs, and the rule that a variant changes exactly one.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use oneknob_format::records::{self, ArmRole, Change, Group, Pair, Square, Value};

use super::keys::TURNING;
use super::values::{check_flat, show, words_of};
use super::variants::{self, Axis, Point, Settings};
use crate::manifest::{
    self, At, Manifest, Placeholder, Problems, Read, Span, Template, Use, limits, listing, suggest,
};

#[derive(Clone)]
pub struct Arm<'m> {
    pub planned: records::Arm,
    /// The name of its table, which the arms of a sweep or a grid share.
    pub table: &'m str,
    pub written: &'m manifest::Arm,
    /// Its knobs that were given a value, its own or through `against`.
    settings: Settings<'m>,
    /// Where its change was written.
    pub span: Span,
}

pub struct Arms<'m> {
    /// In the plan's order. Empty if there is no baseline.
    pub all: Vec<Arm<'m>>,
    pub groups: Vec<Group>,
    /// The edges of grids, but for those from each arm to its own base.
    edges: Vec<Pair>,
    manifest: &'m Manifest,
    /// For each knob in `templates`, each word of its values, parsed.
    pub templates: BTreeMap<&'m str, BTreeMap<String, Template>>,
}

impl<'m> Arm<'m> {
    pub fn is(&self, role: ArmRole) -> bool {
        self.planned.role == role
    }

    /// Whether a rule's `arms` means this arm by `name`.
    pub fn answers_to(&self, name: &str) -> bool {
        self.planned.name == name || self.table == name
    }
}

impl<'m> Arms<'m> {
    pub fn knob(&self, arm: usize, name: &str) -> Option<&'m Value> {
        knob_of(&self.all[arm], name, self.manifest)
    }

    /// `uses`, and the placeholders in the values of the knobs that they name.
    pub fn through_templates<'a>(&'a self, mut uses: Vec<&'a Use>) -> Vec<&'a Use> {
        let words = uses.iter().filter_map(|slot| match &slot.value {
            Placeholder::Knob(name) => self.templates.get(name.as_str()),
            _ => None,
        });
        let inner: Vec<&Use> = words.flat_map(BTreeMap::values).flat_map(Read::uses).collect();
        uses.extend(inner);
        uses
    }

    pub fn pairs(&self) -> Vec<Pair> {
        let arms = || self.all.iter().map(|arm| &arm.planned);
        let own = arms().filter_map(|arm| {
            Some(Pair { arm: arm.name.clone(), against: arm.against.clone()?, role: arm.role })
        });
        let yardsticks =
            arms().filter(|arm| arm.role == ArmRole::Reference).flat_map(|reference| {
                arms().filter(|arm| arm.role <= ArmRole::Variant).map(|arm| Pair {
                    arm: arm.name.clone(),
                    against: reference.name.clone(),
                    role: ArmRole::Reference,
                })
            });
        own.chain(self.edges.iter().cloned()).chain(yardsticks).collect()
    }
}

fn knob_of<'m>(arm: &Arm<'m>, name: &str, manifest: &'m Manifest) -> Option<&'m Value> {
    let set = arm.settings.get(name).map(|at| at.value);
    set.or_else(|| manifest.knobs.get(name).map(|at| &at.value))
}

pub fn resolve<'m>(manifest: &'m Manifest, problems: &mut Problems) -> Arms<'m> {
    for (name, value) in &manifest.knobs {
        check_flat(value, &format!("the knob `{name}`"), value.span, problems);
    }
    let (all, groups, edges, templates) = Default::default();
    let mut arms = Arms { all, groups, edges, manifest, templates };
    let tables = manifest.arms.iter().map(|(table, written)| {
        let planned = records::Arm {
            name: table.clone(),
            role: role_of(written),
            against: None,
            change: None,
            bundle: Vec::new(),
        };
        Arm { planned, table, written, settings: Settings::new(), span: written.keys.span }
    });
    let tables: Vec<Arm> = tables.collect();
    if tables.len() <= limits::ARMS && has_baseline(&tables, manifest, problems) {
        arms.expand(tables, problems);
    }
    if manifest.arms.len().max(arms.all.len()) > limits::ARMS {
        let message = format!("this study is over the limit of {} arms", limits::ARMS);
        let help = "sweep fewer values, or write a grid of many knobs as a `screen`; what is not \
                    compared can be a list in `[[cases]]`";
        problems.error(manifest.keys.span_of("arms"), message, help);
        arms.all.clear();
    }
    arms.all
        .sort_by(|a, b| (a.planned.role, &a.planned.name).cmp(&(b.planned.role, &b.planned.name)));
    for twins in arms.all.windows(2).filter(|two| two[0].planned.name == two[1].planned.name) {
        let message = format!("two arms are named `{}`", twins[1].planned.name);
        problems.error(twins[1].span, message, "list each value of a sweep once");
    }
    arms.templates = self::templates(&arms.all, manifest, problems);
    arms
}

fn role_of(arm: &manifest::Arm) -> ArmRole {
    let own = ["command", "shell", "library", "entry", "args", "call"];
    if arm.reference {
        ArmRole::Reference
    } else if arm.control {
        ArmRole::Control
    } else if !arm.keys.among(TURNING).is_empty() || arm.keys.has("against") {
        ArmRole::Variant
    } else if !arm.keys.among(&own).is_empty() {
        // It lacks `reference = true`, which is reported with the keys.
        ArmRole::Reference
    } else {
        ArmRole::Baseline
    }
}

fn has_baseline(arms: &[Arm], manifest: &Manifest, problems: &mut Problems) -> bool {
    let mut baselines = arms.iter().filter(|arm| arm.is(ArmRole::Baseline));
    let Some(first) = baselines.next() else {
        let help = "add one arm that declares nothing, such as `[arms.base]`";
        problems.error(manifest.keys.span_of("arms"), "there is no baseline", help);
        return false;
    };
    // An arm with an unknown key was meant to declare something.
    let bare = |arm: &&Arm| !arm.written.keys.had_unknown;
    for second in baselines.filter(|_| bare(&first)).filter(bare) {
        let message = format!("`{}` and `{}` are both baselines", first.table, second.table);
        let help = "only one arm may declare nothing; add `set = { KNOB = VALUE }`, or \
                    `control = true` for an A/A check";
        problems.error(second.span, message, help);
    }
    if manifest.arms.len() == 1 && !manifest.keys.had_unknown {
        let help = "add an arm with `set = { KNOB = VALUE }`, or one with `control = true`";
        problems.warn_of_no_verdict(
            first.span,
            "there is only a baseline, so nothing is compared",
            help,
        );
    }
    true
}

impl<'m> Arms<'m> {
    /// Makes the arms of each table, once those that its `against` names are made.
    fn expand(&mut self, mut tables: Vec<Arm<'m>>, problems: &mut Problems) {
        tables.sort_by_key(|table| table.planned.role);
        let has_base = |table: &mut Arm| table.is(ArmRole::Variant) || table.is(ArmRole::Control);
        let mut waiting: Vec<Arm> = tables.extract_if(.., has_base).collect();
        self.all = tables;
        while let Some(at) = waiting.iter().position(|table| !self.bases(table).is_empty()) {
            let table = waiting.remove(at);
            let bases = self.bases(&table);
            let names_many =
                table.written.against.iter().any(|it| it.value != bases[0].planned.name);
            let first = self.all.len();
            for base in &bases {
                let suffix =
                    if names_many { format!("@{}", base.planned.name) } else { String::new() };
                self.add(&table, base, &suffix, problems);
                if self.all.len() > limits::ARMS {
                    return;
                }
            }
            if names_many && table.is(ArmRole::Variant) && table.written.keys.has("set") {
                self.group_on_sweep(table.table, &bases[0], first);
            }
        }
        for table in &waiting {
            self.report_base(table, &waiting, problems);
        }
        self.all.extend(waiting);
    }

    /// The arms that a table's `against` names among those made so far: one, or a whole sweep's.
    fn bases(&self, table: &Arm) -> Vec<Arm<'m>> {
        let Some(name) = &table.written.against else { return vec![self.all[0].clone()] };
        let possible = self.all.iter().filter(|arm| arm.planned.role <= ArmRole::Variant);
        possible.filter(|arm| arm.answers_to(name)).cloned().collect()
    }

    fn add(&mut self, table: &Arm<'m>, base: &Arm<'m>, suffix: &str, problems: &mut Problems) {
        let written = table.written;
        let is_variant = table.is(ArmRole::Variant);
        if is_variant && written.keys.has("screen") {
            return self.add_screen(table, base, suffix, problems);
        }
        let axes = if is_variant { variants::axes(written, problems) } else { Some(Vec::new()) };
        let Some(axes) = axes else { return };
        if !axes.is_empty() {
            return self.add_many(table, base, suffix, axes, problems);
        }
        let key = if written.keys.has("bundle") { "bundle" } else { "set" };
        let own = written.set.iter().chain(&written.bundle).filter(|_| is_variant);
        let own = own.map(|(knob, at)| (knob.as_str(), At { value: &at.value, span: at.span }));
        let span = if is_variant { written.keys.span_of(key) } else { table.span };
        let arm = Arm { settings: own.collect(), span, ..table.clone() };
        self.all.push(self.on_base(arm, format!("{}{suffix}", table.table), base, problems));
    }

    /// Gives an arm that has only its own settings its name, its change and its base's settings.
    fn on_base(
        &self,
        mut arm: Arm<'m>,
        name: String,
        base: &Arm<'m>,
        problems: &mut Problems,
    ) -> Arm<'m> {
        arm.planned.name = name;
        if arm.is(ArmRole::Variant) {
            let mut changes = changes_of(&arm, base, self.manifest, problems);
            match changes.len() {
                1 => arm.planned.change = changes.pop(),
                _ => arm.planned.bundle = changes,
            }
        }
        arm.planned.against = Some(base.planned.name.clone());
        let own = std::mem::replace(&mut arm.settings, base.settings.clone());
        arm.settings.extend(own);
        arm
    }

    /// Adds the arms of a sweep or a grid. Each is based on the one that lacks its last change.
    fn add_many(
        &mut self,
        table: &Arm<'m>,
        base: &Arm<'m>,
        suffix: &str,
        mut axes: Vec<Axis<'m>>,
        problems: &mut Problems,
    ) {
        let is_grid = !table.written.keys.has("sweep");
        for axis in axes.iter_mut().filter(|_| is_grid) {
            let own = knob_of(base, axis.knob, self.manifest);
            own.filter(|_| axis.values.len() > 1).into_iter().for_each(|own| axis.drop_value(own));
        }
        let mut made: HashMap<Point, Arm> = HashMap::from([(vec![0; axes.len()], base.clone())]);
        let arms = vec![base.planned.name.clone()];
        let mut group = group_of(format!("{}{suffix}", table.table), arms);
        for point in variants::points(&axes) {
            let moved = Vec::from_iter(variants::moved(&point));
            let Some((&last, others)) = moved.split_last() else { continue };
            let settings = variants::settings(&axes, &variants::without(&point, others));
            let arm = Arm { span: settings[axes[last].knob].span, settings, ..table.clone() };
            let name = variants::name(table.table, is_grid, &axes, &point) + suffix;
            let near = |axes: &[usize]| &made[&variants::without(&point, axes)];
            let arm = self.on_base(arm, name.clone(), near(&[last]), problems);
            let named = |axes: &[usize]| near(axes).planned.name.clone();
            for (at, &first) in others.iter().enumerate() {
                let against = named(&[first]);
                self.edges.push(Pair { arm: name.clone(), against, role: ArmRole::Variant });
                group.squares.extend(moved[at + 1..].iter().map(|&second| Square {
                    knobs: [first, second].map(|axis| axes[axis].knob.to_owned()),
                    arms: [
                        named(&[first, second]),
                        named(&[second]),
                        named(&[first]),
                        name.clone(),
                    ],
                }));
            }
            group.arms.push(name);
            self.all.push(arm.clone());
            made.insert(point, arm);
        }
        self.groups.push(group);
    }

    /// Adds the arms of a screen, each of which is based on the screen's own base.
    fn add_screen(
        &mut self,
        table: &Arm<'m>,
        base: &Arm<'m>,
        suffix: &str,
        problems: &mut Problems,
    ) {
        let own = |knob: &str| knob_of(base, knob, self.manifest);
        let Some(axes) = variants::screened(table.written, own, problems) else { return };
        let arms = vec![base.planned.name.clone()];
        let mut group =
            Group { is_screen: true, ..group_of(format!("{}{suffix}", table.table), arms) };
        for point in variants::fraction(axes.len()) {
            let (settings, span) =
                (variants::settings(&axes, &point), table.written.keys.span_of("screen"));
            let name = variants::name(table.table, true, &axes, &point) + suffix;
            let arm = Arm { settings, span, ..table.clone() };
            self.all.push(self.on_base(arm, name.clone(), base, problems));
            group.arms.push(name);
        }
        self.groups.push(group);
    }

    /// One change on top of each arm of a sweep makes a sweep too, from the same base.
    fn group_on_sweep(&mut self, table: &str, member: &Arm, first: usize) {
        let sweep = self.groups.iter().find(|group| group.arms[1..].contains(&member.planned.name));
        let base = sweep.map_or(&self.all[0].planned.name, |sweep| &sweep.arms[0]);
        let own = self.all[first..].iter().map(|arm| &arm.planned.name);
        let arms = [base].into_iter().chain(own).cloned().collect();
        self.groups.push(group_of(table.to_owned(), arms));
    }

    /// Says why a table's `against` names no arm, unless that only follows from another's.
    fn report_base(&self, table: &Arm, waiting: &[Arm], problems: &mut Problems) {
        let Some(name) = &table.written.against else { return };
        let next = |arm: &&Arm| {
            let name = arm.written.against.as_ref()?;
            let is_meant = |other: &&Arm| {
                let rest = name.strip_prefix(other.table);
                other.is(ArmRole::Variant)
                    && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['=', ':', '@']))
            };
            waiting.iter().find(is_meant)
        };
        let chain =
            Vec::from_iter(std::iter::successors(Some(table), next).take(waiting.len() + 1));
        if chain.len() > waiting.len() {
            let mut seen = BTreeSet::new();
            let names = chain.iter().map(|arm| arm.table).take_while(|name| seen.insert(*name));
            let names = Vec::from_iter(names.take(8));
            let message = format!("`against` goes in a circle through {}", listing(names));
            let help = "remove one `against`, so that the chain ends at the baseline";
            problems.error(name.span, message, help);
        } else if chain.len() == 1 {
            let bases = self.all.iter().filter(|arm| arm.planned.role <= ArmRole::Variant);
            let bases = BTreeSet::from_iter(bases.flat_map(|arm| [&arm.planned.name, arm.table]));
            let message = format!("`{}` is neither the baseline nor a variant", name.value);
            problems.error(
                name.span,
                message,
                suggest(name, "possible bases", bases.iter().copied()),
            );
        }
    }
}

fn group_of(name: String, arms: Vec<String>) -> Group {
    Group { name, arms, squares: Vec::new(), is_screen: false }
}

fn changes_of<'m>(
    arm: &Arm<'m>,
    base: &Arm<'m>,
    manifest: &'m Manifest,
    problems: &mut Problems,
) -> Vec<Change> {
    let (mut changes, mut all_known) = (Vec::new(), true);
    for (knob, to) in &arm.settings {
        check_flat(to, &format!("the knob `{knob}`"), to.span, problems);
        match manifest.knobs.get(*knob).and(knob_of(base, knob, manifest)) {
            Some(from) if words_of(from) == words_of(to) => {}
            Some(from) => {
                let (from, to) = (from.clone(), to.value.clone());
                changes.push(Change { knob: (*knob).to_owned(), from, to });
            }
            None => {
                let help = suggest(knob, "[knobs]", manifest.knobs.keys().map(String::as_str));
                problems.error(to.span, format!("unknown knob `{knob}`"), help);
                all_known = false;
            }
        }
    }
    let (name, base) = (&arm.planned.name, &base.planned.name);
    if changes.len() > 1 && arm.written.keys.among(&["bundle", "screen"]).is_empty() {
        let knobs = listing(changes.iter().map(|change| change.knob.as_str()));
        let message = format!("`{name}` changes more than one knob against `{base}`: {knobs}");
        let help = "give each change an arm, and chain them with `against = \"ARM\"`; or write \
                    `bundle` in place of `set`, to judge them as one change";
        problems.error(arm.span, message, help);
    } else if changes.is_empty() && all_known {
        let same = arm.settings.iter().next();
        let cause = same.map(|(knob, to)| format!("`{knob}` is {} there too; ", show(to)));
        let help = "set one knob to another value, or write `control = true` for an A/A check";
        let message = format!("`{name}` changes no knob against `{base}`");
        problems.error(arm.span, message, cause.unwrap_or_default() + help);
    }
    changes
}

fn templates<'m>(
    arms: &[Arm<'m>],
    manifest: &'m Manifest,
    problems: &mut Problems,
) -> BTreeMap<&'m str, BTreeMap<String, Template>> {
    let mut templates = BTreeMap::new();
    for name in &manifest.templates {
        let Some(baseline) = manifest.knobs.get(name.as_str()) else {
            let help = suggest(name, "knobs", manifest.knobs.keys().map(String::as_str));
            problems.error(name.span, format!("unknown knob `{}`", name.value), help);
            continue;
        };
        let set = arms.iter().filter_map(|arm| arm.settings.get(name.as_str()).copied());
        let parsed: &mut BTreeMap<_, _> = templates.entry(name.as_str()).or_default();
        for value in set.chain([At { value: &baseline.value, span: baseline.span }]) {
            for word in words_of(&value) {
                let parse = |word: &String| Template::parse(word, value.span, problems);
                parsed.entry(word).or_insert_with_key(parse);
            }
        }
    }
    templates
}

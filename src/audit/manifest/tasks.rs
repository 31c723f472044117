//! Sources, steps and tools, and which task a name means for an arm and a case.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::arms::Arm;
use super::document::{Node, parse, tidy};
use super::fill::{Owner, Part, Scope, parts};
use super::{masks, same, within};
use crate::audit::findings::{Checked, demand, wrong};
use crate::cohort::Digest;
use crate::cohort::format::{Layout, Named, Origin, Plan, Source, Step, Task, TaskId, Value, Work};

pub struct Tasks<'a> {
    pub root: &'a Node,
    pub plan: &'a Plan,
    /// By `source` or `step`, and name.
    fans: HashMap<(&'a str, &'a str), Fan<'a>>,
}

/// The tasks of one source or step.
#[derive(Default)]
struct Fan<'a> {
    /// The knobs and case keys that any of them is bound to.
    keys: BTreeSet<&'a str>,
    has_replicas: bool,
    /// By their values for those, the control that they were made for, and their [`NUMBERS`].
    ids: HashMap<String, &'a TaskId>,
}

impl Fan<'_> {
    fn key(&self, scope: &Scope, rebuilder: Option<&str>, numbers: [Option<i64>; 3]) -> String {
        format!(
            "{:?}{rebuilder:?}{numbers:?}",
            Vec::from_iter(self.keys.iter().map(|it| scope.binding(it)))
        )
    }
}

/// The bindings that hold the number of a replica.
const NUMBERS: [&str; 3] = ["replica", "layout", "after_layout"];

fn numbers(task: &Task) -> [Option<i64>; 3] {
    NUMBERS.map(|key| match task.bindings.get(key) {
        Some(Value::Integer(number)) => Some(*number),
        _ => None,
    })
}

fn family(task: &Task) -> &'static str {
    if matches!(task.work, Work::Source(_)) { "source" } else { "step" }
}

impl<'a> Tasks<'a> {
    pub fn of(root: &'a Node, plan: &'a Plan) -> Checked<Tasks<'a>> {
        let mut fans: HashMap<_, Fan> = HashMap::new();
        for task in &plan.tasks {
            let keys = task.bindings.keys();
            let fan = fans.entry((family(task), &*task.name)).or_default();
            fan.keys.extend(keys.filter(|key| key.contains('.')));
            fan.has_replicas |= numbers(task)[0].is_some();
        }
        let bare = Tasks { root, plan, fans: HashMap::new() };
        for task in &plan.tasks {
            let fan = fans.entry((family(task), &*task.name)).or_default();
            let scope = bare.scope_of(task);
            let twin = fan.ids.insert(fan.key(&scope, scope.rebuilder(), numbers(task)), &task.id);
            demand!(twin.is_none(), "{} has the bindings of another task", task.id);
        }
        Ok(Tasks { fans, ..bare })
    }

    fn scope_of<'s>(&'s self, task: &'s Task) -> Scope<'s> {
        let [replica, _, after_layout] = numbers(task);
        let layout = after_layout.or(replica.filter(|_| self.relinks(&task.name)));
        Scope {
            tasks: self,
            owner: Owner::Task(&task.bindings),
            replica: replica.unwrap_or(1),
            layout,
        }
    }

    fn relinks(&self, step: &str) -> bool {
        self.root["steps"][step]["relink"].lists("true")
    }

    /// The id of the task that a source or step has for the owner of a scope.
    pub fn find(&self, scope: &Scope, family: &str, name: &str) -> Checked<TaskId> {
        let found = self.fans.get(&(family, name)).and_then(|fan| {
            let rebuilder = scope.rebuilder();
            let must_be_own = family == "step"
                && rebuilder.is_some_and(|arm| self.root["arms"][arm]["rebuild"].lists(name));
            let replica = fan.has_replicas.then_some(scope.replica);
            let kinds = match family == "step" && self.relinks(name) {
                true => [[replica, scope.layout, None]; 2],
                false => [[replica, None, scope.layout], [replica, None, None]],
            };
            let of = |arm| kinds.iter().find_map(|it| fan.ids.get(&fan.key(scope, arm, *it)));
            of(rebuilder).or_else(|| of(None).filter(|_| !must_be_own)).map(|id| (*id).clone())
        });
        found
            .ok_or_else(|| wrong!(Manifest => "the plan has no task of the {family} {name} for it"))
    }

    pub fn check(&self, arms: &[Arm]) -> Checked {
        for (family, table) in [("source", "sources"), ("step", "steps")] {
            for (name, _) in self.root[table].entries() {
                let is_planned = self.fans.contains_key(&(family, name));
                demand!(is_planned, Manifest => "the plan lacks the {family} {name}");
            }
        }
        let possible = self.possible_bindings(arms);
        for task in &self.plan.tasks {
            within(&task.id, self.check_task(task, &possible))?;
        }
        self.check_tools()
    }

    fn possible_bindings(&self, arms: &[Arm]) -> HashSet<String> {
        let mut possible = HashSet::new();
        if self.plan.tasks.is_empty() {
            return possible;
        }
        let baseline = self.plan.knobs.iter();
        let set = arms.iter().flat_map(|arm| &arm.knobs).map(|(knob, value)| (*knob, value));
        possible.extend(baseline.chain(set).map(|(knob, value)| format!("knob.{knob} {value:?}")));
        let values = self.plan.cases.iter().flat_map(|case| case.values.iter());
        possible.extend(values.map(|(key, value)| format!("case.{key} {value:?}")));
        for arm in arms.iter().filter(|arm| !arm.written["rebuild"].items().is_empty()) {
            possible.insert(format!("rebuild {:?}", Value::String(arm.planned.name.clone())));
        }
        for number in 1..=self.plan.replay.replicas.unwrap_or(1) {
            possible
                .extend(NUMBERS.map(|key| format!("{key} {:?}", Value::Integer(number.into()))));
        }
        possible
    }

    fn check_task(&self, task: &Task, possible: &HashSet<String>) -> Checked {
        for (key, value) in task.bindings.iter() {
            let is_possible = possible.contains(&format!("{key} {value:?}"));
            demand!(is_possible, Manifest => "no arm or case has {key} = {value}");
        }
        let (family, scope) = (family(task), self.scope_of(task));
        let is_model = family == "step" && task.name == "model" && self.root["model"].is_given();
        let written = match is_model {
            true => &self.root["model"],
            false => &self.root[&format!("{family}s")][&task.name],
        };
        demand!(written.is_given(), Manifest => "the manifest has no {family} {}", task.name);
        match &task.work {
            Work::Source(source) => check_source(&scope, source, written),
            Work::Step(step) => self.check_step(&scope, task, step, written),
            Work::Layout(layout) => self.check_layout(&scope, task, layout),
        }
    }

    fn check_layout(&self, scope: &Scope, task: &Task, layout: &Layout) -> Checked {
        let replica = numbers(task)[1].filter(|_| self.relinks(&task.name));
        let replica =
            replica.ok_or_else(|| wrong!(Manifest => "the manifest asks for no such layout"))?;
        let own = self.find(&Scope { layout: None, ..*scope }, "step", &task.name)?;
        same("what it lays out", &layout.of, &own)?;
        let seed: u64 = self.root["replay"]["seed"].number()?.unwrap_or(0);
        let hash = Digest::of(format!("{seed}\0layout\0{replica}")).0;
        let drawn = hash[..4].iter().fold(0, |number, byte| number << 8 | u64::from(*byte));
        same("its seed", &layout.seed, &(drawn / 2 + 1))
    }

    fn check_step(&self, scope: &Scope, task: &Task, step: &Step, written: &Node) -> Checked {
        scope.check_command(&step.command, &[written])?;
        let is = |table: &str, name: &str| self.root[table][name].is_given();
        let start = scope.string(&written["source"])?.map(|name| {
            self.find(scope, if is("sources", &name) { "source" } else { "step" }, &name)
        });
        same("`source`", &step.source, &start.transpose()?)?;
        for name in written["needs"].strings()? {
            let need =
                self.find(scope, if is("steps", &name) { "step" } else { "source" }, &name)?;
            demand!(task.needs.contains(&need), Manifest => "it does not need {need}");
        }
        let outputs = written["outputs"].given().map(|globs| scope.list(globs, tidy));
        same("`outputs`", &step.outputs, &outputs.transpose()?)?;
        same("`scratch`", &step.scratch, &scope.list(&written["scratch"], tidy)?)?;
        let relinks = written["relink"].flag()? && self.plan.replay.replicas.is_some();
        same("`relink`", &step.relink, &relinks)?;
        same("`incremental`", &step.incremental, &scope.list(&written["incremental"], tidy)?)?;
        same("`exclusive`", &step.exclusive, &written["exclusive"].flag()?)?;
        let contains = scope.patterns(&written["stdout_contains"])?;
        same("`stdout_contains`", &step.stdout_contains, &contains)?;
        same("`stdout_lacks`", &step.stdout_lacks, &scope.patterns(&written["stdout_lacks"])?)
    }

    fn check_tools(&self) -> Checked {
        let written: BTreeMap<_, _> = self.root["tools"].entries().collect();
        let planned = Vec::from_iter(self.plan.tools.keys().map(String::as_str));
        same("`tools`", &planned, &written.keys().copied().collect())?;
        let scope =
            Scope { tasks: self, owner: Owner::Task(&Named::default()), replica: 1, layout: None };
        for (tool, (name, written)) in self.plan.tools.values().zip(written) {
            let check = || {
                same_place("`path`", &tool.path, written["path"].text()?.unwrap_or_default())?;
                same("`sha256`", &tool.sha256, &written["sha256"].text()?.map(parse).transpose()?)?;
                let version = &written["version"];
                same("having a `version`", &tool.version.is_some(), &version.is_given())?;
                let Some(command) = &tool.version else { return Ok(()) };
                // A tool is the same for all arms and cases, so it gets the fixed part of `[env]`.
                let fixed = self.root["env"].entries().filter(|(_, value)| is_fixed(value));
                let env = fixed.chain(version["env"].entries());
                let env = env.map(|(name, value)| scope.variable(name, value));
                same("`env`", &command.env, &env.collect::<Checked<_>>()?)?;
                scope.check_all_but_env(command, &[version])
            };
            within(format_args!("tool {name}"), check())?;
        }
        Ok(())
    }
}

fn is_fixed(value: &Node) -> bool {
    let words = value.items().iter().filter_map(|item| item.word().ok()?);
    words.flat_map(parts).all(|part| matches!(part, Part::Literal(_)))
}

fn check_source(scope: &Scope, source: &Source, written: &Node) -> Checked {
    let (key, place, sha256, rev, exclude) = match &source.origin {
        Origin::Path { path, sha256, exclude } => ("path", path, *sha256, None, &exclude[..]),
        Origin::Git { repository, rev } => ("git", repository, None, Some(rev), &[][..]),
        Origin::Archive { location, sha256 } => ("archive", location, *sha256, None, &[][..]),
    };
    let given = ["path", "git", "archive"].into_iter().filter(|key| written[key].is_given());
    same("its kind", &vec![key], &given.collect())?;
    same_place(key, place, &scope.string(&written[key])?.unwrap_or_default())?;
    same("`sha256`", &sha256, &scope.one(&written["sha256"], parse)?)?;
    same("`rev`", &rev, &scope.string(&written["rev"])?.as_ref())?;
    same("`exclude`", exclude, &scope.strings(&written["exclude"])?)?;
    same("`max_size`", &source.limits.max_size, &written["max_size"].size()?)?;
    same("`max_entries`", &source.limits.max_entries, &written["max_entries"].number()?)?;
    let mut patches = scope.strings(&written["patches"])?;
    patches.retain(|patch| !patch.is_empty());
    same("the number of `patches`", &source.patches.len(), &patches.len())?;
    source.patches.iter().zip(&patches).try_for_each(|(a, b)| same_place("a patch", a, b))
}

/// For a path or URL, which the plan has masked.
fn same_place(what: &str, planned: &str, written: &str) -> Checked {
    match masks::hides(&masks::marked(planned), written) {
        true => Ok(()),
        false => same(what, planned, written),
    }
}

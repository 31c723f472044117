//! What decides a task's result before it runs. One value serves as the key of the cache and of
//! `--reuse`, and tells why two keys differ.

use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;

use oneknob_format::cohort::{Cohort, MANIFEST, tree};
use oneknob_format::privacy::secrets;
use oneknob_format::records::{
    Blob, Command, Content, Digest, Finished, Host, Invocation, Late, Layout, Origin, Piece, Plan,
    Receipt, RunInfo, Step, Task, TaskId, Text, Work,
};
use serde::{Deserialize, Serialize};

use crate::exec::command::Place;
use crate::exec::study::Study;
use crate::source::WORKTREE;

/// Why a task has to run. It follows "is not reused: " or its like.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Miss {
    #[error("its inputs differ")]
    Inputs,
    #[error("its command differs")]
    Command,
    #[error("its environment differs in {0}")]
    Environment(String),
    #[error("what it keeps or demands differs")]
    Demands,
    #[error("the CPU's model or features differ")]
    Cpu,
    #[error("its tools differ in {0}")]
    Tool(String),
    #[error("{0}, which it read, has changed")]
    Read(String),
    #[error("{0}, which it tested for, has changed")]
    Tested(String),
    #[error("its result embeds its old path")]
    EmbedsPath,
    #[error("{0} embeds its old path, which leaves no room for the new one")]
    Unmovable(String),
    #[error("its scratch paths are not kept")]
    Scratch,
    #[error("it runs in a directory that is not pinned")]
    Unpinned,
    #[error("it writes {0}, which lies outside its own directory")]
    Installs(String),
    #[error("its command holds a secret, which is never stored")]
    Secret,
    #[error("its stored result is damaged: {0}")]
    Damaged(String),
    #[error("that cohort has kept only the files that were used")]
    Dropped,
    #[error("no such step was stored")]
    Unknown,
    #[error("it did not succeed in that cohort")]
    Failed,
}

impl Miss {
    /// Why no stored result could ever stand in for this task, if none could.
    pub fn inherent(task: &Task) -> Option<Miss> {
        match &task.work {
            Work::Step(step) if !step.scratch.is_empty() => Some(Miss::Scratch),
            Work::Step(step) if step.command.runs_outside() => Some(Miss::Unpinned),
            Work::Step(step) if has_secret(&step.command) => Some(Miss::Secret),
            _ => None,
        }
    }
}

fn has_secret(command: &Command) -> bool {
    matches!(&command.run, Invocation::Shell { script, .. } if secrets::is_marked(script))
        || command.texts().any(|text| secrets::is_marked(&text.to_string()))
}

/// It rises when a footprint comes to cover more, so that no entry with a smaller one is taken.
const RULES: u32 = 3;

/// Tasks stand in it for their contents, and never for their places.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    rules: u32,
    /// What the step starts in.
    source: Option<Digest>,
    /// What else it needs, and its source too if the command names that.
    inputs: Vec<Digest>,
    command: Digest,
    environment: BTreeMap<String, Digest>,
    demands: Digest,
    cpu: Digest,
}

impl Key {
    pub fn digest(&self) -> Digest {
        digest_of(self)
    }

    /// The same for any revision of the step's source.
    pub fn apart_from_source(&self) -> Key {
        Key { source: None, ..self.clone() }
    }

    pub fn difference(&self, other: &Key) -> Option<Miss> {
        let Key { rules: _, source, inputs, command, environment, demands, cpu } = self;
        let mut names = environment.keys().chain(other.environment.keys());
        let variable = names.find(|name| environment.get(*name) != other.environment.get(*name));
        let misses = [
            (*cpu != other.cpu).then_some(Miss::Cpu),
            (*source != other.source || *inputs != other.inputs).then_some(Miss::Inputs),
            (*command != other.command).then_some(Miss::Command),
            variable.cloned().map(Miss::Environment),
            (*demands != other.demands).then_some(Miss::Demands),
        ];
        misses.into_iter().flatten().next()
    }
}

fn digest_of(value: &impl Serialize) -> Digest {
    Digest::of(serde_json::to_vec(value).expect("its maps have strings for keys"))
}

/// What the keys of one run have in common.
pub struct Keys {
    environment: BTreeMap<String, Digest>,
    cpu: Digest,
    /// The path of each declared tool, as it is written.
    tools: HashMap<String, String>,
    /// The sources that hold the manifest itself, hashed without its parts that reach no step.
    sources: HashMap<TaskId, Digest>,
}

/// A piece of a command's text.
#[derive(Serialize)]
enum Part<'a> {
    Literal(&'a str),
    /// The directory of one of the task's needs.
    Need(usize),
    Tool(Option<&'a String>),
    Late(String),
}

impl Keys {
    /// From a cohort's records alone, which lack the values that `pass_env` passes.
    pub fn recorded<F: Deref<Target = Finished>>(
        cohort: &Cohort,
        plan: &Plan,
        info: &RunInfo,
        finished: impl Fn(&TaskId) -> Option<F>,
    ) -> Keys {
        let manifest = cohort.bytes(MANIFEST).unwrap_or_default();
        let environment = info.environment.iter();
        let tools = plan.tools.iter().map(|(name, tool)| (name.clone(), tool.path.clone()));
        let (whole, reduced) = (Digest::of(&manifest), reduced(&manifest));
        let sources = plan.tasks.iter().filter(|task| is_on_disk(task)).filter_map(|task| {
            Some((task.id.clone(), replaced(&*finished(&task.id)?, whole, reduced?)?))
        });
        let Host { arch, cpu, features, .. } = &info.host;
        Keys {
            environment: environment.map(|(name, it)| (name.clone(), Digest::of(it))).collect(),
            cpu: digest_of(&(arch, cpu, features)),
            tools: tools.collect(),
            sources: sources.collect(),
        }
    }

    /// To be compared with another cohort's, once the sources are exported.
    pub fn of_records(study: &Study) -> Keys {
        Keys::recorded(&study.cohort, &study.plan, &study.info, |id| study.ledger.task(id))
    }

    /// With every variable that the commands really get.
    pub fn of_run(study: &Study) -> Keys {
        let nowhere = Place { dir: "".as_ref(), tmp: "".as_ref(), port: None, judged: None };
        let variables = study.surroundings.environment(&Default::default(), &nowhere).into_iter();
        // It holds the cohort's path, and only makes that place like any other.
        let variables = variables.filter(|(name, _)| name != crate::exec::git_fence::VARIABLE);
        let environment = variables.map(|(name, value)| {
            (name.to_string_lossy().into_owned(), Digest::of(value.as_encoded_bytes()))
        });
        Keys { environment: environment.collect(), ..Keys::of_records(study) }
    }

    /// `finished` knows the task's needs.
    pub fn key<F: Deref<Target = Finished>>(
        &self,
        task: &Task,
        finished: impl Fn(&TaskId) -> Option<F>,
    ) -> Key {
        // A result from the cache stands for what it was before its paths were rewritten.
        let stored = |receipt: &Receipt| receipt.from_cache.as_deref().copied().or(receipt.sha256);
        let contents =
            |id: &TaskId| self.sources.get(id).copied().or_else(|| stored(&finished(id)?.receipt));
        let mut key = Key {
            rules: RULES,
            source: None,
            inputs: task.needs.iter().filter_map(contents).collect(),
            command: Digest::of(""),
            environment: self.environment.clone(),
            demands: Digest::of(""),
            cpu: self.cpu,
        };
        match &task.work {
            Work::Source(_) => unreachable!("a source is always exported"),
            Work::Layout(Layout { of, seed }) => {
                key.command = digest_of(&(seed, task.needs.iter().position(|need| need == of)));
            }
            Work::Step(step) => self.describe(&mut key, task, step, contents),
        }
        key
    }

    fn describe(
        &self,
        key: &mut Key,
        task: &Task,
        step: &Step,
        contents: impl Fn(&TaskId) -> Option<Digest>,
    ) {
        let Step {
            command: Command { run, cwd, env, timeout_ns: _ },
            source,
            outputs,
            scratch,
            incremental,
            exclusive: _,
            relink,
            stdout_contains,
            stdout_lacks,
        } = step;
        let (script, words) = match run {
            Invocation::Argv(words) => (None, words),
            Invocation::Shell { script, values, programs: _ } => (Some(script), values),
        };
        let parts = |text| self.parts(text, task);
        let start = task.needs.iter().position(|need| Some(need) == source.as_ref());
        let is_start = |part: Part| matches!(part, Part::Need(need) if Some(need) == start);
        if let Some(start) = start.filter(|_| !step.command.texts().flat_map(parts).any(is_start)) {
            key.inputs.remove(start);
        }
        key.source = source.as_ref().and_then(contents);
        // A control's rebuild must stay another build than the baseline's.
        let rebuild = task.bindings.get("rebuild");
        let words: Vec<_> = words.iter().map(parts).collect();
        key.command = digest_of(&(script, words, cwd.as_ref().map(parts), start, rebuild, relink));
        for (name, value) in env {
            key.environment.insert(name.into(), digest_of(&value.as_ref().map(parts)));
        }
        key.demands = digest_of(&(outputs, scratch, incremental, stdout_contains, stdout_lacks));
    }

    fn parts<'a>(&'a self, text: &'a Text, task: &Task) -> Vec<Part<'a>> {
        let mut parts = Vec::new();
        let mut follows_cohort = false;
        for piece in text.pieces() {
            match piece {
                Piece::Literal(literal) => {
                    let rest = |id| literal.strip_prefix('/')?.strip_prefix(TaskId::as_str(id));
                    let mut needs = task.needs.iter().enumerate().filter(|_| follows_cohort);
                    match needs.find_map(|(index, id)| Some((index, rest(id)?))) {
                        Some((need, rest)) => parts.extend([Part::Need(need), Part::Literal(rest)]),
                        None => parts.push(Part::Literal(literal)),
                    }
                }
                Piece::Late(Late::Tool(name)) => parts.push(Part::Tool(self.tools.get(name))),
                Piece::Late(late) => parts.push(Part::Late(late.to_string())),
            }
            follows_cohort = piece == Piece::Late(Late::Cohort);
        }
        parts
    }
}

/// Whether a task is a source that is taken as it lies, and so may hold the manifest being edited.
fn is_on_disk(task: &Task) -> bool {
    let Work::Source(source) = &task.work else { return false };
    match &source.origin {
        Origin::Path { .. } => true,
        Origin::Git { rev, .. } => rev == WORKTREE,
        Origin::Archive { .. } => false,
    }
}

/// The hash of a manifest without its layout, and without the tables that only later stages read.
fn reduced(manifest: &[u8]) -> Option<Digest> {
    let mut table: toml::Table = toml::from_slice(manifest).ok()?;
    for name in ["question", "measure", "metrics", "verify", "replay", "analysis", "host"] {
        table.remove(name);
    }
    Some(digest_of(&table))
}

/// The tree hash of a source with one file's hash exchanged, if it has such a file.
fn replaced(source: &Finished, old: Digest, sha256: Digest) -> Option<Digest> {
    let is_old = |is: &Content| is.blob().is_some_and(|blob| blob.sha256 == old);
    source.files.iter().find(|file| is_old(&file.is))?;
    let mut files = source.files.clone();
    for file in files.iter_mut().filter(|file| is_old(&file.is)) {
        file.is = Content::File(Blob { sha256, bytes: 0 });
    }
    Some(tree::digest(&files))
}

//! Every table and key of a manifest. The doc comments are what an editor shows.

use oneknob_format::records::{
    self, Arg, Better, BufferRole, Device, Digest, Dtype, Format, Keep, Kind, Qualification, Stop,
    Undecided, Value, Verdict,
};
use serde_json::{Value as Json, json};

use super::document::Item;
use super::document::Node;
use super::placeholder::Use;
use super::problem::{At, Problems};
use super::python::Python;
use super::read::{Fields, Keys, Map, Read, described, section};
use super::scalar::{
    Amount, Compare, Cpus, Duration, Exclusion, ExitCodes, Fraction, Glob, Inside, Pattern, Size,
    Word,
};
use super::script::Script;
use super::shapes::Warmup;
use super::template::{Template, Varying};
use super::words::Words;
use super::write::{Write, add_key};
use toml_edit::Value as Toml;

/// Each value's words are joined with spaces, and no words unset the variable.
pub type Env = Map<Vec<Template>>;

section! {
    Manifest {
        /// The version of the manifest format: 1.
        schema: Option<At<u64>>,
        /// The study's name. Default: the file's stem.
        name: Option<String>,
        /// What the study asks, for its reports.
        question: Option<String>,
        /// What a reader must know to judge the verdicts. Each becomes a warning.
        caveats: Vec<String>,
        /// Benchmarks or modules that the study does not time. Each keeps a gate from passing.
        left_out: Vec<String>,
        /// Written by `oneknob explain`: the study holds profiles, which are compared by differences.
        explains: Option<Explains>,
        /// A qualified run needs pinned sources and must stay within the limits of `[host]`.
        qualification: Qualification,
        /// Variables that commands take from the caller; `*` is all. Values are never stored.
        pass_env: Vec<At<String>>,
        /// The most that a command may write to one stream or output file. Default: "1GiB".
        max_output: Option<Size>,
        /// What the sealed cohort keeps of its builds: `all`, `steps` without their layouts, or the files `used`.
        keep: Keep,
        /// Knobs whose values hold placeholders of their own.
        templates: Vec<At<String>>,
        /// Variables for every command. An empty list unsets one.
        env: Env,
        /// Input files, copied into the cohort and named by `{{source.NAME}}`.
        sources: Map<Source>,
        /// Programs that are hashed in place and named by `{{tool.NAME}}`.
        tools: Map<Tool>,
        /// Every knob at its baseline value, named by `{{knob.NAME}}`.
        knobs: Map<Value>,
        /// The configurations to compare. The baseline is the one that declares nothing.
        arms: Map<Arm>,
        /// Workloads. Each table is the cross product of its lists, named by `{{case.KEY}}`.
        cases: Vec<At<Map<Value>>>,
        /// Untimed commands, whose directories are named by `{{step.NAME}}`.
        steps: Map<Step>,
        /// What is timed.
        measure: Measure,
        /// The memory that a native entry is called with.
        buffers: Map<Buffer>,
        /// Metrics beyond the built-in ones.
        metrics: Map<Metric>,
        /// Checks of outputs and artifacts.
        verify: Vec<Rule>,
        /// The order and number of the timed visits.
        replay: Replay,
        /// How verdicts are reached, and which ones fail the run.
        analysis: Analysis,
        /// What a qualified run must stay within.
        host: Host,
        /// Settings for `--executor slurm`.
        slurm: Slurm,
        /// A command that predicts a metric for each arm and case.
        model: Option<Model>,
    }
}

section! {
    /// The keys of anything that runs.
    Run {
        /// A program and its arguments: a list, or a string that is split. No shell runs it.
        command: Option<At<Words>>,
        /// A script for `sh -e`, in place of `command`.
        shell: Option<Script>,
        /// Variables on top of `[env]`. An empty list unsets one.
        env: Env,
        /// The directory to run in, from the manifest or `~`. Default: a fresh, empty one.
        cwd: Option<Template>,
        /// How long it may take, such as "30s". Default: no limit.
        timeout: Option<Varying<Duration>>,
    }
}

section! {
    /// The keys that name a native entry.
    Native {
        /// native: the shared library.
        library: Option<Template>,
        /// native: the C function to call. python: `module:function`.
        entry: Option<Varying<String>>,
        /// native: at most 16 arguments, each a buffer's name or an integer.
        args: Vec<Varying<Arg>>,
        /// native: a JSON file, made by a step, that gives the entry, args and extra buffers.
        call: Option<Template>,
    }
}

section! {
    Source {
        /// A file or directory, from the manifest.
        path: Option<Varying<String>>,
        /// A repository: a path or a URL.
        git: Option<Varying<String>>,
        /// A tar file, plain, gzip or zstd: a path or a URL.
        archive: Option<Varying<String>>,
        /// git: a commit, tag or branch, a merge base such as "main...HEAD", or "WORKTREE".
        rev: Option<Varying<String>>,
        /// The hash of a path's files or of an archive. `oneknob pin` writes it.
        sha256: Option<Varying<Digest>>,
        /// path: globs to leave out, as in .gitignore. "!.env" takes a file that looks like a credential.
        exclude: Vec<Varying<Exclusion>>,
        /// archive: how much it may expand to, such as "10GiB". By default 2 GiB, or 100 times its own size.
        max_size: Option<Size>,
        /// archive: how many files, links and directories it may hold. By default 500,000.
        max_entries: Option<u64>,
        /// Patch files, from the manifest, applied in this order.
        patches: Vec<Varying<String>>,
    }
}

section! {
    Tool {
        /// A name on PATH, a path from the manifest, or "SELF" for oneknob itself.
        path: Option<String>,
        /// The hash that the file must have.
        sha256: Option<Digest>,
        /// A command that prints the version. It may use `{{tool.NAME}}`.
        version: Option<Helper>,
    }
}

section! {
    Arm with run: Run, native: Native, python: Python {
        /// The one knob that this variant changes, and its value.
        set: Map<Value>,
        /// One knob and a list of values: a variant for each, named `ARM=VALUE`.
        sweep: Map<Value>,
        /// Knobs, each with a list of values: a variant for every combination with the base's.
        grid: Map<Value>,
        /// Knobs, each with one other value: the few combinations that tell what each knob does.
        screen: Map<Value>,
        /// Several knobs, each with a value, that this variant turns as one change.
        bundle: Map<Value>,
        /// The arm, or sweep, that this one inherits from and is compared with. Default: the baseline.
        against: Option<At<String>>,
        /// Run the baseline again, as an A/A check.
        control: bool,
        /// control: steps to run afresh for it.
        rebuild: Vec<At<String>>,
        /// An outside yardstick, with a command or entry of its own.
        reference: bool,
    }
}

section! {
    Step with run: Run {
        /// The source or step in a private copy of which the step starts.
        source: Option<Varying<String>>,
        /// Steps that must finish first, beyond those that placeholders name.
        needs: Vec<At<String>>,
        /// Paths or globs to keep. Default: everything.
        outputs: Option<Vec<Varying<Glob>>>,
        /// Paths that later commands may write, and that are dropped at the end.
        scratch: Vec<Varying<Inside>>,
        /// Link each program and library that it keeps again for each replica, in another layout.
        relink: bool,
        /// Paths or globs of intermediate files, which are not kept. With the cache, it also turns on ccache.
        incremental: Vec<Varying<Glob>>,
        /// Run with no other step beside it.
        exclusive: bool,
        /// Regular expressions that stdout must match.
        stdout_contains: Vec<Varying<Pattern>>,
        /// Regular expressions that stdout must not match.
        stdout_lacks: Vec<Varying<Pattern>>,
    }
}

section! {
    Measure with run: Run, native: Native, python: Python {
        /// What is timed: a process (the default), what it reports, or calls of a function.
        kind: Option<Kind>,
        /// reported: where the clock starts and stops, in words.
        boundary: Option<String>,
        /// reported: how the readings are written. Default: lines.
        format: Format,
        /// reported: the file or directory in which a harness leaves its results.
        readings: Option<Template>,
        /// The metrics that get verdicts.
        metrics: Vec<At<String>>,
        /// reported: the only benchmarks that the command is asked for, and that get verdicts.
        benchmarks: Vec<String>,
        /// A file to read as standard input.
        stdin: Option<Template>,
        /// Files that the command writes, to be checked.
        outputs: Vec<Varying<Inside>>,
        /// An untimed command that runs before each timed one, in the same directory.
        prepare: Option<Helper>,
        /// The same, after each timed one that succeeds.
        conclude: Option<Helper>,
        /// Send the timed command's stdout to /dev/null, so that it is neither kept nor checked.
        discard_stdout: bool,
        /// The exit codes that count as success. Default: 0. "any" accepts all.
        exit_codes: Vec<Varying<ExitCodes>>,
        /// The CPUs that the measured process is pinned to, such as "0-1".
        cpus: Vec<Varying<Cpus>>,
        /// A server that runs, untimed, around each visit, on a free loopback `{{port}}`.
        service: Option<Service>,
        /// The GPU that is used, whose state is then watched. python: times the call on it.
        device: Option<Device>,
        /// python: the memory that idle replicas may hold; more are started again. Default: "1GiB".
        idle_memory: Option<Size>,
    }
}

section! {
    Service with run: Run {
        /// A pattern on its output, or a command as a list. Default: when the port accepts.
        ready: Option<Ready>,
        /// The CPUs that the server is pinned to.
        cpus: Vec<Varying<Cpus>>,
    }
}

section! {
    Buffer {
        /// What the entry does with it. Default: input.
        role: Option<Varying<BufferRole>>,
        /// Its contents: a file under a source or step.
        file: Option<Template>,
        /// The type of its elements.
        dtype: Option<Varying<Dtype>>,
        /// Its dimensions.
        shape: Option<Vec<Varying<u64>>>,
    }
}

section! {
    Metric {
        /// The unit in which values are kept, such as "ns" or "cycles".
        unit: Option<String>,
        /// Which direction is an improvement. Default: lower.
        better: Better,
        /// It must repeat exactly, and then any difference is a verdict.
        exact: Option<bool>,
        /// A regular expression on stdout or stderr whose first group is a sample.
        pattern: Option<At<Pattern>>,
        /// An output, or a step's file such as "{{step.build}}/app", whose size in bytes is this metric.
        size_of: Option<Varying<Inside>>,
        /// chrome-trace: the name of the events. Default: the metric's name.
        event: Option<String>,
        /// chrome-trace: the process or thread that the events are on.
        track: Option<Word>,
        /// counter: the steps between two readings in a row, taken off each sample.
        overhead: u64,
        /// counter: the width at which a reading wraps.
        bits: Option<At<u64>>,
        /// counter: the low bits to drop from each reading.
        shift: Option<At<u64>>,
        /// counter: steps a second, after the shift.
        frequency: Option<At<Amount>>,
        /// counter: the clock of readings that name none.
        clock: Option<String>,
    }
}

section! {
    Rule with run: Run {
        /// What to check: "stdout", "printed", "scratch", a file in `outputs`, a buffer, or a function's "result".
        output: Option<Varying<Inside>>,
        /// What to check: a file under a step.
        artifact: Option<Template>,
        /// How to compare. Default: bytes.
        compare: Option<Compare>,
        /// numeric: the absolute tolerance. Default: 0.
        atol: Option<Varying<Amount>>,
        /// numeric: the tolerance relative to the expected value. Default: 0.
        rtol: Option<Varying<Amount>>,
        /// A file under a source or step to compare with. Default: the baseline's.
        expected: Option<Template>,
        /// The arms that the rule is for. Default: all.
        arms: Option<Vec<At<String>>>,
        /// Regular expressions that it must match.
        contains: Vec<Varying<Pattern>>,
        /// Regular expressions that it must not match.
        lacks: Vec<Varying<Pattern>>,
        /// The most lines in which its listing may differ.
        max_changed_lines: Option<Varying<u64>>,
        /// The output changes by round, so compare with the baseline's of the same round.
        varies: bool,
        /// Make a failure a warning.
        warn: bool,
    }
}

section! {
    Replay {
        /// "mirrored" (the default), "random", "all", or a list of rounds, each a list of arms.
        order: Option<At<records::Order>>,
        /// The rounds of each case, in whole blocks or cycles. Default: what fills the budget.
        rounds: Option<At<u64>>,
        /// The time for each arm and case when `rounds` is absent. Default: "3s"; python: "1s".
        budget: Option<Duration>,
        /// The fewest rounds that the budget makes, or that an early look comes after.
        min_rounds: Option<At<u64>>,
        /// The most rounds that the budget makes, unless an interval needs more. Default: 20000.
        max_rounds: Option<At<u64>>,
        /// Samples in each visit. Default: 1; native: 7; python: 3.
        samples: Option<At<u64>>,
        /// Unscored visits before a case; for native and python, a duration.
        warmup: Option<At<Warmup>>,
        /// The least time that a batch of calls takes. Default: 250 ms divided by `samples`.
        sample_time: Option<Duration>,
        /// Runs the commands of a round at once, taking turns for so long each, as in "16ms".
        slice: Option<Duration>,
        /// Fixes the orders; below 2^53. Default: drawn and recorded.
        seed: Option<At<u64>>,
        /// With "decided" a case may end early, and with "each" each benchmark. Default: fixed.
        stop: Stop,
        /// With "untouched", a benchmark that the change cannot reach is not timed. Default: "nothing".
        skip: records::Skip,
        /// How often every arm is made. Default: 16 where anything varies by replica.
        replicas: Option<At<u64>>,
    }
}

section! {
    Analysis {
        /// The confidence of all intervals together. Default: 0.95.
        confidence: Option<At<Amount>>,
        /// Changes within this fraction are equivalent. Default: 0.01.
        margin: Option<At<Fraction>>,
        /// Verdicts of a variant that make the run exit with 1.
        fail_if: Vec<Verdict>,
        /// Exit with 1 when a variant's loss of more than this, such as "5%", is proven.
        fail_beyond: Option<At<Fraction>>,
        /// With "fail", exit with 5 when the gate neither passes nor trips. Default: pass.
        undecided: Undecided,
        /// The gate does not pass if a rule with `warn` tells a variant's output from its base's.
        same_output: bool,
        /// Ids or globs of the cases that no search may look at before its confirmation.
        holdout: Vec<At<String>>,
    }
}

section! {
    Host {
        /// The share of all CPU time that other processes may use. Default: 0.1.
        max_other_cpu: Option<At<Amount>>,
        /// The share of all CPU time that the hypervisor may withhold. Default: 0.02.
        max_steal: Option<At<Amount>>,
        /// Pages that may be swapped during a case. Default: 0.
        max_swap_pages: Option<u64>,
        /// Times that a CPU may be throttled during a case. Default: 0.
        max_throttle_events: Option<u64>,
        /// Whether the machine may run on its battery. Default: false.
        allow_battery: Option<bool>,
    }
}

section! {
    Slurm {
        /// As `sbatch --partition`.
        partition: Option<String>,
        /// As `sbatch --account`.
        account: Option<String>,
        /// As `sbatch --constraint`.
        constraint: Option<String>,
        /// The time limit of each job, such as "2h".
        time_limit: Option<Duration>,
        /// As `sbatch --gpus`.
        gpus: Option<Word>,
        /// Further arguments of `sbatch`.
        args: Vec<String>,
    }
}

section! {
    Model with run: Run {
        /// The metric that it predicts. Default: the first that gets verdicts.
        metric: Option<At<String>>,
        /// The largest residual that agrees, as a fraction of the prediction. Default: 0.1.
        tolerance: Option<Amount>,
        /// A regular expression whose first group is the number. Default: all of stdout is.
        pattern: Option<At<Pattern>>,
    }
}

/// Where a key belongs that was found in another table.
pub(super) fn home_of(key: &str) -> Option<&'static str> {
    let homes = [
        (Manifest::KEYS, "at the top, before the first table"),
        (Replay::KEYS, "in [replay]"),
        (Analysis::KEYS, "in [analysis]"),
        (Host::KEYS, "in [host]"),
        (&["timeout", "prepare", "stdin", "kind", "boundary", "exit_codes"], "in [measure]"),
    ];
    let tables = ["sources", "steps", "tools", "metrics", "arms", "cases", "knobs"];
    let home = homes.into_iter().find(|(keys, _)| keys.contains(&key) && !tables.contains(&key));
    home.map(|(_, home)| home)
}

section! {
    Explains {
        /// The id of the cohort whose arms are profiled.
        cohort: Option<Digest>,
        /// The difference between them that it timed, in nanoseconds.
        difference: Option<f64>,
        /// The project's functions whose code differs between them.
        changed: Vec<String>,
        /// Whether the replicas are that cohort's code layouts.
        layouts: bool,
    }
}

impl Rule {
    /// The rule by which a difference in this output only warns.
    pub fn warning_for(output: &str) -> Rule {
        Rule { output: Some(output.into()), warn: true, ..Rule::default() }
    }
}

impl Tool {
    pub fn at(path: &str) -> Tool {
        Tool { path: Some(path.to_owned()), ..Tool::default() }
    }
}

/// A command under a key of its own: its words, or a table with the keys of anything that runs.
#[derive(Clone, Debug)]
pub struct Helper(pub Run);

impl Read for Helper {
    fn read(node: &Node, name: &str, problems: &mut Problems) -> Option<Helper> {
        if let Item::Table(_) = node.item {
            return Run::read(node, name, problems).map(Helper);
        }
        let command = Some(At::read(node, name, problems)?);
        Some(Helper(Run { command, ..Run::default() }))
    }

    fn schema() -> Json {
        json!({ "anyOf": [Words::schema(), Run::schema()] })
    }

    fn collect<'a>(&'a self, found: &mut Vec<&'a Use>) {
        self.0.collect(found);
    }
}

impl Write for Helper {
    fn write(&self) -> Option<Toml> {
        self.0.write()
    }
}

#[derive(Clone, Debug)]
pub enum Ready {
    Pattern(Varying<Pattern>),
    Command(Box<Helper>),
}

impl Read for Ready {
    fn read(node: &Node, name: &str, problems: &mut Problems) -> Option<Ready> {
        match node.item {
            Item::String(_) => Varying::read(node, name, problems).map(Ready::Pattern),
            _ => Helper::read(node, name, problems).map(Box::new).map(Ready::Command),
        }
    }

    fn schema() -> Json {
        Helper::schema()
    }

    fn collect<'a>(&'a self, found: &mut Vec<&'a Use>) {
        match self {
            Ready::Pattern(pattern) => pattern.collect(found),
            Ready::Command(command) => command.collect(found),
        }
    }
}

impl Write for Ready {
    fn write(&self) -> Option<Toml> {
        match self {
            Ready::Pattern(pattern) => pattern.write(),
            Ready::Command(command) => command.write(),
        }
    }
}

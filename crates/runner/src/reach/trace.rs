//! Running a base's command under the tracer, once for each of its benchmarks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use oneknob_format::records::{self, Format, Invocation, Text, Traced};
use oneknob_harness::harnesses::parser;
use oneknob_harness::readings::{self, Inputs, Started};

use super::Trees;
use super::linked::Code;
use crate::exec::outside::places::module_of_bytecode;
use crate::exec::outside::resolve::Resolver;
use crate::measure::PURPOSE;
use crate::sys::tracer::{self, Observer, Use};

/// The measured command, as a visit would run it.
pub struct Measured {
    pub words: Vec<String>,
    pub format: Format,
    /// It is `oneknob harness run`, and so can be asked for one benchmark at a time.
    pub runs_each_alone: bool,
    /// Empty for all.
    pub benchmarks: Vec<String>,
    pub exit_codes: Vec<i32>,
    pub timeout: Option<Duration>,
}

pub struct Tracing<'a> {
    pub measured: &'a Measured,
    pub trees: &'a Trees,
    /// By path, as the record has it.
    pub code: &'a BTreeMap<String, Code>,
}

impl Tracing<'_> {
    pub fn all(&self) -> Vec<Traced> {
        let Measured { runs_each_alone, benchmarks, .. } = self.measured;
        if !runs_each_alone {
            return vec![self.twice(None)];
        }
        match self.run(benchmarks, "check") {
            Ok((_, names)) => names.into_iter().map(|name| self.twice(Some(name))).collect(),
            Err(error) => vec![doubted(None, &error)],
        }
    }

    /// One run is as long as a visit, and the other longer, to meet what happens only now and then.
    fn twice(&self, benchmark: Option<String>) -> Traced {
        let open = benchmark.clone().map_or(self.measured.benchmarks.clone(), |name| vec![name]);
        let run = |purpose| {
            let (traced, reported) = self.run(&open, purpose)?;
            ensure!(benchmark.iter().all(|name| reported.contains(name)), "it does not run alone");
            Ok(traced)
        };
        let (mut both, other) = match run("trace").and_then(|it| Ok((it, run("long trace")?))) {
            Ok(runs) => runs,
            Err(error) => return doubted(benchmark, &error),
        };
        let [short, long] = [&both, &other].map(|traced| self.own_functions(traced));
        let unsteady = short.symmetric_difference(&long).next();
        let unsteady = unsteady
            .and_then(|(path, place)| self.code[*path].file.functions.keys().nth(*place as usize));
        both.doubt =
            both.doubt.or(unsteady.map(|name| format!("only one of two runs entered `{name}`")));
        for (path, entered) in other.entered {
            both.entered.entry(path).or_default().extend(entered);
        }
        both.read.extend(other.read);
        both.tested.extend(other.tested);
        both.listed.extend(other.listed);
        Traced { benchmark, doubt: both.doubt.or(other.doubt), ..both }
    }

    /// A runtime's own functions, such as those of Go's collector, differ between any two runs.
    fn own_functions<'t>(&self, traced: &'t Traced) -> BTreeSet<(&'t str, u32)> {
        let entered = traced.entered.iter().flat_map(|(path, places)| {
            places.intersection(&self.code[path].file.own).map(move |place| (&**path, *place))
        });
        entered.collect()
    }

    /// Returns what the command used, and the benchmarks that it reported.
    fn run(&self, open: &[String], purpose: &str) -> Result<(Traced, Vec<String>)> {
        let (Measured { words, format, .. }, dir) = (self.measured, tempfile::tempdir()?);
        let [list, reported, stdout, stderr, tmp] =
            ["open", "readings", "stdout", "stderr", "tmp"].map(|name| dir.path().join(name));
        fs::write(&list, String::from_iter(open.iter().flat_map(|name| [name, "\n"])))?;
        fs::create_dir(&tmp)?;
        let run = Invocation::Argv(words.iter().map(|word| Text::literal(word)).collect());
        let planned = records::Command { run, cwd: None, env: BTreeMap::new(), timeout_ns: None };
        let steering = parser(*format).steering(&planned, &reported).into_iter();
        let mut command = Command::new(words.first().context("it has no command")?);
        command
            .args(&words[1..])
            .envs(steering.filter(|(name, _)| std::env::var_os(name).is_none()));
        command.envs([("ONEKNOB_OPEN", &list), ("ONEKNOB_READINGS", &reported), ("TMPDIR", &tmp)]);
        command.envs([
            (PURPOSE, purpose),
            ("ONEKNOB_STAGE", "verify"),
            ("ONEKNOB_ROUND", "0"),
            ("ONEKNOB_PAD", ""),
        ]);
        command.env_remove(super::RESULT_VARIABLE).stdin(Stdio::null());
        command.stdout(File::create(&stdout)?).stderr(File::create(&stderr)?);
        let mut log = Log::new(self);
        let ending = tracer::follow(&mut command, self.measured.timeout, &mut log)?;
        let has_passed = ending.code().is_some_and(|code| self.measured.exit_codes.contains(&code));
        ensure!(has_passed, "it could not be traced, and then ended with {ending}");
        if !self.measured.runs_each_alone {
            return Ok((log.finish(), Vec::new()));
        }
        let readings = readings::read(&Inputs {
            parser: parser(*format),
            metrics: &BTreeMap::new(),
            readings_file: &reported,
            declared: None,
            cwd: dir.path(),
            stdout: &stdout,
            stderr: &stderr,
            started: &Started::default(),
        });
        let readings = readings.ok().context("under the tracer it reported no benchmark")?;
        Ok((log.finish(), readings.benchmarks.into_keys().collect()))
    }
}

fn doubted(benchmark: Option<String>, error: &anyhow::Error) -> Traced {
    Traced { benchmark, doubt: Some(format!("{error:#}")), ..Traced::default() }
}

/// What one run has done so far.
struct Log<'a> {
    trees: &'a Trees,
    code: &'a BTreeMap<String, Code>,
    /// By real path, the programs and libraries of `code`, each with its breakpoints.
    linked: HashMap<PathBuf, (&'a str, Vec<u64>)>,
    traced: Traced,
    /// For each file of code: how much more often it was opened than loaded to be run.
    unexplained: BTreeMap<String, i64>,
}

impl<'a> Log<'a> {
    fn new(Tracing { trees, code, .. }: &Tracing<'a>) -> Log<'a> {
        let linked =
            code.iter().filter(|(_, code)| !code.starts.is_empty()).filter_map(|(path, code)| {
                Some((trees.real(path)?, (path.as_str(), code.starts.keys().copied().collect())))
            });
        Log {
            trees,
            code,
            linked: linked.collect(),
            traced: Traced::default(),
            unexplained: BTreeMap::new(),
        }
    }

    /// Code that was also read as data counts whole.
    fn finish(mut self) -> Traced {
        let read = self.unexplained.into_iter().filter(|(_, opened)| *opened > 0);
        self.traced.read.extend(read.map(|(path, _)| path));
        self.traced
    }

    /// Where a path leads, even if nothing is there. Each link on the way counts as read.
    fn resolve(&mut self, path: &Path) -> Option<PathBuf> {
        let mut resolver = Resolver::default();
        let found = path.ancestors().find_map(|start| Some((start, resolver.real(start)?)));
        for (link, _) in &resolver.links {
            self.traced.read.extend(self.trees.name(link).ok().flatten());
        }
        self.traced
            .tested
            .extend(resolver.left_again.iter().filter_map(|dir| self.trees.name(dir).ok()?));
        let (start, real) = found?;
        let missing = path.strip_prefix(start).ok()?.iter().next();
        // A link may lead nowhere, and then it is its target that is missing.
        match missing.map(|name| real.join(name)) {
            Some(missing) if missing.is_symlink() => {
                let (link, target) = resolver.links.iter().find(|(link, target)| {
                    !link.with_file_name("").join(target).is_symlink() && !link.exists()
                })?;
                self.resolve(&link.with_file_name("").join(target))
            }
            missing => Some(missing.unwrap_or(real)),
        }
    }

    fn run_as_code(&mut self, path: &str, was_opened: bool) {
        self.traced.entered.entry(path.to_owned()).or_default();
        *self.unexplained.entry(path.to_owned()).or_default() -= i64::from(was_opened);
    }
}

impl Observer for Log<'_> {
    fn note(&mut self, asked: &Path, how: Use) {
        // Bytecode holds its own path and time, and Python takes it only if it fits its source.
        let is_cached = asked.iter().any(|part| part == "__pycache__");
        let module =
            module_of_bytecode(asked).filter(|_| is_cached && how == Use::Opened && asked.exists());
        if is_cached
            && module.is_none()
            && (asked.extension().is_some_and(|it| it == "pyc") || asked.ends_with("__pycache__"))
        {
            return;
        }
        let Some(real) = self.resolve(module.as_deref().unwrap_or(asked)) else { return };
        let path = match self.trees.name(&real) {
            Ok(Some(path)) => path,
            Ok(None) => return,
            Err(why) => return self.doubt(&why),
        };
        let is_code = self
            .code
            .get(&path)
            .is_some_and(|code| code.starts.is_empty() || self.linked.contains_key(&real));
        match how {
            Use::Tested => _ = self.traced.tested.insert(path),
            Use::Listed => _ = self.traced.listed.insert(path),
            Use::Opened if is_code => *self.unexplained.entry(path).or_default() += 1,
            Use::Started | Use::Loaded if self.linked.contains_key(&real) => {
                self.run_as_code(&path, how == Use::Loaded)
            }
            Use::Opened | Use::Started | Use::Loaded => _ = self.traced.read.insert(path),
        }
    }

    fn breakpoints(&self, file: &Path) -> &[u64] {
        self.linked.get(file).map_or(&[], |(_, offsets)| offsets)
    }

    fn entered(&mut self, file: &Path, offset: u64) {
        let path = self.linked[file].0;
        self.traced
            .entered
            .entry(path.to_owned())
            .or_default()
            .extend(&self.code[path].starts[&offset]);
    }

    /// An interpreter tells of each function that it enters for the first time: `PATH\0FUNCTION`. With no
    /// function, it has just read that module in order to tell of it.
    fn message(&mut self, text: &str) {
        let mut note = || {
            let (file, function) = text.split_once('\0')?;
            let path = self.trees.name(&Path::new(file).canonicalize().ok()?).ok()??;
            let functions = &self.code.get(&path)?.file.functions;
            let place = functions.keys().position(|name| name == function);
            self.run_as_code(&path, function.is_empty());
            self.traced.entered.get_mut(&path)?.extend(place.map(|place| place as u32));
            (place.is_some() || function.is_empty()).then_some(())
        };
        if note().is_none() {
            self.doubt("its interpreter named a function that is not known");
        }
    }

    fn doubt(&mut self, why: &str) {
        self.traced.doubt.get_or_insert_with(|| why.to_owned());
    }
}

//! vitest's `bench`, under Node.js.

mod install;
mod results;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use oneknob_format::error::fail;
use regex::Regex;

use crate::drive::{BRIEF, Build, DIRECTORY, Program, Request, least_calls, report, run};
use crate::interface::{Harness, Toolchain};
use crate::project::{Options, Suite, Tree, require, upwards};
use results::Timed;

pub struct Vitest;

const PACER: &str = ".oneknob/pace.mjs";
const REPORTER: &str = ".oneknob/unrun.mjs";
const ENDINGS: [&str; 8] = ["ts", "mts", "cts", "js", "mjs", "cjs", "tsx", "jsx"];

impl Harness for Vitest {
    fn name(&self) -> &'static str {
        "vitest"
    }

    fn title(&self) -> &'static str {
        self.name()
    }

    fn toolchain(&self) -> Toolchain {
        Toolchain::Node
    }

    fn defines(&self, path: &str, text: &dyn Fn() -> String) -> bool {
        let Some((stem, _)) = path.rsplit_once('.').filter(|(_, ending)| ENDINGS.contains(ending))
        else {
            return false;
        };
        stem.contains("bench") && {
            let text = text();
            // Under `globals`, a file with the usual name imports nothing of vitest's.
            let is_usual = stem.ends_with(".bench") || stem.ends_with(".benchmark");
            text.contains("bench(")
                && (text.contains("vitest") || is_usual && !text.contains("mitata"))
        }
    }

    fn takes(&self, tree: &Tree, dir: &str, _: &str) -> bool {
        let has_vitest = |dir| tree.text(&format!("{dir}package.json")).contains("vitest");
        tree.path(dir).join("package.json").is_file() && upwards(dir).any(has_vitest)
    }

    fn prepare(&self, suite: &mut Suite, tree: &Tree, options: &Options) -> Result<()> {
        let package = tree.text(&format!("{}package.json", suite.dir));
        if let Some(path) =
            configuration_of_script(&package).filter(|_| !options.has_arg(&["-c", "--config"]))
        {
            suite.args.push(format!("--config={path}"));
        }
        suite.boundary = ", in a new process for each visit";
        require("node")
    }

    fn build(&self, build: &Build) -> Result<()> {
        let path = install::vitest(build.dir)?;
        fs::create_dir_all(DIRECTORY)?;
        fs::write(PACER, include_str!("pace.mjs"))?;
        fs::write(REPORTER, include_str!("unrun.mjs"))?;
        let mut program = Program { path, dir: build.dir.into(), ..Program::default() };
        for Timed { name, file, own_name, milliseconds } in
            timed(&program, build.args, &BTreeMap::new())?
        {
            if milliseconds.is_none() {
                program.left_out.insert(
                    name,
                    "it is skipped; --pass-env hands on a variable that it asks for".to_owned(),
                );
            } else if program.benchmarks.insert(name.clone(), vec![file, own_name]).is_some() {
                program.left_out.insert(name, "several benchmarks have this name".to_owned());
            }
        }
        program.benchmarks.retain(|name, _| !program.left_out.contains_key(name));
        if program.benchmarks.is_empty() {
            fail!("`vitest bench` runs no benchmark in this revision");
        }
        Program::save(&[program])
    }

    fn run(&self, request: &Request) -> Result<()> {
        for program in request.programs()? {
            let mut by_file: BTreeMap<&String, Vec<&String>> = BTreeMap::new();
            for name in request.among(program.benchmarks.keys())? {
                by_file.entry(&program.benchmarks[name][0]).or_default().push(name);
            }
            // The others of a file run briefly too, since one may leave what the next one works on.
            for (file, names) in by_file {
                let wanted = names.iter().filter(|name| request.time_of(name) > BRIEF);
                let lengths =
                    wanted.map(|name| (&*program.benchmarks[*name][1], request.time)).collect();
                let all = timed(
                    &program,
                    &[request.args, std::slice::from_ref(file)].concat(),
                    &lengths,
                )?;
                for name in names {
                    match all.iter().find(|it| it.name == *name).and_then(|it| it.milliseconds) {
                        Some(milliseconds) => report(name, "time", milliseconds, "ms")?,
                        None => request.leave_out(name, "vitest did not run it"),
                    }
                }
            }
        }
        Ok(())
    }
}

/// The configuration that the project's own script for `vitest bench` names.
fn configuration_of_script(package: &str) -> Option<&str> {
    static SCRIPT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"vitest bench\b[^"&;|]*? (?:-c|--config)[ =]([^\s"\\]+)"#)
            .expect("a fixed pattern")
    });
    Some(SCRIPT.captures(package)?.get(1)?.as_str())
}

/// Runs `vitest bench` once. A benchmark whose own name is not among the `lengths` runs briefly.
fn timed(
    program: &Program,
    args: &[String],
    lengths: &BTreeMap<&str, Duration>,
) -> Result<Vec<Timed>> {
    let (top, scratch) = (std::env::current_dir()?, tempfile::tempdir()?);
    let [results, paced, unrun] =
        ["results.json", "paced", "unrun.json"].map(|name| scratch.path().join(name));
    let root = top.join(&program.dir).canonicalize()?;
    let mut command = program.started_by("node")?;
    command.arg(top.join(&program.path)).args([
        "bench",
        "--run",
        "--no-cache",
        "--no-file-parallelism",
    ]);
    command.args(results::flags(install::major_version(&program.path)?, &results));
    command.arg(format!("--reporter={}", top.join(REPORTER).display()));
    command.args(with_configuration_in(scratch.path(), &root, args)?);
    let options = std::env::var("NODE_OPTIONS").unwrap_or_default();
    command.env("NODE_OPTIONS", format!("{options} --import {}", quoted(&top.join(PACER))));
    command
        .env("NO_COLOR", "1")
        .env("ONEKNOB_VITEST", top.join(&program.path))
        .env("ONEKNOB_PACED", &paced);
    let pace = |time: Duration| (time.as_secs_f64() * 1e3, least_calls(time));
    let lengths = BTreeMap::from_iter(lengths.iter().map(|(name, time)| (name, pace(*time))));
    let paces = scratch.path().join("paces.json");
    fs::write(&paces, serde_json::to_vec(&(lengths, pace(BRIEF)))?)?;
    run(command.env("ONEKNOB_PACES", paces).env("ONEKNOB_UNRUN", &unrun))?;
    let all = results::read(&results, &unrun, &root)?;
    if fs::read(&paced).unwrap_or_default().len()
        < all.iter().flat_map(|it| it.milliseconds).count()
    {
        fail!(
            "vitest ran benchmarks whose length oneknob could not set";
            help: "run them in Node.js and not in a browser, with `--arg=--pool=forks` and with tinybench as their provider"
        );
    }
    Ok(all)
}

/// Vite writes a file beside the configuration that it loads, and the tree is read-only. So it gets
/// one in `scratch` that stands for the project's.
fn with_configuration_in(scratch: &Path, root: &Path, args: &[String]) -> Result<Vec<String>> {
    let (mut args, mut given) = (args.to_vec(), None);
    if let Some(at) =
        args.iter().position(|it| it == "-c" || it.split('=').next() == Some("--config"))
    {
        let flag = args.remove(at);
        let attached = flag.split_once('=').map(|(_, path)| path.to_owned());
        given = attached.or_else(|| (at < args.len()).then(|| args.remove(at)));
    }
    let usual = |dir: &Path| {
        let names = ["vitest", "vite"]
            .iter()
            .flat_map(|tool| ENDINGS.map(|it| format!("{tool}.config.{it}")));
        names.map(|name| dir.join(name)).find(|path| path.is_file())
    };
    // Left to itself, vitest would also look above the tree.
    let top = std::env::current_dir()?;
    let own = given
        .map(|path| root.join(path))
        .or(root.ancestors().take_while(|it| it.starts_with(&top)).find_map(usual));
    let text = own.map_or("export default {}".to_owned(), |own| {
        format!("export {{ default }} from {}", quoted(&own))
    });
    let stand_in = scratch.join("vitest.config.mjs");
    fs::create_dir(scratch.join("node_modules"))?;
    fs::write(&stand_in, text)?;
    args.extend([format!("--config={}", stand_in.display()), format!("--root={}", root.display())]);
    Ok(args)
}

fn quoted(path: &Path) -> String {
    serde_json::Value::from(path.to_string_lossy()).to_string()
}

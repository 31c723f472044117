//! What the harnesses for Python have in common. Each has a script that runs in the project's own
//! interpreter, which is the first argument of a build or a run.

pub mod pytest;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;
use oneknob_format::error::refuse;
use oneknob_format::privacy;

use crate::drive::{
    self, BRIEF, Build, DIRECTORY, MODULES, Program, Request, any_of, seconds, tool,
};
use crate::project::{Suite, Tree, on_path, upwards};
use crate::readings::LEFT_OUT;

const SCRIPT: &str = ".oneknob/run_benchmarks.py";
/// What the scripts import, by their paths under [`DIRECTORY`].
const SHARED: [(&str, &str); 7] = [
    ("oneknob_pytest.py", include_str!("oneknob_pytest.py")),
    ("oneknob_reach.py", include_str!("oneknob_reach.py")),
    ("oneknob_tree.py", include_str!("oneknob_tree.py")),
    ("oneknob_visit.py", include_str!("oneknob_visit.py")),
    ("oneknob_worker/__init__.py", include_str!("../python/oneknob_worker/__init__.py")),
    ("oneknob_worker/driver.py", include_str!("../python/oneknob_worker/driver.py")),
    ("oneknob_worker/queues.py", include_str!("../python/oneknob_worker/queues.py")),
];

/// A harness's script, and what that needs in the project's environment.
pub struct Driver {
    pub module: &'static str,
    /// What pip calls that module.
    pub package: &'static str,
    pub script: &'static str,
}

impl Driver {
    /// The first interpreter that has the module. It is asked for its own path, since a version
    /// manager's shim would cost time in every visit.
    pub fn interpreter(&self, tree: &Tree, dir: &str) -> Result<PathBuf> {
        const QUESTION: &str =
            "import sys, importlib.util as u\nif u.find_spec(sys.argv[1]): print(sys.executable)";
        let active = std::env::var_os("VIRTUAL_ENV").map(PathBuf::from);
        let local =
            upwards(dir).flat_map(|dir| [".venv", "venv"].map(|it| tree.path(dir).join(it)));
        let environments = active.into_iter().chain(local).map(|dir| dir.join("bin/python"));
        let beside_pytest = on_path("pytest").and_then(|it| it.canonicalize().ok());
        let others = [
            on_path("python3"),
            on_path("python"),
            beside_pytest.map(|it| it.with_file_name("python3")),
        ];
        let answer = |python: PathBuf| {
            let mut ask = Command::new(python);
            ask.args(["-B", "-c", QUESTION, self.module])
                .current_dir(tree.path(dir))
                .stderr(Stdio::null());
            let answer = String::from_utf8(ask.output().ok()?.stdout).ok()?;
            Some(PathBuf::from(answer.lines().last()?))
        };
        match environments.chain(others.into_iter().flatten()).find_map(answer) {
            Some(python) => Ok(python),
            None => refuse!(
                "found no Python that has {}", self.package;
                help: "activate the project's environment, and `pip install {}` in it", self.package
            ),
        }
    }

    pub fn prepare(&self, suite: &mut Suite, tree: &Tree) -> Result<()> {
        let python = self.interpreter(tree, &suite.dir)?;
        let shown = privacy::mask(&python.to_string_lossy());
        suite
            .remarks
            .push(format!("Using {shown}{}; each side imports its own tree", suite.boundary));
        suite.interpreter = Some(python);
        Ok(())
    }

    /// Writes the scripts into the tree, and hashes the functions of its modules.
    pub fn install(&self, build: &Build) -> Result<Program> {
        let directory = Path::new(DIRECTORY);
        fs::create_dir_all(directory.join("oneknob_worker"))?;
        SHARED.iter().try_for_each(|(path, source)| fs::write(directory.join(path), source))?;
        fs::write(SCRIPT, self.script)?;
        let hasher = Program {
            path: directory.join("oneknob_reach.py"),
            dir: ".".into(),
            ..Program::default()
        };
        let python = &build.args[..build.args.len().min(1)];
        drive::run(command(&hasher, python)?.env("PYTHONDONTWRITEBYTECODE", "1").arg(MODULES))?;
        Ok(Program { path: SCRIPT.into(), dir: build.dir.into(), ..Program::default() })
    }
}

pub fn command(program: &Program, args: &[String]) -> Result<Command> {
    let Some((python, args)) = args.split_first() else {
        refuse!("no interpreter is named"; help: "end the command with `-- python3`");
    };
    let mut command = tool(python, &program.dir)?;
    command.arg(std::path::absolute(&program.path)?).args(args).envs(&program.env);
    command.env("ONEKNOB_LEFT_OUT", LEFT_OUT).env("ONEKNOB_BRIEF", seconds(BRIEF));
    Ok(command)
}

pub fn run(request: &Request) -> Result<()> {
    // The script says so itself if it selects nothing.
    request.has_match.set(true);
    for program in Program::load()? {
        let mut command = command(&program, request.args)?;
        command.envs(request.pattern(any_of).map(|pattern| ("ONEKNOB_FILTER", pattern)));
        command.envs(request.exclude.as_ref().map(|it| ("ONEKNOB_EXCLUDE", it.as_str())));
        command.envs(request.is_traced.then_some(("ONEKNOB_TRACED", "1")));
        drive::run(command.env("ONEKNOB_SECONDS", seconds(request.time)))?;
    }
    Ok(())
}

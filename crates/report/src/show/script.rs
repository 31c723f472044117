//! One arm's command on one case, as a script for a POSIX shell.
//!
//! The script is one subshell, so pasting it changes nothing in the user's own. It has no comments,
//! which an interactive zsh would run.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;

use anyhow::Result;
use oneknob_format::error::refuse;
use oneknob_format::privacy::{locate, unmask};
use oneknob_format::records::{
    Command, Format, Invocation, Late, Piece, Program, Ready, Service, Setup, Subject, TaskId,
    Text, Work, shell_variable,
};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{plain, shell_word};

use super::entry;
use crate::words::some_of;

/// The variables that tell the harness of a command to write its results to a path.
pub type Steering = fn(Format, &Command, &Path) -> Vec<(&'static str, OsString)>;

pub fn script(
    sealed: &Sealed,
    steering: Steering,
    case: Option<&str>,
    arm: Option<&str>,
    under: Option<&str>,
) -> Result<String> {
    let setup = choose(sealed, case, arm)?;
    let Some(wrapper) = shlex::split(under.unwrap_or_default()) else {
        refuse!("--under has an unclosed quote"; help: "write it as in `--under 'perf stat -d'`");
    };
    match &setup.subject {
        Subject::Program(program) => {
            Script::new(sealed, steering, setup, program)?.write(program, wrapper)
        }
        Subject::Entry(_) if under.is_some() => refuse!(
            "a native entry is a function, so there is no command to start under another";
            help: "without --under, this shows its library, arguments and buffers"
        ),
        Subject::Function(_) if under.is_some() => refuse!(
            "a Python entry is a function, so there is no command to start under another";
            help: "without --under, this shows its call and its interpreter"
        ),
        Subject::Function(function) => Ok(entry::describe_function(sealed, function)),
        Subject::Entry(native) => entry::describe(sealed, setup, native),
    }
}

fn choose<'a>(sealed: &'a Sealed, case: Option<&str>, arm: Option<&str>) -> Result<&'a Setup> {
    let plan = &sealed.plan;
    let cases = some_of(plan.cases.iter().map(|case| &case.id), 20);
    let case = match (case, &plan.cases[..]) {
        (None, [only]) => &only.id,
        (None, _) => refuse!("the cohort has several cases"; help: "give --case one of {cases}"),
        (Some(id), all) if all.iter().any(|case| case.id == id) => id,
        (Some(id), _) => refuse!(
            "the cohort has no case {id}";
            help: "give --case one of {cases}"
        ),
    };
    let arm = arm.or(plan.arms.first().map(|baseline| &*baseline.name)).unwrap_or_default();
    let Some(setup) = sealed.kept_setup(case, arm) else {
        let arms = some_of(plan.arms.iter().map(|arm| &arm.name), 20);
        refuse!("the cohort has no arm {arm}"; help: "give --arm one of {arms}");
    };
    Ok(setup)
}

struct Script<'a> {
    sealed: &'a Sealed,
    setup: &'a Setup,
    steering: Steering,
    /// Stands for the script's `$work` directory until a word is quoted. It holds the cohort's id,
    /// so no text in the cohort can hold it.
    work: String,
    /// The tasks that are copied there, if the commands may write into them.
    copies: Vec<&'a TaskId>,
    port: u16,
    lines: Vec<String>,
}

impl<'a> Script<'a> {
    fn new(
        sealed: &'a Sealed,
        steering: Steering,
        setup: &'a Setup,
        program: &Program,
    ) -> Result<Script<'a>> {
        let mut needed: HashSet<&TaskId> = setup.needs.iter().collect();
        let mut tasks = Vec::new();
        for task in sealed.plan.tasks.iter().rev() {
            if needed.contains(&task.id) {
                needed.extend(&task.needs);
                tasks.push(task);
            }
        }
        let lacking = |id: &str| {
            let first = sealed.omitted.partition_point(|path| path.as_str() < id);
            sealed.omitted.get(first).filter(|path| path.starts_with(id))
        };
        if let Some(path) = tasks.iter().find_map(|task| lacking(&task.id)) {
            refuse!(
                "the command may need {path}, which a pack left out";
                help: "use the whole cohort"
            );
        }
        let service = setup.service.as_ref().map(|service| &service.command);
        let commands = [
            Some(&program.command),
            program.prepare.as_deref(),
            program.conclude.as_deref(),
            service,
        ];
        let starts_inside =
            commands.into_iter().flatten().filter_map(|command| command.cwd.as_ref());
        let may_write =
            starts_inside.flat_map(Text::pieces).any(|p| p == Piece::Late(Late::Cohort))
                || tasks
                    .iter()
                    .any(|task| matches!(&task.work, Work::Step(step) if !step.scratch.is_empty()));
        let port = match service {
            Some(_) => TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port(),
            None => 0,
        };
        let copies = tasks.iter().filter(|_| may_write).map(|task| &task.id).collect();
        Ok(Script {
            steering,
            sealed,
            setup,
            work: format!("/{}", sealed.id),
            copies,
            port,
            lines: Vec::new(),
        })
    }

    fn write(mut self, program: &Program, wrapper: Vec<String>) -> Result<String> {
        self.lines.extend(PROLOGUE.map(str::to_owned));
        for id in &self.copies {
            let from = self.quote(&self.sealed.cohort.path(id).to_string_lossy());
            let to = self.quote(&format!("{}/cohort/{id}", self.work));
            self.lines.push(format!("mkdir -p {to} && cp -RP {from}/. {to} && chmod -R u+w {to}"));
        }
        if let Some(service) = &self.setup.service {
            self.serve(service);
        }
        let cwd = self.cwd(&program.command);
        self.lines.push(format!("cd {}", self.quote(&cwd.unwrap_or(format!("{}/run", self.work)))));
        if let Some(prepare) = &program.prepare {
            self.lines.push(format!("{} </dev/null >&2", self.aside(prepare, &[])));
        }
        let stdin = match &program.stdin {
            Some(file) => format!(" <{}", self.quote(&self.fill(file))),
            // A debugger needs the terminal.
            None if !wrapper.is_empty() => String::new(),
            None => " </dev/null".to_owned(),
        };
        let before = [pinning(&self.setup.cpus), wrapper].concat();
        let stdout = if program.discard_stdout { " >/dev/null" } else { "" };
        self.lines.push(self.invocation(&program.command, &before) + &stdin + stdout);
        if let Some(conclude) = &program.conclude {
            self.lines.push(format!("{} </dev/null >&2", self.aside(conclude, &[])));
        }
        Ok(format!("(\n  {}\n)\n", self.lines.join("\n  ")))
    }

    fn serve(&mut self, service: &Service) {
        let server = self.aside(&service.command, &pinning(&service.cpus));
        let ready = match &service.ready {
            Ready::Port => format!("bash -c ': </dev/tcp/127.0.0.1/{}'", self.port),
            Ready::Pattern(pattern) => {
                let matcher = self.quote("$found ||= /$ENV{READY}/; END { exit !$found }");
                format!("READY={} perl -ne {matcher} \"$work/service.log\"", self.quote(pattern))
            }
            Ready::Command(command) => self.aside(command, &[]),
        };
        let tenths = service.command.timeout_ns.map_or(300, |ns| ns.div_ceil(100_000_000));
        self.lines.extend([
            format!("{server} </dev/null >\"$work/service.log\" 2>&1 &"),
            "server=$!".to_owned(),
            "trap 'kill $server' EXIT".to_owned(),
            "trap 'exit 130' INT TERM".to_owned(),
            "tries=0".to_owned(),
            format!("until {ready} </dev/null >/dev/null 2>&1; do"),
            "  tries=$((tries + 1)); sleep 0.1".to_owned(),
            format!("  [ $tries -lt {tenths} ] || {{ cat \"$work/service.log\" >&2; exit 1; }}"),
            "done".to_owned(),
        ]);
    }

    /// A command in a subshell, which changes to its directory if it has one of its own.
    fn aside(&self, command: &Command, before: &[String]) -> String {
        let cd = self.cwd(command).map(|cwd| format!("cd {} && ", self.quote(&cwd)));
        format!("({}exec {})", cd.unwrap_or_default(), self.invocation(command, before))
    }

    fn invocation(&self, command: &Command, before: &[String]) -> String {
        let passed = &self.sealed.plan.pass_env;
        let inherits = passed.iter().any(|name| name == "*");
        let variables = self.variables(command, inherits);
        let mut start = vec![if inherits { "env" } else { "env -i" }.to_owned()];
        let unset = variables.iter().filter(|(_, value)| inherits && value.is_none());
        start.extend(unset.map(|(name, _)| format!("-u {}", self.quote(name))));
        let mut lines = vec![start.join(" ")];
        let set = variables.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        lines
            .extend(set.map(|(name, value)| format!("{}={}", self.quote(name), self.quote(value))));
        let is_name = |name: &&String| name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        let passed = passed.iter().filter(is_name).filter(|name| !command.env.contains_key(*name));
        lines.extend(passed.map(|name| format!("${{{name}+\"{name}=${name}\"}}")));
        let argv = match &command.run {
            Invocation::Argv(argv) => argv.iter().map(|word| self.fill(word)).collect(),
            Invocation::Shell { script, .. } => {
                ["/bin/sh", "-ec", script].map(str::to_owned).to_vec()
            }
        };
        let mut words = [before, &argv].concat();
        // `env` would take such a program for one more variable.
        if words.first().is_some_and(|program| program.contains('=')) {
            words.splice(..0, ["nice", "-n", "0"].map(str::to_owned));
        }
        lines.push(words.iter().map(|word| self.quote(word)).collect::<Vec<_>>().join(" "));
        lines.join(" \\\n    ")
    }

    /// `None` unsets a variable.
    fn variables(&self, command: &Command, inherits: bool) -> BTreeMap<String, Option<String>> {
        let recorded = self.sealed.run.environment.iter().filter(|_| !inherits);
        let mut variables: BTreeMap<_, _> =
            recorded.map(|(name, value)| (name.clone(), Some(unmask(value)))).collect();
        let readings = format!("{}/readings", self.work);
        let steering =
            (self.steering)(self.sealed.plan.measure.format, command, Path::new(&readings));
        let steering = steering.into_iter().map(|(name, to)| (name, to.to_string_lossy().into()));
        let own = [
            ("TMPDIR", format!("{}/tmp", self.work)),
            ("ONEKNOB_STAGE", "replay".to_owned()),
            ("ONEKNOB_ROUND", "0".to_owned()),
            ("ONEKNOB_READINGS", readings),
        ];
        variables.extend(own.into_iter().chain(steering).map(|(name, to)| (name.into(), Some(to))));
        let declared = command.env.iter();
        variables.extend(
            declared.map(|(name, to)| (name.to_owned(), to.as_ref().map(|t| self.fill(t)))),
        );
        if let Invocation::Shell { values, .. } = &command.run {
            let values = values.iter().map(|value| Some(self.fill(value)));
            variables.extend((0..).map(shell_variable).zip(values));
        }
        variables
    }

    fn cwd(&self, command: &Command) -> Option<String> {
        let origin = unmask(&self.sealed.run.origin);
        let cwd = locate(Path::new(&origin), &self.fill(command.cwd.as_ref()?));
        Some(cwd.to_string_lossy().into_owned())
    }

    fn fill(&self, text: &Text) -> String {
        text.fill(|late| match late {
            Late::Cohort if !self.copies.is_empty() => format!("{}/cohort", self.work),
            Late::Port => self.port.to_string(),
            late => self.sealed.resolve(late),
        })
    }

    fn quote(&self, word: &str) -> String {
        if word.is_empty() {
            return "''".to_owned();
        }
        word.split(&self.work).map(literal).collect::<Vec<_>>().join("\"$work\"")
    }
}

const PROLOGUE: [&str; 4] = [
    "set -e",
    "work=$(mktemp -d)",
    "mkdir \"$work/run\" \"$work/tmp\" && cd \"$work/run\"",
    "echo \"files go to $work\" >&2",
];

fn pinning(cpus: &[u32]) -> Vec<String> {
    let list = cpus.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    if cpus.is_empty() { Vec::new() } else { vec!["taskset".into(), "-c".into(), list] }
}

/// Quotes text. What would act on a terminal, when shown or when pasted, goes through `printf`.
fn literal(text: &str) -> String {
    let acts = |c: char| c != '\n' && plain(c.encode_utf8(&mut [0; 4])).len() != c.len_utf8();
    let mut quoted = String::new();
    for piece in text.split_inclusive(acts) {
        let (inert, last) = piece.split_at(piece.trim_end_matches(acts).len());
        if !inert.is_empty() {
            quoted += &shell_word(inert);
        }
        if !last.is_empty() {
            let octal: String = last.bytes().map(|byte| format!("\\{byte:03o}")).collect();
            quoted += &format!("\"$(printf '{octal}')\"");
        }
    }
    quoted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_a_shell_and_leaves_a_terminal_alone() {
        let text = "it's $(id) `id` \"a\\b\"\n\x1b[31m\t\u{202e}! é\n";
        let script = format!("printf %s {}", literal(text));
        assert!(!script.contains(['\x1b', '\t', '\u{202e}']), "{script}");
        let shell = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&shell.stdout), text);
    }
}

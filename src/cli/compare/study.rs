//! The manifest that stands for a command line.

use std::fs;

use anyhow::Result;
use oneknob_format::error::refuse;
use oneknob_format::privacy::mask;
use oneknob_format::records::{Plan, Value};
use oneknob_format::text::{count, plain, shell_word};
use oneknob_report::times::Timed;
use oneknob_study::manifest::{
    Arm, Helper, Manifest, Map, Measure, Put, Replay, Rule, Run, Step, Warmup, at, escaped,
    escaped_from_home,
};

use super::lines::{self, Line, Shell};
use super::variables::{self, Variables};
use super::{Args, Parameters};

pub struct Commands<'a> {
    pub args: &'a Args,
    /// The reference, and then the others.
    pub commands: Vec<&'a str>,
    pub parameters: Parameters,
    shell: Shell,
    /// None, one list for all commands, or one for each.
    variables: Vec<Variables>,
}

impl<'a> Commands<'a> {
    pub fn of(args: &'a Args) -> Result<Commands<'a>> {
        let commands = Vec::from_iter(args.reference.iter().chain(&args.commands).map(|it| &**it));
        let parameters =
            Parameters::of(&args.parameters, commands.len() == 1 && !args.python.python)?;
        let shell = Shell::of(&args.shell, args.no_shell)?;
        let variables = variables::parse(&args.env)?;
        let study = Commands { args, commands, parameters, shell, variables };
        study.check_names()?;
        study.check_helpers()?;
        Ok(study)
    }

    fn check_names(&self) -> Result<()> {
        let names = &self.args.name;
        let named = match self.is_sweep() {
            true => {
                self.parameters.lists.iter().map(|it| it.1.len()).fold(1, usize::saturating_mul)
            }
            false => self.args.commands.len(),
        };
        if names.len() > named {
            refuse!(
                "there are {} names for {}",
                names.len(),
                count(named, "command");
                help: "give each at most one --name"
            );
        }
        let names = Vec::from_iter(self.args.reference_name.iter().chain(names));
        if let Some(at) = (0..names.len()).find(|at| names[..*at].contains(&names[*at])) {
            refuse!("two commands are named `{}`", names[at]; help: "give each a name of its own");
        }
        Ok(())
    }

    fn check_helpers(&self) -> Result<()> {
        let Args { setup, prepare, conclude, input, env, .. } = self.args;
        for (flag, given) in [("prepare", prepare), ("conclude", conclude), ("env", env)] {
            if given.len() > 1 && given.len() != self.commands.len() {
                refuse!(
                    "--{flag} is given {} times for {}",
                    given.len(),
                    count(self.commands.len(), "command");
                    help: "give it once, or once for each command, the reference first"
                );
            }
        }
        let varies = |line: &String| {
            !self.args.python.python && self.parameters.used_in(line).any(|it| it.1.len() > 1)
        };
        if !setup.is_empty() && (differ(&self.variables) || env.iter().any(varies)) {
            refuse!(
                "the commands take turns after one --setup, so it cannot get an --env that differs";
                help: "run the setup beforehand, or pass it as --prepare, which runs before each run"
            );
        }
        if let Some(line) = setup.iter().find(|line| varies(line) || **line != setup[0]) {
            refuse!(
                "the commands take turns, so all would be timed after the last --setup `{line}`";
                help: "for two revisions, use `oneknob vs BASE --build SCRIPT -- COMMAND`; or pass \
                 it as --prepare, which runs before each run"
            );
        }
        let is_made = !setup.is_empty() || !prepare.is_empty();
        let fixed = input.as_ref().filter(|it| !is_made && !it.contains('{') && *it != "null");
        if let Some((input, Err(error))) = fixed.map(|input| (input, fs::metadata(input))) {
            refuse!("cannot read {input}: {error}"; help: "--input takes the path of a file");
        }
        Ok(())
    }

    fn is_sweep(&self) -> bool {
        self.parameters.are_knobs && !self.parameters.lists.is_empty()
    }

    /// Those given, and for the rest the command itself.
    fn names(&self) -> Vec<String> {
        let Args { reference, reference_name, name, .. } = self.args;
        let first = reference.as_ref().map(|_| reference_name.clone());
        let mut given = first.into_iter().chain(name.iter().cloned().map(Some));
        let given = Vec::from_iter(self.commands.iter().map(|_| given.next().flatten()));
        let mut names: Vec<String> = Vec::new();
        for (command, name) in self.commands.iter().zip(&given) {
            let command = mask(&command.split_whitespace().collect::<Vec<_>>().join(" "));
            let copies = (2..).map(|copy| format!("{command} #{copy}"));
            let is_free = |it: &String| !names.contains(it) && !given.contains(&Some(it.clone()));
            let own = [command.clone()].into_iter().chain(copies).find(is_free);
            names.extend(name.clone().or(own));
        }
        names
    }

    /// The shell of the timed commands, which is one for all so that they start alike.
    fn timed_shell(&self, notes: &mut Vec<String>) -> Shell {
        let is_alone = self.commands.len() == 1;
        let why = self.commands.iter().find_map(|line| {
            let of_value = |(name, value): (&String, &String)| match lines::is_one_word(value) {
                true => {
                    let filled = line.replace(&format!("{{{name}}}"), value);
                    lines::why_needed(&filled, true)
                }
                false => Some("parameter's words".into()),
            };
            let lists = self.parameters.used_in(line).filter(|_| is_alone);
            let mut values =
                lists.flat_map(|(name, values)| values.iter().map(move |it| (name, it)));
            let why = lines::why_needed(line, is_alone).or_else(|| values.find_map(of_value));
            why.map(|why| (line, why))
        });
        let Some((line, why)) = why.filter(|_| self.shell == Shell::AsNeeded) else {
            return self.shell.clone();
        };
        notes.push(format!(
            "{} needs a shell for its {why}, so the commands run in sh, whose start is part of \
             their time",
            plain(&shell_word(line))
        ));
        Shell::sh()
    }

    /// The manifest for the directory `cwd`, but for the number of runs, and what to say of it.
    pub fn manifest(&self, cwd: &str) -> Result<(Manifest, Vec<String>)> {
        let (args, mut notes) = (self.args, Vec::new());
        if args.python.python {
            return Ok((self.manifest_of_functions(cwd)?, notes));
        }
        let helpers = args.prepare.iter().chain(&args.conclude).chain(&args.input).chain(&args.env);
        let texts = Vec::from_iter(self.commands.iter().copied().chain(helpers.map(|it| &**it)));
        let texts = texts.join("\n");
        let is_used = |name: &String| self.parameters.used_in(&texts).any(|it| it.0 == *name);
        if let Some((name, _)) = self.parameters.lists.iter().find(|(name, _)| !is_used(name)) {
            refuse!("no command uses the parameter `{name}`"; help: "write {{{name}}} where it goes");
        }
        let shell = self.timed_shell(&mut notes);
        let runs = self.commands.iter().map(|line| shell.run(line, &self.parameters));
        let runs = runs.collect::<Result<Vec<_>>>()?;
        let measure = |line: Line| self.measure(line, cwd, &shell);
        let mut manifest = if self.is_sweep() {
            self.sweep(measure(runs[0].clone())?)
        } else if differ(&args.prepare) || differ(&args.conclude) || differ(&self.variables) {
            // An arm turns one knob, so that is a number by which each of the three is picked.
            let line = match !differ(&runs) && !differ(&self.variables) {
                true => runs[0].clone(),
                false => {
                    notes.push("sh picks each command, and its start is part of their time".into());
                    self.picked(&runs)
                }
            };
            let turns = Vec::from_iter((1..).take(runs.len()).map(Value::Integer));
            Manifest {
                templates: Vec::new(),
                ..self.arms("turn", &turns, measure(line)?, "stdout")
            }
        } else {
            let knob = "{{knob.command}}".to_owned();
            let line =
                if shell == Shell::Strict { Line::Script(knob) } else { Line::Words(vec![knob]) };
            let values = Vec::from_iter(runs.into_iter().map(|line| match line {
                Line::Words(words) => Value::from_iter(words),
                Line::Script(script) => script.into(),
            }));
            self.arms("command", &values, measure(line)?, "stdout")
        };
        if let Some(setup) = args.setup.first() {
            let chosen = self.parameters.choices(setup).remove(0);
            let run = self
                .helper_shell()
                .run(&self.parameters.filled(setup, &chosen), &self.parameters)?;
            let run = Run { cwd: Some(escaped(cwd).into()), ..run.into() };
            manifest.steps.put("setup", Step { run, ..Step::default() });
        }
        // The setup gets them too, and so has no use for a placeholder.
        for (name, value) in
            self.variables.first().filter(|_| !differ(&self.variables)).into_iter().flatten()
        {
            let value = match args.setup.is_empty() {
                true => self.parameters.template(value),
                false => escaped_from_home(
                    &self.parameters.filled(value, &self.parameters.choices(value)[0]),
                ),
            };
            manifest.env.put(name, vec![value.into()]);
        }
        // A line that names it means one place for all steps and runs, and not a private one for each.
        let is_named =
            texts.contains("TMPDIR") || args.setup.iter().any(|it| it.contains("TMPDIR"));
        if is_named && !manifest.env.contains_key("TMPDIR") {
            manifest.env.put(
                "TMPDIR",
                vec![escaped_from_home(&std::env::temp_dir().to_string_lossy()).into()],
            );
        }
        if args.telling.discards() {
            manifest.verify.clear();
        }
        notes.extend(args.telling.note());
        Ok((manifest, notes))
    }

    /// What is not timed loses nothing by a shell.
    fn helper_shell(&self) -> Shell {
        if self.shell == Shell::AsNeeded { Shell::sh() } else { self.shell.clone() }
    }

    fn measure(&self, line: Line, cwd: &str, timed_in: &Shell) -> Result<Measure> {
        let Args { prepare, conclude, input, ignore_failure, .. } = self.args;
        let helper = |lines: &[String], shell: Shell| -> Result<Option<Helper>> {
            let run = |line: &String| match line.trim() {
                "" if lines.len() > 1 => Ok(Line::Words(vec!["true".into()])),
                _ => shell.run(line, &self.parameters),
            };
            let runs = lines.iter().map(run).collect::<Result<Vec<_>>>()?;
            let is_shared = runs.is_empty() || !differ(lines) && !differ(&self.variables);
            let line = if is_shared { runs.into_iter().next() } else { Some(self.picked(&runs)) };
            Ok(line.map(|line| Helper(line.into())))
        };
        // One `--prepare` for several commands runs with no shell where they and it can.
        let is_plain = prepare.len() == 1 && self.commands.len() > 1;
        let codes = match ignore_failure.as_ref().map(Option::as_deref) {
            None => Vec::new(),
            Some(None | Some("all-non-zero")) => vec!["any".into()],
            Some(Some(list)) => {
                let codes =
                    ["0"].into_iter().chain(list.split(',')).map(|it| it.trim().parse::<u8>());
                let Ok(codes) = codes.collect::<Result<Vec<_>, _>>() else {
                    refuse!("`{list}` is no list of exit codes"; help: "write, say, `-i=1,2`");
                };
                codes.iter().map(|code| code.to_string().into()).collect()
            }
        };
        Ok(Measure {
            run: Run { cwd: Some(escaped(cwd).into()), ..line.into() },
            prepare: helper(
                prepare,
                if is_plain { timed_in.clone() } else { self.helper_shell() },
            )?,
            conclude: helper(conclude, self.helper_shell())?,
            stdin: input
                .as_deref()
                .filter(|it| *it != "null")
                .map(|it| self.parameters.template(it).into()),
            discard_stdout: self.args.telling.discards(),
            exit_codes: codes,
            ..Measure::default()
        })
    }

    fn base(&self, measure: Measure, output: &str) -> Manifest {
        Manifest {
            name: Some("compare".into()),
            pass_env: vec![at("*".into())],
            measure,
            verify: vec![Rule { warn: !self.args.check, ..Rule::warning_for(output) }],
            replay: Replay {
                warmup: self.args.warmup.map(|runs| at(Warmup::Visits(runs.into()))),
                ..Replay::default()
            },
            ..Manifest::default()
        }
    }

    /// One arm for each of the `values` of a knob, all of which must give the same `output`.
    pub fn arms(&self, knob: &str, values: &[Value], measure: Measure, output: &str) -> Manifest {
        let mut manifest = self.base(measure, output);
        manifest.templates.push(at(knob.into()));
        manifest.knobs.put(knob, values[0].clone());
        let names = self.names();
        for (index, value) in values.iter().enumerate() {
            let arm = match values[..index].iter().position(|earlier| earlier == value) {
                None if index == 0 => Arm::default(),
                None => Arm { set: [(knob.into(), at(value.clone()))].into(), ..Arm::default() },
                Some(same) => {
                    let against = (same > 0).then(|| at(names[same].clone()));
                    Arm { control: true, against, ..Arm::default() }
                }
            };
            manifest.arms.put(&names[index], arm);
        }
        let mut keys = Map::new();
        for (name, values) in &self.parameters.lists {
            keys.put(name, Value::from_iter(values.clone()));
        }
        manifest.cases.extend((!keys.is_empty()).then(|| at(keys)));
        manifest
    }

    /// One command at each value of its parameters, against the first.
    fn sweep(&self, measure: Measure) -> Manifest {
        let mut manifest = self.base(measure, "stdout");
        let (mut first, mut turned, mut others) = (Vec::new(), Vec::new(), Map::new());
        for (name, values) in &self.parameters.lists {
            manifest.knobs.put(name, values[0].as_str());
            first.push(mask(&format!("{name}={}", values[0])));
            if values.len() > 1 {
                turned.push(name);
                others.put(name, Value::from_iter(values[1..].to_vec()));
            }
        }
        manifest.arms.put(first.join(","), Arm::default());
        match turned[..] {
            [] => {}
            [name] => manifest.arms.put(name, Arm { sweep: others, ..Arm::default() }),
            _ => manifest.arms.put("grid", Arm { grid: others, ..Arm::default() }),
        }
        manifest
    }

    /// Each arm on each case, as hyperfine would name it.
    pub fn timed(&self, plan: &Plan) -> Vec<Timed> {
        let (Args { name: given, reference, reference_name, .. }, names) =
            (self.args, self.names());
        let mut timed = Vec::new();
        for (case, arm) in
            plan.cases.iter().flat_map(|it| plan.arms.iter().map(move |arm| (it, arm)))
        {
            let knobs = plan.knobs_of(&arm.name);
            let value = |(name, _): &(String, _)| {
                let value = case.values.get(name).or(knobs.get(&**name).copied())?;
                let text = if let Value::String(text) = value { text } else { &value.to_string() };
                Some((name.clone(), text.clone()))
            };
            let parameters = Vec::from_iter(self.parameters.lists.iter().filter_map(value));
            let index = names.iter().position(|name| *name == arm.name).unwrap_or(0);
            let name = match index.checked_sub(usize::from(reference.is_some())) {
                _ if self.is_sweep() && given.len() > 1 => given.get(self.rank(&parameters)),
                Some(index) => given.get(index),
                None => reference_name.as_ref(),
            };
            let command =
                self.parameters.filled(name.map_or(self.commands[index], |it| it), &parameters);
            timed.push(Timed {
                case: case.id.clone(),
                arm: arm.name.clone(),
                index,
                command,
                parameters,
            });
        }
        if self.is_sweep() {
            timed.sort_by_key(|timed| self.rank(&timed.parameters));
        }
        timed
    }

    /// The place of a choice of values, with the first parameter changing fastest.
    fn rank(&self, chosen: &[(String, String)]) -> usize {
        self.parameters.lists.iter().zip(chosen).rev().fold(0, |rank, ((_, values), (_, value))| {
            rank * values.len() + values.iter().position(|it| it == value).unwrap_or(0)
        })
    }

    /// The words and the variables of each cleanup.
    pub fn cleanups(&self) -> Result<Vec<(Vec<String>, Variables)>> {
        let Some(line) = self.args.cleanup.as_deref().filter(|it| !it.trim().is_empty()) else {
            return Ok(Vec::new());
        };
        lines::stays_text(line, &self.parameters)?;
        let (mut cleanups, none) = (Vec::new(), [Variables::new()]);
        let lists = if differ(&self.variables) {
            &self.variables
        } else {
            self.variables.get(..1).unwrap_or(&none)
        };
        for variables in lists {
            let texts = variables.iter().map(|(_, value)| &**value).chain([line]);
            for chosen in self.parameters.choices(&Vec::from_iter(texts).join("\n")) {
                let filled = |text: &str| self.parameters.filled(text, &chosen);
                let variables = variables.iter().map(|(name, value)| (name.clone(), filled(value)));
                cleanups.push((self.shell.words(&filled(line))?, variables.collect()));
            }
        }
        Ok(cleanups)
    }

    /// A script that runs the one of `runs` that the knob `turn` numbers, or the only one, with
    /// that command's own variables.
    fn picked(&self, runs: &[Line]) -> Line {
        let quoted = |word: &String| format!("'{}'", word.replace('\'', r"'\''"));
        let branch = |(index, run): (usize, &Line)| {
            let own = self.variables.get(index).filter(|_| differ(&self.variables));
            let exports = String::from_iter(own.into_iter().flatten().map(|(name, value)| {
                format!("export {name}={}\n", quoted(&self.parameters.template(value)))
            }));
            let script = match run {
                Line::Script(script) => script.clone(),
                Line::Words(words) => {
                    format!("exec {}", Vec::from_iter(words.iter().map(quoted)).join(" "))
                }
            };
            format!("{}) {exports}{script}\n;;\n", index + 1)
        };
        let branches = runs.iter().cycle().take(self.commands.len()).enumerate().map(branch);
        Line::Script(format!("case {{{{knob.turn}}}} in\n{}esac", String::from_iter(branches)))
    }
}

fn differ<T: PartialEq>(all: &[T]) -> bool {
    all.iter().any(|it| *it != all[0])
}

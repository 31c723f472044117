//! `oneknob compare`: writes a manifest for some commands, and runs it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ArgAction;

use super::load::{Loaded, Selection, plan_of};
use crate::draft::{Arm, Draft, Measure, Replay, Rule, Run, unexpanded};
use crate::error::{Code, Error, error, refuse};
use crate::manifest::{Part, Template, Unsplittable, split_words};
use crate::privacy::{mask, replace_home};
use crate::text::{count, plain};

/// Time commands against the first one, with no manifest
///
/// The commands run in this directory, with your environment. The cohort holds the manifest that
/// stands for them, to grow a study from.
#[derive(clap::Args)]
#[command(override_usage = "oneknob compare [OPTIONS] <COMMAND> <COMMAND>...")]
#[command(after_help = "Examples:
  oneknob compare 'grep -c needle big.txt' 'rg -c needle big.txt'
  oneknob compare -n old -n new -L size 10,1000 './old {size}' './new {size}'
  oneknob compare --shell --check 'sort words | uniq' 'sort -u words'
  oneknob compare --prepare 'make clean' 'make -j1' 'make -j8'")]
pub struct Args {
    /// The baseline, then the others. One that repeats an earlier one is an A/A control
    #[arg(value_name = "COMMAND", required = true, num_args = 1..)]
    commands: Vec<String>,
    /// Name a command; the first name goes to the first command, and so on
    #[arg(short, long, alias = "command-name")]
    name: Vec<String>,
    /// Make a case of each comma-separated value, which replaces {NAME} in the commands
    #[arg(short = 'L', long, num_args = 2, value_names = ["NAME", "VALUES"])]
    #[arg(action = ArgAction::Append, allow_hyphen_values = true)]
    parameter_list: Vec<String>,
    /// Run this, untimed, before each run of a command
    #[arg(short, long, value_name = "COMMAND")]
    prepare: Option<String>,
    /// Unscored runs of each command before a case [default: 1]
    #[arg(short, long, value_name = "N")]
    warmup: Option<u32>,
    /// Run the commands with `sh -e`, whose start is then part of the time
    #[arg(short = 'S', long)]
    shell: bool,
    /// Run no shell, which is the default
    #[arg(short = 'N', conflicts_with = "shell", hide = true)]
    _no_shell: bool,
    /// Accept any exit code
    #[arg(short, long)]
    ignore_failure: bool,
    /// Give the commands this file as standard input
    #[arg(long, value_name = "FILE")]
    input: Option<String>,
    /// Fail, rather than warn, if a command's stdout differs from the first one's
    #[arg(long)]
    check: bool,
    /// Run each command exactly this often, an even number [default: until decided]
    #[arg(short, long, value_name = "N", alias = "runs", conflicts_with = "budget")]
    rounds: Option<u32>,
    /// The time for each command and case, unless an interval needs more runs [default: 3s]
    #[arg(long, value_name = "DURATION")]
    budget: Option<String>,
    /// Where to write the cohort [default: a new directory under runs/]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Override a key of the manifest, as in `--set analysis.fail_beyond=0.05`
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Show no progress
    #[arg(short, long)]
    quiet: bool,
}

pub fn run(args: Args) -> Result<Code> {
    let dir = std::env::current_dir().context("cannot find the current directory")?;
    let Some(cwd) = dir.to_str() else {
        refuse!("the path {} is not UTF-8", dir.display(); help: "run this in another directory");
    };
    args.validate()?;
    let text = args.draft(&mask(cwd))?.text("compare").into_bytes();
    let selection = Selection { set: args.set, case: Vec::new() };
    let plan = plan_of(&text, Path::new("the generated manifest"), &selection)?;
    super::run::launch(Loaded { plan, text, dir }, args.out, args.quiet)
}

fn other_shell() -> Error {
    error!(
        "`--shell` takes no value: it runs `sh`";
        help: "for another shell, leave it out and write each command as \"bash -c '...'\""
    )
}

/// What to tell someone whose arguments were refused, if they are in hyperfine's habits.
pub fn advice(arguments: &[String]) -> Option<Error> {
    let (first, rest) = arguments.split_first()?;
    if first != "compare" {
        let help = error!(
            "a command comes first";
            help: "to time commands, write `oneknob compare CMD CMD`"
        );
        return first.contains([' ', '/']).then_some(help).filter(|_| !rest.is_empty());
    }
    rest.iter().find_map(|argument| match argument.split('=').next()? {
        "--shell" if argument.contains('=') => Some(other_shell()),
        "-P" | "--parameter-scan" => Some(error!(
            "`compare` scans no range";
            help: "list the values, as in `-L n 1,2,4,8`"
        )),
        flag if flag.starts_with("--export-") => Some(error!(
            "`compare` exports nothing itself";
            help: "afterwards run `oneknob report COHORT --format json`, or `csv`, \
             `markdown` or `html`"
        )),
        _ => None,
    })
}

/// Splits at commas, but for those after a backslash.
fn split_values(text: &str) -> Vec<String> {
    let (mut values, mut value) = (Vec::new(), String::new());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            ',' => values.push(std::mem::take(&mut value)),
            '\\' => value.push(chars.next_if(|next| matches!(next, ',' | '\\')).unwrap_or(c)),
            _ => value.push(c),
        }
    }
    values.push(value);
    values
}

impl Args {
    fn parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        self.parameter_list.chunks_exact(2).map(|pair| (pair[0].as_str(), pair[1].as_str()))
    }

    fn validate(&self) -> Result<()> {
        let first = self.commands[0].rsplit('/').next().unwrap_or_default();
        if self.shell && ["sh", "bash", "zsh", "dash", "fish", "none", "default"].contains(&first) {
            return Err(other_shell().code(Code::Usage).into());
        }
        if self.commands.len() < 2 {
            refuse!(
                "there is nothing to compare one command with";
                help: "add a second; the same one twice measures the noise"
            );
        }
        if let Some(rounds) = self.rounds.filter(|rounds| *rounds == 0 || rounds % 2 == 1) {
            refuse!(
                "--rounds must be even and not 0, since each order is also run in reverse";
                help: "take {}",
                u64::from(rounds) + 2 - u64::from(rounds % 2)
            );
        }
        if self.name.len() > self.commands.len() {
            let (names, commands) = (self.name.len(), count(self.commands.len(), "command"));
            refuse!(
                "there are {names} names for {commands}";
                help: "give each at most one --name"
            );
        }
        for (index, name) in self.name.iter().enumerate() {
            if self.name[..index].contains(name) {
                refuse!("two commands are named `{name}`"; help: "give each a name of its own");
            }
        }
        let fixed_input = self.input.as_ref().filter(|input| !input.contains('{'));
        if let Some((input, Err(error))) = fixed_input.map(|input| (input, fs::metadata(input))) {
            refuse!("cannot read {input}: {error}"; help: "--input takes the path of a file");
        }
        self.parameters().enumerate().try_for_each(|(index, (name, _))| self.usable(name, index))
    }

    fn usable(&self, parameter: &str, index: usize) -> Result<()> {
        let in_name = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
        if parameter.is_empty() || !parameter.chars().all(in_name) {
            refuse!(
                "`{parameter}` cannot name a parameter";
                help: "write, say, `-L size 10,1000`"
            );
        }
        if self.parameters().take(index).any(|(earlier, _)| earlier == parameter) {
            refuse!("the parameter `{parameter}` has two lists"; help: "join them with a comma");
        }
        let mark = format!("{{{parameter}}}");
        let mut texts = self.commands.iter().chain(&self.prepare).chain(&self.input);
        if !texts.any(|text| text.contains(&mark)) {
            refuse!(
                "no command uses the parameter `{parameter}`";
                help: "write {mark} where it goes"
            );
        }
        Ok(())
    }

    /// `text` as a manifest writes it: each `{NAME}` and the home directory is a placeholder.
    fn template(&self, text: &str) -> String {
        let (mut template, mut copied) = (String::new(), 0);
        for (at, _) in text.match_indices('{') {
            let name = text[at + 1..].split_once('}').map(|(name, _)| name);
            if let Some((name, _)) = self.parameters().find(|(known, _)| Some(*known) == name) {
                template += &unexpanded(&text[copied..at]);
                template += &format!("{{{{case.{name}}}}}");
                copied = at + name.len() + 2;
            }
        }
        replace_home(&(template + &unexpanded(&text[copied..])), "{{home}}")
    }

    fn run_of(&self, command: &str) -> Result<Run> {
        if command.trim().is_empty() {
            refuse!(
                "one of the commands is empty";
                help: "`true` is a command that does nothing"
            );
        }
        if self.shell {
            return Ok(Run::script(self.template(command)));
        }
        let line = Template { parts: vec![Part::Literal(command.into())], ..Template::default() };
        let split = match split_words(&line) {
            Ok(split) => split,
            Err(error @ Unsplittable::OpenQuote(_)) => {
                refuse!("{command}: {error}"; help: "close it")
            }
            Err(error) => {
                refuse!("{command}: {error}"; help: "pass --shell to run the commands in sh")
            }
        };
        if let Some(c) = split.unexpanded {
            super::warn(
                &error!(
                    "{}: no shell runs this, so its `{c}` is not expanded",
                    plain(command);
                    help: "pass --shell, or quote it to keep it"
                )
                .rendered(),
            );
        }
        let words = split.words.iter().filter_map(Template::literal);
        Ok(Run::words(words.map(|word| self.template(word)).collect()))
    }

    /// Those given, and for the rest the command itself.
    fn names(&self) -> Vec<String> {
        let mut names = self.name.clone();
        for command in &self.commands[names.len()..] {
            let command = mask(&command.split_whitespace().collect::<Vec<_>>().join(" "));
            let mut name = command.clone();
            for copy in 2.. {
                if !names.contains(&name) {
                    break;
                }
                name = format!("{command} #{copy}");
            }
            names.push(name);
        }
        names
    }

    fn draft(&self, cwd: &str) -> Result<Draft> {
        let value = |command: &String| -> Result<toml::Value> {
            let Run { command, shell } = self.run_of(command)?;
            Ok(shell.map_or_else(|| command.into(), Into::into))
        };
        let values = self.commands.iter().map(value).collect::<Result<Vec<_>>>()?;
        let mut draft = Draft {
            name: "compare".into(),
            pass_env: vec!["*".into()],
            templates: vec!["command".into()],
            knobs: [("command", values[0].clone())].into(),
            measure: self.measure(cwd)?,
            verify: vec![Rule { output: "stdout".into(), warn: !self.check }],
            replay: Replay {
                stop: self.rounds.is_none().then_some("decided"),
                rounds: self.rounds,
                budget: self.budget.clone(),
                warmup: self.warmup,
                ..Replay::default()
            },
            ..Draft::default()
        };
        let names = self.names();
        for (index, value) in values.iter().enumerate() {
            let arm = match values[..index].iter().position(|earlier| earlier == value) {
                None if index == 0 => Arm::default(),
                None => Arm { set: [("command", value.clone())].into(), ..Arm::default() },
                Some(same) => {
                    let against = (same > 0).then(|| names[same].clone());
                    Arm { control: true, against, ..Arm::default() }
                }
            };
            draft.arms.insert(&names[index], arm);
        }
        self.parameters().for_each(|(name, values)| draft.cases.insert(name, split_values(values)));
        Ok(draft)
    }

    fn measure(&self, cwd: &str) -> Result<Measure> {
        let knob = "{{knob.command}}".to_owned();
        Ok(Measure {
            run: if self.shell { Run::script(knob) } else { Run::words(vec![knob]) },
            cwd: Some(unexpanded(cwd)),
            prepare: self.prepare.as_deref().map(|prepare| self.run_of(prepare)).transpose()?,
            stdin: self.input.as_deref().map(|input| self.template(input)),
            exit_codes: self.ignore_failure.then(|| "any".to_owned()),
            ..Measure::default()
        })
    }
}

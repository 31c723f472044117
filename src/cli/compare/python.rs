//! `oneknob compare --python`: the same for functions.

use anyhow::Result;

use super::Study;
use crate::cohort::format::{Device, Kind, RESULT};
use crate::draft::{Draft, Measure, Table, literal, unexpanded};
use crate::error::refuse;
use crate::manifest::{Callable, Scalar};

#[derive(clap::Args)]
#[command(next_help_heading = "Python")]
pub struct Python {
    /// Time Python functions, each written as MODULE:FUNCTION, in place of commands
    #[arg(long, conflicts_with_all = ["shell", "prepare", "input", "ignore_failure", "warmup"])]
    #[arg(conflicts_with_all = ["conclude", "output", "show_output", "env", "metrics"])]
    pub python: bool,
    /// They may change their inputs, which are then made anew for each call
    #[arg(long, requires = "python")]
    mutates: bool,
    /// A name on PATH, a program or a virtual environment [default: python3]
    #[arg(long, value_name = "PYTHON", requires = "python")]
    interpreter: Option<String>,
    /// Time their kernels on the GPU
    #[arg(long, value_parser = ["cuda"], requires = "python")]
    device: Option<String>,
}

impl Study<'_> {
    /// The study of functions in the directory `cwd`.
    pub(super) fn draft_of_functions(&self, cwd: &str) -> Result<Draft> {
        let Python { mutates, interpreter, device, .. } = &self.args.python;
        let setup = self.args.setup.first().map(String::as_str);
        for name in self.commands.iter().copied().chain(setup).filter(|name| !name.contains('{')) {
            if let Err(help) = Callable::parse(name) {
                refuse!("`{name}` is not a Python function"; help: "{help}");
            }
        }
        // With no setup to take them, the functions get the parameters that are not in their names.
        let mut kwargs = Table::default();
        for (name, _) in self.parameters.lists.iter().filter(|_| setup.is_none()) {
            if !self.commands.iter().any(|it| it.contains(&format!("{{{name}}}"))) {
                kwargs.insert(name, format!("{{{{case.{name}}}}}"));
            }
        }
        let measure = Measure {
            kind: Some(Kind::Python),
            cwd: Some(unexpanded(cwd)),
            interpreter: interpreter.as_deref().map(literal),
            entry: Some("{{knob.function}}".into()),
            kwargs,
            setup: setup.map(|setup| self.parameters.template(setup)),
            mutates: *mutates,
            device: device.as_ref().map(|_| Device::Cuda),
            ..Measure::default()
        };
        let values =
            Vec::from_iter(self.commands.iter().map(|it| self.parameters.template(it).into()));
        let mut draft = self.arms("function", &values, measure, RESULT);
        draft.replay.budget.get_or_insert_with(|| "3s".into());
        draft.cases.values_mut().flatten().for_each(as_number);
        Ok(draft)
    }
}

/// A function wants `10` as a number, where a command takes text.
fn as_number(value: &mut toml::Value) {
    let Some(text) = value.as_str() else { return };
    let whole = text.parse::<i64>().ok().filter(|it| it.to_string() == text);
    let is_decimal = text.contains(['.', 'e']) && text.starts_with(|c: char| !c.is_alphabetic());
    let real = text.parse::<f64>().ok().filter(|it| is_decimal && it.is_finite());
    if let Some(number) = whole.map(Into::into).or(real.map(Into::into)) {
        *value = number;
    }
}

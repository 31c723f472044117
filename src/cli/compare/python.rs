//! `oneknob compare --python`: the same for functions.

use anyhow::Result;
use oneknob_format::error::refuse;
use oneknob_format::records::{Device, Kind, RESULT, Value};
use oneknob_study::manifest::{
    self, Argument, Callable, Duration, Manifest, Map, Measure, Put, Scalar, escaped,
    escaped_from_home,
};

use super::Commands;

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

impl Commands<'_> {
    /// The study of functions in the directory `cwd`.
    pub(super) fn manifest_of_functions(&self, cwd: &str) -> Result<Manifest> {
        let Python { mutates, interpreter, device, .. } = &self.args.python;
        let setup = self.args.setup.first().map(String::as_str);
        for name in self.commands.iter().copied().chain(setup).filter(|name| !name.contains('{')) {
            if let Err(help) = Callable::parse(name) {
                refuse!("`{name}` is not a Python function"; help: "{help}");
            }
        }
        // With no setup to take them, the functions get the parameters that are not in their names.
        let mut kwargs = Map::new();
        for (name, _) in self.parameters.lists.iter().filter(|_| setup.is_none()) {
            if !self.commands.iter().any(|it| it.contains(&format!("{{{name}}}"))) {
                kwargs.put(name, Argument::Template(format!("{{{{case.{name}}}}}").into()));
            }
        }
        let python = manifest::Python {
            interpreter: interpreter.as_deref().map(|it| escaped_from_home(it).into()),
            kwargs,
            setup: setup.map(|setup| self.parameters.template(setup).into()),
            mutates: *mutates,
            ..Default::default()
        };
        let device = device.as_ref().map(|_| Device::Cuda);
        let mut measure =
            Measure { kind: Some(Kind::Python), python, device, ..Measure::default() };
        measure.run.cwd = Some(escaped(cwd).into());
        measure.native.entry = Some("{{knob.function}}".into());
        let values =
            Vec::from_iter(self.commands.iter().map(|it| self.parameters.template(it).into()));
        let mut manifest = self.arms("function", &values, measure, RESULT);
        manifest.replay.budget = Some(Duration(3_000_000_000));
        let keys = manifest.cases.iter_mut().flat_map(|table| table.value.values_mut());
        keys.for_each(|values| as_number(&mut values.value));
        Ok(manifest)
    }
}

/// A function wants `10` as a number, where a command takes text.
fn as_number(value: &mut Value) {
    let text = match value {
        Value::List(items) => return items.iter_mut().for_each(as_number),
        Value::String(text) => text.as_str(),
        _ => return,
    };
    let whole = text.parse::<i64>().ok().filter(|it| it.to_string() == text);
    let is_decimal = text.contains(['.', 'e']) && text.starts_with(|c: char| !c.is_alphabetic());
    let real = text.parse::<f64>().ok().filter(|it| is_decimal && it.is_finite());
    if let Some(number) = whole.map(Value::Integer).or(real.map(Value::Float)) {
        *value = number;
    }
}

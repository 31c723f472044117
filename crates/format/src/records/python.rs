//! The kind `python`: what a plan says of a function, and what a visit saw of it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Text, Value, is_default};

/// The output that holds what a function returned.
pub const RESULT: &str = "result";

/// The metric of a kernel's time on the GPU.
pub const DEVICE_TIME: &str = "device";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Device {
    Cuda,
}

/// A Python function. Relative paths start at the manifest's directory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Function {
    /// A name on `PATH`, a program, or a virtual environment.
    pub interpreter: Text,
    /// First on `sys.path`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<Text>,
    /// As `module:function`.
    pub entry: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub kwargs: BTreeMap<String, Argument>,
    /// Makes the positional arguments, from the case's keys and `setup_kwargs`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub setup_kwargs: BTreeMap<String, Argument>,
    /// It may change its inputs, which are then made anew for each call.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mutates: bool,
    /// The garbage collector stays on. Absent in plans of releases that always turned it off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gc: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cwd: Option<Text>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, Option<Text>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_ns: Option<u64>,
}

impl Function {
    /// The call, much as Python would write it.
    pub fn call(&self) -> String {
        let named = |kwargs: &BTreeMap<String, Argument>| {
            Vec::from_iter(kwargs.iter().map(|(name, argument)| match argument {
                Argument::Value(value) => format!("{name}={value}"),
                Argument::Text(text) => format!("{name}=\"{text}\""),
            }))
        };
        let inputs = self.setup.iter().map(|setup| {
            let kwargs = [vec!["**case".to_owned()], named(&self.setup_kwargs)].concat();
            format!("*{setup}({})", kwargs.join(", "))
        });
        format!("{}({})", self.entry, Vec::from_iter(inputs.chain(named(&self.kwargs))).join(", "))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Argument {
    /// It keeps its type.
    Value(Value),
    Text(Text),
}

/// What the interpreter of a visit saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PythonSeen {
    /// The calls in each timed batch.
    pub calls: u64,
    /// The time of each batch on the host. A `wall` sample is this over `calls`.
    pub batch_ns: Vec<u64>,
    /// The same between the events on the GPU, for `device`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub device_ns: Vec<u64>,
    /// The launches were queued behind a blocked stream. Once a case is verified they are, unless
    /// one of its verify visits `waits`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub blocked: bool,
    /// A call waits for the GPU before it returns, or may work on a stream that is not blocked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waits: bool,
}

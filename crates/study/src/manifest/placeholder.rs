//! What may stand between `{{` and `}}`.

use super::problem::At;

#[derive(Clone, Debug, PartialEq)]
pub enum Placeholder {
    Knob(String),
    Case {
        key: String,
        field: Option<String>,
    },
    Source(String),
    Step(String),
    Tool(String),
    Replica,
    Home,
    Port,
    Output,
    Baseline,
    /// Already reported.
    Invalid,
}

/// A placeholder where it was written.
pub type Use = At<Placeholder>;

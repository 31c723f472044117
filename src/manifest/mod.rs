//! Reading a manifest: from bytes to typed sections that remember where they were written.
//!
//! Reading never stops at a mistake. It notes the problem, leaves the value out and goes on, so that
//! `plan` can add what it finds and the user sees everything at once.

mod document;
pub mod limits;
mod pipes;
mod problem;
mod python;
mod read;
mod render;
mod scalar;
mod script;
mod secrets;
mod sections;
mod template;
mod words;

pub use problem::{At, Problems, Span, closest, listing, suggest};
pub use python::{Argument, Callable};
pub use read::{Keys, Map, Read};
pub use render::render;
pub use scalar::{
    Amount, Compare, Cpus, Duration, Fraction, Glob, Inside, Pattern, Scalar, duration,
};
pub use script::{Quoting, Script, ScriptPart};
pub use sections::*;
pub use template::{Part, Placeholder, Template, Use, Varying};
pub use words::{Split, Unsplittable, split_words};

/// Reads a manifest with each `KEY=VALUE` of `overrides` applied. `None` if it is not even TOML.
pub fn parse(bytes: &[u8], overrides: &[String], problems: &mut Problems) -> Option<Manifest> {
    let mut root = document::parse(bytes, problems)?;
    for setting in overrides {
        document::apply(&mut root, setting, problems);
    }
    secrets::hide(&mut root, bytes);
    Manifest::read(&root, "the manifest", problems)
}

/// The JSON Schema of a manifest. It comes from the same declarations as the reader.
#[allow(dead_code, reason = "a test writes it into schemas/, from where it is built in")]
pub fn schema() -> serde_json::Value {
    let mut schema = Manifest::schema();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "oneknob manifest".into();
    schema["required"] = serde_json::json!(["arms", "measure"]);
    schema
}

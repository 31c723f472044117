//! The [`Manifest`]: typed sections that are read from TOML, filled in by commands, and written out.
//!
//! Reading never stops at a mistake. It notes the problem, leaves the value out and goes on, so that
//! `plan` can add what it finds and the user sees everything at once.

mod build;
mod document;
mod layout;
pub mod limits;
mod pipes;
mod placeholder;
mod problem;
mod python;
mod read;
mod render;
mod scalar;
mod script;
mod secrets;
mod sections;
mod shapes;
mod template;
mod words;
mod write;

pub use build::{Put, at, escaped, escaped_from_home};
pub use placeholder::{Placeholder, Use};
pub use problem::{At, Problems, Span, closest, listing, suggest};
pub use python::{Argument, Callable, Python};
pub use read::{Keys, Map, Read};
pub use render::render;
pub use scalar::{
    Amount, Compare, Cpus, Duration, Fraction, Glob, Inside, Pattern, Scalar, duration,
};
pub use script::{Quoting, Script, ScriptPart};
pub use sections::*;
pub use shapes::Warmup;
pub use template::{Part, Template, Varying};
pub use words::{Split, Unsplittable, split_words};

/// Reads a manifest for planning, with each `KEY=VALUE` of `overrides` applied and a mark in the place
/// of each secret. `None` if it is not even TOML.
pub fn parse(bytes: &[u8], overrides: &[String], problems: &mut Problems) -> Option<Manifest> {
    let mut root = document::parse_with(bytes, overrides, problems)?;
    secrets::hide(&mut root, bytes);
    problems.home_of = Some(home_of);
    Manifest::read(&root, "the manifest", problems)
}

/// Reads a manifest that has been planned, to edit it or to write it out again. It keeps its secrets.
pub fn parse_again(bytes: &[u8], overrides: &[String]) -> Manifest {
    let problems = &mut Problems::default();
    let root = document::parse_with(bytes, overrides, problems);
    root.and_then(|root| Manifest::read(&root, "the manifest", problems)).unwrap_or_default()
}

#[cfg(test)]
#[path = "../../../../tests/support/schema.rs"]
mod stored_schema;

/// The schema comes from the same declarations as the reader.
#[test]
fn stored_schemas_are_current() {
    let mut schema = Manifest::schema();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "oneknob manifest".into();
    schema["required"] = serde_json::json!(["arms", "measure"]);
    stored_schema::assert_current("manifest", schema);
}

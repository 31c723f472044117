//! `oneknob schema`

use anyhow::Result;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{Schema, schema_for};
use serde_json::{Value, json};

use crate::cohort::format::{
    Audit, Call, LedgerLine, Omitted, Plan, Provenance, Record, Results, RunInfo, Schedule, Search,
};
use crate::error::Code;
use crate::manifest;

/// Print the JSON Schema of the manifest or of a cohort's file
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob schema manifest > oneknob.schema.json
  oneknob schema results")]
pub struct Args {
    /// The file to describe
    name: Name,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Name {
    /// A study's TOML file
    Manifest,
    /// plan.json
    Plan,
    /// run.json
    Run,
    /// One line of tasks.jsonl
    Tasks,
    /// schedule.json
    Schedule,
    /// One line of visits.jsonl
    Visits,
    /// results.json
    Results,
    /// audit.json
    Audit,
    /// provenance.json
    Provenance,
    /// omitted.json, in a cohort that was packed in part
    Omitted,
    /// bisect.json, at the top of a search
    Bisect,
    /// The file that a native `call` names
    Call,
}

impl Name {
    /// The schema, as `schemas/` holds it.
    pub fn text(self) -> String {
        let schema = match self {
            Name::Manifest => manifest::schema(),
            Name::Plan => schema_for!(Plan).to_value(),
            Name::Run => schema_for!(RunInfo).to_value(),
            Name::Tasks => schema_for!(LedgerLine).to_value(),
            Name::Schedule => schema_for!(Schedule).to_value(),
            Name::Visits => schema_for!(Record).to_value(),
            Name::Results => schema_for!(Results).to_value(),
            Name::Audit => schema_for!(Audit).to_value(),
            Name::Provenance => schema_for!(Provenance).to_value(),
            Name::Omitted => schema_for!(Omitted).to_value(),
            Name::Bisect => schema_for!(Search).to_value(),
            Name::Call => schema_for!(Call).to_value(),
        };
        let mut schema = Schema::try_from(schema).expect("a schema is an object");
        RecursiveTransform(make_strict).transform(&mut schema);
        format!("{:#}\n", schema.as_value())
    }
}

/// Ajv's strict mode refuses the formats that name Rust's integers, and a list of several types.
fn make_strict(schema: &mut Schema) {
    let format = schema.get("format").and_then(Value::as_str);
    if format.is_some_and(|format| format.contains("int") && !matches!(format, "int32" | "int64")) {
        schema.remove("format");
    }
    let types = schema.get("type").and_then(Value::as_array).cloned().unwrap_or_default();
    if types.iter().filter(|name| *name != "null").count() < 2 {
        return;
    }
    schema.remove("type");
    let alone = |name: Value| {
        let mut alone = json!({ "type": name });
        for key in ["items", "minItems"].into_iter().filter(|_| name == "array") {
            if let Some(value) = schema.remove(key) {
                alone[key] = value;
            }
        }
        alone
    };
    let choices = types.into_iter().map(alone).collect();
    schema.insert("anyOf".to_owned(), choices);
}

pub fn run(args: Args) -> Result<Code> {
    super::print(args.name.text())?;
    Ok(Code::Done)
}

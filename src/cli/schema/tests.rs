//! Writing `schemas/` from the types that read and write the files.

use std::borrow::Cow;

use clap::ValueEnum;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema, SchemaGenerator, schema_for};
use serde_json::{Value, json};

use super::Name;
use crate::cohort::Digest;
use crate::cohort::format::{
    Audit, Call, LedgerLine, Omitted, Plan, Provenance, Record, Results, RunInfo, Schedule, Search,
    Version,
};
use crate::manifest;

#[test]
fn stored_schemas_are_current() {
    for name in Name::value_variants() {
        let word = name.to_possible_value().unwrap();
        let (path, current) = (format!("schemas/{}.json", word.get_name()), written(*name));
        match std::env::var_os("ONEKNOB_BLESS") {
            Some(_) => std::fs::write(path, current).unwrap(),
            None => assert!(
                name.text() == current,
                "{path} is stale; run `ONEKNOB_BLESS=1 cargo test --lib schemas`"
            ),
        }
    }
}

fn written(name: Name) -> String {
    let schema = match name {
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
    let mut schema = Schema::try_from(schema).unwrap();
    RecursiveTransform(make_strict).transform(&mut schema);
    format!("{:#}\n", schema.as_value())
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

impl JsonSchema for Version {
    fn schema_name() -> Cow<'static, str> {
        "Version".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({ "description": "The version of the format.", "const": 1 })
    }
}

impl JsonSchema for Digest {
    fn schema_name() -> Cow<'static, str> {
        "Sha256".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({ "type": "string", "pattern": "^[0-9a-fA-F]{64}$" })
    }
}

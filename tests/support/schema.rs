//! Holding a file in `schemas/` to the types that read and write what it describes.

use schemars::Schema;
use schemars::transform::{RecursiveTransform, Transform};
use serde_json::{Value, json};

/// With `ONEKNOB_BLESS` set, it writes the file anew.
pub fn assert_current(name: &str, schema: Value) {
    let mut schema = Schema::try_from(schema).unwrap();
    RecursiveTransform(make_strict).transform(&mut schema);
    let current = format!("{:#}\n", schema.as_value());
    let path = format!("{}/../../schemas/{name}.json", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("ONEKNOB_BLESS").is_some() {
        std::fs::write(&path, &current).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == current,
        "schemas/{name}.json is stale; run `ONEKNOB_BLESS=1 cargo test --lib schemas`"
    );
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

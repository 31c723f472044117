//! The schemas of a cohort's records come from their types.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, schema_for};

use super::*;

#[path = "../../../../tests/support/schema.rs"]
mod stored;

#[test]
fn stored_schemas_are_current() {
    for (name, schema) in [
        ("plan", schema_for!(Plan)),
        ("run", schema_for!(RunInfo)),
        ("tasks", schema_for!(LedgerLine)),
        ("schedule", schema_for!(Schedule)),
        ("visits", schema_for!(Record)),
        ("results", schema_for!(Results)),
        ("audit", schema_for!(Audit)),
        ("provenance", schema_for!(Provenance)),
        ("outside", schema_for!(OutsideFile)),
        ("packed-tools", schema_for!(PackedTools)),
        ("omitted", schema_for!(Omitted)),
        ("bisect", schema_for!(Bisection)),
        ("tune", schema_for!(Tuning)),
        ("ablate", schema_for!(Ablation)),
        ("reach", schema_for!(Reach)),
        ("call", schema_for!(Call)),
    ] {
        stored::assert_current(name, schema.to_value());
    }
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

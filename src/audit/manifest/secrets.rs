//! A plan has marks in the place of the manifest's secrets. Each says which bytes it stands for.

use std::borrow::Cow;

use serde_json::Value;

use crate::audit::findings::{Checked, wrong};
use crate::cohort::format::Plan;
use crate::cohort::to_json;
use crate::privacy::secrets::{is_marked, restored};

/// The keys under which a `$` is written twice.
const ESCAPED: [&str; 7] = ["argv", "programs", "cwd", "env", "stdin", "readings", "library"];

/// The plan with the secrets put back. It is for comparing, and no problem may quote it as it is.
pub fn restore<'a>(plan: &'a Plan, manifest: &[u8]) -> Checked<Cow<'a, Plan>> {
    let text = to_json(plan).map_err(|error| wrong!("{error}"))?;
    if !is_marked(&String::from_utf8_lossy(&text)) {
        return Ok(Cow::Borrowed(plan));
    }
    // By way of text, for which the plan's reader is compiled anyway.
    let mut whole = serde_json::from_slice(&text).map_err(|error| wrong!("{error}"))?;
    put_back(&mut whole, "", false, manifest);
    let restored = serde_json::from_slice(whole.to_string().as_bytes());
    restored.map(Cow::Owned).map_err(|_| wrong!("it has a misplaced secret"))
}

fn put_back(value: &mut Value, parent: &str, is_escaped: bool, manifest: &[u8]) {
    match value {
        Value::String(text) if is_escaped => {
            let pieces = text.split('$').map(|piece| restored(piece, manifest).replace('$', "$$"));
            *text = pieces.collect::<Vec<_>>().join("$");
        }
        Value::String(text) => *text = restored(text, manifest),
        Value::Array(items) => {
            items.iter_mut().for_each(|item| put_back(item, parent, is_escaped, manifest));
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                let escapes =
                    ESCAPED.contains(&key.as_str()) || (parent, &**key) == ("shell", "values");
                put_back(field, key, is_escaped || escapes, manifest);
            }
        }
        _ => {}
    }
}

//! What a native or Python visit calls, for someone who wants to call it from a harness of their own.

use std::path::Path;

use anyhow::Result;
use oneknob_format::error::{damaged, refuse};
use oneknob_format::records::{Arg, Buffer, Call, CallFrom, Entry, Function, Setup, Text};
use oneknob_format::sealed::Sealed;
use oneknob_format::text::plain;

use crate::words::joined;

/// Every line is a shell comment, since the same flags give a script for other kinds of measure.
pub fn describe(sealed: &Sealed, setup: &Setup, entry: &Entry) -> Result<String> {
    let fill = |text: &Text| text.fill(|late| sealed.resolve(late));
    let (call, call_dir) = call(sealed, &entry.call)?;
    let args = call.args.iter().map(|arg| match arg {
        Arg::Integer(number) => number.to_string(),
        Arg::Buffer(name) => name.clone(),
    });
    let mut facts = vec![
        ("library", fill(&entry.library)),
        ("entry", call.entry.clone()),
        ("args", joined(args)),
    ];
    let declared = entry.buffers.iter().filter(|(name, _)| !call.buffers.contains_key(*name));
    let declared = declared.map(|(name, buffer)| (name, buffer, Path::new("")));
    let extra = call.buffers.iter().map(|(name, buffer)| (name, buffer, call_dir));
    for (name, buffer, dir) in declared.chain(extra) {
        if call.args.contains(&Arg::Buffer(name.clone())) {
            facts.push((
                "buffer",
                format!("{name}: {}", contents(buffer, &sealed.cohort.path(dir))),
            ));
        }
    }
    facts.extend(entry.env.iter().map(|(name, value)| match value {
        Some(value) => ("env", format!("{name}={}", fill(value))),
        None => ("env", format!("{name} unset")),
    }));
    facts.extend(
        (!setup.cpus.is_empty()).then(|| ("cpus", joined(setup.cpus.iter().map(u32::to_string)))),
    );
    Ok(facts.iter().map(|(label, text)| format!("# {label:9}{}\n", plain(text))).collect())
}

pub fn describe_function(sealed: &Sealed, function: &Function) -> String {
    let fill = |text: &Text| text.fill(|late| sealed.resolve(late));
    let mut facts = vec![("python", fill(&function.interpreter)), ("call", function.call())];
    facts.extend(function.path.iter().map(|path| ("path", fill(path))));
    facts.extend(function.cwd.iter().map(|cwd| ("cwd", fill(cwd))));
    facts.extend(function.env.iter().map(|(name, value)| match value {
        Some(value) => ("env", format!("{name}={}", fill(value))),
        None => ("env", format!("{name} unset")),
    }));
    facts.iter().map(|(label, text)| format!("# {label:9}{}\n", plain(text))).collect()
}

/// The call, and the directory that the files of its own buffers start at.
fn call<'a>(sealed: &Sealed, from: &'a CallFrom) -> Result<(Call, &'a Path)> {
    let path = match from {
        CallFrom::Manifest(call) => return Ok((call.clone(), Path::new(""))),
        CallFrom::File(path) => path,
    };
    let made = sealed.provenance.artifacts.contains_key(path);
    let Some(bytes) = made.then(|| sealed.read(path)).transpose()?.flatten() else {
        refuse!("the call is in {path}, which this cohort lacks"; help: "use a complete cohort");
    };
    let call = serde_json::from_slice(&bytes);
    let call = call.map_err(|error| damaged!("{path} is not a call: {error}"))?;
    Ok((call, Path::new(path).parent().unwrap_or(Path::new(""))))
}

fn contents(buffer: &Buffer, dir: &Path) -> String {
    let parts = [
        Some(buffer.role.to_string()),
        buffer.dtype.map(|dtype| dtype.to_string()),
        buffer.shape.as_ref().map(|shape| format!("shape {shape:?}")),
        buffer.file.as_ref().map(|file| format!("from {}", dir.join(file).display())),
    ];
    joined(parts.into_iter().flatten())
}

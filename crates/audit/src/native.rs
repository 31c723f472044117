//! What the worker of a native visit saw: batches, guards and inputs.

use std::io::{self, Read};
use std::sync::LazyLock;

use oneknob_format::records::{
    Arg, Blob, Buffer, BufferRole, BufferSeen, Call, CallFrom, Digest, Entry, NativeSeen, Visit,
    guard_pattern, hash_stream,
};

use super::arithmetic::all_agree;
use super::arrays::size_of_shape;
use super::contents::Contents;
use super::findings::{Checked, demand, wrong};
use crate::tally::Array;

/// A record can claim any size, and hashing its zeros must end.
const MOST_ZEROS: u64 = 1 << 38;

pub fn seen(visit: &Visit) -> Checked<&NativeSeen> {
    visit.native.as_deref().ok_or_else(|| wrong!("it does not say what its worker saw"))
}

pub fn check_samples(visit: &Visit, seen: &NativeSeen) -> Checked {
    demand!(seen.calls > 0, "its batches have no calls");
    let follow = |metric: &str, totals: &mut dyn Iterator<Item = f64>| {
        let recorded = visit.samples_of(None, metric).unwrap_or_default();
        let follows = all_agree(recorded, totals.map(|total| total / seen.calls as f64));
        demand!(follows, "its samples of {metric} do not follow from its batches");
        Ok(())
    };
    follow("wall", &mut seen.batch_ns.iter().map(|ns| *ns as f64))?;
    let overhead = seen.tsc.map_or(0, |tsc| i128::from(tsc.overhead));
    let readings = visit.readings.get("tsc").into_iter().flatten();
    follow(
        "tsc",
        &mut readings.map(|it| (i128::from(it.end) - i128::from(it.start) - overhead) as f64),
    )
}

pub fn check_guards(seen: &NativeSeen) -> Checked {
    static INTACT: LazyLock<Digest> = LazyLock::new(|| Digest::of(guard_pattern()));
    for (name, buffer) in &seen.buffers {
        for (side, guard) in [("before", buffer.guard_before), ("after", buffer.guard_after)] {
            demand!(guard == *INTACT, BrokenGuard => "the guard {side} the buffer {name} is broken");
        }
    }
    Ok(())
}

/// The worker must have seen just the buffers that the call names, each as it is declared.
pub fn check_buffers(contents: &Contents, entry: &Entry, visit: &Visit) -> Checked {
    let generated: Call;
    let (call, folder) = match &entry.call {
        CallFrom::Manifest(call) => (call, ""),
        CallFrom::File(path) => {
            let text = contents.whole(contents.frozen(path)?)?;
            generated = serde_json::from_slice(&text).map_err(|_| wrong!("{path} is no call"))?;
            (&generated, path.rsplit_once('/').map_or("", |(folder, _)| folder))
        }
    };
    let buffers = &seen(visit)?.buffers;
    for arg in &call.args {
        let Arg::Buffer(name) = arg else { continue };
        demand!(buffers.contains_key(name), "it says nothing of the buffer {name}");
    }
    for (name, seen) in buffers {
        let declared = entry.buffers.get(name).map(|buffer| (buffer, ""));
        let declared = declared.or(call.buffers.get(name).map(|buffer| (buffer, folder)));
        let (buffer, folder) = declared.ok_or_else(|| wrong!("no buffer {name} is declared"))?;
        let as_declared = seen.role == buffer.role
            && (buffer.dtype.is_none() || buffer.dtype == seen.dtype)
            && (buffer.shape.is_none() || buffer.shape == seen.shape)
            && (seen.dtype.zip(seen.shape.as_ref()))
                .is_none_or(|(dtype, shape)| size_of_shape(dtype, shape) == Some(seen.bytes));
        demand!(as_declared, "the buffer {name} is not as it is declared");
        match buffer.role {
            BufferRole::Input => {
                let given = payload(contents, buffer, folder, seen)?;
                let kept = seen.sha256 == Some(given.sha256) && seen.bytes == given.bytes;
                demand!(kept, ChangedInput => "the input {name} did not keep its bytes");
            }
            BufferRole::Output | BufferRole::Inout => {
                let mut runs = [&visit.outputs].into_iter().chain(&visit.other_outputs);
                let whole = runs.all(|run| run.get(name).is_some_and(|it| it.bytes == seen.bytes));
                demand!(whole, Length => "the output {name} is not stored whole");
            }
            BufferRole::Scratch => {}
        }
    }
    Ok(())
}

/// What an input starts with.
fn payload(contents: &Contents, buffer: &Buffer, folder: &str, seen: &BufferSeen) -> Checked<Blob> {
    let Some(file) = &buffer.file else {
        demand!(seen.bytes <= MOST_ZEROS, "an input of {} bytes is impossible", seen.bytes);
        let zeros = io::repeat(0).take(seen.bytes);
        return contents.payloads.get(Err(seen.bytes), || Ok(hash_stream(zeros, |_| Ok(()))?));
    };
    let item = contents.frozen(&if folder.is_empty() {
        file.clone()
    } else {
        [folder, file].join("/")
    })?;
    if !file.ends_with(".npy") {
        return Ok(item.blob);
    }
    contents.payloads.get(Ok(item.blob.sha256), || {
        let data = contents.open(item, Array::npy(contents, item)?.start)?;
        Ok(hash_stream(data, |_| Ok(()))?)
    })
}

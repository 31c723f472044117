//! From the plan's entry to a job: reads the call file, and sizes the buffers that the call names.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use oneknob_format::cohort::stays_inside;
use oneknob_format::error::{error, fail};
use oneknob_format::records::{
    Arg, Buffer, Call, CallFrom, Check, Dtype, Entry, MetricOrigin, Plan, Rule, Subject, Target,
};
use serde::Deserialize;
use serde::de::value::{Error as NameError, StrDeserializer};

use super::job::{Job, MOST_ARGS, Payload};
use crate::exec::study::Study;
use crate::verify::numeric::{Layout, npy};

pub fn job(
    study: &Study,
    case: &str,
    entry: &Entry,
    rules: &[Rule],
    library: PathBuf,
) -> Result<Job> {
    let (plan, cohort) = (&study.plan, study.cohort.root());
    ensure!(
        library.is_absolute(),
        error!(
            "the library {} is a relative path, and a worker runs in a directory of its own",
            library.display();
            help: "name it under a {{{{step.NAME}}}} or a {{{{source.NAME}}}}, or as a \
             {{{{tool.NAME}}}}"
        )
    );
    let (call, call_dir) = match &entry.call {
        CallFrom::Manifest(call) => (call.clone(), cohort.to_owned()),
        CallFrom::File(file) => {
            let path = cohort.join(file);
            let call =
                read_call(&path).with_context(|| format!("cannot use the call file {file}"))?;
            (call, path.with_file_name(""))
        }
    };
    ensure!(
        call.args.len() <= MOST_ARGS,
        "the call has {} arguments, and an entry takes at most {MOST_ARGS}",
        call.args.len()
    );
    if let Some(name) = call.buffers.keys().find(|name| entry.buffers.contains_key(*name)) {
        fail!(
            "the manifest and the call file both declare the buffer `{name}`";
            help: "list only the extra buffers in the call file"
        );
    }
    // Every arm numbers the declared buffers alike and puts them first, so that neither the ones
    // that it leaves out, nor its extra ones, nor its order of arguments moves them.
    let slots = declared_in(plan, case);
    let declared = slots
        .iter()
        .enumerate()
        .filter_map(|(slot, &name)| Some((slot, (name, entry.buffers.get(name)?, cohort))));
    let extra = call.buffers.iter().map(|(name, buffer)| (name, buffer, call_dir.as_path()));
    let mut buffers = BTreeMap::new();
    for (slot, (name, buffer, dir)) in declared.chain((slots.len()..).zip(extra)) {
        if call.args.contains(&Arg::Buffer(name.clone())) {
            let payload = payload(buffer, dir, slot, may_be_partial(name, rules))
                .with_context(|| format!("cannot make the buffer `{name}`"))?;
            // The plan has the implicit rules only of the buffers that it knows.
            ensure!(
                !payload.is_result()
                    || entry.buffers.contains_key(name)
                    || rules_on(name, rules).next().is_some(),
                error!(
                    "nothing would check `{name}`, which the call file adds as an {}",
                    payload.role;
                    help: "declare it in the manifest, name it in a [[verify]] rule, or give it \
                     the role \"scratch\""
                )
            );
            buffers.insert(name.clone(), payload);
        }
    }
    for arg in &call.args {
        if let Arg::Buffer(name) = arg {
            ensure!(
                buffers.contains_key(name),
                error!(
                    "the argument `{name}` is not a buffer";
                    help: "declare it as [buffers.{name}], or under \"buffers\" in the call file"
                )
            );
        }
    }
    let built_in = plan.metrics.iter().filter(|(_, metric)| metric.from == MetricOrigin::BuiltIn);
    Ok(Job {
        library,
        entry: call.entry,
        args: call.args,
        buffers,
        warmup_ns: plan.replay.warmup_ns,
        sample_time_ns: plan.replay.sample_time_ns,
        samples: plan.replay.samples,
        min_calls: plan.replay.min_calls.unwrap_or(1),
        metrics: built_in.map(|(name, _)| name.clone()).collect(),
    })
}

/// The declared buffers that any arm of a case may pass.
fn declared_in<'a>(plan: &'a Plan, case: &str) -> BTreeSet<&'a String> {
    let setups = plan.cases.iter().filter(|it| it.id == case).flat_map(|case| &case.setups);
    let entries = setups.filter_map(|setup| match &setup.subject {
        Subject::Entry(entry) => Some(entry),
        Subject::Program(_) | Subject::Function(_) => None,
    });
    entries.flat_map(|entry| entry.buffers.keys()).collect()
}

fn read_call(path: &Path) -> Result<Call> {
    const EXAMPLE: &str = r#"{"entry": "kernel", "args": ["x", "out", 64]}"#;
    let call: Call = match serde_json::from_slice(&fs::read(path)?) {
        Ok(call) => call,
        Err(error) => fail!("{error}"; help: "a call file looks like {EXAMPLE}"),
    };
    for file in call.buffers.values().filter_map(|buffer| buffer.file.as_ref()) {
        ensure!(
            stays_inside(file),
            error!(
                "the file {file} is not under its directory";
                help: "declare that buffer in the manifest, where it can name any source or step"
            )
        );
    }
    Ok(call)
}

fn rules_on<'a>(buffer: &'a str, rules: &'a [Rule]) -> impl Iterator<Item = &'a Rule> {
    rules.iter().filter(move |rule| matches!(&rule.target, Target::Output(name) if name == buffer))
}

/// Only a checker can tell how much of a buffer matters, and `none` says that nothing does.
fn may_be_partial(buffer: &str, rules: &[Rule]) -> bool {
    rules_on(buffer, rules).any(|rule| matches!(rule.check, Check::Checker(_) | Check::None))
}

fn payload(buffer: &Buffer, dir: &Path, slot: usize, partial: bool) -> Result<Payload> {
    let Buffer { role, dtype, shape, .. } = buffer.clone();
    let mut payload = Payload { role, dtype, shape, bytes: 0, file: None, slot, partial };
    match (&buffer.file, dtype, &buffer.shape) {
        (Some(file), ..) => size_from_file(&mut payload, dir.join(file)).context(file.clone())?,
        (None, Some(dtype), Some(shape)) => {
            let bytes = shape.iter().try_fold(dtype.bytes() as u64, |n, &by| n.checked_mul(by));
            payload.bytes = bytes.with_context(|| format!("the shape {shape:?} is too large"))?;
        }
        _ => fail!("it has no size"; help: "give it a `file`, or a `dtype` and a `shape`"),
    }
    Ok(payload)
}

fn size_from_file(payload: &mut Payload, path: PathBuf) -> Result<()> {
    let metadata = fs::metadata(&path)?;
    ensure!(metadata.is_file(), "it is not a regular file");
    let extension = path.extension().and_then(|extension| extension.to_str()).unwrap_or("");
    let layout = if extension == "npy" {
        Some(npy_layout(&path, payload)?)
    } else {
        let named = Dtype::deserialize(StrDeserializer::<NameError>::new(extension)).ok();
        ensure!(
            payload.dtype.zip(named).is_none_or(|(declared, named)| declared == named),
            error!("its name gives another type"; help: "leave out `dtype`, or rename the file")
        );
        payload.dtype.or(named).map(|dtype| Layout::raw(dtype, payload.shape.clone()))
    };
    let mut offset = 0;
    if let Some(layout) = layout {
        let elements = layout.elements_in(metadata.len())?;
        payload.dtype = Some(layout.dtype);
        payload.shape = Some(layout.shape.unwrap_or(vec![elements]));
        offset = layout.offset;
    }
    payload.bytes = metadata.len() - offset;
    payload.file = Some((path, offset));
    Ok(())
}

fn npy_layout(path: &Path, declared: &Payload) -> Result<Layout> {
    let layout = npy::read_header(&mut File::open(path)?)?;
    // The entry gets the stored bytes, and would silently misread these.
    ensure!(
        !layout.column_major,
        error!("it is in Fortran order"; help: "save numpy.ascontiguousarray(a)")
    );
    ensure!(
        !layout.big_endian,
        error!("it is big-endian"; help: "save a.astype(a.dtype.newbyteorder(\"<\"))")
    );
    ensure!(
        declared.dtype.is_none_or(|dtype| dtype == layout.dtype)
            && (declared.shape.is_none() || declared.shape == layout.shape),
        error!("its header gives another type or shape"; help: "leave out `dtype` and `shape`")
    );
    Ok(layout)
}

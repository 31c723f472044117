//! An in-toto Statement v1 with a SLSA provenance predicate, ready to be signed.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use oneknob_format::cohort::{MANIFEST, PROVENANCE};
use oneknob_format::privacy::unmask;
use oneknob_format::records::{ArtifactRole, Fingerprint, Origin, SourceSummary};
use oneknob_format::sealed::Sealed;
use serde_json::{Value, json};

use crate::view;

pub fn write(sealed: &Sealed, out: &mut dyn Write) -> Result<()> {
    let provenance = &sealed.provenance;
    let tools = provenance.tools.iter().map(|each| tool(each, sealed.results.rules));
    let dependencies: Vec<Value> =
        provenance.sources.iter().flat_map(source).chain(tools).collect();
    let statement = json!({
        "_type": "https://in-toto.io/Statement/v1",
        "subject": subjects(sealed),
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": "urn:oneknob:cohort:1",
                "externalParameters": {
                    "manifest": { "name": MANIFEST, "digest": { "sha256": sealed.run.manifest_sha256 } },
                    "set": sealed.plan.overrides,
                    "case": sealed.plan.case_filters,
                },
                "internalParameters": { "executor": provenance.executor, "host": provenance.host },
                "resolvedDependencies": dependencies,
            },
            "runDetails": {
                "builder": {
                    "id": "urn:oneknob:runner",
                    "version": { &provenance.runner.name: provenance.runner.version },
                },
                "metadata": {
                    "invocationId": sealed.id,
                    "startedOn": provenance.started,
                    "finishedOn": provenance.finished,
                },
            },
        },
    });
    Ok(writeln!(out, "{statement:#}")?)
}

/// The records. The provenance holds the hash of every other file, so it stands for them too.
fn subjects(sealed: &Sealed) -> Vec<Value> {
    let provenance = &sealed.provenance;
    let seal = json!({
        "name": PROVENANCE,
        "digest": { "sha256": sealed.id },
        "annotations": {
            "name": provenance.name,
            "question": provenance.question,
            "status": sealed.results.status,
            "qualification": sealed.results.qualification,
            "boundary": sealed.results.boundary,
            "resolution": view::resolution(sealed),
            "verdicts": provenance.verdicts,
            "audit_passed": sealed.audit.passed,
        },
    });
    let records = provenance.artifacts.iter().filter(|(_, is)| is.role == ArtifactRole::Record);
    let records =
        records.map(|(path, is)| json!({ "name": path, "digest": { "sha256": is.sha256 } }));
    [seal].into_iter().chain(records).collect()
}

/// A tree hash is not the SHA-256 of any file, so it goes under a name of its own.
const TREE: &str = "oneknobTree";

fn tool(tool: &Fingerprint, rules: u32) -> Value {
    // The first rules did not record which declared tools are directories.
    let is_tree = tool.directory
        || rules == 1 && tool.name.is_some() && Path::new(&unmask(&tool.path)).is_dir();
    let algorithm = if is_tree { TREE } else { "sha256" };
    json!({ "name": tool.path, "digest": { algorithm: tool.sha256 } })
}

/// The frozen tree, and what it was made from. A verifier accepts a set of digests if any one matches,
/// so a set names one thing: a patched tree is not its commit, and no tree is its archive.
fn source(source: &SourceSummary) -> Vec<Value> {
    let SourceSummary { task, origin, pinned, .. } = source;
    let (mut digest, mut parts) = (json!({ TREE: source.sha256 }), Vec::new());
    let mut part = |name: &str, digest| {
        parts.push(json!({ "name": format!("{task}#{name}"), "digest": digest }));
    };
    match (origin, &pinned.commit, pinned.origin_sha256) {
        (Origin::Git { rev, .. }, ..) if rev == "WORKTREE" => {}
        (Origin::Git { .. }, Some(commit), _) if pinned.patches.is_empty() => {
            digest["gitCommit"] = json!(commit);
        }
        (Origin::Git { .. }, Some(commit), _) => part("commit", json!({ "gitCommit": commit })),
        (Origin::Archive { .. }, _, Some(sha256)) => part("archive", json!({ "sha256": sha256 })),
        _ => {}
    }
    for (number, patch) in (1..).zip(&pinned.patches) {
        part(&format!("patch-{number}"), json!({ "sha256": patch.sha256 }));
    }
    let annotations = json!({ "origin": origin, "patches": pinned.patches });
    parts.insert(0, json!({ "name": task, "digest": digest, "annotations": annotations }));
    parts
}

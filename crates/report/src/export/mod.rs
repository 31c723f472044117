//! A cohort in the formats that other tools read.

pub mod csv;
pub mod go;
pub mod in_toto;
pub mod trackers;

use std::io::Write;

use anyhow::Result;
use oneknob_format::cohort::{PROVENANCE, to_json};
use oneknob_format::records::{Arm, Audit, Digest, Results};
use oneknob_format::sealed::Sealed;
use serde::Serialize;

use super::failures;

/// `results.json`, with enough around it to stand alone.
pub fn json(sealed: &Sealed, out: &mut dyn Write) -> Result<()> {
    Ok(out.write_all(&to_json(&report(sealed))?)?)
}

pub fn report(sealed: &Sealed) -> impl Serialize {
    #[derive(Serialize)]
    struct Report<'a> {
        cohort: Digest,
        name: &'a str,
        question: Option<&'a str>,
        design: &'a [Arm],
        confidence: f64,
        margin: f64,
        #[serde(flatten)]
        results: &'a Results,
        audit: &'a Audit,
        omitted: &'a [String],
        failed_cases: &'a [String],
        not_timed_cases: &'a [String],
        missing: Option<String>,
    }
    Report {
        cohort: sealed.id,
        name: &sealed.plan.name,
        question: sealed.plan.question.as_deref(),
        design: &sealed.plan.arms,
        confidence: sealed.plan.analysis.confidence,
        margin: sealed.plan.analysis.margin,
        results: &sealed.results,
        audit: &sealed.audit,
        omitted: &sealed.omitted,
        failed_cases: &sealed.missing.failed,
        not_timed_cases: &sealed.missing.not_timed,
        missing: failures::in_a_line(sealed),
    }
}

/// Every regular file. Links are left out, since `sha256sum` would follow them.
pub fn sha256sum(sealed: &Sealed, out: &mut dyn Write) -> Result<()> {
    let artifacts = sealed.provenance.artifacts.iter().filter(|(_, is)| is.link.is_none());
    let files = artifacts.map(|(path, artifact)| (path.as_str(), artifact.sha256));
    for (path, sha256) in [(PROVENANCE, sealed.id)].into_iter().chain(files) {
        let escaped = path.replace('\\', "\\\\").replace('\n', "\\n").replace('\r', "\\r");
        let mark = if escaped == path { "" } else { "\\" };
        writeln!(out, "{mark}{sha256}  {escaped}")?;
    }
    Ok(())
}

//! `oneknob audit`.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anstyle::AnsiColor;
use anyhow::Result;
use oneknob_format::cohort::search::{SearchDir, is_search};
use oneknob_format::cohort::{Cohort, PROVENANCE, signature_of, to_json};
use oneknob_format::error::{Code, damaged, refuse};
use oneknob_format::records::{Audit, DrillOutcome, IdPrefix};
use oneknob_format::text::{count, plain, shell_word, some_of};

/// Check a sealed cohort or a search from its files alone; nothing in it is run or written
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob audit runs/unroll
  oneknob audit runs/unroll --expect \"$(cat unroll.id)\"
  oneknob audit runs/unroll --signers allowed_signers

Exits with 4 if anything is wrong, or if a pack left out files.")]
pub struct Args {
    cohort: PathBuf,
    /// The id that the cohort must have: the SHA-256 of its provenance.json, or of a search's record, or its first 16 digits or more
    #[arg(long, value_name = "SHA256")]
    expect: Option<IdPrefix>,
    /// Demand a signature by someone in this allowed-signers file, as ssh-keygen reads it
    #[arg(long, value_name = "FILE")]
    signers: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    /// The fields of audit.json
    Json,
}

/// What can be audited and signed.
pub enum Evidence {
    Cohort(Cohort),
    Search(Box<SearchDir>),
}

impl Evidence {
    pub fn open(path: &Path) -> Result<Evidence> {
        Ok(match is_search(path) {
            true => Evidence::Search(SearchDir::open(path)?.into()),
            false => Evidence::Cohort(Cohort::open(path)?),
        })
    }

    /// The file whose hash is its id, and where that lies.
    pub fn identified_by(&self) -> (&Cohort, &'static str) {
        match self {
            Evidence::Cohort(cohort) => (cohort, PROVENANCE),
            Evidence::Search(dir) => (&dir.files, dir.record()),
        }
    }

    pub fn id_line(&self) -> Result<String> {
        Ok(match self {
            Evidence::Cohort(cohort) => format!("Cohort {}", cohort.id()?),
            Evidence::Search(dir) => format!("Search {}", dir.id()?),
        })
    }

    fn audit(&self, expect: Option<IdPrefix>) -> Result<Audit> {
        match self {
            Evidence::Cohort(cohort) => Ok(oneknob_audit::sealed(cohort, expect)),
            Evidence::Search(dir) => oneknob_audit::search::audit(dir, expect),
        }
    }

    fn has_ended(&self) -> bool {
        match self {
            Evidence::Cohort(cohort) => cohort.is_sealed(),
            Evidence::Search(dir) => dir.search.has_ended(),
        }
    }

    /// Refuses it if the audit finds anything wrong, and says that it is not `treated`.
    pub fn demand_sound(&self, path: &Path, treated: &str) -> Result<()> {
        let word = shell_word(&path.to_string_lossy()).into_owned();
        let path = path.display();
        if !self.has_ended() {
            refuse!("{path} is not sealed"; help: "finish it with `oneknob resume {word}`");
        }
        match self.audit(None)?.problems.first() {
            None => Ok(()),
            Some(problem) => Err(damaged!(
                "{path} fails its audit, so it is not {treated}: {problem}";
                help: "`oneknob audit {word}` lists all that is wrong"
            )
            .into()),
        }
    }
}

pub fn demand_sound(cohort: &Cohort, path: &Path, treated: &str) -> Result<()> {
    Evidence::Cohort(cohort.clone()).demand_sound(path, treated)
}

pub fn run(args: Args) -> Result<Code> {
    let evidence = Evidence::open(&args.cohort)?;
    let (files, signed) = evidence.identified_by();
    let signer = args.signers.as_ref().map(|file| crate::signing::signer(files, signed, file));
    let signer = signer.transpose()?;
    let mut audit = evidence.audit(args.expect)?;
    match signer {
        Some(Ok(name)) => audit.signer = audit.problems.is_empty().then_some(name),
        Some(Err(problem)) => {
            audit.passed = false;
            audit.problems.push(problem);
        }
        None => {}
    }
    match args.format {
        Format::Json => super::print(to_json(&audit)?)?,
        Format::Text => {
            let mut text = describe(&audit)?;
            if let Some(signer) = &audit.signer {
                writeln!(text, "Signed by {}", plain(signer))?;
            } else if audit.problems.is_empty() && files.path(signature_of(signed)).exists() {
                writeln!(text, "Its signature was not checked; give --signers FILE to do that")?;
            }
            match audit.problems.is_empty() {
                true => writeln!(text, "{}", evidence.id_line()?)?,
                false if evidence.has_ended() => {}
                false => writeln!(
                    text,
                    "help: if its run was interrupted, finish it with `oneknob resume {}`",
                    plain(&shell_word(&args.cohort.to_string_lossy()))
                )?,
            }
            super::print_styled(&text)?;
        }
    }
    Ok(if audit.passed { Code::Done } else { Code::Audit })
}

fn describe(audit: &Audit) -> Result<String> {
    let mut text = String::new();
    let (colour, outcome, detail) = match (audit.problems.len(), audit.unchecked.len()) {
        (0, 0) => (AnsiColor::Green, "Audit passed", String::new()),
        (0, _) => (
            AnsiColor::Yellow,
            "Audit incomplete",
            ": nothing wrong was found, but this copy lacks files".to_owned(),
        ),
        (problems, _) => {
            (AnsiColor::Red, "Audit FAILED", format!(" with {}", count(problems, "problem")))
        }
    };
    let style = colour.on_default().bold();
    writeln!(text, "{style}{outcome}{style:#}{detail}")?;
    for problem in &audit.problems {
        writeln!(text, "  {}", plain(problem))?;
    }
    if !audit.added.is_empty() {
        let added = plain(&some_of(&audit.added, 10)).into_owned();
        writeln!(text, "Added since it was sealed, and no part of its evidence: {added}")?;
    }
    if !audit.unchecked.is_empty() {
        writeln!(text, "Not checked")?;
        audit.unchecked.iter().try_for_each(|gap| writeln!(text, "  {}", plain(gap)))?;
    }
    if !audit.problems.is_empty() {
        return Ok(text);
    }
    let counts = audit
        .checked
        .iter()
        .map(|(what, n)| count(*n, what.strip_suffix('s').unwrap_or(what)).replace('_', " "));
    writeln!(text, "It covered {}", counts.collect::<Vec<_>>().join(", "))?;
    if audit.attested > 0 {
        let checks = count(audit.attested, "check");
        writeln!(text, "{checks} attested, not rechecked: an audit runs no command")?;
    }
    writeln!(text, "Drills")?;
    for drill in &audit.drills {
        let outcome = match drill.outcome {
            DrillOutcome::NotApplicable => format!("not applicable: {}", drill.detail),
            outcome => outcome.to_string(),
        };
        writeln!(text, "  {:<21} {outcome}", drill.name)?;
    }
    Ok(text)
}

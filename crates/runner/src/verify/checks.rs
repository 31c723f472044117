//! Each kind of check, on two files.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result};
use oneknob_format::cohort::tree;
use oneknob_format::error::{Error, error};
use oneknob_format::records::{Against, Check, Command, Encoding, Found, Rule, Target};
use oneknob_format::text::count;

use super::numeric::{self, Array};
use super::{Ruling, Side, Verifier, listing};
use crate::exec::command::Place;
use crate::exec::command_runner::CommandRunner;
use crate::exec::store::Store;
use crate::exec::{blame, patterns};
use crate::sys::launcher::Ending;

impl Verifier<'_> {
    pub(super) fn rule(
        &mut self,
        store: &mut Store,
        rule: &Rule,
        target: &Side,
        against: Option<&Side>,
    ) -> Result<Ruling> {
        let is_artifact = matches!(rule.target, Target::Artifact(_));
        let plain = |problem| Ruling { problem, ..Ruling::default() };
        let mut ruling = match (&rule.check, against) {
            (Check::Checker(command), _) => {
                return self.checker(command, is_artifact, target, against);
            }
            (Check::Patterns { contains, lacks }, _) => search(store, target, contains, lacks)?,
            (Check::None, _) | (_, None) => Ruling::default(),
            (Check::Bytes, Some(against)) if target.blob == against.blob => Ruling::default(),
            (Check::Bytes, Some(against)) => {
                let is_sifted = rule.warn && !is_artifact && self.study.plan.analysis.same_output;
                let lines = is_sifted.then(|| unlike_lines(&target.path, &against.path));
                let found = lines.transpose()?.map(Found::UnlikeLines);
                Ruling { found, ..unequal(rule, target, against)? }
            }
            (Check::Different, Some(against)) => plain(
                (target.blob == against.blob)
                    .then(|| error!("is the same as {}, and must differ", against.label)),
            ),
            (Check::Numeric { atol, rtol, actual, expected }, Some(against)) => {
                let numeric::Comparison { elements, mismatches, max_error, problem, .. } =
                    numeric::compare(
                        &target.as_array(*actual),
                        &against.as_array(*expected),
                        *atol,
                        *rtol,
                    )?;
                Ruling {
                    found: Some(Found::Numeric { elements, mismatches, max_error }),
                    ..plain(problem.map(|problem| {
                        problem.after(format!("does not match {}: ", against.label))
                    }))
                }
            }
            (Check::MaxChangedLines(most), Some(against)) => {
                return changed_lines(store, *most, target, against);
            }
        };
        if let Some(against) = against
            .filter(|against| is_artifact && against.path != target.path && ruling.found.is_none())
        {
            ruling.found = listings(store, target, against, None)?;
        }
        Ok(ruling)
    }

    fn checker(
        &mut self,
        command: &Command,
        in_place: bool,
        target: &Side,
        against: Option<&Side>,
    ) -> Result<Ruling> {
        let study = self.study;
        let runner = match &mut self.runner {
            Some(runner) => runner,
            None => self.runner.insert(CommandRunner::open(study, "checker")?),
        };
        runner.files.clear()?;
        // A stored output has lost its name, by which a tool may tell its type, and must not be written to.
        let present = |side: &Side, folder: &str| -> Result<_> {
            if in_place {
                return Ok(side.path.clone());
            }
            let folder = runner.files.root.join(folder);
            tree::make_empty(&folder)?;
            let copy = folder.join(&side.name);
            fs::copy(&side.path, &copy)
                .with_context(|| format!("cannot write {}", copy.display()))?;
            Ok(copy)
        };
        let (output, baseline) =
            (present(target, "output")?, present(against.unwrap_or(target), "baseline")?);
        let place = Place { judged: Some([&output, &baseline]), ..runner.files.place() };
        let process = study.surroundings.process(command, &place);
        study.tools.programs(&study.surroundings.programs(command, &process, &place), &process);
        let (exit, trouble) = runner.run_noted(study, command, &process)?;
        let code = if let Ending::Exited(code) = exit.ending { Some(code) } else { None };
        Ok(Ruling {
            found: Some(Found::ExitCode(code)),
            details: if trouble.is_some() {
                runner.files.explain(study, &process)?
            } else {
                Error::default()
            },
            problem: trouble
                .map(|trouble| trouble.error.after("was refused by the checker, which ")),
        })
    }
}

/// Symbols and strings stand in the bytes of machine code, and instructions only in its listing.
fn search(
    store: &mut Store,
    target: &Side,
    contains: &[String],
    lacks: &[String],
) -> Result<Ruling> {
    let bytes = fs::read(&target.path)?;
    let problem = patterns::unmet(&[&bytes], contains, lacks)?.map(Error::from);
    if !listing::is_code(&bytes) || problem.is_none() && lacks.is_empty() {
        return Ok(Ruling { problem, ..Ruling::default() });
    }
    let (found, problem) = match listing::text_of(&target.path, true) {
        Ok(text) => {
            let text = text.unwrap_or_default();
            let problem = patterns::unmet(&[&text, &bytes], contains, lacks)?.map(Error::from);
            (Some(Found::Disassembly(store.bytes(&text)?)), problem)
        }
        Err(error) => (None, Some(blame(error)?.after("cannot be searched: "))),
    };
    Ok(Ruling { found, problem, ..Ruling::default() })
}

fn changed_lines(store: &mut Store, most: u64, target: &Side, against: &Side) -> Result<Ruling> {
    let (found, problem) = match listings(store, target, against, Some(most)) {
        Ok(found @ Some(Found::Listing { changed_lines, at_least, .. }))
            if changed_lines > most =>
        {
            let lines = count(changed_lines, "line") + if at_least { " or more" } else { "" };
            (found, Some(error!("differs from {} in {lines}, and may in {most}", against.label)))
        }
        Ok(found) => (found, None),
        Err(error) => (None, Some(blame(error)?.after("has no listing: "))),
    };
    Ok(Ruling { found, problem, ..Ruling::default() })
}

/// `bound` is the `max_changed_lines` of the rule, past which counting stops.
fn listings(
    store: &mut Store,
    target: &Side,
    against: &Side,
    bound: Option<u64>,
) -> Result<Option<Found>> {
    /// So few cost next to nothing to count, and the figure tells a near miss from a far one.
    const ALWAYS_COUNTED: u64 = 999;
    let Some(ours) = listing::text_of(&target.path, bound.is_some())? else { return Ok(None) };
    let Some(theirs) = listing::text_of(&against.path, bound.is_some())? else { return Ok(None) };
    let most = bound.unwrap_or(u64::MAX).max(ALWAYS_COUNTED);
    let counted = listing::changed_lines(&theirs, &ours, most)?;
    Ok(Some(Found::Listing {
        listing: store.bytes(&ours)?,
        against: store.bytes(&theirs)?,
        changed_lines: counted.unwrap_or(most.saturating_add(1)),
        at_least: counted.is_none(),
    }))
}

fn unequal(rule: &Rule, target: &Side, against: &Side) -> Result<Ruling> {
    let (offset, line, [ours, theirs]) = first_difference(&target.path, &against.path)?;
    let (size, other) = (count(target.blob.bytes, "byte"), against.blob.bytes);
    let first = format!(", first at byte {offset} in line {line} ({size} against {other})");
    let quoted = format!("  from there: {ours}\n  expected:   {theirs}\n");
    let encoding = match target.buffer {
        Some(_) => Encoding::Buffer,
        None if numeric::npy::is_one(&File::open(&target.path)?) => Encoding::Npy,
        None => Encoding::of_name(&target.name),
    };
    let is_text = encoding == Encoding::Text;
    // Text that only warns may differ in every visit, and is too dear to parse each time.
    let in_numbers = match is_text && rule.warn {
        true => None,
        false => numeric::differences(&target.as_array(encoding), &against.as_array(encoding))?,
    };
    let remedy = match (&rule.against, &in_numbers) {
        (Against::Own, _) => {
            "an output that may change between calls needs a rule with `varies = true`"
        }
        (_, Some(_)) => {
            "if that is only rounding, add a [[verify]] rule with `compare = \"numeric\"` and an `rtol`"
        }
        _ => "if that is as it should be, a [[verify]] rule can compare in another way",
    };
    let (place, shown) = match in_numbers {
        Some(how) if is_text => (first, format!("{quoted}  numbers:    {how}\n")),
        Some(how) => (format!(": {how}"), String::new()),
        None => (first, quoted),
    };
    let details = error!(
        "{shown}  files:      {}\n              {}",
        target.path.display(),
        against.path.display();
        help: "{remedy}"
    );
    let problem = error!("differs from {}{place}", against.label);
    Ok(Ruling { found: None, problem: Some(problem), details })
}

impl Side {
    fn as_array(&self, encoding: Encoding) -> Array {
        Array { path: self.path.clone(), encoding, buffer: self.buffer.clone() }
    }
}

/// The bits of [`Found::UnlikeLines`].
fn unlike_lines(ours: &Path, theirs: &Path) -> std::io::Result<u32> {
    let lines_of = |path| File::open(path).map(|file| BufReader::new(file).split(b'\n'));
    let (mut ours, mut theirs) = (lines_of(ours)?, lines_of(theirs)?);
    // Whether each of the latest lines differs, the very latest in the lowest bit.
    let (mut unlike, mut latest) = (0, 0u8);
    for line in 0u64.. {
        let differs = match (ours.next().transpose()?, theirs.next().transpose()?) {
            (None, None) => break,
            (a, b) => a != b,
        };
        if line < 8 {
            unlike |= u32::from(differs) << line;
        } else {
            // The line that is now ninth from the end belongs to the middle.
            unlike |= u32::from(latest >> 7) << (16 + (line - 8) % 16);
            latest = latest << 1 | u8::from(differs);
        }
    }
    Ok(unlike | u32::from(latest) << 8)
}

/// The offset and the line of the first byte that differs, and how each file goes on from there.
fn first_difference(ours: &Path, theirs: &Path) -> std::io::Result<(u64, u64, [String; 2])> {
    let (mut ours, mut theirs) =
        (BufReader::new(File::open(ours)?), BufReader::new(File::open(theirs)?));
    let (mut offset, mut line) = (0, 1);
    loop {
        let (a, b) = (ours.fill_buf()?, theirs.fill_buf()?);
        let same = a.iter().zip(b).take_while(|(a, b)| a == b).count();
        if same == 0 {
            let start = |rest: &[u8]| match rest {
                [] => "(the end)".to_owned(),
                _ => format!("\"{}\"", rest[..rest.len().min(48)].escape_ascii()),
            };
            return Ok((offset, line, [start(a), start(b)]));
        }
        offset += same as u64;
        line += memchr::memchr_iter(b'\n', &a[..same]).count() as u64;
        ours.consume(same);
        theirs.consume(same);
    }
}

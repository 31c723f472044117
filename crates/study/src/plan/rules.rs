//! The checks of one arm and case, with the implicit ones written out.

use std::collections::BTreeMap;

use oneknob_format::records::{
    Against, ArmRole, BufferRole, CallFrom, Check, Encoding, Kind, PRINTED, RESULT, Rule, SCRATCH,
    Subject, Target,
};

use super::fill::Filler;
use super::keys::kind_of;
use super::metrics::sized_output;
use crate::manifest::{self, Compare, Placeholder, Read, Span, suggest};

const STDOUT: &str = "stdout";

/// What the written rules say of one output.
#[derive(Clone, Copy, Default)]
struct Said {
    /// A rule for this arm names it.
    ruled: bool,
    /// A rule for any arm says that it changes from round to round.
    varies: bool,
    /// A rule for this arm waives all checks.
    waived: bool,
}

/// The declared files, or the buffers that the entry writes.
fn declared(subject: &Subject) -> Vec<&str> {
    match subject {
        Subject::Program(program) => program.outputs.iter().map(String::as_str).collect(),
        Subject::Function(_) => vec![RESULT],
        Subject::Entry(entry) => {
            let written = |role| matches!(role, BufferRole::Output | BufferRole::Inout);
            let buffers = entry.buffers.iter().filter(|(_, buffer)| written(buffer.role));
            buffers.map(|(name, _)| name.as_str()).collect()
        }
    }
}

/// Whether a rule may name this output. Only a call file knows what buffers it adds.
fn has_output(subject: &Subject, name: &str) -> bool {
    declared(subject).contains(&name)
        || match subject {
            Subject::Program(_) => [STDOUT, PRINTED, SCRATCH].contains(&name),
            Subject::Function(_) => false,
            Subject::Entry(entry) => {
                matches!(entry.call, CallFrom::File(_)) && !entry.buffers.contains_key(name)
            }
        }
}

/// The baseline's name for an output. A file whose name holds a knob is matched by its position.
fn counterpart<'s>(name: &'s str, subject: &Subject, baseline: &'s Subject) -> Option<&'s str> {
    if has_output(baseline, name) {
        return Some(name);
    }
    let position = declared(subject).iter().position(|output| *output == name)?;
    declared(baseline).get(position).copied()
}

impl Filler<'_> {
    pub fn rules(&mut self, subject: &Subject, baseline: &Subject) -> Vec<Rule> {
        let (manifest, kind) = (self.manifest, kind_of(self.manifest));
        let mut outputs = Vec::from_iter((kind == Kind::Process).then_some(STDOUT));
        outputs.extend(declared(subject));
        let mut said = vec![Said::default(); outputs.len()];
        let mut rules = Vec::new();
        for written in &manifest.verify {
            let (applies, output) = (self.applies(written), self.one(written.output.as_ref()));
            let output = output.map(|output| output.0);
            if let Some(at) = outputs.iter().position(|name| Some(*name) == output.as_deref()) {
                said[at].ruled |= applies;
                said[at].varies |= written.varies;
                said[at].waived |= applies && written.compare == Some(Compare::None);
            }
            rules.extend(match output {
                _ if !applies => None,
                Some(output) => self.output_rule(written, output, subject, baseline),
                None => self.artifact_rule(written),
            });
        }
        // The order in which rules are written must not matter.
        if rules.len() > 1 {
            rules.sort_by_cached_key(|rule| format!("{rule:?}"));
        }
        for (name, said) in outputs.into_iter().zip(said) {
            let target = Target::Output(name.to_owned());
            let bytes = |against| Rule {
                target: target.clone(),
                check: Check::Bytes,
                against,
                warn: false,
            };
            if !said.ruled {
                let span = self.arms.all[self.arm].span;
                rules.extend(
                    self.baselines(name, said.varies, [subject, baseline], span).map(bytes),
                );
            }
            if kind == Kind::Native && !said.varies && !said.waived {
                rules.push(bytes(Against::Own));
            }
        }
        self.check_sized_outputs(subject);
        rules
    }

    /// A reference has no artifacts of its own, so a rule about one must ask for it by name.
    fn applies(&self, rule: &manifest::Rule) -> bool {
        let arm = &self.arms.all[self.arm];
        match &rule.arms {
            Some(names) => names.iter().any(|name| arm.answers_to(name)),
            None => !(arm.is(ArmRole::Reference) && rule.artifact.is_some()),
        }
    }

    fn baselines(
        &mut self,
        name: &str,
        varies: bool,
        [subject, baseline]: [&Subject; 2],
        span: Span,
    ) -> Option<Against> {
        let Some(theirs) = counterpart(name, subject, baseline).map(str::to_owned) else {
            let arm = &self.arms.all[self.arm].planned.name;
            let message =
                format!("the baseline has no output to check `{name}` of `{arm}` against");
            self.problems.error(span, message, "give it a [[verify]] rule with `expected`");
            return None;
        };
        Some(if varies { Against::SameRound(theirs) } else { Against::Baseline(theirs) })
    }

    fn output_rule(
        &mut self,
        written: &manifest::Rule,
        name: String,
        subject: &Subject,
        baseline: &Subject,
    ) -> Option<Rule> {
        let span = written.output.as_ref()?.span;
        if !has_output(subject, &name) {
            self.report_output(&name, subject, span);
            return None;
        }
        let against = match &written.expected {
            Some(expected) => Against::File(self.frozen_path(expected)?),
            None if !compares(written) && counterpart(&name, subject, baseline).is_none() => {
                Against::Own
            }
            None => self.baselines(&name, written.varies, [subject, baseline], span)?,
        };
        let encoding = |name: &str| match subject {
            Subject::Entry(_) => Encoding::Buffer,
            Subject::Function(_) => Encoding::Returned,
            Subject::Program(_) => Encoding::of_name(name),
        };
        let expected = match &against {
            Against::File(path) => Encoding::of_name(path),
            Against::Baseline(theirs) | Against::SameRound(theirs) => encoding(theirs),
            Against::Own => encoding(&name),
        };
        let check = self.check(written, [encoding(&name), expected]);
        Some(Rule { target: Target::Output(name), check, against, warn: written.warn })
    }

    fn report_output(&mut self, name: &str, subject: &Subject, span: Span) {
        let buffers = &self.manifest.buffers;
        let help = match subject {
            Subject::Entry(entry) if entry.buffers.contains_key(name) => {
                "give that buffer `role = \"output\"` or \"inout\"".to_owned()
            }
            // This arm or case does not pass the buffer, so the rule is not for it.
            Subject::Entry(_) if buffers.contains_key(name) => return,
            Subject::Entry(_) => suggest(name, "buffers", buffers.keys().map(String::as_str)),
            Subject::Function(_) => format!("what a function returns is the output `{RESULT}`"),
            Subject::Program(_) => {
                let known = suggest(name, "outputs", [vec![STDOUT], declared(subject)].concat());
                format!("{known}\na file must be listed in the `outputs` of [measure]")
            }
        };
        self.problems.error(span, format!("`{name}` is not an output"), help);
    }

    fn artifact_rule(&mut self, written: &manifest::Rule) -> Option<Rule> {
        let artifact = written.artifact.as_ref()?;
        let path = self.frozen_path(artifact)?;
        let other = match &written.expected {
            Some(expected) => self.frozen_path(expected)?,
            None => {
                let arm = std::mem::replace(&mut self.arm, 0);
                let baselines = self.frozen_path(artifact);
                self.arm = arm;
                baselines?
            }
        };
        let check = self.check(written, [Encoding::of_name(&path), Encoding::of_name(&other)]);
        let (target, against) = (Target::Artifact(path), Against::File(other));
        Some(Rule { target, check, against, warn: written.warn })
    }

    fn check(&mut self, rule: &manifest::Rule, [actual, expected]: [Encoding; 2]) -> Check {
        if rule.run.command.is_some() || rule.run.shell.is_some() {
            return Check::Checker(Box::new(self.command(&[&rule.run])));
        }
        if let Some(lines) = self.one(rule.max_changed_lines.as_ref()) {
            return Check::MaxChangedLines(lines);
        }
        if has_patterns(rule) {
            let (contains, lacks) = (self.patterns(&rule.contains), self.patterns(&rule.lacks));
            return Check::Patterns { contains, lacks };
        }
        let (baseline, arm) = (&self.arms.all[0].planned, &self.arms.all[self.arm].planned);
        let repeats_baseline = arm.role == ArmRole::Control
            && arm.against.as_ref() == Some(&baseline.name)
            && rule.arms.is_none();
        match rule.compare.unwrap_or(Compare::Bytes) {
            Compare::Bytes => Check::Bytes,
            Compare::None => Check::None,
            Compare::Different
                if rule.expected.is_none() && (self.arm == 0 || repeats_baseline) =>
            {
                Check::None
            }
            Compare::Different => Check::Different,
            Compare::Numeric => {
                let tolerances = [&rule.atol, &rule.rtol].map(|written| self.one(written.as_ref()));
                let [atol, rtol] = tolerances.map(|tolerance| tolerance.map_or(0.0, |t| t.0));
                Check::Numeric { atol, rtol, actual, expected }
            }
        }
    }

    fn check_sized_outputs(&mut self, subject: &Subject) {
        for written in self.manifest.metrics.values().filter_map(|metric| metric.size_of.as_ref()) {
            if let Some(output) = sized_output(written).filter(|it| !has_output(subject, it)) {
                self.report_output(&output, subject, written.span);
            }
        }
    }

    /// The files whose sizes are metrics. They are the steps' own, since a layout is padded.
    pub fn sized_files(&mut self) -> BTreeMap<String, String> {
        let (manifest, replica) = (self.manifest, std::mem::take(&mut self.replica));
        let sized = manifest.metrics.iter().filter_map(|(name, metric)| {
            let written = metric.size_of.as_ref().filter(|it| it.literal().is_none())?;
            Some((name.clone(), self.frozen_path(written)?))
        });
        let sized = sized.collect();
        self.replica = replica;
        sized
    }
}

fn has_patterns(rule: &manifest::Rule) -> bool {
    rule.keys.has("contains") || rule.keys.has("lacks")
}

/// Whether a rule looks at a second file.
fn compares(rule: &manifest::Rule) -> bool {
    if rule.keys.has("command") || rule.keys.has("shell") {
        return rule.run.uses().iter().any(|slot| slot.value == Placeholder::Baseline);
    }
    !has_patterns(rule) && rule.compare != Some(Compare::None)
}

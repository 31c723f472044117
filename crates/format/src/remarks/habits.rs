//! The words for a variant that does not do what its base does.

use super::in_case;
use crate::records::{Caution, Pair, Warning, WarningKind};

const BEFORE_CODE: &str = "at the head of a pipe, where it exited with code ";
const TO_ACCEPT_FAILURE: &str = "if that is no failure, write `{ ... || true; } |`";

/// The message of the caution about a command before a `|`.
pub fn failed_head(head: &str, code: i32) -> String {
    format!("ran `{head}` {BEFORE_CODE}{code} and the shell went on; {TO_ACCEPT_FAILURE}")
}

/// The exit code that [`failed_head`] wrote into a caution, if it is such a one.
pub fn code_of_failed_head(caution: &Caution) -> Option<i32> {
    let (_, rest) = caution.message.rsplit_once(BEFORE_CODE)?;
    rest.split(' ').next()?.parse().ok().filter(|_| caution.kind == WarningKind::Pipe)
}

pub fn failed_pipe(case: &str, Pair { arm, against, .. }: &Pair, code: i32) -> Warning {
    let message = format!(
        "on case {case}, a command at the head of a pipe exits with code {code} in {arm} and not \
         in {against}, so {arm} may have skipped the work; {TO_ACCEPT_FAILURE}"
    );
    in_case(WarningKind::FailedPipe, case, message)
}

pub fn changed_output(case: &str, Pair { arm, against, .. }: &Pair, output: &str) -> Warning {
    let message = format!(
        "on case {case}, the {output} of {arm} is not that of {against}; if the change is \
         intended, give `oneknob vs` the flag `--accept-output`, or take `same_output` out of the \
         manifest"
    );
    in_case(WarningKind::ChangedOutput, case, message)
}

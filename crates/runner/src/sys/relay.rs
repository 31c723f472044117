//! Waiting for a program whose words cannot be trusted.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::Child;
use std::time::Duration;

use anyhow::{Context, Result};
use oneknob_format::text::plain;

use super::signals;

const LONGEST_LINE: u64 = 1 << 16;

/// Passes on each line of a child's piped stderr as inert text, and returns its exit code. A signal to
/// this process ends the child.
pub fn relay(
    mut child: Child,
    reword: impl Fn(&str) -> String + Send + 'static,
) -> Result<Option<i32>> {
    let mut said = BufReader::new(child.stderr.take().context("the child has no stderr")?);
    let passing = std::thread::spawn(move || {
        let mut line = Vec::new();
        while said.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|n| n > 0) {
            let text = reword(String::from_utf8_lossy(&line).trim_end());
            let _ = writeln!(io::stderr(), "{}", plain(&text));
            line.clear();
        }
    });
    let mut pause = Duration::from_millis(2);
    let status = loop {
        if let Err(interrupted) = signals::check() {
            child.kill()?;
            child.wait()?;
            return Err(interrupted.into());
        }
        match child.try_wait()? {
            Some(status) => break status,
            None => std::thread::sleep(pause),
        }
        pause = Duration::from_millis(200).min(2 * pause);
    };
    // Something that it has started, such as ssh's shared connection, may keep the pipe open for long.
    for _ in (0..500).take_while(|_| !passing.is_finished()) {
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(status.code())
}

//! `oneknob doctor`

use std::fmt::Write;
use std::time::Duration;

use anstyle::AnsiColor;
use anyhow::Result;
use oneknob_format::error::Code;
use oneknob_format::text::{count, plain, plain_lines, quantity};
use oneknob_runner::packed;
use oneknob_runner::sys::host;
use oneknob_runner::sys::usage::Totals;

use crate::doctor;

/// Say what would disturb timing on this machine, and how to mend it; changes nothing
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oneknob doctor")]
pub struct Args {}

pub fn run(_: Args) -> Result<Code> {
    let before = Totals::now();
    std::thread::sleep(Duration::from_secs(1));
    let (host, used) = (host::describe(), Totals::now().since(&before, ""));
    let mut text = format!(
        "{}, {}, {}, {} {}\n\n",
        plain(&host.cpu),
        count(host.cpus, "CPU"),
        quantity(host.memory_bytes as f64, "bytes"),
        plain(&host.os),
        plain(&host.kernel)
    );
    let findings = doctor::examine(&host, &used, &host::setting);
    for finding in &findings {
        let (word, color) = match finding.remedy {
            Some(_) => ("warn", AnsiColor::Yellow),
            None => ("ok", AnsiColor::Green),
        };
        let style = color.on_default().bold();
        writeln!(text, "{style}{word:4}{style:#}  {}", plain(&finding.seen))?;
        if let Some(remedy) = finding.remedy {
            writeln!(text, "      help: {remedy}")?;
        }
    }
    if findings.iter().any(|finding| finding.remedy.is_some()) {
        text.push_str("\nVerdicts hold on a noisy machine too. Noise costs rounds, and can cost a run its qualification.\n");
    }
    match packed::why_no_sandbox() {
        None => {
            text.push_str("\nbubblewrap works, so a cohort can rerun among its packed tools.\n")
        }
        Some(why) => writeln!(
            text,
            "\nA cohort cannot rerun among its packed tools: {}",
            plain_lines(&why.rendered())
        )?,
    }
    super::print_styled(&text)?;
    Ok(Code::Done)
}

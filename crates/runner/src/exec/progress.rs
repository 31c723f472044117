//! Telling the user how far a run has got: a bar on a terminal, plain lines elsewhere.

use std::io::{IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use oneknob_format::error::Error;
use oneknob_format::privacy::secrets::conceal;
use oneknob_format::text::{plain, plain_lines};

/// Plain output names this many items of a stage, and after that one a second.
const NAMED_ITEMS: u64 = 100;
/// Plain output says how far a long item has got once it has been silent for so long.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// Draws only when it is called, on the caller's thread, so never during a timed interval.
pub struct Progress {
    /// A task or a visit that fails is no news.
    pub expects_failures: bool,
    style: Mode,
    stage: Mutex<Stage>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Bar,
    Lines,
    Quiet,
}

struct Stage {
    name: &'static str,
    bar: ProgressBar,
    named: u64,
    last_line: Instant,
}

impl Progress {
    pub fn new(quiet: bool) -> Progress {
        let capable = std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        let style = match quiet {
            true => Mode::Quiet,
            false if capable && std::io::stderr().is_terminal() => Mode::Bar,
            false => Mode::Lines,
        };
        let stage =
            Stage { name: "", bar: ProgressBar::hidden(), named: 0, last_line: Instant::now() };
        Progress { expects_failures: false, style, stage: Mutex::new(stage) }
    }

    fn stage(&self) -> MutexGuard<'_, Stage> {
        self.stage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts a stage with `total` units of work.
    pub fn begin(&self, name: &'static str, total: u64) {
        self.end();
        let target = match self.style {
            Mode::Bar => ProgressDrawTarget::stderr_with_hz(5),
            Mode::Lines | Mode::Quiet => ProgressDrawTarget::hidden(),
        };
        let template = "{prefix:7.bold} [{bar:28}] {percent:>3}%  {eta:>3} left  {wide_msg}";
        let style = ProgressStyle::with_template(template).expect("a fixed template");
        let bar = ProgressBar::with_draw_target(Some(total), target)
            .with_style(style.progress_chars("=> "))
            .with_prefix(name);
        *self.stage() = Stage { name, bar, named: 0, last_line: Instant::now() };
    }

    /// Says what is being worked on now.
    pub fn working_on(&self, what: impl FnOnce() -> String) {
        let mut stage = self.stage();
        let due = stage.named < NAMED_ITEMS || stage.last_line.elapsed() >= Duration::from_secs(1);
        match self.style {
            Mode::Bar => stage.bar.set_message(plain(&what()).into_owned()),
            Mode::Lines if due => {
                let percent = 100 * stage.bar.position() / stage.bar.length().unwrap_or(1).max(1);
                say(&format!("{:7} {percent:>3}%  {}", stage.name, plain(&what())));
                stage.named += 1;
                stage.last_line = Instant::now();
            }
            Mode::Lines | Mode::Quiet => {}
        }
    }

    /// Says how far the present item has got, where a log would otherwise look stuck.
    pub fn still_working_on(&self, what: impl FnOnce() -> String) {
        if self.style == Mode::Lines && self.stage().last_line.elapsed() >= LONGEST_SILENCE {
            self.working_on(what);
        }
    }

    pub fn advance(&self, units: u64) {
        self.stage().bar.inc(units);
    }

    /// Takes the bar away.
    pub fn end(&self) {
        self.stage().bar.finish_and_clear();
    }

    pub fn note(&self, message: &str) {
        if self.style != Mode::Quiet {
            self.labelled(AnsiColor::Cyan.on_default(), "note", message);
        }
    }

    pub fn error(&self, message: &str) {
        self.labelled(AnsiColor::Red.on_default(), "error", message);
    }

    /// An error, and under it what helps to understand it.
    pub fn failure(&self, error: &Error, details: &Error) {
        if self.expects_failures {
            return;
        }
        self.error(format!("{}\n{}", error.rendered(), details.rendered()).trim_end());
    }

    fn labelled(&self, style: Style, label: &str, message: &str) {
        let style = style.bold();
        self.stage().bar.suspend(|| {
            say(&format!("{style}{label}{style:#}: {}", plain_lines(&conceal(message))))
        });
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.end();
    }
}

/// A closed stderr must not end a long run.
fn say(line: &str) {
    let _ = anstream::stderr().write_all(format!("{line}\n").as_bytes());
}

#[test]
fn a_long_item_is_named_again_only_after_a_silence() {
    let mut progress = Progress::new(false);
    progress.style = Mode::Lines;
    let lines_after = |silence| {
        progress.stage().last_line -= silence;
        progress.still_working_on(|| "a round".to_owned());
        progress.stage().named
    };
    assert_eq!([Duration::ZERO, LONGEST_SILENCE, Duration::ZERO].map(lines_after), [0, 1, 1]);
}

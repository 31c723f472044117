//! Noticing a failure at the head of a pipe, which a shell passes over.
//!
//! `pipefail` would not do: dash lacks it, and it fails `yes | head`. Instead each command before a
//! `|` gets a trap that writes down its exit code. That costs a fork, so timed runs go without.
//!
//! Traps reach only the script that oneknob itself starts. Where a visit is watched, the watch finds
//! the failures in all other scripts.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use oneknob_format::text::shell_word;
use oneknob_harness::programs::WRAPPERS;
use oneknob_study::manifest::Script;

use crate::sys::launcher::Process;
use crate::sys::watch::FailedHead;

/// How a shell reports a command that SIGPIPE ended, since its reader had read enough.
const CUT_OFF: i32 = 128 + libc::SIGPIPE;

/// What stands for the exit code of a head that some other signal ended. A shell would add its number.
const KILLED: i32 = 128;

/// The function that each head of a script with traps calls first.
const TRAP_SETTER: &str = "_oneknob_watch";

/// What programs that ignore SIGPIPE, and `xargs`, say when the same happens to them.
const CUT_OFF_WORDS: [&str; 3] = ["broken pipe", "epipe", "signal 13"];

const SHELLS: [&str; 3] = ["bash", "dash", "sh"];
/// A script's file becomes one argument with its traps, and Linux takes none of over 128 KiB.
const LONGEST_FILE: u64 = 32 << 10;

pub struct Watched {
    pub process: Process,
    heads: Vec<String>,
    notes: PathBuf,
}

impl Watched {
    /// `None` unless the process starts a shell whose script has a pipe. `notes` must not exist.
    pub fn new(process: &Process, notes: PathBuf) -> Option<Watched> {
        let (mut process, shell, index) = with_script_as_word(process)?;
        let script = process.argv[index].to_str()?;
        // Such a script sees to the exit codes itself.
        if script.contains("pipefail") || script.contains("PIPESTATUS") {
            return None;
        }
        let (script, heads) = with_traps(script, &notes)?;
        // The lexer knows POSIX alone, so the shell has the last word on what was made of it.
        let mut check = Command::new(shell);
        check.args(["-n", "-c", &script]).env_clear().stdin(Stdio::null()).stderr(Stdio::null());
        check.status().ok().filter(|status| status.success())?;
        process.argv[index] = script.into();
        Some(Watched { process, heads, notes })
    }

    /// Each head that failed, with its exit code. `stderr` is the end of what the run wrote there.
    pub fn failures(self, stderr: &str) -> Vec<(String, i32)> {
        let notes = fs::read_to_string(&self.notes).unwrap_or_default();
        let _ = fs::remove_file(&self.notes);
        let noted = notes.lines().filter_map(|line| {
            let (head, code) = line.split_once(' ')?;
            Some((self.heads.get(head.parse::<usize>().ok()?)?.clone(), code.parse().ok()?))
        });
        without_cut_off(noted, stderr)
    }
}

/// Of the heads that a watch saw fail, those that no trap has noted, each with its exit code.
pub fn untrapped(seen: Vec<FailedHead>, stderr: &str) -> Vec<(String, i32)> {
    let is_trapped = |head: &FailedHead| head.words.iter().any(|word| word.contains(TRAP_SETTER));
    let failed = seen.into_iter().filter(|head| !is_trapped(head)).map(|head| {
        let words = Vec::from_iter(head.words.iter().map(|word| shell_word(word)));
        (words.join(" "), head.exit_code.unwrap_or(KILLED))
    });
    without_cut_off(failed, stderr)
}

/// Each head once, less those that failed only because their reader had read enough.
fn without_cut_off(
    failed: impl Iterator<Item = (String, i32)>,
    stderr: &str,
) -> Vec<(String, i32)> {
    let stderr = stderr.to_lowercase();
    if CUT_OFF_WORDS.iter().any(|words| stderr.contains(words)) {
        return Vec::new();
    }
    Vec::from_iter(BTreeMap::from_iter(failed.filter(|(_, code)| *code != CUT_OFF)))
}

/// A process that does the same and has its shell's script among its words, with that shell and the
/// script's place. It may be `sh -c SCRIPT`, `sh FILE` or a script's file, also behind a wrapper.
fn with_script_as_word(process: &Process) -> Option<(Process, PathBuf, usize)> {
    let is_among = |word: &OsStr, names: &[&str]| {
        Path::new(word).file_name().is_some_and(|name| names.iter().any(|it| name == *it))
    };
    let mut process = process.clone();
    if let Some(mut words) = interpreter_words(&process.program) {
        let interpreter = PathBuf::from(words.first()?);
        words.push(std::mem::replace(&mut process.program, interpreter).into());
        process.argv.splice(..1, words);
    }
    let (shell, at) = match process.program.as_os_str() {
        program if is_among(program, &SHELLS) => (process.program.clone(), 0),
        program if is_among(program, &WRAPPERS) => {
            let at = process.argv.iter().position(|word| is_among(word, &SHELLS))?;
            (process.find(&process.argv[at])?, at)
        }
        _ => return None,
    };
    let words = process.argv[at + 1..].iter().map_while(|word| word.to_str());
    let flags: Vec<&str> = words.take_while(|word| word.starts_with('-')).collect();
    let index = at + 1 + flags.len();
    let operand = process.argv.get(index)?.to_str()?;
    if flags.iter().any(|flag| !flag.starts_with("--") && flag.contains('c')) {
        return Some((process, shell, index));
    }
    let file = process.cwd.join(operand);
    let is_plain = flags.iter().all(|flag| flag[1..].chars().all(|it| "eufx".contains(it)));
    let is_short = file.metadata().is_ok_and(|it| it.is_file() && it.len() <= LONGEST_FILE);
    let text = (is_plain && is_short).then(|| fs::read_to_string(file))?.ok()?;
    // Only a file has a `BASH_SOURCE`. The file is still opened, so that a watcher sees which it is.
    let script = format!(": <{}; {text}", shell_word(operand));
    process.argv.splice(index..index, ["-c".into(), script.into()]);
    (!text.contains("BASH_SOURCE")).then_some((process, shell, index + 1))
}

/// The interpreter that a script's first line names, and its one argument.
fn interpreter_words(program: &Path) -> Option<Vec<OsString>> {
    let mut line = String::new();
    BufReader::new(fs::File::open(program).ok()?.take(256)).read_line(&mut line).ok()?;
    Some(line.strip_prefix("#!")?.trim().splitn(2, ' ').map(|word| word.trim().into()).collect())
}

/// The script with a trap in each head, and the heads' text. Its lines keep their numbers, and each
/// head starts with the `$?` that it would have had.
fn with_traps(script: &str, notes: &Path) -> Option<(String, Vec<String>)> {
    let heads = Some(script).filter(|script| script.contains('|')).map(Script::heads_of)?;
    let chars: Vec<char> = script.chars().collect();
    let mut inserts: BTreeMap<usize, String> = BTreeMap::new();
    for (number, head) in heads.iter().enumerate() {
        *inserts.entry(head.start).or_default() += &format!("{{ {TRAP_SETTER} {number} && :; ");
        *inserts.entry(head.end).or_default() += " ;}";
    }
    let mut watched = format!(
        "_oneknob_note() {{ [ $2 = 0 ] || echo $1 $2 >>{}; }}; \
         {TRAP_SETTER}() {{ set -- $1 $?; trap \"_oneknob_note $1 \\$?\" EXIT; return $2; }}; ",
        shell_word(notes.to_str()?)
    );
    for (at, c) in chars.iter().enumerate() {
        watched.extend(inserts.remove(&at));
        watched.push(*c);
    }
    let text = |head: &std::ops::Range<usize>| {
        String::from_iter(&chars[head.clone()]).split_whitespace().collect::<Vec<_>>().join(" ")
    };
    (!heads.is_empty()).then(|| (watched, heads.iter().map(text).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Holds the watched script to what the plain one prints, and returns its failures.
    fn failures(script: &str) -> Vec<String> {
        let dir = tempfile::tempdir().unwrap();
        let argv = ["sh", "-e", "-c", "--", script].map(Into::into).into();
        let plain = Process { program: "/bin/sh".into(), argv, ..Process::default() };
        let watched = Watched::new(&plain, dir.path().join("it's noted")).expect(script);
        let [before, after] = [&plain, &watched.process]
            .map(|it| Command::new(&it.program).args(&it.argv[1..]).output().unwrap());
        assert_eq!((before.status, before.stdout), (after.status, after.stdout), "{script}");
        let failures = watched.failures(&String::from_utf8_lossy(&after.stderr));
        failures.iter().map(|(head, code)| format!("{head}: {code}")).collect()
    }

    #[test]
    fn a_failed_head_is_found_wherever_it_stands() {
        for (script, expected) in [
            ("false | true", "false: 1"),
            ("echo é|sh -c 'exit 3'|cat", "sh -c 'exit 3': 3"),
            ("true && X=1 false 2>&1 \\\n | cat", "X=1 false 2>&1 \\: 1"),
            ("x=\"$(false | cat)\"; echo $x", "false: 1"),
            ("{ echo a; false; echo b; } | cat", "{ echo a; false; echo b; }: 1"),
            ("(exit 4) | cat", "(exit 4): 4"),
            ("for i in 1; do false; done | cat", "for i in 1; do false; done: 1"),
            ("if ! false | cat; then :; fi", "false: 1"),
            ("case a in b|a) false | cat;; esac", "false: 1"),
            ("case a in (a) false\nesac | cat", "case a in (a) false esac: 1"),
            ("f() { false | cat; }; f; f", "false: 1"),
            ("false <<E | cat # a | b\na | b\nE", "false <<E: 1"),
            ("sh -c 'kill -9 $$' | cat", "sh -c 'kill -9 $$': 137"),
        ] {
            assert_eq!(failures(script), [expected], "{script}");
        }
    }

    #[test]
    fn a_reader_that_has_had_enough_is_no_failure() {
        for script in [
            "yes | head -1",
            "yes | cat | head -1",
            "while :; do echo y; done | head -1",
            "trap '' PIPE; yes | head -1",
            "false || echo $? 'a | b' | cat",
            "{ false || true; } | cat",
        ] {
            assert_eq!(failures(script), [""; 0], "{script}");
        }
    }
}

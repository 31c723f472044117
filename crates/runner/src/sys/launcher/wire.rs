//! Messages between the runner and its launcher: native words and C strings, so that the launcher
//! needs next to no code or memory to read them.

use std::ffi::CStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};

use super::{Cause, Ending, Exit, Launch, Manner, Part};
use crate::sys::perf;

const WORD: usize = size_of::<u64>();
pub const REPLY_BYTES: usize = 19 * WORD;
const NONE: u64 = u64::MAX;
const PARTS: [Part; 6] =
    [Part::Directory, Part::Stdin, Part::Logs, Part::Cpus, Part::Counters, Part::Program];

/// A [`Launch`] as the launcher sees it.
pub struct Request<'a> {
    pub timeout: Option<Duration>,
    pub max_output: u64,
    pub cpus: Vec<u32>,
    pub counters: Vec<perf::Event>,
    pub cwd: &'a CStr,
    pub stdin: &'a CStr,
    pub stdout: &'a CStr,
    pub stderr: &'a CStr,
    pub program: &'a CStr,
    pub outputs: Vec<&'a CStr>,
    pub argv: Vec<&'a CStr>,
    pub env: Vec<&'a CStr>,
    pub is_observed: bool,
    pub seat: Option<Seat<'a>>,
}

/// The same for [`Manner::Sliced`].
pub struct Seat<'a> {
    pub length: Duration,
    pub among: u32,
    pub is_first: bool,
    pub own: &'a CStr,
    pub next: &'a CStr,
}

/// The length of the request, and then the request.
pub fn encode(launch: &Launch) -> Result<Vec<u8>> {
    let process = launch.process;
    let timeout = process.timeout.map_or(NONE, |timeout| timeout.as_nanos() as u64);
    let lengths =
        [launch.cpus.len(), launch.counters.len(), launch.outputs.len(), process.argv.len()];
    let is_observed = matches!(launch.manner, Manner::Observed).into();
    let (seat, pipes) = match launch.manner {
        Manner::Sliced { length, among, is_first, own, next } => {
            ([length.as_nanos() as u64, among.into(), is_first.into()], [own, next])
        }
        _ => ([0; 3], [Path::new(""); 2]),
    };
    let words = [0, timeout, launch.max_output, is_observed]
        .into_iter()
        .chain(seat)
        .chain(lengths.map(|length| length as u64))
        .chain(launch.cpus.iter().map(|cpu| u64::from(*cpu)))
        .chain(launch.counters.iter().map(|event| event.0));
    let mut out = Vec::from_iter(words.flat_map(u64::to_ne_bytes));

    let mut string = |parts: &[&[u8]]| {
        for part in parts {
            if memchr::memchr(0, part).is_some() {
                bail!(
                    "{:?} holds a NUL, which no command can be given",
                    String::from_utf8_lossy(part)
                );
            }
            out.extend_from_slice(part);
        }
        out.push(0);
        Ok(())
    };
    let stdin = launch.stdin.unwrap_or(Path::new("/dev/null"));
    let paths = [&process.cwd, stdin, launch.stdout, launch.stderr, &process.program];
    for path in pipes.into_iter().chain(paths) {
        string(&[path.as_os_str().as_bytes()])?;
    }
    for path in launch.outputs {
        string(&[path.as_os_str().as_bytes()])?;
    }
    for word in &process.argv {
        string(&[word.as_bytes()])?;
    }
    let extra = launch.extra_env;
    let own = process.env.iter().filter(|(name, _)| extra.iter().all(|(other, _)| other != name));
    for (name, value) in own.chain(extra) {
        string(&[name.as_bytes(), b"=", value.as_bytes()])?;
    }
    let length = (out.len() - WORD) as u64;
    out[..WORD].copy_from_slice(&length.to_ne_bytes());
    Ok(out)
}

/// Reads what follows the length.
pub fn decode(mut bytes: &[u8]) -> Option<Request<'_>> {
    let mut word = || {
        let (word, rest) = bytes.split_first_chunk()?;
        bytes = rest;
        Some(u64::from_ne_bytes(*word))
    };
    let [timeout, max_output, is_observed] = [word()?, word()?, word()?];
    let (length, among, is_first) = (Duration::from_nanos(word()?), word()? as u32, word()? != 0);
    let [cpus, counters, outputs, argv] = [word()?, word()?, word()?, word()?];
    let cpus = (0..cpus).map(|_| Some(word()? as u32)).collect::<Option<_>>()?;
    let counters = (0..counters).map(|_| word().map(perf::Event)).collect::<Option<_>>()?;
    let mut strings = std::iter::from_fn(|| {
        let string = CStr::from_bytes_until_nul(bytes).ok()?;
        bytes = &bytes[string.count_bytes() + 1..];
        Some(string)
    });
    let seat = Seat { length, among, is_first, own: strings.next()?, next: strings.next()? };
    Some(Request {
        is_observed: is_observed != 0,
        seat: (among > 0).then_some(seat),
        timeout: (timeout != NONE).then(|| Duration::from_nanos(timeout)),
        max_output,
        cpus,
        counters,
        cwd: strings.next()?,
        stdin: strings.next()?,
        stdout: strings.next()?,
        stderr: strings.next()?,
        program: strings.next()?,
        outputs: strings.by_ref().take(outputs as usize).collect(),
        argv: strings.by_ref().take(argv as usize).collect(),
        env: strings.collect(),
    })
}

/// `cpu_ns` is what the launcher and its descendants have used since the last reply.
pub fn encode_reply(exit: &Exit, cpu_ns: u64) -> [u8; REPLY_BYTES] {
    let ending = match exit.ending {
        Ending::Exited(code) => [0, code as u64, 0],
        Ending::Signaled(signal) => [1, signal as u64, 0],
        Ending::TimedOut => [2, 0, 0],
        Ending::Stopped => [3, 0, 0],
        Ending::Overflowed(limit) => [4, limit, 0],
        Ending::NotStarted(part, errno) => [5, errno as u64, part as u64],
    };
    let flags = [exit.leftover, exit.has_stdout, exit.has_stderr].map(u64::from);
    let figures = [exit.wall_ns, exit.user_ns, exit.sys_ns, exit.max_rss, cpu_ns];
    let counts = exit.counts.map(|count| count.unwrap_or(NONE));
    let seen = [
        exit.slices,
        exit.doubtful_ns,
        exit.guessed_ns,
        exit.waited_ns,
        exit.waited_for as u64,
        exit.total_rss,
    ];
    let words = [&ending[..], &flags, &seen, &figures, &counts].concat();
    let mut reply = [0; REPLY_BYTES];
    for (bytes, word) in reply.as_chunks_mut().0.iter_mut().zip(words) {
        *bytes = word.to_ne_bytes();
    }
    reply
}

pub fn decode_reply(bytes: &[u8; REPLY_BYTES]) -> (Exit, u64) {
    let words: [u64; REPLY_BYTES / WORD] =
        std::array::from_fn(|i| u64::from_ne_bytes(bytes.as_chunks().0[i]));
    let [kind, number, part, leftover, has_stdout, has_stderr, figures @ ..] = words;
    let [slices, doubtful_ns, guessed_ns, waited_ns, cause, total_rss, figures @ ..] = figures;
    let [wall_ns, user_ns, sys_ns, max_rss, cpu_ns, counts @ ..] = figures;
    let ending = match kind {
        0 => Ending::Exited(number as i32),
        1 => Ending::Signaled(number as i32),
        2 => Ending::TimedOut,
        3 => Ending::Stopped,
        4 => Ending::Overflowed(number),
        _ => Ending::NotStarted(PARTS[part as usize], number as i32),
    };
    let [leftover, has_stdout, has_stderr] = [leftover, has_stdout, has_stderr].map(|it| it != 0);
    let counts = counts.map(|count| (count != NONE).then_some(count));
    let exit = Exit {
        ending,
        leftover,
        wall_ns,
        user_ns,
        sys_ns,
        max_rss,
        has_stdout,
        has_stderr,
        counts,
        slices,
        doubtful_ns,
        guessed_ns,
        waited_ns,
        waited_for: Cause::ALL[cause as usize],
        total_rss,
    };
    (exit, cpu_ns)
}

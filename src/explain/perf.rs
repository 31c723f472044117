//! Reading what `perf script` prints, and telling whole chains of callers from broken ones.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use super::go_calls::Code;
use super::stacks::{Stacks, is_go_runtime, unnamed};

/// The options of `perf script` that give the text which is read here.
pub const SCRIPT: &str = "script --no-demangle --no-inline --show-lost-events -F period,ip,sym,dso";
const UNKNOWN: &str = "[unknown]";

#[derive(PartialEq, Eq, Hash)]
struct Frame<'a> {
    /// An offset in `file`.
    position: usize,
    symbol: &'a str,
    file: &'a str,
}

struct Sample<'a> {
    period: f64,
    /// The function that ran, and then its callers. It is never empty.
    frames: Vec<Frame<'a>>,
}

/// How the samples were taken, and are to be read. The fields are those of [`super::ProfileSpec`].
#[derive(Clone, Copy)]
pub struct Reading {
    pub unwinds: bool,
    pub names_inlined: bool,
}

/// Adds the samples that fell in a file that `is_kept`.
pub fn read(script: &str, reading: Reading, is_kept: impl Fn(&Path) -> bool, stacks: &mut Stacks) {
    let (samples, lost) = parse(script);
    // Those that perf had no room for are taken to be like the others.
    let share = 1.0 + lost / samples.len().max(1) as f64;
    let frames = || samples.iter().flat_map(|sample| &sample.frames);
    let go = BTreeSet::from_iter(frames().filter(|it| is_go_runtime(it.symbol)).map(|it| it.file));
    let go: HashMap<_, _> =
        go.into_iter().map(|file| (file, Code::read(file, reading.names_inlined))).collect();
    let mut called: HashMap<_, BTreeSet<usize>> = HashMap::new();
    for pair in samples.iter().flat_map(|sample| sample.frames.windows(2)) {
        if pair[0].file == pair[1].file && go.contains_key(pair[0].file) {
            called.entry((pair[1].file, pair[1].position)).or_default().insert(pair[0].position);
        }
    }
    // Most samples repeat another's frames, and each distinct one is worked out once.
    let mut periods: HashMap<&[Frame], f64> = HashMap::new();
    for sample in samples.iter().filter(|it| is_kept(it.frames[0].file.as_ref())) {
        *periods.entry(&sample.frames).or_default() += sample.period;
    }
    let mut inlined = HashMap::new();
    for (frames, period) in periods {
        let leaf = &frames[0];
        // An address that lies in no file shows that the chain has gone astray.
        let frames = &frames[..=frames[1..].iter().take_while(|it| it.file != UNKNOWN).count()];
        let passed_over = match (go.get(leaf.file), frames.get(1)) {
            (Some(Some(code)), Some(site)) if site.file == leaf.file => {
                code.between(leaf.position, site.position, &called[&(site.file, site.position)])
            }
            (Some(_), _) => None,
            (None, _) => Some(Vec::new()),
        };
        let outermost = frames.last().filter(|_| frames.len() > 1);
        let is_whole = match outermost {
            Some(last) if go.contains_key(last.file) => is_go_runtime(last.symbol),
            Some(last) if reading.unwinds && starts_thread(last) => true,
            _ => frames.iter().any(|it| ["main", "start_thread"].contains(&it.symbol)),
        };
        let mut chain = Vec::new();
        for (depth, Frame { position, symbol, file }) in frames.iter().enumerate() {
            if let Some(Some(code)) = go.get(file) {
                // A return address lies just after the call.
                let at = position.saturating_sub(depth.min(1));
                let names = inlined.entry((file, at)).or_insert_with(|| code.inlined_at(at));
                chain.extend(names.iter().map(|name| (*name, *file)));
            }
            chain.push((symbol, file));
            if depth == 0 {
                chain.extend(passed_over.iter().flatten().map(|name| (*name, *file)));
            }
        }
        chain.iter().filter(|it| it.0 != UNKNOWN).for_each(|it| stacks.locate(it.0, it.1));
        let name = |(symbol, file): (&str, &str)| match symbol {
            UNKNOWN => unnamed(file),
            _ => symbol.to_owned(),
        };
        stacks.add(chain.into_iter().map(name), is_whole && passed_over.is_some(), period * share);
    }
}

/// Whether nothing calls this frame. In a C library without symbols, `clone` has no name.
fn starts_thread(frame: &Frame) -> bool {
    let file = frame.file.rsplit('/').next().unwrap_or_default();
    match frame.symbol.trim_start_matches('_') {
        UNKNOWN => file.starts_with("libc.") || file.starts_with("ld-"),
        symbol => ["start", "dl_start_user", "clone", "clone3", "thread_start"].contains(&symbol),
    }
}

/// The samples, and how many more were lost.
fn parse(script: &str) -> (Vec<Sample<'_>>, f64) {
    let (mut samples, mut lost) = (Vec::new(), 0.0);
    for line in script.lines().map(str::trim) {
        if let Ok(period) = line.parse() {
            samples.push(Sample { period, frames: Vec::new() });
        } else if let Some(count) = line.strip_prefix("PERF_RECORD_LOST lost ") {
            lost += count.parse().unwrap_or(0.0);
        } else if let Some(sample) = samples.last_mut() {
            sample.frames.extend(frame(line));
        }
    }
    samples.retain(|sample| !sample.frames.is_empty());
    (samples, lost)
}

fn frame(line: &str) -> Option<Frame<'_>> {
    let (position, rest) = line.split_once(' ')?;
    let (symbol, file) = rest.strip_suffix(')')?.split_once(" (")?;
    Some(Frame { position: usize::from_str_radix(position, 16).ok()?, symbol, file })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each sample is its frames, between commas.
    fn folded(unwinds: bool, start: &str, samples: &[&str]) -> String {
        let sample =
            |frames: &&str| format!("  250 \n\t 1a {}\n\n", frames.replace(", ", "\n\t 2b "));
        let script = start.to_owned() + &String::from_iter(samples.iter().map(sample));
        let mut stacks = Stacks::default();
        read(
            &script,
            Reading { unwinds, names_inlined: true },
            |file| !file.ends_with("runner"),
            &mut stacks,
        );
        stacks.folded().replace('\t', " ")
    }

    #[test]
    fn samples_go_to_the_function_that_ran() {
        let samples = [
            "f (/a (1)/app), main (/app), [unknown] ([unknown]), g (/app)",
            "f (/app), main (/app)",
            "[unknown] (/lib/libz.so.1)",
            "own (/bin/runner)",
        ];
        let expected = "250 [no symbol in libz.so.1] [callers missing]\n500 f main\n";
        assert_eq!(folded(false, "", &samples), expected);
    }

    #[test]
    fn an_unwound_chain_is_whole_only_if_it_reaches_the_start_of_its_thread() {
        let samples = [
            "a (/app), [unknown] (/libc.so.6), _start (/app)",
            "b (/app), [unknown] (/libc.so.6)",
            "c (/app), big (/app), [unknown] ([unknown])",
            "d (/app), qsort (/libc.so.6)",
            "e (/app), main (/app), [unknown] ([unknown])",
        ];
        let expected = "250 a [no symbol in libc.so.6] _start\n250 b [no symbol in libc.so.6]\n\
                        250 c big [callers missing]\n250 d qsort [callers missing]\n250 e main\n";
        assert_eq!(folded(true, "", &samples), expected);
    }

    #[test]
    fn go_s_chains_are_not_trusted_where_its_code_cannot_be_read() {
        let sample = "main.f (/absent), runtime.goexit (/absent)";
        assert_eq!(folded(false, "", &[sample]), "250 main.f runtime.goexit [callers missing]\n");
    }

    #[test]
    fn lost_samples_are_shared_out() {
        assert_eq!(folded(false, "PERF_RECORD_LOST lost 3\n", &["main (/app)"]), "1000 main\n");
    }
}

//! Keeping the environment from changing what the arms do.

use std::collections::BTreeMap;
use std::ffi::OsString;

use oneknob_format::cohort::WORK;
use oneknob_format::records::{Caution, Command, Invocation, Text, WarningKind};

use crate::exec::study::Study;
use crate::sys::launcher::Process;

/// Variables that are ignored where another is set. A final `_` stands for any ending.
const OUTRANKED_BY: [(&str, &str); 8] = [
    ("LANG", "LC_"),
    ("LC_", "LC_ALL"),
    ("RUSTFLAGS", "CARGO_ENCODED_RUSTFLAGS"),
    ("CARGO_BUILD_RUSTFLAGS", "RUSTFLAGS"),
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS"),
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
    ("JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS"),
    ("JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"),
];

/// One of the `given` variables that makes programs ignore `name`.
pub fn outranking<'a>(name: &str, given: &[&'a str]) -> Option<&'a str> {
    let is = |name: &str, form: &str| name == form || form.ends_with('_') && name.starts_with(form);
    let mut above = OUTRANKED_BY.iter().filter(|(lower, _)| is(name, lower));
    above.find_map(|(_, upper)| given.iter().copied().find(|other| is(other, upper)))
}

/// The variables that a command sets in vain, since one that it gets from the caller outranks them.
pub fn outranked(own: &BTreeMap<String, Option<Text>>, process: &Process) -> Vec<Caution> {
    let set = process.env.iter().filter(|(_, value)| !value.is_empty());
    let given: Vec<&str> =
        set.filter_map(|(name, _)| name.to_str()).filter(|name| !own.contains_key(*name)).collect();
    let caution = |name: &str| {
        let other = outranking(name, &given)?;
        let message = format!(
            "sets {name}, but {other} from the caller's environment overrides that; unset it with \
             `{other} = []` in [env]"
        );
        Some(Caution::new(WarningKind::Environment, message))
    };
    own.keys().map(String::as_str).filter_map(caution).collect()
}

/// Gives Python a place for its bytecode outside the frozen directories. Without one it would
/// compile, in every timed run, the modules of whichever arm did not come with theirs.
pub fn for_caches(study: &Study) -> Vec<(OsString, OsString)> {
    const NAMES: [&str; 2] = ["PYTHONPYCACHEPREFIX", "PYTHONDONTWRITEBYTECODE"];
    let plan = &study.plan;
    let mut results = plan.tasks.iter().filter_map(|task| study.ledger.task(&task.id));
    let holds_python = results.any(|done| done.files.iter().any(|file| file.path.ends_with(".py")));
    let decides = |command: &Command| {
        // A prefix hides the bytecode of installed modules, and `-B` would write none in its place.
        let writes_none = match &command.run {
            Invocation::Argv(words) => says_dash_b(words.iter().map(Text::to_string)),
            Invocation::Shell { script, values, .. } => says_dash_b(
                script
                    .split_whitespace()
                    .map(str::to_owned)
                    .chain(values.iter().map(Text::to_string)),
            ),
        };
        writes_none || NAMES.iter().any(|name| command.env.contains_key(*name))
    };
    let is_passed = plan.pass_env.iter().any(|name| NAMES.contains(&name.as_str()));
    if !holds_python || is_passed || plan.commands().any(decides) {
        return Vec::new();
    }
    let prefix = study.cohort.path(WORK).join("bytecode");
    vec![(NAMES[0].into(), prefix.into()), (NAMES[1].into(), OsString::new())]
}

/// Whether `-B` follows an interpreter of Python. To `cmake` and `make` it means something else.
fn says_dash_b(words: impl Iterator<Item = String>) -> bool {
    words.skip_while(|word| !word.contains("python")).any(|word| word == "-B")
}

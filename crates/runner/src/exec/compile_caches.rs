//! Keeping compilers' own caches from handing one arm the code of another.
//!
//! Their keys have holes: Inductor knows a custom operator by its name, Numba looks only at the file
//! that defines a function, and Go does not see a header outside a package's directory. So each arm
//! gets empty caches for its visits, and so does each step.

use std::ffi::OsString;
use std::path::Path;

use oneknob_format::records::{Setup, Subject};

use super::study::Study;

/// The variables that say where such a cache lies, each with a name for its directory.
const CACHES: [(&str, &str); 9] = [
    ("CUDA_CACHE_PATH", "cuda"),
    ("CUPY_CACHE_DIR", "cupy"),
    ("GOCACHE", "go"),
    ("NUMBA_CACHE_DIR", "numba"),
    ("TORCHINDUCTOR_CACHE_DIR", "inductor"),
    ("TORCH_EXTENSIONS_DIR", "torch"),
    ("TRITON_CACHE_DIR", "triton"),
    ("WARP_CACHE_PATH", "warp"),
    (JAX, "jax"),
];

/// JAX keeps nothing unless this is set, so it is moved only if the caller has set it.
const JAX: &str = "JAX_COMPILATION_CACHE_DIR";

/// The variables that put every such cache under `dir`.
pub fn under(dir: &Path) -> Vec<(OsString, OsString)> {
    let used = CACHES.iter().filter(|(name, _)| *name != JAX || std::env::var_os(JAX).is_some());
    used.map(|(name, own)| (name.into(), dir.join(own).into())).collect()
}

/// The variables for an arm's visits, less those that the manifest sets. They outrank the caller's.
pub fn of_arm(study: &Study, setup: &Setup) -> Vec<(OsString, OsString)> {
    let own = match &setup.subject {
        Subject::Program(program) => &program.command.env,
        Subject::Entry(entry) => &entry.env,
        Subject::Function(function) => &function.env,
    };
    let index = study.plan.arms.iter().position(|arm| *arm.name == *setup.arm).unwrap_or_default();
    // Of one length in all arms, since the size of the environment shifts the stack.
    let mut variables = under(&study.work.join(format!("compiled/{index:06}")));
    variables.retain(|(name, _)| name.to_str().is_some_and(|name| !own.contains_key(name)));
    variables
}

//! The code that runs in a user's Python interpreter. It is built in, and written out where it is needed.

macro_rules! shipped {
    ($($path:literal),*) => { [$(($path, include_str!($path))),*] };
}

/// The worker that times functions, by path. pytest borrows the part of it that waits for a GPU.
pub const WORKER: [(&str, &str); 13] = shipped![
    "start.py",
    "oneknob_worker/__init__.py",
    "oneknob_worker/arrays.py",
    "oneknob_worker/cuda.py",
    "oneknob_worker/driver.py",
    "oneknob_worker/frameworks.py",
    "oneknob_worker/hold.ptx",
    "oneknob_worker/lazy.py",
    "oneknob_worker/pace.py",
    "oneknob_worker/queues.py",
    "oneknob_worker/serve.py",
    "oneknob_worker/task.py",
    "oneknob_worker/values.py"
];

/// Prints the versions of the installed packages that bear on a GPU.
pub const VERSIONS: &str = include_str!("versions.py");

//! How large a study may be. `docs/limits.md` states the same figures.

pub const MANIFEST_BYTES: usize = 16 << 20;
/// Tables and lists inside each other.
pub const NESTING: usize = 32;
/// Bytes in the name of a knob, source, step or tool.
pub const NAME: usize = 100;
pub const ARMS: usize = 1_000;
/// `order = "all"` has n! rounds in a cycle.
pub const ARMS_IN_ALL_ORDERS: usize = 7;
pub const CASES: usize = 200_000;
pub const REPLICAS: u32 = 1_000;
/// Arms times cases times replicas.
pub const SETUPS: usize = 500_000;
pub const TASKS: usize = 500_000;
/// All of a plan's text once its placeholders are filled in.
pub const PLAN_BYTES: usize = 256 << 20;
pub const ROUNDS: u32 = 1_000_000;
pub const SAMPLES: u32 = 1_000_000;
/// Arms times cases times declared rounds.
pub const VISITS: usize = 20_000_000;
/// One more than the highest number of a CPU.
pub const CPUS: u32 = 1024;
/// The arguments of a native entry.
pub const ARGS: usize = 16;
/// What a command may write to one stream or output file, unless `max_output` says otherwise.
pub const OUTPUT_BYTES: u64 = 1 << 30;

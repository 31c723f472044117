//! The operating system: processes, signals, locks and the host. Apart from the native worker, all
//! `unsafe` and all Linux-only calls live here.

pub mod cpus;
pub mod disk;
pub mod gpu;
pub mod host;
pub mod launcher;
pub mod loader;
pub mod lock;
pub mod memory;
pub mod perf;
pub mod relay;
pub mod replace;
pub mod signals;
pub mod stoppable;
pub mod tracer;
pub mod usage;
pub mod watch;

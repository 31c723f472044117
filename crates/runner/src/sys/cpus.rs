//! The CPUs that a cluster has granted.

use oneknob_format::error::Error;

/// Says so if a Slurm job wants CPUs that are not its own. Without cgroups Slurm only sets the job's
/// affinity, which pinning would override to run on those of someone else's job.
#[cfg(target_os = "linux")]
pub fn beyond_allocation(wanted: impl IntoIterator<Item = u32>) -> Option<Error> {
    use rustix::thread::{CpuSet, sched_getaffinity};
    std::env::var_os("SLURM_JOB_ID")?;
    let granted = sched_getaffinity(None).ok()?;
    let granted: Vec<u32> =
        (0..CpuSet::MAX_CPU).filter(|cpu| granted.is_set(*cpu)).map(|cpu| cpu as u32).collect();
    let cpu = wanted.into_iter().find(|cpu| !granted.contains(cpu))?;
    let granted: Vec<String> = granted.iter().map(u32::to_string).collect();
    Some(oneknob_format::error::error!(
        "its `cpus` name CPU {cpu}, and this Slurm job was granted {}", granted.join(",");
        help: "`cpus` are the node's own numbers; ask for the whole node, or leave `cpus` out"
    ))
}

#[cfg(not(target_os = "linux"))]
pub fn beyond_allocation(_: impl IntoIterator<Item = u32>) -> Option<Error> {
    None
}

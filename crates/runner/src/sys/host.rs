//! What machine this is.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use oneknob_format::records::{Digest, Host};

pub fn describe() -> Host {
    let names = rustix::system::uname();
    let text = |name: &std::ffi::CStr| name.to_string_lossy().into_owned();
    let cpuinfo = setting("/proc/cpuinfo").unwrap_or_default();
    let field = |name: &str| {
        let mut fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().to_owned())
    };
    let sysctl = |name| cfg!(target_os = "macos").then(|| ask("sysctl", &["-n", name])).flatten();
    // An Arm CPU may have several kinds of core, and each is listed.
    let arm = || {
        let parts =
            cpuinfo.lines().filter_map(|line| line.strip_prefix("CPU part")?.split(':').nth(1));
        let parts = Vec::from_iter(parts.map(str::trim).collect::<BTreeSet<_>>());
        Some(format!("implementer {} part {}", field("CPU implementer")?, parts.join(" and ")))
    };
    // Only x86 has a flag for it. Elsewhere the firmware's name for the machine tells.
    let firmware_is_virtual = || {
        let name = setting("/sys/class/dmi/id/product_name").unwrap_or_default();
        let board = setting("/proc/device-tree/compatible").unwrap_or_default();
        ["Virtual", "KVM", "QEMU"].iter().any(|it| name.contains(it))
            || board.contains("dummy-virt")
    };
    let features = field("flags").or_else(|| field("Features")).or_else(|| sysctl("hw.optional"));
    // A laptop's name changes with its network, so the name serves only where there is no id.
    let identity = setting("/etc/machine-id").or_else(|| sysctl("kern.uuid"));
    Host {
        id: Digest::of(format!(
            "oneknob host\0{}",
            identity.unwrap_or_else(|| text(names.nodename()))
        )),
        os: text(names.sysname()),
        kernel: text(names.release()),
        arch: text(names.machine()),
        cpu: (field("model name").or_else(arm).or_else(|| sysctl("machdep.cpu.brand_string")))
            .unwrap_or_else(|| "unknown".to_owned()),
        features: features.map(|list| {
            Digest::of(Vec::from_iter(BTreeSet::from_iter(list.split_whitespace())).join(" "))
        }),
        cpus: configured(libc::_SC_NPROCESSORS_ONLN) as u32,
        memory_bytes: configured(libc::_SC_PHYS_PAGES) * page_bytes(),
        virtualized: field("flags").map_or_else(firmware_is_virtual, |flags| {
            flags.split(' ').any(|flag| flag == "hypervisor")
        }) || sysctl("kern.hv_vmm_present").is_some_and(|present| present == "1"),
        governor: setting("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"),
        gpus: super::gpu::all().to_vec(),
    }
}

/// The contents of one of the kernel's files, if it is there and holds something.
pub fn setting(path: &str) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}

/// What one of the system's own programs prints.
pub(super) fn ask(program: &str, args: &[&str]) -> Option<String> {
    let output = Command::new(program).args(args).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// The step of the clock behind `wall`, in nanoseconds.
pub fn clock_step_ns() -> u64 {
    // The one that `Instant` reads. The monotonic clock of macOS has coarser steps.
    #[cfg(target_os = "macos")]
    const CLOCK: libc::clockid_t = libc::CLOCK_UPTIME_RAW;
    #[cfg(not(target_os = "macos"))]
    const CLOCK: libc::clockid_t = libc::CLOCK_MONOTONIC;
    // SAFETY: timespec is plain data, and the pointer is to a local.
    let step = unsafe {
        let mut step: libc::timespec = std::mem::zeroed();
        libc::clock_getres(CLOCK, &mut step);
        step
    };
    (step.tv_nsec as u64).max(counter_step_ns())
}

/// Linux claims steps of 1 ns, though the counter behind them may tick at only 24 MHz.
#[cfg(target_arch = "aarch64")]
fn counter_step_ns() -> u64 {
    let hertz: u64;
    // SAFETY: Linux and macOS let any process read this register.
    unsafe { std::arch::asm!("mrs {}, cntfrq_el0", out(reg) hertz, options(nomem, nostack)) };
    if hertz == 0 { 1 } else { 1_000_000_000u64.div_ceil(hertz) }
}

#[cfg(not(target_arch = "aarch64"))]
fn counter_step_ns() -> u64 {
    1
}

pub fn page_bytes() -> u64 {
    configured(libc::_SC_PAGESIZE)
}

pub(super) fn configured(name: i32) -> u64 {
    // SAFETY: sysconf takes any name.
    unsafe { libc::sysconf(name) }.max(0) as u64
}

//! Running totals of what the host has been doing. No process but our own is looked at.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use oneknob_format::records::HostUse;

static LAUNCHED_NS: AtomicU64 = AtomicU64::new(0);

/// Adds the CPU time of a launcher and its commands to what counts as oneknob's own.
pub(super) fn count_as_ours(cpu_ns: u64) {
    LAUNCHED_NS.fetch_add(cpu_ns, Ordering::Relaxed);
}

pub(super) fn cpu_ns(who: i32) -> u64 {
    // SAFETY: rusage is plain data, and the pointer is to a local.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(who, &mut usage);
        usage
    };
    nanoseconds(usage.ru_utime) + nanoseconds(usage.ru_stime)
}

pub(super) fn nanoseconds(time: libc::timeval) -> u64 {
    time.tv_sec as u64 * 1_000_000_000 + time.tv_usec as u64 * 1000
}

pub struct Totals {
    pub at: Instant,
    cpu: Option<CpuTimes>,
    own_ns: u64,
    swap_pages: u64,
    throttle_events: u64,
    on_battery: bool,
}

#[derive(Debug, PartialEq)]
struct CpuTimes {
    cpus: u64,
    idle_ns: u64,
    steal_ns: u64,
}

impl Totals {
    pub fn now() -> Totals {
        let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
        let ticks_a_second = super::host::configured(libc::_SC_CLK_TCK).max(1);
        let throttled =
            |path| sum(&fs::read_to_string(path).unwrap_or_default(), &["", "nr_throttled"]);
        Totals {
            at: Instant::now(),
            cpu: cpu_times(&read("/proc/stat"), 1_000_000_000 / ticks_a_second),
            own_ns: cpu_ns(libc::RUSAGE_SELF) + LAUNCHED_NS.load(Ordering::Relaxed),
            swap_pages: sum(&read("/proc/vmstat"), &["pswpin", "pswpout"]),
            throttle_events: THROTTLE_COUNTS.iter().map(throttled).sum(),
            on_battery: on_battery(),
        }
    }

    /// What happened between `earlier` and these totals.
    pub fn since(&self, earlier: &Totals, case: &str) -> HostUse {
        let mut used = HostUse {
            case: case.to_owned(),
            swap_pages: self.swap_pages.saturating_sub(earlier.swap_pages),
            throttle_events: self.throttle_events.saturating_sub(earlier.throttle_events),
            on_battery: self.on_battery || earlier.on_battery,
            ..HostUse::default()
        };
        if let (Some(now), Some(then)) = (&self.cpu, &earlier.cpu) {
            used.cpu_ns = (self.at - earlier.at).as_nanos() as u64 * now.cpus;
            used.steal_ns = now.steal_ns.saturating_sub(then.steal_ns);
            // Idle time is measured, whereas busy time is only sampled at each tick.
            let idle_ns = now.idle_ns.saturating_sub(then.idle_ns);
            let explained = idle_ns + used.steal_ns + self.own_ns.saturating_sub(earlier.own_ns);
            used.other_cpu_ns = used.cpu_ns as i64 - explained as i64;
        }
        used
    }
}

fn cpu_times(stat: &str, tick_ns: u64) -> Option<CpuTimes> {
    let all = stat.lines().next()?.strip_prefix("cpu ")?;
    let ticks: Vec<u64> = all.split_whitespace().filter_map(|field| field.parse().ok()).collect();
    let [_user, _nice, _system, idle, io_wait, _irq, _soft_irq, steal] = *ticks.first_chunk()?;
    let cpus = stat.lines().skip(1).take_while(|line| line.starts_with("cpu")).count() as u64;
    // Some sandboxes show the file with nothing but zeros in it.
    (idle > 0).then(|| CpuTimes {
        cpus,
        idle_ns: (idle + io_wait) * tick_ns,
        steal_ns: steal * tick_ns,
    })
}

/// Adds up the lines `NAME NUMBER` with one of these names. A bare number has the empty name.
fn sum(text: &str, names: &[&str]) -> u64 {
    let fields = text.lines().map(|line| line.split_once(' ').unwrap_or(("", line)));
    fields.filter(|(name, _)| names.contains(name)).filter_map(|(_, n)| n.parse::<u64>().ok()).sum()
}

/// The files that count throttling: by heat on each core, and by the quotas of our control groups.
static THROTTLE_COUNTS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let cores = fs::read_dir("/sys/devices/system/cpu").into_iter().flatten().flatten();
    let thermal = cores.flat_map(|core| {
        ["core", "package"]
            .map(|part| core.path().join(format!("thermal_throttle/{part}_throttle_count")))
    });
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    // One hierarchy can be reached by several names.
    let found = thermal.chain(quota_counts(&groups)).filter_map(|path| path.canonicalize().ok());
    found.collect::<BTreeSet<_>>().into_iter().collect()
});

/// Where `cpu.stat` may lie for each line of `/proc/self/cgroup`. A group counts only what its own
/// quota does, and a container of cgroup v1 sees its group at the top of the hierarchy.
fn quota_counts(groups: &str) -> impl Iterator<Item = PathBuf> {
    groups_around(groups, "cpu").map(|group| group.join("cpu.stat"))
}

/// The directories of this process's groups and of those around them, for one controller.
pub(super) fn groups_around<'a>(
    groups: &'a str,
    controller: &'a str,
) -> impl Iterator<Item = PathBuf> {
    let lines = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    lines.flat_map(move |(controllers, group)| {
        let hierarchies = match controllers {
            "" => vec![""],
            _ if controllers.split(',').any(|name| name == controller) => {
                vec![controllers, controller]
            }
            _ => Vec::new(),
        };
        hierarchies.into_iter().flat_map(|hierarchy| {
            let top = Path::new("/sys/fs/cgroup").join(hierarchy);
            let around = Path::new(group.trim_start_matches('/')).ancestors();
            around.map(move |group| top.join(group))
        })
    })
}

fn on_battery() -> bool {
    if cfg!(target_os = "macos") {
        let power = super::host::ask("pmset", &["-g", "batt"]);
        return power.is_some_and(|power| power.contains("'Battery Power'"));
    }
    let mut supplies = fs::read_dir("/sys/class/power_supply").into_iter().flatten().flatten();
    supplies.any(|supply| {
        let read = |name| fs::read_to_string(supply.path().join(name)).unwrap_or_default();
        // A wireless mouse has a battery too, with the scope of a device.
        read("status").trim() == "Discharging" && read("scope").trim() != "Device"
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_is_looked_for_in_every_group_around_ours() {
        let looked = |groups| {
            let dirs = quota_counts(groups).map(|file| file.display().to_string());
            dirs.map(|file| file.replace("/sys/fs/cgroup", "")).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(looked("0::/a/b\n"), "/a/b/cpu.stat /a/cpu.stat /cpu.stat");
        assert_eq!(
            looked("4:cpuset:/docker\n3:cpuacct,cpu:/docker\n"),
            "/cpuacct,cpu/docker/cpu.stat /cpuacct,cpu/cpu.stat /cpu/docker/cpu.stat /cpu/cpu.stat"
        );
    }

    #[test]
    fn what_is_neither_idle_nor_stolen_nor_ours_is_others() {
        let start = Instant::now();
        let totals = |seconds, stat: &str, own_ns, swap: &str| Totals {
            at: start + std::time::Duration::from_secs(seconds),
            cpu: cpu_times(&format!("cpu  {stat}\ncpu0 1\ncpu1 1\nintr 5\n"), 10_000_000),
            own_ns,
            swap_pages: sum(swap, &["pswpin", "pswpout"]),
            throttle_events: 0,
            on_battery: false,
        };
        let before = totals(0, "9 0 9 1000 10 0 0 5 0 0", 0, "pswpin 1\npgfault 9\npswpout 2");
        let after = totals(1, "9 0 9 1060 20 0 0 10 0 0", 900_000_000, "pswpin 4\npswpout 3");
        let used = after.since(&before, "c");
        assert_eq!(
            (used.cpu_ns, used.steal_ns, used.other_cpu_ns, used.swap_pages),
            (2_000_000_000, 50_000_000, 350_000_000, 4)
        );
    }
}

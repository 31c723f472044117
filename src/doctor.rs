//! What about a host would disturb timing.

use oneknob_format::records::{Host, HostLimits, HostUse};
use oneknob_format::text::count;

pub struct Finding {
    pub seen: String,
    /// Absent where all is well.
    pub remedy: Option<&'static str>,
}

const CPU: &str = "/sys/devices/system/cpu";

/// Judges what the host did while it was watched, by the default limits of a qualified run, and
/// then its settings. `setting` reads one of the kernel's files.
pub fn examine(
    host: &Host,
    used: &HostUse,
    setting: &dyn Fn(&str) -> Option<String>,
) -> Vec<Finding> {
    let (limits, mut findings) = (HostLimits::default(), Vec::new());
    let mut note = |seen: String, is_fine: bool, remedy| {
        findings.push(Finding { seen, remedy: (!is_fine).then_some(remedy) })
    };
    let share = |ns: f64| (ns / used.cpu_ns as f64).clamp(0.0, 1.0);
    if used.cpu_ns == 0 {
        let seen = "the host does not tell what other processes use, so no run stays qualified";
        note(seen.into(), false, "make qualified runs on Linux, with /proc mounted");
    } else {
        let (others, steal) = (share(used.other_cpu_ns as f64), share(used.steal_ns as f64));
        note(
            format!("other processes use {:.0}% of all CPU time", 100.0 * others),
            others <= limits.max_other_cpu,
            "let builds, indexers and browsers finish, or close them; `top` names them",
        );
        if host.virtualized {
            note(
                format!(
                    "this is a virtual machine, whose hypervisor withholds {:.0}% of all CPU time",
                    100.0 * steal
                ),
                steal <= limits.max_steal,
                "use an instance with dedicated CPUs, or a machine of your own",
            );
        }
        note(
            format!("{} swapped in or out", count(used.swap_pages, "page")),
            used.swap_pages <= limits.max_swap_pages,
            "free some memory, or run `sudo swapoff -a`",
        );
        note(
            format!("the CPU was throttled {}", count(used.throttle_events, "time")),
            used.throttle_events <= limits.max_throttle_events,
            "let the machine cool down, or lift the container's CPU quota",
        );
    }
    let power = if used.on_battery { "runs on its battery" } else { "does not run on a battery" };
    note(format!("the host {power}"), !used.on_battery, "plug it in");
    if let Some(governor) = &host.governor {
        note(
            format!("the frequency governor is `{governor}`"),
            governor == "performance",
            "run `sudo cpupower frequency-set --governor performance`",
        );
    }
    let switches = [
        (
            "turbo boost",
            "intel_pstate/no_turbo",
            "0",
            "write 1 to /sys/devices/system/cpu/intel_pstate/no_turbo, so that heat does not change the speed",
        ),
        (
            "turbo boost",
            "cpufreq/boost",
            "1",
            "write 0 to /sys/devices/system/cpu/cpufreq/boost, so that heat does not change the speed",
        ),
        (
            "sharing of cores between threads (SMT)",
            "smt/active",
            "1",
            "write off to /sys/devices/system/cpu/smt/control, or pin with `cpus` and keep the sibling idle",
        ),
    ];
    for (what, file, when_on, remedy) in switches {
        if let Some(is_on) = setting(&format!("{CPU}/{file}")).map(|value| value == when_on) {
            note(format!("{what} is {}", if is_on { "on" } else { "off" }), !is_on, remedy);
        }
    }
    if let Some(slow) = efficiency_cores(host, setting) {
        let seen =
            format!("CPUs {slow} are efficiency cores, and a command may land on either kind");
        note(seen, false, "keep to one kind with `cpus` in [measure]");
    }
    if let Some(source) =
        setting("/sys/devices/system/clocksource/clocksource0/current_clocksource")
    {
        note(
            format!("the clock's source is `{source}`"),
            !["hpet", "acpi_pm", "jiffies"].contains(&source.as_str()),
            "it is slow to read or coarse; boot with `clocksource=tsc`",
        );
    }
    findings
}

/// Intel's have counters of their own. On Arm they are those with far less than the top capacity.
fn efficiency_cores(host: &Host, setting: &dyn Fn(&str) -> Option<String>) -> Option<String> {
    setting("/sys/devices/cpu_atom/cpus").or_else(|| {
        let capacity =
            |cpu| Some((cpu, setting(&format!("{CPU}/cpu{cpu}/cpu_capacity"))?.parse().ok()?));
        let capacities: Vec<(u32, u32)> = (0..host.cpus).filter_map(capacity).collect();
        let top = capacities.iter().map(|(_, capacity)| *capacity).max()?;
        let slow = capacities.iter().filter(|(_, capacity)| *capacity < top / 10 * 9);
        let slow: Vec<String> = slow.map(|(cpu, _)| cpu.to_string()).collect();
        (!slow.is_empty()).then(|| slow.join(","))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn troubles(governor: &str, used: HostUse, files: &[(&str, &str)]) -> Vec<String> {
        let governor = Some(governor.to_owned());
        let host =
            Host { governor, virtualized: true, cpus: 4, ..oneknob_runner::sys::host::describe() };
        let setting =
            |path: &str| Some(files.iter().find(|(end, _)| path.ends_with(end))?.1.to_owned());
        let findings = examine(&host, &HostUse { cpu_ns: 1000, ..used }, &setting).into_iter();
        findings.filter(|finding| finding.remedy.is_some()).map(|finding| finding.seen).collect()
    }

    #[test]
    fn only_what_disturbs_gets_a_remedy() {
        let tuned = [("no_turbo", "1"), ("smt/active", "0"), ("current_clocksource", "tsc")];
        assert_eq!(troubles("performance", HostUse::default(), &tuned), [""; 0]);

        let arm =
            [("cpu0/cpu_capacity", "446"), ("cpu1/cpu_capacity", "446"), ("cpu_capacity", "1024")];
        assert!(troubles("performance", HostUse::default(), &arm)[0].starts_with("CPUs 0,1 are"));

        let laptop = [
            ("boost", "1"),
            ("smt/active", "1"),
            ("cpu_atom/cpus", "8-15"),
            ("current_clocksource", "hpet"),
        ];
        let busy = HostUse {
            other_cpu_ns: 400,
            steal_ns: 50,
            swap_pages: 2,
            throttle_events: 1,
            on_battery: true,
            ..HostUse::default()
        };
        let found = troubles("powersave", busy, &laptop);
        let expected = [
            "40%",
            "5%",
            "2 pages",
            "1 time",
            "battery",
            "powersave",
            "boost is on",
            "SMT",
            "8-15",
            "hpet",
        ];
        assert_eq!(found.len(), expected.len());
        assert!(found.iter().zip(expected).all(|(seen, words)| seen.contains(words)), "{found:?}");
    }
}

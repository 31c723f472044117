//! The CPU's own event counters, through Linux's perf events. They count user mode only.

use std::fs::File;
use std::io::{self, Read};

use oneknob_format::error::{Error, error};

/// A perf event: its type in the upper half, and its config in the lower.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event(pub(super) u64);

impl Event {
    /// The event behind a built-in metric.
    pub fn named(metric: &str) -> Option<Event> {
        match metric {
            "cycles" => Some(Event(0)),
            "instructions" => Some(Event(1)),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// This thread and those that it starts later, from now on.
    Own,
    /// The processes that this thread starts, from their `exec` on.
    Children,
}

pub struct Counter(File);

impl Counter {
    #[cfg(target_os = "linux")]
    pub fn open(event: Event, scope: Scope) -> io::Result<Counter> {
        use std::os::fd::FromRawFd;

        use perf_event_open_sys::{bindings, perf_event_open};

        let mut attributes = bindings::perf_event_attr {
            size: size_of::<bindings::perf_event_attr>() as u32,
            type_: (event.0 >> 32) as u32,
            config: event.0 & 0xffff_ffff,
            read_format: u64::from(
                bindings::PERF_FORMAT_TOTAL_TIME_ENABLED | bindings::PERF_FORMAT_TOTAL_TIME_RUNNING,
            ),
            ..Default::default()
        };
        attributes.set_inherit(1);
        attributes.set_exclude_kernel(1);
        attributes.set_exclude_hv(1);
        attributes.set_disabled((scope == Scope::Children).into());
        attributes.set_enable_on_exec((scope == Scope::Children).into());
        // SAFETY: the attributes outlive the call, and the descriptor that it returns is ours alone.
        unsafe {
            match perf_event_open(&mut attributes, 0, -1, -1, bindings::PERF_FLAG_FD_CLOEXEC.into())
            {
                ..0 => Err(io::Error::last_os_error()),
                descriptor => Ok(Counter(File::from_raw_fd(descriptor))),
            }
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub fn open(_: Event, _: Scope) -> io::Result<Counter> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// The count so far, or `None` if the counter had to share the hardware and so missed events.
    pub fn read(&self) -> io::Result<Option<u64>> {
        let mut bytes = [0; 24];
        (&self.0).read_exact(&mut bytes)?;
        let [count, enabled, running] =
            std::array::from_fn(|i| u64::from_ne_bytes(bytes.as_chunks().0[i]));
        Ok((running == enabled).then_some(count))
    }
}

/// Says why a counter did not run all the time. On a CPU with two kinds of core each kind has
/// counters of its own, and an event is counted by one kind only.
pub fn missed(metric: &str) -> Error {
    let units = std::fs::read_dir("/sys/bus/event_source/devices").into_iter().flatten().flatten();
    let cores = units.filter_map(|unit| std::fs::read_to_string(unit.path().join("cpus")).ok());
    let kinds: Vec<String> = cores.map(|cpus| cpus.trim().to_owned()).collect();
    let error = error!("the kernel did not keep `{metric}` counting all the time");
    match kinds.len() {
        0 | 1 => error.help("stop other users of the CPU's counters, such as a profiler"),
        _ => error.help(format!(
            "CPUs {} are of different kinds, and only one kind counts it (on Intel's, the \
             performance cores); keep to that kind with `cpus` in [measure]",
            kinds.join(" and ")
        )),
    }
}

/// Says why this host cannot count `metric`, if it cannot.
pub fn unavailable(metric: &str) -> Option<Error> {
    let error = Counter::open(Event::named(metric)?, Scope::Own).err()?;
    let (cause, remedy) = match error.kind() {
        io::ErrorKind::PermissionDenied => {
            ("perf events are not allowed", "set kernel.perf_event_paranoid to 2 or less")
        }
        io::ErrorKind::Unsupported if !cfg!(target_os = "linux") => {
            ("perf events need Linux", "run the study on Linux")
        }
        _ => (
            "its CPU shows no such counter, as is usual in a virtual machine",
            "use a host that has one",
        ),
    };
    Some(error!(
        "this host cannot count `{metric}`: {cause}";
        help: "{remedy}, or take `{metric}` out of `metrics`"
    ))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    /// Hardware counters are rare in virtual machines; the kernel's count of page faults takes the
    /// same path.
    #[test]
    #[ignore = "needs perf events"]
    fn children_are_counted_from_their_exec_and_we_are_not() {
        let counter = Counter::open(Event(1 << 32 | 2), Scope::Children).unwrap();
        std::hint::black_box(vec![1u8; 8 << 20]);
        assert_eq!(counter.read().unwrap(), Some(0));
        assert!(std::process::Command::new("true").status().unwrap().success());
        assert!(counter.read().unwrap().unwrap() > 10);
    }
}

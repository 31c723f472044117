//! What `nvidia-smi` tells of this host's GPUs. Without it the host has none.

use std::collections::BTreeSet;
use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use oneknob_format::records::{Digest, Gpu, GpuState};
use regex::Regex;

/// A driver in trouble may never answer.
const PATIENCE: Duration = Duration::from_secs(20);

pub fn all() -> &'static [Gpu] {
    static ALL: LazyLock<Vec<Gpu>> = LazyLock::new(|| {
        let rows = query("--query-gpu=uuid,name,driver_version", None).unwrap_or_default();
        // No query has it, but the plain overview does.
        let overview = rows.first().and_then(|_| ask(&[])).unwrap_or_default();
        let cuda = cuda_version(&overview);
        let gpu = |row: &Row| {
            Some(Gpu {
                id: Digest::of(format!("oneknob gpu\0{}", row.get("uuid").unwrap_or_default())),
                name: row.get("name")?.to_owned(),
                driver: row.get("driver_version")?.to_owned(),
                cuda: cuda.clone(),
            })
        };
        rows.iter().filter_map(gpu).collect()
    });
    &ALL
}

/// Drivers from 610 on write "CUDA UMD Version" where older ones write "CUDA Version".
fn cuda_version(overview: &str) -> Option<String> {
    let pattern = Regex::new(r"CUDA (?:[A-Za-z]+ )?Version *: *([0-9][0-9.]*)");
    Some(pattern.expect("a fixed pattern").captures(overview)?[1].to_owned())
}

/// `among` lists GPUs as `CUDA_VISIBLE_DEVICES` does.
pub fn states(among: Option<&str>) -> Vec<GpuState> {
    const FIELDS: &str = "clocks.current.sm,clocks.current.memory,temperature.gpu,power.draw";
    // Older drivers know only the second name.
    let rows = ["clocks_event_reasons.active", "clocks_throttle_reasons.active"]
        .into_iter()
        .find_map(|reasons| query(&format!("--query-gpu={FIELDS},{reasons}"), among));
    rows.unwrap_or_default().iter().map(state).collect()
}

/// The processes that compute on these GPUs, by their ids on the host.
pub fn users(among: Option<&str>) -> BTreeSet<i32> {
    let rows = query("--query-compute-apps=pid", among).unwrap_or_default();
    rows.iter().filter_map(|row| row.get("pid")?.parse().ok()).collect()
}

fn state(row: &Row) -> GpuState {
    let number = |name| {
        let number = row.get(name)?.split(' ').next()?.parse::<f64>().ok();
        number.filter(|number| number.is_finite())
    };
    let mask = row.get("clocks_event_reasons.active").or(row.get("clocks_throttle_reasons.active"));
    GpuState {
        sm_mhz: number("clocks.current.sm"),
        memory_mhz: number("clocks.current.memory"),
        celsius: number("temperature.gpu"),
        watts: number("power.draw"),
        reasons: mask.and_then(|mask| u64::from_str_radix(mask.strip_prefix("0x")?, 16).ok()),
    }
}

/// The fields of one line, each with its heading.
struct Row(Vec<(String, String)>);

impl Row {
    /// A heading may go on with a unit.
    fn get(&self, name: &str) -> Option<&str> {
        let field = self.0.iter().find(|(heading, _)| heading.split(' ').next() == Some(name));
        field.map(|(_, value)| value.as_str())
    }
}

fn rows(table: &str) -> Vec<Row> {
    let mut lines = table.lines().filter(|line| !line.trim().is_empty());
    let fields = |line: &str| Vec::from_iter(line.split(',').map(|it| it.trim().to_owned()));
    let headings = lines.next().map(fields).unwrap_or_default();
    lines.map(|line| Row(headings.iter().cloned().zip(fields(line)).collect())).collect()
}

fn query(what: &str, among: Option<&str>) -> Option<Vec<Row>> {
    // A part of a GPU, as MIG makes, has an id that this option does not take.
    let picked = among.and_then(|ids| ask(&[what, "--format=csv", &format!("--id={ids}")]));
    Some(rows(&picked.or_else(|| ask(&[what, "--format=csv"]))?))
}

fn ask(args: &[&str]) -> Option<String> {
    let mut command = Command::new("nvidia-smi");
    command.args(args).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().ok()?;
    let (mut stdout, (sender, receiver)) = (child.stdout.take()?, mpsc::channel());
    std::thread::spawn(move || {
        let mut text = String::new();
        sender.send(stdout.read_to_string(&mut text).map(|_| text))
    });
    let Ok(Ok(text)) = receiver.recv_timeout(PATIENCE) else {
        let _ = child.kill();
        return None;
    };
    child.wait().ok()?.success().then_some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_of_cuda_is_found_under_either_name() {
        for (line, expected) in [
            ("| Driver Version: 550.54.15   CUDA Version: 12.4   |", Some("12.4")),
            ("| KMD Version: 610.43.02   CUDA UMD Version: 13.3|", Some("13.3")),
            ("| Driver Version: 550.54.15   CUDA Version: N/A    |", None),
        ] {
            assert_eq!(cuda_version(line).as_deref(), expected, "{line}");
        }
    }

    #[test]
    fn an_h200_under_large_products_is_held_down_by_its_power_cap() {
        let states = Vec::from_iter(
            rows(include_str!("../../../../tests/data/gpu/clocks.csv")).iter().map(state),
        );
        let first = GpuState {
            sm_mhz: Some(1980.0),
            memory_mhz: Some(3201.0),
            celsius: Some(41.0),
            watts: Some(90.56),
            reasons: Some(0),
        };
        assert_eq!((states.len(), &states[0]), (266, &first));
        assert_eq!(
            Vec::from_iter(states.iter().flat_map(GpuState::throttled_by)),
            ["its power cap"; 83]
        );
    }

    #[test]
    fn an_idle_gpu_is_not_throttled_and_what_it_does_not_tell_is_absent() {
        let table = "power.draw [W], clocks_throttle_reasons.active\n[N/A], 0x0000000000000003\n";
        let state = state(&rows(table)[0]);
        assert_eq!((state.watts, state.reasons, state.throttled_by().count()), (None, Some(3), 0));
    }
}

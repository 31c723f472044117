//! Chrome's trace format.

use serde_json::{Value, json};

use super::*;

#[test]
fn a_gzipped_trace_gives_complete_events_by_name_and_track() {
    let trace = fixture("pytorch.trace.json.gz");
    let read = |name, track| Run::of(Format::ChromeTrace).event(name, track).reports(&trace);
    for track in [None, Some("CPU"), Some("python"), Some("CPU/thread 19228 (python)")] {
        let times = &read("step", track).unwrap().samples["time"];
        assert_eq!((times.len(), times[2].round()), (3, 66957.0));
    }
    refused(read("step", Some("GPU 0")), "it is on `CPU/thread 19228 (python)`");
    refused(read("stpe", None), "`step`");
    refused(Run::of(Format::ChromeTrace).reports(&trace), "no metric names an `event`");
}

#[test]
fn begin_and_end_events_pair_up() {
    let trace = fixture("node.trace.json");
    let read = |name| {
        let run = Run::of(Format::ChromeTrace).event(name, Some("JavaScriptMainThread"));
        run.write("readings/profile/1/a.trace.json", &trace).write("readings/a.xplane.pb", "?");
        run.read().unwrap().samples.remove("time").unwrap()
    };
    assert_eq!(read("fs.sync.stat"), [19e3, 12e3, 18e3]);
    assert_eq!(read("time::sort"), [14771e3, 937e3, 6653e3]);
}

#[test]
fn nameless_ends_nest_on_their_own_thread_in_order_of_time() {
    let events = r#"[{"ph":"E","ts":9,"tid":1}, {"ph":"B","name":"k","ts":1,"tid":1},
        {"ph":"B","name":"inner","ts":2,"tid":1}, {"ph":"E","ts":3,"tid":2}, {"ph":"E","ts":4,"tid":1}"#;
    let run = Run::of(Format::ChromeTrace).event("k", None);
    for end in ["]", "", ",\n"] {
        assert_eq!(run.reports(format!("{events}{end}")).unwrap().samples["time"], [8000.0]);
    }
    refused(run.reports(format!(r#"{events}, {{"ph":"X""#)), "cannot be read");
    refused(run.reports(r#"[{"ph":"B","name":"k","ts":1}]"#), "never ends");
    refused(run.reports(r#"[{"ph":"X","name":"k","ts":1,"dur":-1}]"#), "negative");
}

/// An event called `k`, on the first thread of the first process unless `more` says otherwise.
fn event(ph: &str, ts: u32, more: Value) -> Value {
    let mut event = json!({ "name": "k", "ph": ph, "ts": ts, "dur": ts, "pid": 1, "tid": 1 });
    event.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    event
}

fn read(track: Option<&str>, events: &[Value]) -> Result<Readings> {
    Run::of(Format::ChromeTrace).event("k", track).reports(json!(events).to_string())
}

#[test]
fn overlapping_asynchronous_spans_are_told_apart() {
    for (begin, end, first, second) in [
        ("b", "e", json!({ "id2": { "local": "0x1" } }), json!({ "id2": { "local": "0x2" } })),
        ("b", "e", json!({ "id2": { "local": 1 } }), json!({ "id2": { "global": 1 } })),
        ("b", "e", json!({ "id": 7, "cat": "x" }), json!({ "id": 7, "cat": "y", "tid": 2 })),
        ("b", "e", json!({ "id": 7, "scope": "x" }), json!({ "id": 7, "scope": "y" })),
        ("S", "F", json!({ "id": 1 }), json!({ "id": 2 })),
    ] {
        let edges =
            [(begin, 0, &first), (begin, 90, &second), (end, 100, &first), (end, 190, &second)];
        let events = edges.map(|(ph, ts, more)| event(ph, ts, more.clone()));
        assert_eq!(read(None, &events).unwrap().samples["time"], [1e5, 1e5], "{first}");
    }
}

#[test]
fn only_a_local_id_stays_within_its_process() {
    let across = |key: &str, id: Value| {
        [event("b", 0, json!({ key: id })), event("e", 100, json!({ key: id, "pid": 2 }))]
    };
    for events in [across("id", json!(1)), across("id2", json!({ "global": 1 }))] {
        assert_eq!(read(None, &events).unwrap().samples["time"], [1e5]);
    }
    refused(read(None, &across("id2", json!({ "local": 1 }))), "never ends");
    let edges = [("b", 0, 1), ("b", 90, 2), ("e", 100, 1), ("e", 300, 2)];
    let reused =
        edges.map(|(ph, ts, pid)| event(ph, ts, json!({ "id": 0, "pid": pid, "tid": pid })));
    assert_eq!(read(Some("2"), &reused).unwrap().samples["time"], [2.1e5]);
}

#[test]
fn spans_of_a_thread_that_do_not_nest_are_refused() {
    let edges = [("B", 0, "k"), ("B", 1, "other"), ("E", 2, "k"), ("E", 9, "other")];
    refused(
        read(None, &edges.map(|(ph, ts, name)| event(ph, ts, json!({ "name": name })))),
        "must nest",
    );
}

#[test]
fn tracks_are_not_pooled() {
    let meta = |name: &str, pid: u32, args: Value| json!({ "ph": "M", "name": name, "pid": pid, "args": args });
    let events = [
        meta("process_name", 10, json!({ "name": "python3" })),
        meta("process_name", 20, json!({ "name": "python3" })),
        meta("process_labels", 10, json!({ "labels": "CPU" })),
        meta("process_labels", 20, json!({ "labels": "GPU 0" })),
        event("X", 50, json!({ "pid": 10 })),
        event("X", 60, json!({ "pid": 10, "tid": 2 })),
        event("X", 16, json!({ "pid": 20 })),
    ];
    for track in [None, Some("python3")] {
        refused(read(track, &events), "more than one track: `CPU/1`, `CPU/2`, `GPU 0/1`");
    }
    refused(read(None, &events[4..6]), "`10/1`, `10/2`");
    let device = read(Some("GPU 0"), &events).unwrap();
    assert!(device.samples["time"] == [16e3] && device.cautions.is_empty());
    assert!(cautions(&read(Some("CPU"), &events).unwrap()).contains("several threads"));

    let run = Run::of(Format::ChromeTrace).event("k", None);
    run.write("readings/a.trace.json", json!([events[2], events[4]]).to_string());
    refused(
        run.write("readings/b.trace.json", json!([events[3], events[6]]).to_string()).read(),
        "`GPU 0/1`",
    );
}

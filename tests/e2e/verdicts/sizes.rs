//! A size is that of the file as built.

use crate::scripted::assert_near;
use crate::support::Space;

#[test]
fn layouts_do_not_add_to_a_size() {
    let space = Space::new();
    let functions = (0..150).map(|n| format!("int f{n}(int x) {{ return x * {n}; }}\n"));
    let main = "char table[SIZE] = {1};\nint main(void) { return table[1]; }\n";
    space.write("src/m.c", String::from_iter(functions) + main);
    let manifest = r#"
        sources.app.path = "src"
        knobs.size = 2
        arms = { small = {}, large.set.size = 50000 }
        replay = { replicas = 6, rounds = 12, seed = 1 }
        metrics.size.size_of = "m"
        verify = [{ output = "m", compare = "none" }]
        [steps.build]
        source = "app"
        command = "cc -O2 -DSIZE={{knob.size}} m.c -o m"
        outputs = ["m"]
        relink = true
        [measure]
        command = "cp {{step.build}}/m m"
        outputs = ["m"]
        metrics = ["size"]"#;
    space.run(manifest).exits(0);
    space.oneknob(&["audit", "out"]).exits(0);
    let size = |stage: &str, arm: &str| {
        let visit = space.visits(stage).into_iter().find(|visit| visit["arm"] == arm).unwrap();
        visit["outputs"]["m"]["bytes"].as_f64().unwrap()
    };
    let built = ["small", "large"].map(|arm| size("as_built", arm));
    assert!(size("replay", "small") > built[0], "the layouts are padded");
    let mut rows = space.json("out/results.json")["arms"].as_array().unwrap().clone();
    rows.retain(|row| row["metric"] == "size");
    assert_eq!([&rows[0]["max"], &rows[1]["max"]], [built[0], built[1]].each_ref());
    assert_near(&space.comparison()["estimate"], built[1] / built[0], 1e-12);
    let drills = space.json("out/audit.json")["drills"].as_array().unwrap().clone();
    assert!(drills.iter().any(|it| it["name"] == "padded size" && it["outcome"] == "rejected"));
}

//! GPUs: the timing protocol against a scripted driver, provenance, warnings and device listings.

use serde_json::{Value, json};

use crate::support::{REPOSITORY, Ran, Space, TWO_ARMS};
use crate::{native, python};

fn build_driver(space: &Space, flags: &str) {
    let source = format!("{REPOSITORY}/tests/data/gpu/scripted_cuda.c");
    space.sh(&format!("cc -shared -fPIC {flags} '{source}' -o libcuda.so.1"));
}

const LOADS_DRIVER: &str = "import ctypes\ngpu = ctypes.CDLL('libcuda.so.1')\n";
const FINDS_DRIVER: &str = "env.LD_LIBRARY_PATH = '@ROOT@'\n";

/// Runs the functions `a` and `b`, which launch kernels on a scripted device.
fn on_device(space: &Space, code: &str, settings: &[&str]) -> Ran {
    if !space.path("libcuda.so.1").exists() {
        build_driver(space, "");
    }
    let more = format!("{FINDS_DRIVER}device = 'cuda'");
    python::run_with(space, &format!("{LOADS_DRIVER}{code}"), &more, settings)
}

fn device_times(space: &Space) -> Vec<Value> {
    let arms = space.json("out/results.json")["arms"].as_array().unwrap().clone();
    arms.iter().filter(|row| row["metric"] == "device").map(|row| row["median"].clone()).collect()
}

#[test]
#[ignore = "needs python3"]
#[cfg(target_os = "linux")]
fn a_kernel_is_timed_cold_and_without_its_dispatch_which_may_reverse_the_verdict() {
    let space = Space::new();
    let code = "compiled = []\n\
        def a(): gpu.launch(500_000 if compiled else 9_000_000); compiled.append(1); return 1\n\
        def b(): time.sleep(0.05); gpu.launch(250_000); return 1";
    let settings = ["replay.rounds=20", "replay.samples=1", "analysis.confidence=0.5"];
    on_device(&space, code, &settings).exits(0);
    assert_eq!(device_times(&space), [500_000.0, 250_000.0]);
    let said = "against off, on is faster on the GPU, but slower with its dispatch";
    assert!(space.read("out/results.json").contains(said));
    let software = &space.json("out/provenance.json")["software"]["on"];
    assert_eq!([&software["device"], &software["cuda driver"]], ["Scripted GPU", "12.8"]);
    space.oneknob(&["audit", "out"]).exits(0);
}

#[test]
#[ignore = "needs python3"]
#[cfg(target_os = "linux")]
fn one_arm_that_waits_unblocks_all_and_work_on_another_stream_fails() {
    let space = Space::new();
    let plain = "def a(): gpu.launch(500_000); return 1\n";
    on_device(
        &space,
        &format!("{plain}def b(): a(); gpu.cuStreamSynchronize(None); return 1"),
        &[],
    )
    .exits(0);
    assert_eq!(device_times(&space), [507_000.0, 507_000.0]);
    assert!(space.read("out/results.json").contains("timed with the stream unblocked"));

    for gpu in [0, 1] {
        let stray = format!("{plain}def b(): gpu.launch_elsewhere({gpu}, 2_000_000); return a()");
        on_device(&space, &stray, &[]).exits(3).says("left work on another stream or GPU");
    }
    let late = "def b():\n if os.environ['ONEKNOB_STAGE'] == 'replay': gpu.cuCtxSynchronize()\n return a()";
    on_device(&space, &format!("{plain}{late}"), &[]).exits(3).says("it waited for the device");
}

#[test]
#[ignore = "needs python3"]
#[cfg(target_os = "linux")]
fn work_that_a_call_waits_for_on_another_stream_is_in_its_time_on_the_device() {
    let space = Space::new();
    let times = |b: &str| {
        let code = format!("def a(): gpu.launch(500_000); return 1\ndef b(): {b}; return 1");
        on_device(&space, &code, &[]).exits(0);
        device_times(&space)
    };
    for (flags, of_slow_dispatch) in [("", 707_000.0), ("-DHOLDS_ALL", 500_000.0)] {
        build_driver(&space, flags);
        assert_eq!(times("gpu.launch_elsewhere_and_wait(20_000)"), [507_000.0, 20_000.0]);
        assert_eq!(times("gpu.launch_elsewhere_and_wait(200_000); a()"), [507_000.0, 707_000.0]);
        // Only a driver that holds every stream can tell the two apart.
        assert_eq!(times("gpu.dispatch_slowly(200_000); a()")[1], of_slow_dispatch);
    }
}

#[test]
#[ignore = "needs python3"]
#[cfg(target_os = "linux")]
fn a_function_s_work_on_any_gpu_is_waited_for_unasked() {
    let space = Space::new();
    build_driver(&space, "");
    let launches = "def a(): gpu.launch_elsewhere(0, 2_000_000); return 1\n\
                    async def b(): gpu.launch_elsewhere(1, 2_000_000); return 1";
    for mutates in [false, true] {
        let more = format!("{FINDS_DRIVER}mutates = {mutates}");
        python::run(&space, &format!("{LOADS_DRIVER}{launches}"), &more).exits(0);
        assert!(python::quickest_sample(&space) >= 2e6);
    }
    let faulty = format!("{LOADS_DRIVER}def a(): gpu.launch_faulty_kernel()\nb = a");
    python::run(&space, &faulty, FINDS_DRIVER).exits(3).says("(700)");
}

#[test]
#[cfg(target_os = "linux")]
fn an_entry_s_work_on_any_gpu_is_waited_for_unasked() {
    // As CUDA's runtime does, it loads the driver in its first call.
    let run = |work: &str, arguments: &str| {
        let space = native::space_with(&format!(
            "#include <dlfcn.h>\nvoid f(void) {{\n\
             void (*work)(int, uint64_t) = dlsym(dlopen(\"libcuda.so.1\", RTLD_NOW), \"{work}\");\n\
             work({arguments}); }}"
        ));
        build_driver(&space, "");
        (native::run(&space, &format!("{FINDS_DRIVER}entry = 'f'\nargs = []")), space)
    };
    let (ran, space) = run("launch_elsewhere", "ON, 2000000");
    ran.exits(0);
    assert!(python::quickest_sample(&space) >= 2e6);
    run("launch_faulty_kernel", "ON, 0").0.exits(3).says("gave CUDA's error 700");
}

/// Runs oneknob beside a scripted `nvidia-smi`, which takes its state from a line of real readings.
fn beside_gpu(space: &Space, driver: &str, reasons: &str, users: &str, args: &[&str]) -> Ran {
    let clocks = format!("'{REPOSITORY}/tests/data/gpu/clocks.csv'");
    let script = format!(
        "#!/bin/sh\ncase $1 in\n\
         *=uuid*) printf 'uuid, name, driver_version\\nGPU-1, NVIDIA H200, {driver}\\n';;\n\
         *=clocks*) head -n 1 {clocks}; grep -m 1 '{reasons}$' {clocks};;\n\
         *=pid) printf 'pid\\n{users}';;\n\
         *) echo '| NVIDIA-SMI {driver}   Driver Version: {driver}   CUDA Version: 13.0  |';;\nesac"
    );
    space.write("bin/nvidia-smi", script);
    space.sh("chmod +x bin/nvidia-smi");
    let path = format!("{}:{}", space.path("bin").display(), std::env::var("PATH").unwrap());
    Ran::of(space.command(args).env("PATH", path).env("CUDA_VISIBLE_DEVICES", "0")).exits(0)
}

#[test]
fn any_study_names_its_gpu_and_warns_of_throttling_and_of_company() {
    let space = Space::new();
    space.manifest(&format!(
        "{TWO_ARMS}[replay]\nrounds = 2\n[measure]\ndevice = 'cuda'\n\
         shell = ': {{{{knob.k}}}}; test $CUDA_VISIBLE_DEVICES = 0'"
    ));
    beside_gpu(&space, "580.65", "0000", "", &["run", "study.toml", "--out", "calm"]);
    let gpu = &space.json("calm/provenance.json")["host"]["gpus"][0];
    assert_eq!([&gpu["name"], &gpu["driver"], &gpu["cuda"]], ["NVIDIA H200", "580.65", "13.0"]);
    assert!(!space.read("calm/results.json").contains("\"device\""));

    beside_gpu(&space, "590.44", "0004", "4194000\\n", &["rerun", "calm", "--out", "out"])
        .says("GPU 0 driver");
    let results = space.read("out/results.json");
    assert!(results.contains("throttled by its power cap") && results.contains("another process"));
    let visits = space.visits("replay");
    assert_eq!((visits.len(), &visits[3]["gpus"][0]["reasons"]), (4, &json!(4)));
    space.oneknob(&["diff", "calm", "out"]).exits(0).says("580.65 → 590.44");
    space.oneknob(&["audit", "out"]).exits(0);
}

#[test]
#[ignore = "needs ptxas, fatbinary, cuobjdump and nvdisasm"]
fn a_listing_shows_the_device_code_of_a_cuda_binary() {
    let space = Space::new();
    let ptx = format!("{REPOSITORY}/crates/harness/src/python/oneknob_worker/hold.ptx");
    // The host's code is the same in both arms, and the kernels store different numbers.
    let build = format!(
        r#"sed "s/%word, 1;/%word, 0x{{{{knob.k}}}};/" '{ptx}' > k.ptx
        ptxas -arch=sm_90 k.ptx -o k.cubin
        fatbinary --create=k.fatbin --image3=kind=elf,sm=90,file=k.cubin
        echo 'int host(void) {{ return 0; }}' | cc -x c -c - -o host.o
        objcopy --add-section .nv_fatbin=k.fatbin host.o k.o"#
    );
    for file in ["k.o", "k.cubin", "k.fatbin"] {
        space.sh("rm -rf out");
        let study = format!(
            "{TWO_ARMS}[replay]\nrounds = 2\n[steps.build]\nshell = '''{build}'''\n\
             [measure]\ncommand = 'test -e {{{{step.build}}}}'\n\
             [[verify]]\nartifact = '{{{{step.build}}}}/{file}'\nmax_changed_lines = 1"
        );
        space.run(&study).exits(0);
        let found = &space.visits("verify")[1]["checks"][0]["found"]["listing"];
        assert_eq!(found["changed_lines"], 1);
        let listing =
            space.read(&format!("out/outputs/{}", found["listing"]["sha256"].as_str().unwrap()));
        assert!(
            listing.starts_with("hold (sm_90):\n") && listing.contains("BRA .L1\n"),
            "{listing}"
        );
        assert_eq!(listing.contains("\nhost:\n"), file == "k.o");
    }
}

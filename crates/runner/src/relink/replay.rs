//! Making a recorded link again: first as it was, and then with seeds.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oneknob_format::cohort::stays_inside;
use oneknob_format::error::{Error, error};
use oneknob_format::records::{Digest, Hasher, Step, Varied};

use super::binary::{Binary, Function, Linker, Target};
use super::placement::{Code, Placement};
use super::record::{HiddenDirs, Link, OWN, Store};
use super::stand_in::{self, DIRECTORY, LTO_OBJECTS, LTO_WRAPPER};
use crate::exec::command_runner::CommandRunner;
use crate::exec::study::Study;
use crate::sys::launcher::Process;

/// The outer error is the runner's own trouble, and the inner one says why nothing can be varied.
pub type Attempt<T> = Result<Result<T, Error>>;

/// Runs the links of one step.
pub struct Replayer<'a> {
    pub study: &'a Study,
    pub runner: &'a mut CommandRunner,
    pub step: &'a Step,
    pub store: Store,
    pub places: HiddenDirs,
    /// The fingerprints of the programs that it has started.
    pub tools: BTreeMap<String, Digest>,
}

/// What was learnt from a replay that gave the kept file again.
pub struct Proof {
    rpath: String,
    has_debug_info: bool,
    target: Target,
    pub code: Code,
    functions: Vec<Function>,
}

impl Replayer<'_> {
    /// Replays a link with no seed. Only if that gives the kept file is the record whole, and are the
    /// linker and the installed libraries still those of the step.
    pub fn prove(&mut self, link: &Link, kept: Binary) -> Attempt<Proof> {
        let name = link.linker.name();
        self.set_up(link)?;
        // As `cmake --install` does, the step may have overwritten the RPATH, whose length matters.
        let rpath = Some(kept.rpath()).filter(|rpath| rpath.len() == link.rpath_bytes);
        let rpath = rpath.unwrap_or_else(|| "x".repeat(link.rpath_bytes));
        let extra = match link.linker {
            Linker::Go => vec!["-w".to_owned()],
            _ => ["-S", "--no-demangle", &format!("-Map={OWN}/map")].map(str::to_owned).into(),
        };
        let again = match self.run(link, &rpath, extra)? {
            Ok(again) => again,
            Err(why) => return Ok(Err(why)),
        };
        if again.image() != kept.image() {
            return Ok(Err(error!(
                "{name} made another program when its link was replayed";
                help: "keep in `outputs` the shared libraries that it needs, and if the linker or an \
                       installed library has changed, run the step again"
            )));
        }
        let map =
            || fs::read(self.own("map")).map(|map| String::from_utf8_lossy(&map).into_owned());
        let code = match link.linker {
            Linker::Go => Code::default(),
            Linker::Lld => Code::of_lld_map(&map()?),
            _ => Code::of_gnu_map(&map()?),
        };
        if link.linker != Linker::Go && code.pieces.is_empty() {
            return Ok(Err(error!(
                "{name} was given no function in a section of its own";
                help: "compile in this step with gcc or clang, or with -ffunction-sections"
            )));
        }
        Ok(Ok(Proof {
            rpath: kept.rpath(),
            has_debug_info: kept.has_debug_info(),
            target: kept.target(),
            code,
            functions: again.functions(),
        }))
    }

    /// Links with a seed, and checks that the same functions are there and that they moved.
    pub fn vary(&mut self, link: &Link, proof: &Proof, seed: u64) -> Attempt<(Binary, Varied)> {
        self.set_up(link)?;
        let placement = Placement::new(&proof.code, seed);
        let mut extra = match link.linker {
            // It takes 0 for no seed, and has 63 bits.
            Linker::Go => vec![format!("-randlayout={}", seed % (1 << 62) + 1)],
            Linker::Lld => {
                let (order, padding) = placement.ordering(&proof.target)?;
                fs::write(self.own("order"), order)?;
                fs::write(self.own("padding.o"), padding)?;
                let order = format!("--symbol-ordering-file={OWN}/order");
                vec![order, "--no-warn-symbol-ordering".into(), format!("{OWN}/padding.o")]
            }
            _ => {
                fs::write(self.own("script"), placement.script())?;
                vec![format!("-T{OWN}/script")]
            }
        };
        if !proof.has_debug_info {
            extra.push(if link.linker == Linker::Go { "-w" } else { "-S" }.into());
        }
        let linked = self.run(link, &proof.rpath, extra)?;
        Ok(linked.and_then(|binary| {
            let varied = compare(link.linker, &proof.functions, &binary.functions())?;
            Ok((binary, varied))
        }))
    }

    fn own(&self, name: &str) -> PathBuf {
        self.runner.files.cwd.join(OWN).join(name)
    }

    /// Puts the inputs where the arguments name them.
    fn set_up(&self, link: &Link) -> Result<()> {
        self.runner.files.clear()?;
        let inputs = link.inputs.iter().map(|(path, file)| (path.clone(), *file));
        let compiled = link.compiled.iter().enumerate();
        for (path, file) in
            inputs.chain(compiled.map(|(n, file)| (format!("{OWN}/lto/{n}"), *file)))
        {
            anyhow::ensure!(stays_inside(&path), "the input {path} of a link leads elsewhere");
            let path = self.runner.files.cwd.join(path);
            fs::create_dir_all(path.parent().unwrap_or(&path))?;
            symlink(self.store.input(file), path)?;
        }
        Ok(fs::create_dir_all(self.own("out"))?)
    }

    fn run(&mut self, link: &Link, rpath: &str, extra: Vec<String>) -> Attempt<Binary> {
        let output = self.own("out").join(Path::new(&link.name).file_name().unwrap_or_default());
        let process = self.process(link, rpath, extra, &output)?;
        let tools: BTreeMap<String, Digest> =
            self.study.tools.programs(std::slice::from_ref(&process.program), &process);
        self.tools.extend(tools.iter().map(|(path, sha256)| (path.to_owned(), *sha256)));
        if let (_, Some(trouble)) = self.runner.run(&process)? {
            self.study.rule_out_cancellation()?;
            // A full disk is no fault of the link, and this makes it the run's error.
            self.runner.files.with_logs(Vec::new())?;
            let logs = [&self.runner.files.stderr, &self.runner.files.stdout];
            let said = logs.map(|log| fs::read(log).unwrap_or_default()).concat();
            let said = String::from_utf8_lossy(&said);
            let said: Vec<&str> = said.lines().take(2).collect();
            let remedy = match link.linker {
                Linker::Go => {
                    "use Go 1.23 or later, and keep in `outputs` the C libraries that it links"
                }
                _ => {
                    "link with no linker script of your own, and keep in `outputs` the shared \
                      libraries that it needs"
                }
            };
            let (name, how, said) = (link.linker.name(), trouble.error, said.join(" "));
            return Ok(Err(
                error!("when its link was replayed, {name} {how}: {said}"; help: "{remedy}"),
            ));
        }
        Binary::open(&output)?.map(Ok).context("a link that was replayed made no program")
    }

    fn process(
        &self,
        link: &Link,
        rpath: &str,
        extra: Vec<String>,
        output: &Path,
    ) -> Result<Process> {
        let reveal = |text: &String| self.places.reveal(text);
        let mut env =
            self.study.surroundings.environment(&self.step.command.env, &self.runner.files.place());
        env.extend(link.env.iter().map(|(name, value)| (name.into(), reveal(value).into())));
        // The map is read as English, and the RPATH is the kept file's even if that has none.
        env.insert("LC_ALL".into(), "C".into());
        env.remove(&OsString::from("LD_RUN_PATH"));
        let mut args: Vec<String> = link.args.iter().map(reveal).collect();
        let main = args.pop_if(|_| link.linker == Linker::Go);
        args.extend(extra.into_iter().chain(["-o".to_owned(), output.display().to_string()]));
        let args: Vec<OsString> = if link.linker == Linker::Go {
            args.into_iter().chain(main).map(OsString::from).collect()
        } else {
            // What a library needs in its turn was found when the step ran, and may be gone.
            args.push("--allow-shlib-undefined".into());
            args.extend((!rpath.is_empty()).then(|| format!("-rpath={rpath}")));
            if !link.compiled.is_empty() {
                stand_in::divert_lto(
                    &mut args,
                    &stand_in::install_one(&self.own(DIRECTORY), LTO_WRAPPER)?,
                );
                env.insert(LTO_OBJECTS.into(), self.own("lto").into());
            }
            vec![stand_in::response_file(&self.own("arguments"), &args)?]
        };
        let program = PathBuf::from(reveal(&link.program));
        Ok(Process {
            argv: [program.clone().into()].into_iter().chain(args).collect(),
            program,
            env: env.into_iter().collect(),
            cwd: self.runner.files.cwd.clone(),
            timeout: self.step.command.timeout_ns.map(std::time::Duration::from_nanos),
        })
    }
}

/// Holds the functions of a layout against those of the program as it was built. The path is left
/// for the caller.
fn compare(linker: Linker, built: &[Function], now: &[Function]) -> Result<Varied, Error> {
    let name = linker.name();
    let names: HashSet<&str> = now.iter().map(|(name, _)| name.as_str()).collect();
    // Stubs that bridge long jumps come and go with the distances, and so do the linker's patches
    // for errata of Arm's cores, which are named after an address.
    const STUBS: [&str; 6] =
        ["_veneer", "Thunk_", "-tramp", "__CortexA53843419_", "__CortexA8657417_", "e843419@"];
    let is_stub = |name: &str| STUBS.iter().any(|it| name.contains(it));
    if let Some((lost, _)) = built.iter().find(|(it, _)| !names.contains(&**it) && !is_stub(it)) {
        return Err(error!(
            "{name} left out the function {lost} when it was given a layout";
            help: "link with no linker script of your own, or take `relink` off the step"
        ));
    }
    let moved = now.iter().filter(|function| built.binary_search(function).is_err()).count();
    if moved == 0 {
        return Err(error!(
            "{name} moved no function when it was given a layout";
            help: "link with no linker script of your own, and with the functions' symbols"
        ));
    }
    let mut hasher = Hasher::new();
    now.iter().for_each(|(name, at)| hasher.update(format!("{name}\0{at}\0").as_bytes()));
    Ok(Varied {
        path: String::new(),
        linker: name.to_owned(),
        functions: now.len() as u64,
        moved: moved as u64,
        addresses: hasher.finish().sha256,
    })
}

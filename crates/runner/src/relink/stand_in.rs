//! This binary under the names of the programs that compilers start.
//!
//! A build cannot be told to use them by its own flags, which would displace the project's. So gcc
//! finds them through `COMPILER_PATH`, clang through `CCC_OVERRIDE_OPTIONS`, and Go through
//! `-toolexec`. gcc links through `collect2` whatever the linker, so that covers rustc's lld too.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result};
use oneknob_harness::programs::{find_program, own_executable};
use serde::{Deserialize, Serialize};

use super::arguments::{Gathered, expand, output};
use super::binary::{Binary, Linker};
use super::record::{HiddenDirs, Link, Seen, Store};

/// The start of the name of a directory of stand-ins, by which this binary knows that it is one.
pub const DIRECTORY: &str = crate::exec::outside::places::STAND_INS;
pub const GCC: &str = "gcc";
pub const CLANG: &str = "clang";
pub const GO_TOOL: &str = "go/tool";
pub const LTO_WRAPPER: &str = "lto/lto-wrapper";
const SETTINGS: &str = "settings.json";

const NAMES: [&str; 11] = [
    "gcc/cc1",
    "gcc/cc1plus",
    "gcc/cc1obj",
    "gcc/cc1objplus",
    "gcc/f951",
    "gcc/collect2",
    "clang/ld",
    "clang/ld.bfd",
    "clang/ld.lld",
    GO_TOOL,
    LTO_WRAPPER,
];

/// For the stand-in of `lto-wrapper`: the directory of the objects, which are named 0, 1 and so on.
pub const LTO_OBJECTS: &str = "ONEKNOB_LTO_OBJECTS";
/// The real one, if the objects are still to be compiled.
const LTO_COMPILER: &str = "ONEKNOB_LTO_WRAPPER";

#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub store: Store,
    pub places: HiddenDirs,
}

/// Fills a directory whose name starts with [`DIRECTORY`].
pub fn install(dir: &Path, settings: &Settings) -> Result<()> {
    NAMES.iter().try_for_each(|name| install_one(dir, name).map(drop))?;
    Ok(fs::write(dir.join(SETTINGS), serde_json::to_vec(settings)?)?)
}

pub fn install_one(dir: &Path, name: &str) -> Result<PathBuf> {
    let path = dir.join(name);
    fs::create_dir_all(path.parent().unwrap_or(dir))?;
    symlink(own_executable()?, &path)?;
    Ok(path)
}

/// Puts the stand-in where gcc's plugin is told of `lto-wrapper`, and returns the real one.
pub fn divert_lto(args: &mut [String], stand_in: &Path) -> Option<String> {
    let arg = args
        .iter_mut()
        .find(|it| it.starts_with("-plugin-opt=") && it.ends_with("/lto-wrapper"))?;
    let real = std::mem::replace(arg, format!("-plugin-opt={}", stand_in.display()));
    real.strip_prefix("-plugin-opt=").map(str::to_owned)
}

/// Writes arguments as GNU ld and lld read them, and returns the one that stands for them all.
pub fn response_file(path: &Path, args: &[String]) -> Result<OsString> {
    let quote = |arg: &String| format!("\"{}\"\n", arg.replace('\\', r"\\").replace('"', "\\\""));
    fs::write(path, args.iter().map(quote).collect::<String>())?;
    Ok([OsStr::new("@"), path.as_os_str()].into_iter().collect())
}

fn directory_of(path: &Path, depth: usize) -> Option<&Path> {
    let dir = path.ancestors().nth(depth)?;
    dir.file_name()?.as_bytes().starts_with(DIRECTORY.as_bytes()).then_some(dir)
}

/// Never returns if this process was started as a stand-in.
pub fn serve_if_asked() {
    let mut args = env::args_os();
    let me = PathBuf::from(args.next().unwrap_or_default());
    let Some(dir) = directory_of(&me, 2) else { return };
    let name = me.file_name().unwrap_or_default().to_string_lossy();
    let args: Vec<OsString> = args.collect();
    let served = match &*name {
        "tool" => go_tool(dir, &args),
        "lto-wrapper" => lto_wrapper(&args),
        "collect2" => gcc_program(&name).and_then(|real| link(dir, &real, &args)),
        "ld" | "ld.bfd" | "ld.lld" => clang_program(&name).and_then(|real| link(dir, &real, &args)),
        _ => gcc_program(&name)
            .and_then(|real| become_it(Command::new(real).args(args).arg("-ffunction-sections"))),
    };
    std::process::exit(served.unwrap_or_else(|error| {
        eprintln!("oneknob, standing in for {name}: {error:#}");
        1
    }))
}

fn cannot_run(command: &Command) -> String {
    format!("cannot run {}", command.get_program().display())
}

fn become_it(command: &mut Command) -> Result<i32> {
    let error = command.exec();
    Err(error).with_context(|| cannot_run(command))
}

fn exit_code(command: &mut Command) -> Result<i32> {
    let status = command.status().with_context(|| cannot_run(command))?;
    status.code().with_context(|| format!("{} ended by {status}", command.get_program().display()))
}

fn real_compiler_path() -> OsString {
    let all = env::var_os("COMPILER_PATH").unwrap_or_default();
    let real = env::split_paths(&all).filter(|dir| directory_of(dir, 1).is_none());
    env::join_paths(real).unwrap_or_default()
}

/// Asks a compiler's driver which program it would start, were there no stand-ins.
fn ask(driver: &mut Command, name: &str) -> Result<PathBuf> {
    driver.arg(format!("-print-prog-name={name}")).stdin(Stdio::null());
    match real_compiler_path() {
        // gcc takes an empty one for the current directory.
        path if path.is_empty() => driver.env_remove("COMPILER_PATH"),
        path => driver.env("COMPILER_PATH", path),
    };
    let answer = driver.env_remove("CCC_OVERRIDE_OPTIONS").output();
    on_path(OsStr::from_bytes(answer.with_context(|| cannot_run(driver))?.stdout.trim_ascii()))
}

fn on_path(name: &OsStr) -> Result<PathBuf> {
    let found = find_program(name, &env::var_os("PATH").unwrap_or_default(), &env::current_dir()?);
    found.with_context(|| format!("`{}` is not installed", name.display()))
}

fn gcc_program(name: &str) -> Result<PathBuf> {
    // For a link gcc puts its whole search path there, with what `-B` added.
    let listed = Some(real_compiler_path()).filter(|path| !path.is_empty());
    if let Some(found) = listed.and_then(|path| find_program(name.as_ref(), &path, "".as_ref())) {
        return Ok(std::path::absolute(found)?);
    }
    ask(&mut Command::new(env::var_os("COLLECT_GCC").unwrap_or_else(|| "gcc".into())), name)
}

/// clang tells its children nothing, so it is asked again with the options that steer its search.
fn clang_program(name: &str) -> Result<PathBuf> {
    let parent = PathBuf::from(format!("/proc/{}", std::os::unix::process::parent_id()));
    let is_clang =
        |exe: &PathBuf| exe.file_name().is_some_and(|it| it.as_bytes().starts_with(b"clang"));
    // A configure script may have asked for the linker's path, to start it by itself.
    let Some(clang) = fs::read_link(parent.join("exe")).ok().filter(is_clang) else {
        return on_path(name.as_ref());
    };
    let line = String::from_utf8_lossy(&fs::read(parent.join("cmdline"))?).into_owned();
    let args = expand(line.split('\0').map(str::to_owned).collect());
    let steers = |pair: &&[String]| {
        ["-B", "-target"].contains(&pair[0].as_str())
            || ["-B", "-target", "--target=", "--gcc-toolchain="]
                .iter()
                .any(|it| pair[1].starts_with(it))
    };
    ask(Command::new(clang).args(args.windows(2).filter(steers).map(|pair| &pair[1])), name)
}

fn texts(args: &[OsString]) -> Option<Vec<String>> {
    args.iter().map(|arg| arg.to_str().map(str::to_owned)).collect()
}

fn link(dir: &Path, linker: &Path, given: &[OsString]) -> Result<i32> {
    let mut command = Command::new(linker);
    let Some(args) = texts(given).map(expand) else { return become_it(command.args(given)) };
    let (scratch, mut diverted) = (tempfile::tempdir_in(dir)?, args.clone());
    match divert_lto(&mut diverted, &dir.join(LTO_WRAPPER)) {
        Some(real) => {
            command.env(LTO_COMPILER, real).env(LTO_OBJECTS, scratch.path());
            command.arg(response_file(&scratch.path().join("arguments"), &diverted)?)
        }
        None => command.args(given),
    };
    let code = exit_code(&mut command)?;
    if code == 0 {
        record(dir, &args, |Settings { store, places }, made| {
            let mut link =
                describe(linker, &args, made, Gathered::new(store, places).of_ld(&args)?, places);
            let path = Some(real_compiler_path()).filter(|path| !path.is_empty());
            link.env.extend(
                path.map(|it| ("COMPILER_PATH".into(), places.hide(&it.to_string_lossy()))),
            );
            link.compiled = lto_objects(scratch.path())
                .map(|it| store.add_file(&it))
                .collect::<Result<_, _>>()?;
            Ok(link)
        })?;
    }
    Ok(code)
}

fn go_tool(dir: &Path, given: &[OsString]) -> Result<i32> {
    const SETTINGS: [&str; 8] =
        ["GOROOT", "GOOS", "GOARCH", "GOAMD64", "GOARM64", "GOARM", "GOEXPERIMENT", "GOFIPS140"];
    let (tool, given) = given.split_first().context("no tool is named")?;
    let (tool, mut command) = (Path::new(tool), Command::new(tool));
    command.args(given);
    let links = |args: &Vec<String>| tool.ends_with("link") && args.iter().any(|arg| arg == "-o");
    let Some(args) = texts(given).filter(links) else { return become_it(&mut command) };
    let code = exit_code(&mut command)?;
    if code == 0 {
        record(dir, &args, |Settings { store, places }, made| {
            let mut link =
                describe(tool, &args, made, Gathered::new(store, places).of_go(&args)?, places);
            let setting =
                |name: &&str| Some(((*name).to_owned(), places.hide(&env::var(name).ok()?)));
            link.env.extend(SETTINGS.iter().filter_map(setting));
            Ok(link)
        })?;
    }
    Ok(code)
}

fn describe(
    program: &Path,
    args: &[String],
    made: &Binary,
    all: Gathered,
    places: &HiddenDirs,
) -> Link {
    Link {
        linker: made.linker(),
        program: places.hide(&program.to_string_lossy()),
        args: all.args,
        env: BTreeMap::new(),
        inputs: all.inputs,
        compiled: Vec::new(),
        name: output(args).file_name().unwrap_or_default().to_string_lossy().into_owned(),
        bytes: made.bytes().len() as u64,
        rpath_bytes: if made.linker() == Linker::Go { 0 } else { made.rpath().len() },
    }
}

/// Records a link that has succeeded, if it made a program or a shared library.
fn record(
    dir: &Path,
    args: &[String],
    gather: impl FnOnce(&Settings, &Binary) -> Result<Link>,
) -> Result<()> {
    let output = std::path::absolute(output(args))?;
    let Some(made) = output.is_file().then(|| Binary::open(&output)).transpose()?.flatten() else {
        return Ok(());
    };
    let settings: Settings = serde_json::from_slice(&fs::read(dir.join(SETTINGS))?)?;
    let seen = match serves_the_build(&output, args) {
        true => Seen::Tool,
        false => gather(&settings, &made).map_or_else(
            |error| Seen::Trouble(format!("{error:#}")),
            |link| Seen::Link(link.into()),
        ),
    };
    Ok(settings.store.add_record(made.image(), &seen)?)
}

/// Cargo's build scripts and procedural macros, and CMake's probes, are often kept and never timed.
fn serves_the_build(output: &Path, args: &[String]) -> bool {
    output.file_name().is_some_and(|name| name.as_bytes().starts_with(b"build_script_"))
        || output.components().any(|part| part.as_os_str() == "CMakeFiles")
        || output.extension().is_some_and(|ending| ending == "so")
            && args.iter().any(|arg| arg.contains("/libproc_macro-"))
}

fn lto_objects(dir: &Path) -> impl Iterator<Item = PathBuf> {
    (0..).map(|number: u32| dir.join(number.to_string())).take_while(|path| path.exists())
}

/// gcc's plugin starts this to compile under `-flto`, and reads the names of the objects from it.
fn lto_wrapper(args: &[OsString]) -> Result<i32> {
    let dir = PathBuf::from(env::var_os(LTO_OBJECTS).context("it has no directory")?);
    let Some(real) = env::var_os(LTO_COMPILER) else {
        lto_objects(&dir).for_each(|object| println!("{}", object.display()));
        return Ok(0);
    };
    let mut options = env::var_os("COLLECT_GCC_OPTIONS").unwrap_or_default();
    options.push(" '-ffunction-sections'");
    let mut command = Command::new(real);
    command.args(args).env("COLLECT_GCC_OPTIONS", options).stdin(Stdio::inherit());
    let ended = command.stderr(Stdio::inherit()).output().with_context(|| cannot_run(&command))?;
    for (number, object) in String::from_utf8(ended.stdout)?.lines().enumerate() {
        fs::copy(object, dir.join(number.to_string()))?;
        println!("{object}");
    }
    Ok(ended.status.code().unwrap_or(1))
}

//! What is known of compilers and build tools by their names.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use oneknob_harness::programs::is_program;
use regex::Regex;

use crate::sys::launcher::Process;

/// `gcc` for `/usr/bin/x86_64-linux-gnu-gcc-12`, and `python` for `python3.11`.
pub fn family(program: &Path) -> &str {
    static DECORATED: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"^(?:\w+(?:-\w+){2,3}-)?(cc1|collect2|f951|m4|\D.*?)(?:-?[0-9][0-9.]*)?$";
        Regex::new(pattern).expect("a fixed pattern")
    });
    let name = program.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    DECORATED.captures(name).and_then(|found| found.get(1)).map_or(name, |it| it.as_str())
}

/// The arguments that make a program print its version. Any other program is not asked, since one
/// that ignores its arguments would do its work again.
pub fn version_arguments(program: &Path) -> Option<&'static [&'static str]> {
    const USUAL: &str = "ar as awk bash bison c++ cargo cc ccache clang clang++ cmake collect2 cpp \
        flex g++ gcc gfortran git gmake icx icpx java javac ld ld.bfd ld.gold ld.lld ld.mold m4 make \
        meson mold nasm ninja node nvcc objcopy perl pkg-config python ranlib rustc rustdoc rustup \
        sccache sed strip swiftc tar uv";
    let is_go_tool = program.ancestors().nth(2).is_some_and(|dir| dir.ends_with("pkg/tool"));
    Some(match family(program) {
        _ if is_go_tool => &["-V"],
        "go" | "zig" => &["version"],
        "cc1" | "cc1plus" | "f951" | "lto" => &["-version"],
        "lld" | "rust-lld" => &["-flavor", "gnu", "--version"],
        name if USUAL.split(' ').any(|usual| usual == name) => &["--version"],
        _ => return None,
    })
}

/// Whether a line of that answer is the one to keep.
pub fn has_version(line: &str) -> bool {
    let is_number = |bytes: &[u8]| bytes[0].is_ascii_digit() && bytes[1] == b'.';
    line.len() < 300 && (line.contains("version") || line.as_bytes().windows(2).any(is_number))
}

/// The variables that [`selectors`] reads.
pub const STEERING: [&str; 6] =
    ["PATH", "HOME", "RUSTUP_HOME", "CARGO_HOME", "GOENV", "XDG_CONFIG_HOME"];

/// The files that decide whether `process` gets this very program, and how it behaves: its
/// namesakes earlier on `PATH`, and the user's settings for its toolchain. Those need not exist.
pub fn selectors(program: &Path, process: &Process) -> Vec<PathBuf> {
    let name = program.file_name().unwrap_or_default();
    let search = std::env::split_paths(process.search_path()).filter(|dir| dir.is_absolute());
    let mut files: Vec<PathBuf> = search.map(|dir| dir.join(name)).collect();
    files.truncate(files.iter().position(|file| file == program).unwrap_or(0));
    files.retain(|file| is_program(file));

    let variable = |name: &str| {
        process.env.iter().find(|(key, _)| key == name).map(|(_, value)| PathBuf::from(value))
    };
    let place = |name, usual| variable(name).or_else(|| Some(variable("HOME")?.join(usual)));
    let settings = match family(program) {
        "cargo" | "rustc" => vec![
            place("RUSTUP_HOME", ".rustup").map(|dir| dir.join("settings.toml")),
            place("CARGO_HOME", ".cargo").map(|dir| dir.join("config.toml")),
            place("CARGO_HOME", ".cargo").map(|dir| dir.join("config")),
        ],
        "go" => vec![
            variable("GOENV").or(place("XDG_CONFIG_HOME", ".config").map(|dir| dir.join("go/env"))),
        ],
        _ => Vec::new(),
    };
    files.extend(settings.into_iter().flatten());
    files
}

/// The file that describes a project to this program, and the lock files that it keeps beside it.
pub fn lock_files(program: &Path) -> Option<(&'static str, &'static [&'static str])> {
    Some(match family(program) {
        "cargo" => ("Cargo.toml", &["Cargo.lock"]),
        "go" => ("go.mod", &["go.sum", "go.work.sum"]),
        "npm" | "pnpm" | "yarn" => {
            ("package.json", &["package-lock.json", "pnpm-lock.yaml", "yarn.lock"])
        }
        "pdm" | "poetry" | "uv" => ("pyproject.toml", &["pdm.lock", "poetry.lock", "uv.lock"]),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_and_a_version_are_no_part_of_a_family() {
        for (name, expected) in [
            ("/usr/bin/x86_64-linux-gnu-gcc-12", "gcc"),
            ("aarch64-unknown-linux-gnu-ld.bfd", "ld.bfd"),
            ("clang++-14", "clang++"),
            ("python3.11", "python"),
            ("cc1", "cc1"),
            ("cc1plus", "cc1plus"),
            ("rust-lld", "rust-lld"),
            ("build-script-build", "build-script-build"),
        ] {
            assert_eq!(family(name.as_ref()), expected);
        }
        assert_eq!(
            version_arguments("/opt/go/pkg/tool/linux_amd64/link".as_ref()).unwrap(),
            ["-V"]
        );
        assert_eq!(version_arguments("/usr/bin/link".as_ref()), None);
    }
}

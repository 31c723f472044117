//! From symbols to names that are the same in both arms.

use std::collections::{BTreeSet, HashMap};
use std::io::{Seek, Write};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::Result;
use oneknob_format::text::plain;
use oneknob_report::screen::cut;
use regex::Regex;

/// Templates can make a name thousands of characters long.
const LONGEST: usize = 240;

/// The name of each symbol. Symbols that differ only in what a compiler adds get the same one.
pub fn of<'a>(symbols: &BTreeSet<&'a str>) -> Result<HashMap<&'a str, String>> {
    let mut names: HashMap<_, _> = symbols.iter().map(|symbol| (*symbol, bare(symbol))).collect();
    let mut mangled = Vec::from_iter(names.values_mut().filter(|name| name.starts_with("_Z")));
    if !mangled.is_empty() {
        let mut list = tempfile::tempfile()?;
        list.write_all(String::from_iter(mangled.iter().map(|it| format!("{it}\n"))).as_bytes())?;
        list.rewind()?;
        // Without its parameters a function keeps its name when they change, as from `const T&` to `T`.
        let filtered = Command::new("c++filt").arg("--no-params").stdin(list).output();
        let filtered = filtered.map(|ended| ended.stdout).unwrap_or_default();
        for (name, line) in mangled.iter_mut().zip(String::from_utf8_lossy(&filtered).lines()) {
            **name = line.to_owned();
        }
    }
    names.values_mut().for_each(|name| *name = cut(&plain(name.trim()), LONGEST));
    Ok(names)
}

/// Takes off clones' suffixes and symbols' versions, and demangles Rust without its hashes.
fn bare(symbol: &str) -> String {
    static ADDED: LazyLock<Regex> = LazyLock::new(|| {
        let clones = "llvm|isra|constprop|part|cold|lto_priv|localalias|specialized|__uniq|abi0";
        Regex::new(&format!(r"(\.({clones}|\d+))*(@.*)?$")).expect("a fixed pattern")
    });
    if symbol.starts_with('[') {
        return symbol.to_owned();
    }
    let symbol = ADDED.replace(symbol, "");
    rust_name(&symbol).unwrap_or_else(|| symbol.into_owned())
}

pub fn is_rust(symbol: &str) -> bool {
    rust_name(symbol).is_some()
}

fn rust_name(symbol: &str) -> Option<String> {
    let name = rustc_demangle::try_demangle(symbol).ok()?;
    let bare = format!("{name:#}");
    // Rust's older scheme is a part of C++'s, and its hash tells the two apart.
    (name.to_string() != bare || symbol.starts_with("_R")).then_some(bare)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_compiler_adds_is_no_part_of_a_name() {
        let expected = [
            ("parse.isra.0", "parse"),
            ("parse.constprop.2.part.0.cold", "parse"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("_ZN3app5parse17h0123456789abcdefE.llvm.8845", "app::parse"),
            ("_ZN3app5parse17hfedcba9876543210E", "app::parse"),
            ("_RNvCs15kBYyAo9fc_3app5parse", "app::parse"),
            ("_ZN3app5parseERKi.isra.0", "app::parse"),
            ("_ZN3app5parseEi", "app::parse"),
            ("main.(*Tree).walk.func1", "main.(*Tree).walk.func1"),
            ("[no symbol in libz.so.1]", "[no symbol in libz.so.1]"),
        ];
        let names = of(&expected.iter().map(|(symbol, _)| *symbol).collect()).unwrap();
        expected.iter().for_each(|(symbol, name)| assert_eq!(names[symbol], *name));
    }
}

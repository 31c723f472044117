//! Telling whether machine code from elsewhere was compiled from some version of a project's sources.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use memchr::memmem;
use object::{Object, ObjectSymbol};
use regex::Regex;

/// Sources that run only once they are compiled.
const ENDINGS: &str = "S c cc cpp cu cxx f f90 go h hh hpp pxd pyx rs s zig";

/// A wrapper shares a name or two with what it wraps, and no more.
const LEAST_SHARED: usize = 3;

pub fn is_compiled_source(path: &Path) -> bool {
    ENDINGS.split(' ').any(|ending| path.extension().is_some_and(|it| it == ending))
}

/// Whether a program or library is named after a source, as `libcjson.so.1` is after `cJSON.c`.
/// Names as short as that of `libc` say nothing.
pub fn is_named_after(binary: &Path, source: &Path) -> bool {
    let [binary, source] = [binary, source].map(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let stem = name.split('.').next().unwrap_or_default();
        stem.strip_prefix("lib").unwrap_or(stem).to_owned()
    });
    binary.len() >= 3 && binary == source
}

/// Whether a source in C or its kin takes in a header of this name.
pub fn includes(source: &Path, header: &Path) -> bool {
    let text = String::from_utf8_lossy(&fs::read(source).unwrap_or_default()).into_owned();
    let mut words = text
        .lines()
        .filter(|it| it.contains("include"))
        .flat_map(|it| it.split(['"', '<', '>', '/']));
    words.any(|word| header.file_name().is_some_and(|name| name == word))
}

/// What compiling a source leaves in a program: the names of its functions, and its longer strings.
pub struct Traits {
    functions: BTreeSet<String>,
    strings: BTreeSet<String>,
}

impl Traits {
    pub fn of(source: &Path) -> Traits {
        static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
            // A definition starts at the margin, and has no `;` before its body.
            [r"(?m)^(?:\w[^;=\n]*?[ *:])?(\w{6,}) ?\([^;{]*\{", r#""([^"\\\n]{20,})"#]
                .map(|pattern| Regex::new(pattern).expect("a fixed pattern"))
        });
        let text = String::from_utf8_lossy(&fs::read(source).unwrap_or_default()).into_owned();
        let [functions, strings] = PATTERNS
            .each_ref()
            .map(|pattern| pattern.captures_iter(&text).map(|it| it[1].to_owned()).collect());
        Traits { functions, strings }
    }

    pub fn show_in(&self, binary: &[u8]) -> bool {
        let all = self.functions.iter().chain(&self.strings);
        all.filter(|it| memmem::find(binary, it.as_bytes()).is_some())
            .nth(LEAST_SHARED - 1)
            .is_some()
    }

    /// Whether a program takes one of the functions from a shared library.
    pub fn are_imported_by(&self, program: &Path) -> bool {
        let bytes = fs::read(program).unwrap_or_default();
        let Ok(file) = object::File::parse(&*bytes) else { return false };
        let imports = file.dynamic_symbols().filter(ObjectSymbol::is_undefined);
        let mut names = imports.filter_map(|symbol| symbol.name().ok());
        names.any(|name| self.functions.iter().any(|function| name.contains(function)))
    }
}

/// Whether a source becomes an extension module of Python's.
pub fn is_python_extension(source: &Path) -> bool {
    const SIGNS: [&str; 4] = ["Python.h", "pybind11", "nanobind", "pyo3"];
    let holds_sign =
        |text: Vec<u8>| SIGNS.iter().any(|it| memmem::find(&text, it.as_bytes()).is_some());
    source.extension().is_some_and(|it| it == "pyx") || fs::read(source).is_ok_and(holds_sign)
}

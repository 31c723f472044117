//! Which Python projects have an extension module, and which files may go into one.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::layout::Layout;
use super::pattern;

/// What a build's files say when they make an extension.
static SIGNS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?imx) cythonize | (ext|cffi)[-_]modules | maturin | mesonpy | mypyc | nanobind | pybind11
          | rust_extensions | scikit.build | setuptools.rust | tool\.poetry\.build | hooks\.cython
          | ^build\s*=\s*["'].*\.py"#,
    )
});

/// The files of a project that say how it is built.
const SETTINGS: [&str; 3] = ["hatch.toml", "pyproject.toml", "setup.py"];

/// Whether a `--build` does more than install lists of requirements.
pub fn may_be_built_by(build: &str) -> bool {
    let installs = pattern(r"\bpip[\d.]* +(sync|install.* (-r|--requirement))|^\s*$");
    !build.split(['&', ';', '\n']).all(|command| installs.is_match(command))
}

/// Whether a file is in a compiled language.
pub fn is_source(path: &str) -> bool {
    static ENDING: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)\.(c|cc|cpp|cxx|cu|f|f90|pyx|rs|zig)(\.in|\.tp)?$"));
    ENDING.is_match(path)
}

/// The directories of the projects that hold sources to compile, or whose settings build some.
pub fn owners<'a>(layout: &Layout<'a>, read: impl Fn(&str) -> String) -> BTreeSet<&'a str> {
    let shows_one = |path: &&&str| match layout.split(path).1 {
        name if SETTINGS.contains(&name) => SIGNS.is_match(&read(path)),
        _ => is_source(path) && !layout.is_beside_code(path),
    };
    layout.files.iter().filter(shows_one).map(|path| layout.split(path).0).collect()
}

/// Anything may go into an extension but prose, tests and the Python code that stays as it is.
pub fn may_go_into_one(layout: &Layout, path: &str, read: impl Fn(&str) -> String) -> bool {
    static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        [
            r"^(\.[^/]*$|\.git|docs?/)|(^|/)[A-Z]+$|\.(md|rst|pyi)$",
            r"^((?:src/|lib/|python/)?[^/]+/).*\.py$",
            r#"mypyc|hooks\.cython|(cythonize|Extension)\([^)]*\.py["']"#,
        ]
        .map(pattern)
    });
    let ([prose, module, compiles_python], (project, inner)) = (&*PATTERNS, layout.split(path));
    let init = module.captures(inner).map(|it| format!("{project}{}__init__.py", &it[1]));
    // cffi takes its C from a module, and Cython takes a module's types from a `.pxd` file.
    let is_compiled = || {
        read(path).contains(".set_source(")
            || layout.files.contains(&*format!("{}pxd", path.trim_end_matches("py")))
            || SETTINGS.iter().any(|it| compiles_python.is_match(&read(&format!("{project}{it}"))))
    };
    let is_module = init.is_some_and(|it| layout.files.contains(&*it) && !is_compiled());
    !(prose.is_match(inner) || layout.is_test(path) || is_module)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_extension_shows_in_a_projects_sources_or_in_its_settings() {
        for (file, text, expected) in [
            ("member/src/lib.rs", "", vec!["member/"]),
            ("own/fast.pyx.in", "", vec![""]),
            ("member/setup.py", "setup(ext_modules=[])", vec!["member/"]),
            ("setup.py", "setup(classifiers=['Programming Language :: Cython'])", vec![]),
            ("examples/input.c", "", vec![]),
            ("own/tests/input.c", "", vec![]),
        ] {
            let files = [file, "member/pyproject.toml"].map(String::from);
            let read = |path: &str| if path == file { text } else { "" }.to_owned();
            assert_eq!(Vec::from_iter(owners(&Layout::new("", &files), read)), expected, "{file}");
        }
    }

    #[test]
    fn a_members_python_code_goes_into_no_extension_unless_it_holds_c_or_is_compiled() {
        let files =
            ["m/setup.py", "m/src/own/__init__.py", "m/src/own/typed.pxd"].map(String::from);
        let goes =
            |path, text: &str| may_go_into_one(&Layout::new("", &files), path, |_| text.into());
        assert!(!goes("m/src/own/a.py", "") && !goes("m/docs/a.c", ""));
        assert!(goes("m/src/own/a.py", "ffi.set_source('a', C)") && goes("m/src/perf/a.c", ""));
        assert!(goes("m/src/own/typed.py", "") && !goes("m/src/own/a.py", "cythonize('*.pyx')"));
        for settings in ["mypycify(all)", "[hooks.mypyc]", "cythonize([\n'own/a.py'])"] {
            assert!(goes("m/src/own/a.py", settings), "{settings}");
        }
    }

    #[test]
    fn installing_requirements_builds_no_extension_of_the_project() {
        let install = "python3 -m pip install --target . -r requirements.txt";
        assert!(!may_be_built_by(install) && !may_be_built_by("pip3 install -ra && uv pip sync b"));
        assert!(may_be_built_by(&format!("{install}; make")) && may_be_built_by("pip install ."));
    }
}

//! Telling whether two revisions of a Python project ask for other versions of their dependencies.
//!
//! Both sides run in the one environment that is installed, so such a change cannot be measured.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use oneknob_format::text::some_of;
use oneknob_harness::Toolchain;
use regex::Regex;
use toml::{Table, Value};

use super::Project;

/// What `--exclude` must match to accept the change.
const NAME: &str = "python-dependencies";
const LOCK_FILES: [&str; 3] = ["uv.lock", "poetry.lock", "pdm.lock"];

/// By package, each version that is asked for or locked.
type Versions = BTreeMap<String, BTreeSet<String>>;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a fixed pattern")
}

impl Project {
    /// What a study of these commits leaves out, if they differ in the version of a dependency.
    pub(super) fn unmeasured_requirements(&self, old: &str, new: &str) -> Option<String> {
        let tree = self.checkout.tree();
        let runs_python = self.flags.command.first().is_some_and(|program| {
            pattern(r"(^|/)(python|pypy|pytest)[\d.]*$|\.py$").is_match(program)
        });
        let installs = |script: &String| pattern(r"\b(pip3?|uv|poetry|pdm)\b").is_match(script);
        let exclude = self.flags.exclude.as_deref().and_then(|it| Regex::new(it).ok());
        if !(runs_python || self.toolchain() == Some(Toolchain::Python))
            || self.flags.build.as_ref().is_some_and(installs)
            || exclude.is_some_and(|it| it.is_match(NAME))
        {
            return None;
        }
        let dir = tree.python_root().unwrap_or_default();
        let [old, new] = [old, new]
            .map(|commit| versions(|file| self.checkout.text_at(commit, &format!("{dir}{file}"))));
        let changed = old.iter().filter(|(name, was)| new.get(*name).is_some_and(|it| it != *was));
        let changed = Vec::from_iter(changed.map(|(name, _)| name.clone()));
        let remedy = match self.suite {
            Some(_) => format!("--exclude {NAME}"),
            None => "--set 'left_out=[]'".to_owned(),
        };
        (!changed.is_empty()).then(|| {
            format!(
                "the change in the version of {}, since both sides use the packages that are \
                 installed. Install each side's in its tree with --build, or accept that with {remedy}",
                some_of(&changed, 3)
            )
        })
    }
}

/// The packages that a project needs in order to run, and those that they need in turn.
fn versions(read: impl Fn(&str) -> Option<String>) -> Versions {
    let text = |file| read(file).unwrap_or_default();
    let table = |file| Value::Table(text(file).parse::<Table>().unwrap_or_default());
    let project = table("pyproject.toml");
    let declared = [["project", "dependencies"].as_slice(), &["tool", "poetry", "dependencies"]]
        .map(|keys| keys.iter().try_fold(&project, |value, key| value.get(key)));
    let mut asked = Vec::from_iter(declared.into_iter().flat_map(requirements_in));
    let at = |keys: &[&str]| keys.iter().try_fold(&project, |value, key| value.get(key));
    let named = at(&["tool", "setuptools", "dynamic", "dependencies", "file"]);
    let named =
        named.iter().flat_map(|it| it.as_array().map_or(std::slice::from_ref(*it), |all| all));
    let files = named.filter_map(Value::as_str).chain(["requirements.txt"]).map(str::to_owned);
    asked.extend(listed_in(files.collect(), &read));
    for list in pattern(r"install_requires *=(.*(\n[ \t]+.*)*)").captures_iter(&text("setup.cfg")) {
        asked.extend(list[1].lines().filter_map(requirement));
    }
    // A list may stand in a variable, so any text that is a name with a version counts.
    let (script, versioned) =
        (text("setup.py"), pattern(r"^[\w.-]+(\[.*\])? *([<>=~!]=|[<>]|@) *\w"));
    let is_elsewhere = !pattern(r"install_requires *= *\[").is_match(&script);
    let in_script = pattern(r#"install_requires *= *\[((?:[^\]"']|"[^"]*"|'[^']*')*)"#);
    for list in in_script.captures_iter(&script) {
        asked.extend(list[1].split(['"', '\'']).skip(1).step_by(2).filter_map(requirement));
    }
    let texts = script.split(['"', '\'']).filter(|it| is_elsewhere && versioned.is_match(it));
    asked.extend(texts.filter_map(requirement));
    let sources = requirements_in(at(&["tool", "uv", "sources"]));
    asked.extend(Vec::from_iter(
        sources.into_iter().filter(|it| asked.iter().any(|own| own.0 == it.0)),
    ));

    let locks = LOCK_FILES.map(table);
    let locked = locks.iter().filter_map(|lock| lock.get("package")?.as_array()).flatten();
    let locked = Vec::from_iter(
        locked
            .filter_map(|package| Some((requirement(package.get("name")?.as_str()?)?.0, package))),
    );
    let mut all = Versions::new();
    while let Some((name, version)) = asked.pop() {
        if !all.contains_key(&name) {
            for (_, package) in locked.iter().filter(|(locked, _)| *locked == name) {
                let version = package.get("version").map(Value::to_string);
                all.entry(name.clone()).or_default().extend(version);
                let needs = requirements_in(package.get("dependencies"));
                asked.extend(needs.into_iter().map(|(name, _)| (name, String::new())));
            }
        }
        all.entry(name).or_default().extend(Some(version).filter(|it| !it.is_empty()));
    }
    all.remove("python");
    all
}

/// The requirements in these files, and in those that they take in or are constrained by.
fn listed_in(
    mut files: Vec<String>,
    read: &impl Fn(&str) -> Option<String>,
) -> Vec<(String, String)> {
    const MOST_FILES: usize = 100;
    let (option, mut all) =
        (pattern(r"^\s*(?:-[rc]|--requirement|--constraint)[ =]*(\S+)"), Vec::new());
    for _ in 0..MOST_FILES {
        let Some(file) = files.pop() else { break };
        for line in read(&file).unwrap_or_default().lines() {
            all.extend(requirement(line));
            files.extend(option.captures(line).map(|named| beside(&file, &named[1])));
        }
    }
    all
}

/// A path that starts at a file's directory, with no `.` or `..` left in it for git to refuse.
fn beside(file: &str, path: &str) -> String {
    let mut names = Vec::from_iter(file.split('/'));
    names.pop();
    for name in path.split('/').filter(|name| *name != ".") {
        if name == ".." { names.truncate(names.len().saturating_sub(1)) } else { names.push(name) }
    }
    names.join("/")
}

/// A list of requirements, a list of tables that each have a `name`, or a table by name.
fn requirements_in(value: Option<&Value>) -> Vec<(String, String)> {
    let listed = value.and_then(Value::as_array).into_iter().flatten();
    let listed = listed.filter_map(|it| requirement(it.get("name").unwrap_or(it).as_str()?));
    let named = value.and_then(Value::as_table).into_iter().flatten();
    listed.chain(named.filter_map(|(name, it)| requirement(&format!("{name} {it}")))).collect()
}

/// A package's name as PyPI spells it, and what follows it, less spaces, hashes and comments.
fn requirement(line: &str) -> Option<(String, String)> {
    static PARTS: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^[\s\u{feff}]*(\w[\w.-]*)(.*?)(\s#.*|--hash.*|\\\s*)?$"));
    let parts = PARTS.captures(line)?;
    Some((parts[1].to_lowercase().replace(['_', '.'], "-"), parts[2].split_whitespace().collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(files: &[(&str, &str)]) -> Vec<String> {
        let all = versions(|name| Some(files.iter().find(|it| it.0 == name)?.1.to_owned()));
        all.into_iter().map(|(name, all)| name + &String::from_iter(all)).collect()
    }

    #[test]
    fn each_way_to_declare_a_dependency_gives_its_version() {
        for file in [
            ("pyproject.toml", "[project]\ndependencies = ['A_b[c] >= 1']"),
            ("requirements.txt", "\u{feff}a.b[c]>=1 \\\r\n  --hash=sha256:00\r\n# other\r\n"),
            ("requirements.txt", "a-b[c]>=1  # why"),
            ("setup.cfg", "[options]\ninstall_requires =\n  a-b[c]>=1\nzip_safe = no"),
            ("setup.py", "setup(install_requires=[\n  'a-b[c]>=1',\n], tests_require=['d'])"),
            ("setup.py", "NEEDS = ['a-b[c]>=1']\nsetup(name='d', install_requires=NEEDS)"),
        ] {
            assert_eq!(of(&[file]), ["a-b[c]>=1"], "{file:?}");
        }
        let chain = [
            ("requirements.txt", "-r in/a.txt"),
            ("in/a.txt", "a\n-c ../c.txt"),
            ("c.txt", "a==1\n-r c.txt"),
        ];
        assert_eq!(of(&chain), ["a==1"]);
        let named =
            "tool.setuptools.dynamic.dependencies.file = ['r.in']\ntool.uv.sources.a.rev = 'f0'";
        assert_eq!(of(&[("pyproject.toml", named), ("r.in", "a")]), ["a{rev=\"f0\"}"]);
        let poetry = "[tool.poetry.dependencies]\npython = '3'\na = '^1'";
        assert_eq!(of(&[("pyproject.toml", poetry)]), ["a\"^1\""]);
    }

    #[test]
    fn a_lock_file_counts_for_what_the_project_needs_to_run_and_not_for_its_tools() {
        for (file, needs) in
            LOCK_FILES.into_iter().zip(["[{ name = 'b' }]", "{ b = '*' }", "['b>1']"])
        {
            let lock = format!(
                "package = [{{ name = 'a', version = '1', dependencies = {needs} }},\n\
                 {{ name = 'b', version = '2', dependencies = ['a'] }}, {{ name = 'ruff', version = '3' }}]"
            );
            let files = [("pyproject.toml", "project.dependencies = ['a']"), (file, &lock)];
            assert_eq!(of(&files), ["a\"1\"", "b\"2\""], "{file}");
        }
    }
}

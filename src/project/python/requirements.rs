//! The versions that a Python project asks for, in any of the files that can say so.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;
use toml::{Table, Value};

use super::pattern;

const LOCK_FILES: [&str; 3] = ["uv.lock", "poetry.lock", "pdm.lock"];

/// By package, each version that is asked for or locked.
type Versions = BTreeMap<String, BTreeSet<String>>;
/// A package's name, and what is asked of it.
type Requirement = (String, String);
/// Requirements, after the name of the file or the extra that they make up.
type List = (String, Vec<Requirement>);
type Read<'a> = dyn Fn(&str) -> Option<String> + 'a;

/// The packages that the project in `dir` needs in order to run, and those that they need in turn. Of
/// a list of tools, only what is `imported` or needed anyway counts. Paths start at the checkout's top.
pub fn versions(
    dir: &str,
    files: &[String],
    imported: &BTreeSet<String>,
    read: impl Fn(&str) -> Option<String>,
) -> Versions {
    let inner = Vec::from_iter(files.iter().filter_map(|path| path.strip_prefix(dir)));
    let mut lists = in_lists(&inner, &|file| read(&format!("{dir}{file}")));
    let mut locks = Vec::new();
    // A workspace has its members below it, and their lock file at its top.
    let marks = pattern(r"^(.*/)?(pyproject\.toml|setup\.(py|cfg)|(uv|poetry|pdm)\.lock)$");
    let places =
        files.iter().filter_map(|it| Some(marks.captures(it)?.get(1).map_or("", |it| it.as_str())));
    for place in BTreeSet::from_iter(places.filter(|it| it.starts_with(dir) || dir.starts_with(it)))
    {
        let below = place.strip_prefix(dir).unwrap_or_default();
        if !is_for_tools(below) {
            let read = |file: &str| read(&format!("{place}{file}"));
            lists.extend(in_pyproject(&read).into_iter().chain([in_setup(&read)]));
            locks.extend(LOCK_FILES.map(|file| table(&read, file)));
        }
    }
    let asked = lists.iter().flat_map(|(label, list)| list.iter().map(move |it| (label, it)));
    let is_harness = |name: &str| name.starts_with("pytest") || name.starts_with("asv");
    let needed = asked.clone().filter(|(label, (name, _))| {
        (!is_for_tools(label) || imported.contains(name)) && !is_harness(name)
    });
    let mut needed = Vec::from_iter(needed.map(|(_, (name, _))| name.clone()));
    let locked = locks.iter().filter_map(|lock| lock.get("package")?.as_array()).flatten();
    let locked = Vec::from_iter(locked.filter_map(|package| Some((pinned(package)?, package))));
    let mut all = Versions::new();
    while let Some(name) = needed.pop() {
        if all.contains_key(&name) {
            continue;
        }
        let own = asked.clone().map(|(_, it)| it).chain(locked.iter().map(|(it, _)| it));
        let own = own.filter(|(its, version)| *its == name && !version.is_empty());
        all.insert(name.clone(), own.map(|(_, version)| version.clone()).collect());
        for (_, package) in locked.iter().filter(|((its, _), _)| *its == name) {
            let extras = package.get("optional-dependencies").and_then(Value::as_table);
            let extras = extras.into_iter().flatten().filter(|(extra, _)| !is_for_tools(extra));
            let needs = extras.map(|(_, it)| Some(it)).chain([package.get("dependencies")]);
            needed.extend(needs.flat_map(requirements_in).map(|(name, _)| name));
        }
    }
    all.remove("python");
    all
}

/// Whether the name of a file or an extra says that it serves the project's developers.
pub fn is_for_tools(label: &str) -> bool {
    static WORDS: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?ix) ^\. | (^|[^a-z]) (bench(mark)?|build|check|ci|cov(erage)?|dev(elop(ment)?)?|doc|example
              |format|lint(er|ing)?|mypy|nox(file)?|pre-commit|release|style|test(ing)?|tool|tox|typ(e|ing))
              s? ([^a-z]|$)",
        )
    });
    WORDS.is_match(label)
}

fn table(read: &Read, file: &str) -> Value {
    Value::Table(read(file).and_then(|text| text.parse::<Table>().ok()).unwrap_or_default())
}

fn at<'v>(top: &'v Value, keys: &[&str]) -> Option<&'v Value> {
    keys.iter().try_fold(top, |value, key| value.get(key))
}

fn in_pyproject(read: &Read) -> Vec<List> {
    let project = &table(read, "pyproject.toml");
    let main = [["project", "dependencies"].as_slice(), &["tool", "poetry", "dependencies"]];
    let main = main.into_iter().flat_map(|keys| requirements_in(at(project, keys)));
    let named = at(project, &["tool", "setuptools", "dynamic", "dependencies", "file"]);
    let named =
        named.iter().flat_map(|it| it.as_array().map_or(std::slice::from_ref(*it), |all| all));
    let named = listed_in(named.filter_map(Value::as_str).map(str::to_owned).collect(), read);
    let tables = |keys: &[&str]| at(project, keys).and_then(Value::as_table).into_iter().flatten();
    let extras = tables(&["project", "optional-dependencies"]);
    let extras = extras.map(|(name, it)| (name.clone(), requirements_in(Some(it))));
    // A group is never installed with the project, whatever its name.
    let groups = tables(&["dependency-groups"]).chain(tables(&["tool", "poetry", "group"]));
    let groups = groups.flat_map(|(_, it)| requirements_in(it.get("dependencies").or(Some(it))));
    let uvs = ["sources", "dev-dependencies", "override-dependencies", "constraint-dependencies"];
    let uvs = uvs.iter().flat_map(|key| requirements_in(at(project, &["tool", "uv", key])));
    let others = [("dev", groups.chain(uvs).collect()), ("", main.chain(named).collect())];
    extras.chain(others.map(|(label, list)| (label.to_owned(), list))).collect()
}

fn in_setup(read: &Read) -> List {
    let [settings, script] = ["setup.cfg", "setup.py"].map(|it| read(it).unwrap_or_default());
    let mut main = Vec::new();
    for list in pattern(r"install_requires *=(.*(\n[ \t]+.*)*)").captures_iter(&settings) {
        main.extend(match list[1].trim().strip_prefix("file:") {
            Some(files) => listed_in(files.split(',').map(|it| it.trim().into()).collect(), read),
            None => list[1].lines().filter_map(requirement).collect(),
        });
    }
    let in_script = pattern(r#"install_requires *= *\[((?:[^\]"']|"[^"]*"|'[^']*')*)"#);
    for list in in_script.captures_iter(&script) {
        main.extend(list[1].split(['"', '\'']).skip(1).step_by(2).filter_map(requirement));
    }
    // Any other text that is a name with a version may be an extra, or the main list in a variable.
    let versioned = pattern(r"^\s*[\w.-]+(\[.*\])? *(([<>=~!]=|[<>]) *\d|@ *[\w+]+://)");
    let values = settings.lines().map(|line| line.split_once(" = ").map_or(line, |it| it.1));
    let others = script.split(['"', '\'']).chain(values).filter(|it| versioned.is_match(it));
    main.extend(others.filter_map(requirement));
    (String::new(), main)
}

/// The files of pip, Pipenv and conda. Those that lock do not say who needs a package.
fn in_lists(files: &[&str], read: &Read) -> Vec<List> {
    let [pips, condas, locks] = [
        r"(^|/)(requirements/.*|[^/]*(requirements|constraints)[^/]*)\.(txt|in)$",
        r"(^|/)environment[^/]*\.ya?ml$",
        r"(^|/)pylock[^/]*\.toml$",
    ]
    .map(pattern);
    let mut all = Vec::new();
    for &file in files {
        if pips.is_match(file) {
            all.push((file.to_owned(), listed_in(vec![file.to_owned()], read)));
        } else if condas.is_match(file) {
            let text = read(file).unwrap_or_default();
            let items = text.lines().filter_map(|line| line.trim_start().strip_prefix("- "));
            let items = items.map(|it| it.rsplit("::").next().unwrap_or(it));
            all.push((file.to_owned(), items.filter_map(requirement).collect()));
        } else if locks.is_match(file) {
            let lock = table(read, file);
            let packages = lock.get("packages").and_then(Value::as_array).into_iter().flatten();
            all.push((file.to_owned(), packages.filter_map(pinned).collect()));
        }
    }
    let lock = read("Pipfile.lock").and_then(|text| serde_json::from_str::<Pipenv>(&text).ok());
    for (label, packages) in lock.into_iter().flatten().filter(|(label, _)| label != "_meta") {
        let version = |it: &serde_json::Value| it.get("version").or(it.get("ref")).cloned();
        let packages = packages
            .iter()
            .filter_map(|(name, it)| Some((spelled(name), version(it)?.to_string())));
        all.push((label, packages.collect()));
    }
    let pipfile = table(read, "Pipfile");
    all.extend(
        ["packages", "dev-packages"].map(|it| (it.to_owned(), requirements_in(pipfile.get(it)))),
    );
    all
}

/// The groups of a `Pipfile.lock`, each with its packages.
type Pipenv = BTreeMap<String, BTreeMap<String, serde_json::Value>>;

/// The version and the commit in a lock file's entry. One of the checkout's own packages has neither.
fn pinned(package: &Value) -> Option<Requirement> {
    let own = [["source", "editable"].as_slice(), &["source", "virtual"], &["directory"]];
    let parts = [
        ["version"].as_slice(),
        &["source", "git"],
        &["source", "resolved_reference"],
        &["revision"],
        &["vcs", "commit-id"],
    ];
    let parts = parts.into_iter().filter_map(|keys| at(package, keys)).map(Value::to_string);
    let name = spelled(package.get("name")?.as_str()?);
    let is_own = own.iter().any(|keys| at(package, keys).is_some());
    Some((name, parts.filter(|_| !is_own).collect()))
}

/// The requirements in these files, and in those that they take in or are constrained by.
fn listed_in(mut files: Vec<String>, read: &Read) -> Vec<Requirement> {
    const MOST_FILES: usize = 100;
    let (option, mut all) =
        (pattern(r"^\s*(?:-[rc]|--requirement|--constraint)[ =]*(\S+)"), Vec::new());
    for _ in 0..MOST_FILES {
        let Some(file) = files.pop() else { break };
        // PowerShell saves the output of `pip freeze` as UTF-16.
        for line in read(&file).unwrap_or_default().replace(['\0', '\u{fffd}'], "").lines() {
            all.extend(by_place(line).or_else(|| requirement(line)));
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
fn requirements_in(value: Option<&Value>) -> Vec<Requirement> {
    let listed = value.and_then(Value::as_array).into_iter().flatten();
    let listed = listed.filter_map(|it| requirement(it.get("name").unwrap_or(it).as_str()?));
    let named = value.and_then(Value::as_table).into_iter().flatten();
    listed.chain(named.filter_map(|(name, it)| requirement(&format!("{name} {it}")))).collect()
}

/// A name as PyPI spells it.
pub fn spelled(name: &str) -> String {
    name.to_lowercase().replace(['_', '.'], "-")
}

/// A requirement that is only the path or the URL of an archive or a repository.
fn by_place(line: &str) -> Option<Requirement> {
    static PARTS: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"^\s*(?:-e +)?((?:[^\s#]*/)?(\w[\w.-]*?)(?:-\d\S*\.(?:whl|tar\.gz|zip)|(?:\.git)?@\S+))",
        )
    });
    let parts = PARTS.captures(line).filter(|it| it[1].contains('/') || !it[1].contains('@'))?;
    Some((spelled(&parts[2]), parts[1].to_owned()))
}

/// A package's name, and what follows it, less spaces, hashes and comments.
fn requirement(line: &str) -> Option<Requirement> {
    static PARTS: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^[\s\u{feff}]*(\w[\w.-]*)(.*?)(\s#.*|--hash.*|\\\s*)?$"));
    let parts = PARTS.captures(line)?;
    Some((spelled(&parts[1]), parts[2].split_whitespace().collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(files: &[(&str, &str)]) -> Vec<String> {
        let names = Vec::from_iter(files.iter().map(|it| it.0.to_owned()));
        let read = |name: &str| Some(files.iter().find(|it| it.0 == name)?.1.to_owned());
        let all = versions("", &names, &BTreeSet::from(["imported".to_owned()]), read);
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
            (
                "setup.py",
                "NEEDS = ['a-b[c]>=1']\nsetup(author_email='d@e', install_requires=NEEDS)",
            ),
            ("pyproject.toml", "project.optional-dependencies.fast = ['a-b[c]>=1']"),
            ("requirements/base.txt", "a-b[c]>=1"),
            ("setup.cfg", "[options.extras_require]\nfast = a-b[c]>=1"),
            ("setup.py", "setup(install_requires=[], extras_require={'fast': ['a-b[c]>=1']})"),
            ("packages/member/pyproject.toml", "project.dependencies = ['a-b[c]>=1']"),
            ("docker/requirements.txt", "\u{fffd}\u{fffd}a\0-\0b\0[\0c\0]\0>\0=\x001\0\r\0\n\0"),
            ("requirements.in", "a-b[c]>=1"),
            ("constraints.txt", "a-b[c]>=1"),
            ("environment.yml", "name: d\ndependencies:\n  - conda-forge::a-b[c]>=1"),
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
        assert_eq!(of(&[("setup.cfg", "install_requires = file: r"), ("r", "a")]), ["a"]);
        let poetry = "[tool.poetry.dependencies]\npython = '3'\na = '^1'";
        assert_eq!(of(&[("pyproject.toml", poetry)]), ["a\"^1\""]);
    }

    #[test]
    fn a_change_of_a_pin_a_commit_or_an_archive_is_one_of_that_package() {
        let uv = "[[package]]\nname = 'a'\nversion = '3'\nsource.git = 'https://h/a#f1'";
        for (file, text) in [
            ("Pipfile", "packages.a = '==1'"),
            ("Pipfile.lock", r#"{"_meta": {"hash": {}}, "default": {"a": {"version": "==1"}}}"#),
            ("Pipfile.lock", r#"{"default": {"a": {"ref": "f1"}}}"#),
            ("pylock.toml", "packages = [{ name = 'a', version = '1' }]"),
            ("pyproject.toml", "tool.poetry.group.run.dependencies.a = '1'"),
            ("pyproject.toml", "tool.uv.override-dependencies = ['a==1']"),
            ("requirements.txt", "./wheels/a-1.0-py3-none-any.whl"),
            ("requirements.txt", "a-1.0.tar.gz"),
            ("requirements.txt", "-e git+ssh://git@h/d/a.git@f1#egg=a"),
            ("requirements.txt", "a @ git+https://h/d/e@f1"),
            ("requirements-dev.txt", "a==1"),
            ("uv.lock", uv),
        ] {
            let with = |text: &str| of(&[(file, text), ("setup.cfg", "install_requires = a")]);
            let [old, new] = [with(text), with(&text.replace('1', "2"))];
            assert!(old.len() == 1 && new.len() == 1 && old != new, "{file}: {old:?} {new:?}");
        }
    }

    #[test]
    fn of_a_list_of_tools_only_what_is_imported_counts() {
        for file in [
            ("dev-requirements.txt", "ruff==1\nimported==1"),
            (".github/requirements.txt", "ruff==1\nimported==1"),
            ("requirements/codspeed.txt", "pytest-cov==1\nimported==1"),
            (
                "pyproject.toml",
                "dependency-groups.a = ['ruff', 'imported==1', { include-group = 'b' }]",
            ),
            ("docs/requirements.txt", "ruff==1\nimported==1"),
            ("pyproject.toml", "project.optional-dependencies.tests = ['ruff==1', 'imported==1']"),
            ("pyproject.toml", "tool.uv.dev-dependencies = ['ruff==1', 'imported==1']"),
        ] {
            assert_eq!(of(&[file]), ["imported==1"], "{file:?}");
        }
    }

    #[test]
    fn the_version_of_the_project_itself_does_not_count() {
        let lock = "package = [{ name = 'own', version = '1', source.editable = '.' }]";
        let project = "project.optional-dependencies.all = ['own']";
        assert_eq!(of(&[("pyproject.toml", project), ("uv.lock", lock)]), ["own"]);
    }

    #[test]
    fn a_member_needs_what_its_workspace_locks_for_it_through_siblings_and_extras() {
        let lock = "package = [\n\
            { name = 'sibling', version = '1', source.editable = 's', dependencies = ['a'] },\n\
            { name = 'a', version = '2', optional-dependencies.fast = ['b'] },\n\
            { name = 'b', version = '3' }]";
        let files = BTreeMap::from([
            ("uv.lock", lock),
            ("m/pyproject.toml", "project.dependencies = ['sibling']"),
            ("other/pyproject.toml", "project.dependencies = ['c']"),
        ]);
        let names = Vec::from_iter(files.keys().map(|it| it.to_string()));
        let all = versions("m/", &names, &BTreeSet::new(), |it| Some(files.get(it)?.to_string()));
        assert_eq!(format!("{all:?}"), r#"{"a": {"\"2\""}, "b": {"\"3\""}, "sibling": {}}"#);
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

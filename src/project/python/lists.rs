//! The readers of the files in which a Python project can ask for packages, or lock their versions.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use toml::{Table, Value};

use super::layout::is_for_tools;
use super::pattern;

pub const LOCK_FILES: [&str; 3] = ["uv.lock", "poetry.lock", "pdm.lock"];

/// A package's name, and what is asked of it.
type Requirement = (String, String);
/// Requirements, after the name of the file or the extra that they make up.
pub type List = (String, Vec<Requirement>);
pub type Read<'a> = dyn Fn(&str) -> Option<String> + 'a;

/// What one project's own files say.
#[derive(PartialEq)]
pub struct Declared {
    pub name: Option<String>,
    pub lists: Vec<List>,
    /// Each locked package, with the names of those that it needs.
    pub locked: Vec<(Requirement, Vec<String>)>,
}

/// `read` takes a path from the project's directory.
pub fn declared(read: &Read) -> Declared {
    let project = &table(read, "pyproject.toml");
    let keys = [["project", "name"].as_slice(), &["tool", "poetry", "name"]];
    let name = keys.iter().find_map(|keys| at(project, keys)?.as_str()).map(spelled);
    let mut lists = in_pyproject(project, read);
    lists.extend(in_setup(read));
    lists.extend(in_pipenv(read));
    lists.extend(in_pixi(&table(read, "pixi.toml")));
    lists.extend(at(project, &["tool", "pixi"]).into_iter().flat_map(in_pixi));
    let locks = LOCK_FILES.map(|file| table(read, file));
    let packages = locks.iter().filter_map(|lock| lock.get("package")?.as_array()).flatten();
    let locked = packages.filter_map(|package| Some((pinned(package)?, needs(package)))).collect();
    Declared { name, lists, locked }
}

/// The packages that a lock file's entry needs, with or without its extras. A lock has all extras of
/// the checkout's own packages, and of the others only those that something asks for.
fn needs(package: &Value) -> Vec<String> {
    let extras = package.get("optional-dependencies").and_then(Value::as_table);
    let extras =
        extras.into_iter().flatten().filter(|(name, _)| !(is_own(package) && is_for_tools(name)));
    let lists = extras.map(|(_, it)| Some(it)).chain([package.get("dependencies")]);
    lists.flat_map(requirements_in).map(|(name, _)| name).collect()
}

fn table(read: &Read, file: &str) -> Value {
    Value::Table(read(file).and_then(|text| text.parse::<Table>().ok()).unwrap_or_default())
}

fn at<'v>(top: &'v Value, keys: &[&str]) -> Option<&'v Value> {
    keys.iter().try_fold(top, |value, key| value.get(key))
}

fn in_pyproject(project: &Value, read: &Read) -> Vec<List> {
    let tables = |keys: &[&str]| at(project, keys).and_then(Value::as_table).into_iter().flatten();
    let main = [
        ["project", "dependencies"].as_slice(),
        &["tool", "poetry", "dependencies"],
        &["tool", "poetry", "group", "main", "dependencies"],
    ];
    let main = main.into_iter().flat_map(|keys| requirements_in(at(project, keys)));
    // Poetry has an extra's versions among the main ones, and its names in a list of its own.
    let (optional, main): (Vec<_>, Vec<_>) = main.partition(|it| it.1.contains("optional=true"));
    let named = at(project, &["tool", "setuptools", "dynamic", "dependencies", "file"]);
    let named =
        named.iter().flat_map(|it| it.as_array().map_or(std::slice::from_ref(*it), |all| all));
    let named = listed_in(named.filter_map(Value::as_str).map(str::to_owned).collect(), read);
    let extras =
        tables(&["project", "optional-dependencies"]).chain(tables(&["tool", "poetry", "extras"]));
    let extras = extras.map(|(name, it)| (name.clone(), requirements_in(Some(it))));
    // A group is never installed with the project, whatever its name.
    let groups = tables(&["dependency-groups"]).chain(tables(&["tool", "poetry", "group"]));
    let groups = groups.flat_map(|(_, it)| requirements_in(it.get("dependencies").or(Some(it))));
    let uvs = ["sources", "dev-dependencies", "override-dependencies", "constraint-dependencies"];
    let uvs = uvs.iter().flat_map(|key| requirements_in(at(project, &["tool", "uv", key])));
    let others =
        [("dev", groups.chain(uvs).chain(optional).collect()), ("", [main, named].concat())];
    extras.chain(others.map(|(label, list)| (label.to_owned(), list))).collect()
}

/// Each list bears its key or its variable's name. Outside `install_requires`, a requirement is told
/// from other text by its version.
fn in_setup(read: &Read) -> Vec<List> {
    static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        [
            r"(?m)^([\w.-]+) *=(.*(?:\n(?:[ \t#].*)?$)*)",
            r#"([\w.-]+)["']? *[:=] *\[((?:[^\]"']|"[^"]*"|'[^']*')*)"#,
            r"^\s*[\w.-]+(\[.*\])? *(([<>=~!]=|[<>]) *\d|@ *[\w+]+://)",
        ]
        .map(pattern)
    });
    let [in_settings, in_script, versioned] = &*PATTERNS;
    let list = |key: &str, texts: &mut dyn Iterator<Item = &str>| {
        let lines = texts.flat_map(str::lines);
        let lines = lines.filter(|it| key == "install_requires" || versioned.is_match(it));
        (key.to_owned(), lines.filter_map(requirement).collect())
    };
    let [settings, script] = ["setup.cfg", "setup.py"].map(|it| read(it).unwrap_or_default());
    let mut all = Vec::new();
    for (_, [key, value]) in in_settings.captures_iter(&settings).map(|it| it.extract()) {
        let files = value.trim().strip_prefix("file:").filter(|_| key == "install_requires");
        let files = files.map(|all| all.split(',').map(|it| it.trim().into()).collect());
        all.push(match files {
            Some(files) => (String::new(), listed_in(files, read)),
            None => list(key, &mut value.lines()),
        });
    }
    for (_, [key, value]) in in_script.captures_iter(&script).map(|it| it.extract()) {
        all.push(list(
            key,
            &mut value.split(['"', '\'']).filter(|it| !it.contains('#') || it.contains("://")),
        ));
    }
    all.push(list("", &mut in_script.split(&script).flat_map(|it| it.split(['"', '\'']))));
    all
}

/// The list in a file of pip or conda, if the path names one.
pub fn in_file(path: &str, read: &Read) -> Option<List> {
    static NAMES: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?x) (^|/) (?<name> (req(uirement)?s/.* | [^/]*((\b|_|dev|test)reqs|requirements|constraints)[^/]*)
                \.(txt|in|lock|pip)
              | environment[^/]*\.ya?ml | pylock[^/]*\.toml )$",
        )
    });
    let name = NAMES.captures(path)?["name"].to_owned();
    let list = match path.rsplit_once('.')?.1 {
        "txt" | "in" | "lock" | "pip" => listed_in(vec![path.to_owned()], read),
        "toml" => {
            let lock = table(read, path);
            lock.get("packages")?.as_array()?.iter().filter_map(pinned).collect()
        }
        _ => {
            let text = read(path)?;
            let items = text.lines().filter_map(|line| line.trim_start().strip_prefix("- "));
            let items = items.map(|it| it.replace(['"', '\''], ""));
            items.filter_map(|it| requirement(it.rsplit("::").next()?)).collect()
        }
    };
    Some((name, list))
}

/// pip-compile and uv follow each pin with a comment, `# via`, that names the packages which need it.
/// This gives each of those, with the pinned one.
pub fn via(text: &str) -> Vec<(String, String)> {
    static COMMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"\s# (?:via|  ) *(\w[\w., -]*)"));
    let (mut pinned, mut all) = (String::new(), Vec::new());
    for line in text.lines() {
        pinned = requirement(line).map_or(pinned, |(name, _)| name);
        let names = COMMENT.captures(line).map_or("", |it| it.extract::<1>().1[0]);
        all.extend(names.split_terminator(',').map(|it| (spelled(it.trim()), pinned.clone())));
    }
    all
}

fn in_pixi(top: &Value) -> Vec<List> {
    let features = top.get("feature").and_then(Value::as_table).into_iter().flatten();
    let list = |(name, it): (&str, &Value)| {
        let lists = ["dependencies", "pypi-dependencies"].map(|key| requirements_in(it.get(key)));
        (name.to_owned(), lists.concat())
    };
    features.map(|(name, it)| (&**name, it)).chain([("", top)]).map(list).collect()
}

fn in_pipenv(read: &Read) -> Vec<List> {
    let mut all = Vec::new();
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
    let parts = [
        ["version"].as_slice(),
        &["source", "git"],
        &["source", "resolved_reference"],
        &["revision"],
        &["vcs", "commit-id"],
    ];
    let parts = parts.into_iter().filter_map(|keys| at(package, keys)).map(Value::to_string);
    let name = spelled(package.get("name")?.as_str()?);
    Some((name, parts.filter(|_| !is_own(package)).collect()))
}

/// Whether a lock file's entry is for one of the checkout's own packages.
fn is_own(package: &Value) -> bool {
    let marks = [["source", "editable"].as_slice(), &["source", "virtual"], &["directory"]];
    marks.iter().any(|keys| at(package, keys).is_some())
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

/// A path that starts at a file's directory, with `.` and `..` worked out as far as they can be.
pub fn beside(file: &str, path: &str) -> String {
    let mut names = Vec::from_iter(file.split('/'));
    names.pop();
    for name in path.split('/').filter(|name| *name != ".") {
        if names.pop_if(|last| name == ".." && *last != "..").is_none() {
            names.push(name);
        }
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

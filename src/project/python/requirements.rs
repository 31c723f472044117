//! The packages that a Python project needs in order to run, and the versions that it asks for.

use std::collections::{BTreeMap, BTreeSet};

use super::layout::{Layout, is_for_tools};
use super::lists::{self, Declared, List, Read};

/// What is asked of one package.
#[derive(Default, PartialEq)]
pub struct Asked<'a> {
    /// Each that is required or locked.
    versions: BTreeSet<&'a str>,
    /// The lists that name it, less those of tools. A move to an extra takes it from most users.
    lists: BTreeSet<&'a str>,
}

/// All that one commit's files say of packages.
#[derive(PartialEq)]
pub struct Requirements<'a>(Vec<Member<'a>>);

/// One of the checkout's projects.
#[derive(PartialEq)]
struct Member<'a> {
    dir: &'a str,
    is_central: bool,
    declared: Declared,
    /// The lists in files of their own, each after whether it lies among tools.
    files: Vec<(bool, List)>,
    /// Each package that those files say is needed by another, after that one.
    via: Vec<(String, String)>,
}

impl Member<'_> {
    /// Each after whether its name or its place says that it holds tools.
    fn lists(&self) -> impl Iterator<Item = (bool, &List)> {
        let files = self.files.iter().map(|(is_among_tools, list)| (*is_among_tools, list));
        let all = files.chain(self.declared.lists.iter().map(|list| (false, list)));
        all.map(|(is_among_tools, list)| (is_among_tools || is_for_tools(&list.0), list))
    }
}

/// What a project needs in order to run.
pub struct Needs<'a> {
    pub asked: BTreeMap<&'a str, Asked<'a>>,
    /// The directories of the checkout's own projects that take part.
    pub projects: BTreeSet<&'a str>,
}

impl<'a> Requirements<'a> {
    pub fn read(layout: &Layout<'a>, read: &Read) -> Self {
        let read = &|path: &str| layout.files.contains(path).then(|| read(path))?;
        let (mut files, mut via) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for path in &layout.files {
            let project = layout.split(path).0;
            // Of a workspace above, only the project files and the lock are this project's concern.
            if (path.starts_with(layout.dir) || !layout.dir.starts_with(project))
                && let Some(list) = lists::in_file(path, read)
            {
                files.entry(project).or_default().push((layout.is_among_tools(path), list));
                via.entry(project).or_default().extend(lists::via(&read(path).unwrap_or_default()));
            }
        }
        let members = layout.projects.iter().map(|&dir| {
            let mut declared = lists::declared(&|file| read(&lists::beside(dir, file)));
            declared.name = declared.name.or_else(|| dir.rsplit('/').nth(1).map(lists::spelled));
            let (files, via) =
                (files.remove(dir).unwrap_or_default(), via.remove(dir).unwrap_or_default());
            Member { dir, is_central: layout.is_central(dir), declared, files, via }
        });
        Self(members.collect())
    }

    /// Follows the packages that are needed to those that they need in turn. A tool, or a project
    /// that is not central, counts only if it is `imported` or needed anyway.
    pub fn needs(&'a self, imported: &BTreeSet<String>) -> Needs<'a> {
        let mut walk = Walk { extras: self.extras_asked_for(), ..Walk::default() };
        let mut waiting = BTreeMap::<_, Vec<_>>::new();
        for member in &self.0 {
            let name = member.declared.name.as_deref();
            match name.filter(|name| !member.is_central && !imported.contains(*name)) {
                Some(name) => waiting.entry(name).or_default().push(member),
                None => walk.add(member, imported),
            }
        }
        let mut needed = BTreeSet::new();
        while let Some(name) = walk.open.pop() {
            needed.insert(name);
            for member in waiting.remove(name).unwrap_or_default() {
                walk.add(member, imported);
            }
            walk.open.extend(walk.needs.remove(name).unwrap_or_default());
        }
        needed.remove("python");
        let asked = needed.into_iter().map(|it| (it, walk.asked.remove(it).unwrap_or_default()));
        Needs { asked: asked.collect(), projects: walk.projects }
    }

    /// The package and the extra of each requirement like `own[format]` that is in no list of tools.
    fn extras_asked_for(&self) -> BTreeSet<(&str, String)> {
        let lists = self.0.iter().flat_map(Member::lists).filter(|(holds_tools, _)| !holds_tools);
        let extras = lists.flat_map(|(_, (_, list))| list).filter_map(|(name, asked)| {
            let extras = asked.strip_prefix('[')?.split_once(']')?.0.split(',');
            Some(extras.map(|extra| (name.as_str(), lists::spelled(extra))))
        });
        extras.flatten().collect()
    }
}

#[derive(Default)]
struct Walk<'a> {
    /// The extras that count whatever their names, each after its package.
    extras: BTreeSet<(&'a str, String)>,
    projects: BTreeSet<&'a str>,
    asked: BTreeMap<&'a str, Asked<'a>>,
    /// By locked package, those that it needs.
    needs: BTreeMap<&'a str, Vec<&'a str>>,
    /// Needed packages whose own needs are still to follow.
    open: Vec<&'a str>,
}

impl<'a> Walk<'a> {
    fn add(&mut self, member: &'a Member, imported: &BTreeSet<String>) {
        self.projects.insert(member.dir);
        for ((name, version), needs) in &member.declared.locked {
            self.add_version(name, version);
            self.needs.entry(name).or_default().extend(needs.iter().map(String::as_str));
        }
        for (name, needed) in &member.via {
            self.needs.entry(name).or_default().push(needed);
        }
        let own = member.declared.name.as_deref().unwrap_or_default();
        for (holds_tools, (label, list)) in member.lists() {
            let holds_tools = holds_tools && !self.extras.contains(&(own, lists::spelled(label)));
            for (name, version) in list {
                self.add_version(name, version);
                self.asked
                    .entry(name)
                    .or_default()
                    .lists
                    .extend((!holds_tools).then_some(&**label));
                let is_harness = name.starts_with("pytest") || name.starts_with("asv");
                if !is_harness && (!holds_tools || imported.contains(name)) {
                    self.open.push(name);
                }
            }
        }
    }

    fn add_version(&mut self, name: &'a str, version: &'a str) {
        if !version.is_empty() {
            self.asked.entry(name).or_default().versions.insert(version);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::lists::LOCK_FILES;
    use super::*;

    fn of(files: &[(&str, &str)]) -> Vec<String> {
        within("", files)
    }

    fn within(dir: &str, files: &[(&str, &str)]) -> Vec<String> {
        let names = Vec::from_iter(files.iter().map(|it| it.0.to_owned()));
        let read = |name: &str| Some(files.iter().find(|it| it.0 == name)?.1.to_owned());
        let all = Requirements::read(&Layout::new(dir, &names), &read);
        let all = all.needs(&BTreeSet::from(["imported".to_owned()])).asked;
        all.into_iter()
            .map(|(name, it)| name.to_owned() + &String::from_iter(it.versions))
            .collect()
    }

    #[test]
    fn a_pin_among_tools_counts_if_its_comment_says_that_a_needed_package_brought_it() {
        let pins = "a==1\nb==2 \\\n    --hash=0\n    # via\n    #   A\n    #   ruff\nc==3  # via b\n\
                    d==4\n    # via ruff\n# a comment\n";
        let files = [("setup.cfg", "install_requires = a"), ("requirements-dev.txt", pins)];
        assert_eq!(of(&files), ["a==1", "b==2", "c==3"]);
    }

    #[test]
    fn a_member_counts_though_its_name_is_a_tools_word() {
        for member in ["format", "packages/format", "libs/build/core", "benchmarks"] {
            let [project, list] =
                ["pyproject.toml", "requirements.txt"].map(|it| format!("{member}/{it}"));
            let files = [(&*project, "project.dependencies = ['a==1']"), (&*list, "b==1")];
            assert_eq!(of(&files), ["a==1", "b==1"], "{member}");
        }
    }

    #[test]
    fn a_sibling_counts_without_a_lock_file_if_it_is_needed() {
        let files = [
            ("libs/app/pyproject.toml", "project.dependencies = ['core']"),
            ("libs/core/pyproject.toml", "project.dependencies = ['a==1']"),
            ("libs/core/requirements.txt", "b==1"),
            ("libs/other/pyproject.toml", "project.dependencies = ['c==1']"),
        ];
        assert_eq!(within("libs/app/", &files), ["a==1", "b==1", "core"]);
    }

    #[test]
    fn poetrys_main_group_and_its_extras_count_as_they_do_elsewhere() {
        let project = "[tool.poetry]\n\
            group.main.dependencies.a = '1'\n\
            dependencies = { b.optional = true, c.optional = true }\n\
            extras = { docs = ['b', 'c'], fast = ['c'] }";
        assert_eq!(of(&[("pyproject.toml", project)]), ["a\"1\"", "c{optional=true}"]);
    }

    #[test]
    fn a_project_among_tools_counts_if_it_is_needed_or_imported() {
        let with = |name: &str, needed: &str| {
            let inner = format!("project = {{ name = '{name}', dependencies = ['a==1'] }}");
            of(&[("tools/one/pyproject.toml", &inner), ("requirements.txt", needed)])
        };
        assert_eq!(with("Own_One", "b"), ["b"]);
        assert_eq!(with("Own_One", "own-one"), ["a==1", "own-one"]);
        assert_eq!(with("imported", ""), ["a==1"]);
        assert_eq!(of(&[("tools/imported/setup.cfg", "install_requires = a")]), ["a"]);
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
            ("reqs/base.txt", "a-b[c]>=1"),
            ("pip_reqs.txt", "a-b[c]>=1"),
            ("reqs.txt", "a-b[c]>=1"),
            ("setup.cfg", "[options.extras_require]\nfast = a-b[c]>=1"),
            ("setup.py", "setup(install_requires=[], extras_require={'fast': ['a-b[c]>=1']})"),
            ("packages/member/pyproject.toml", "project.dependencies = ['a-b[c]>=1']"),
            ("docker/requirements.txt", "\u{fffd}\u{fffd}a\0-\0b\0[\0c\0]\0>\0=\x001\0\r\0\n\0"),
            ("requirements.in", "a-b[c]>=1"),
            ("requirements.lock", "a-b[c]>=1"),
            ("requirements/common.pip", "a-b[c]>=1"),
            ("environment.yml", "dependencies:\n  - \"a-b[c]>=1\""),
            ("setup.py", "setup(install_requires='''\n  a-b[c]>=1\n'''.split())"),
            ("constraints.txt", "a-b[c]>=1"),
            ("environment.yml", "name: d\ndependencies:\n  - conda-forge::a-b[c]>=1"),
        ] {
            assert_eq!(of(&[file]), ["a-b[c]>=1"], "{file:?}");
        }
        assert_eq!(of(&[("word_freqs.txt", "a 12")]), [""; 0]);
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
        let above = [("m/setup.cfg", "install_requires = file: r"), ("m/r", "-r ../s"), ("s", "a")];
        assert_eq!(within("m/", &above), ["a"]);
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
            ("pixi.toml", "dependencies.a = '1'"),
            ("pyproject.toml", "tool.pixi.feature.b.pypi-dependencies.a = '1'"),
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
            ("setup.cfg", "[options.extras_require]\ndev =\n  ruff==1\n  imported==1"),
            ("setup.py", "setup(extras_require={'dev': ['ruff[a]==1', 'imported==1']})"),
            ("setup.py", "setup(tests_require=['ruff==1', 'imported==1'])"),
            ("pyproject.toml", "project.optional-dependencies.tests = ['ruff==1', 'imported==1']"),
            ("pyproject.toml", "tool.uv.dev-dependencies = ['ruff==1', 'imported==1']"),
        ] {
            assert_eq!(of(&[file]), ["imported==1"], "{file:?}");
        }
    }

    #[test]
    fn an_extra_with_a_tools_name_counts_where_something_that_runs_asks_for_it() {
        let with = |extra: &str| {
            let extras = format!("{{ format = ['a==1'], {extra} = ['own[format]'] }}");
            let project = format!("project = {{ name = 'own', optional-dependencies = {extras} }}");
            of(&[("pyproject.toml", &project)])
        };
        assert_eq!(with("all"), ["a==1", "own[format]"]);
        assert_eq!(with("dev"), [""; 0]);
        let lock = "package = [\n\
            { name = 'a', version = '1', optional-dependencies.format = ['b'] },\n\
            { name = 'b', version = '2' }]";
        assert_eq!(of(&[("requirements.txt", "a"), ("uv.lock", lock)]), ["a\"1\"", "b\"2\""]);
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
        let files = [
            ("uv.lock", lock),
            ("m/pyproject.toml", "project.dependencies = ['sibling']"),
            ("other/pyproject.toml", "project.dependencies = ['c']"),
        ];
        assert_eq!(within("m/", &files), ["a\"2\"", "b\"3\"", "sibling"]);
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

//! Following a path as the kernel does, while noting all that it takes to follow it again.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use super::places::is_of_kernel;

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

#[derive(Default)]
pub struct Resolver {
    directories: HashMap<PathBuf, Option<PathBuf>>,
    /// Each link that was followed, with its target.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// The directories that a path entered and then left by `..`.
    pub left_again: Vec<PathBuf>,
}

impl Resolver {
    /// `real` is a directory that is known to be free of links.
    pub fn knowing(real: &Path) -> Resolver {
        let directories = HashMap::from([(real.to_owned(), Some(real.to_owned()))]);
        Resolver { directories, ..Resolver::default() }
    }

    /// `None` if an absolute path leads nowhere, or into one of the kernel's own file systems.
    pub fn real(&mut self, path: &Path) -> Option<PathBuf> {
        self.follow(path, MOST_LINKS)
    }

    fn follow(&mut self, path: &Path, links_left: usize) -> Option<PathBuf> {
        let Some(parent) = path.parent() else { return Some(path.to_owned()) };
        if !self.directories.contains_key(parent) {
            let real = self.follow(parent, links_left);
            self.directories.insert(parent.to_owned(), real);
        }
        let dir = self.directories[parent].clone()?;
        let Component::Normal(name) = path.components().next_back()? else {
            let above = dir.parent().unwrap_or(&dir).to_owned();
            self.left_again.push(dir);
            return Some(above);
        };
        let found = Some(dir.join(name)).filter(|found| !is_of_kernel(found))?;
        match fs::read_link(&found) {
            Ok(target) => {
                self.links.push((found, target.clone()));
                self.follow(&dir.join(target), links_left.checked_sub(1)?)
            }
            // That is how the kernel says that something is there, and is no link.
            Err(error) => (error.kind() == ErrorKind::InvalidInput).then_some(found),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn it_arrives_where_the_kernel_does() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("a/b")).unwrap();
        fs::write(root.join("a/file"), "").unwrap();
        for (link, target) in [("deep", "a/b"), ("a/b/up", "../file"), ("loop", "loop/x")] {
            symlink(target, root.join(link)).unwrap();
        }
        let mut resolver = Resolver::default();
        for path in ["deep/up", "deep/../file", "deep/../../a", "loop", "a/none", "none/../a"] {
            let path = root.join(path);
            assert_eq!(resolver.real(&path), path.canonicalize().ok(), "{path:?}");
        }
        assert!(resolver.links.contains(&(root.join("a/b/up"), "../file".into())));
        assert!(resolver.left_again.contains(&root.join("a/b")));
    }
}

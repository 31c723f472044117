//! Finding the links through which a source reaches bytes that it does not hold.

use std::collections::HashMap;

use oneknob_format::records::{Content, TreeEntry};

/// No system follows more links than this in one path, so a longer chain leads nowhere.
const MOST_HOPS: usize = 64;

/// The links whose targets lie outside the tree. One that dangles inside it, or loops, is harmless.
pub fn leading_out(files: &[TreeEntry]) -> Vec<String> {
    let links = files.iter().filter_map(|entry| match &entry.is {
        Content::Link(target) => Some((entry.path.as_str(), target.as_str())),
        _ => None,
    });
    let targets: HashMap<&str, &str> = links.clone().collect();
    links.filter(|(path, _)| leads_out(path, &targets)).map(|(path, _)| path.to_owned()).collect()
}

pub fn note(unpinned: &[String]) -> Option<String> {
    let names = super::some_of(unpinned);
    (!unpinned.is_empty()).then(|| {
        format!("links that lead out of the source are unpinned, and were not followed: {names}")
    })
}

/// Resolves a path as the kernel would, since `..` after a link starts from the link's target.
fn leads_out(path: &str, targets: &HashMap<&str, &str>) -> bool {
    let mut ahead: Vec<&str> = path.rsplit('/').collect();
    let mut reached: Vec<&str> = Vec::new();
    let mut hops = 0;
    while let Some(part) = ahead.pop().filter(|_| hops <= MOST_HOPS) {
        match part {
            "" | "." => continue,
            ".." if reached.pop().is_none() => return true,
            ".." => continue,
            name => reached.push(name),
        }
        if let Some(target) = targets.get(reached.join("/").as_str()) {
            if target.starts_with('/') {
                return true;
            }
            reached.pop();
            ahead.extend(target.rsplit('/'));
            hops += 1;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_judged_by_where_it_ends() {
        let links = [
            ("absolute", "/etc"),
            ("chained", "absolute/passwd"),
            ("d/dangling", "../nothing"),
            ("d/top", ".."),
            ("d/up", "../.."),
            ("loop", "loop"),
            ("sly", "d/top/.."),
        ];
        let files = links.map(|(path, target)| TreeEntry {
            path: path.into(),
            is: Content::Link(target.into()),
        });
        assert_eq!(leading_out(&files), ["absolute", "chained", "d/up", "sly"]);
    }
}

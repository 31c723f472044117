//! Keeping the user's name, home directory and secrets out of what oneknob writes.

pub mod assigned;
pub mod files;
pub mod names;
pub mod scan;
pub mod secrets;
pub mod urls;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

const USER_MARK: &str = "<user>";

struct Identity {
    home: Option<String>,
    user: Option<String>,
}

static IDENTITY: LazyLock<Identity> = LazyLock::new(|| {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let home = variable("HOME").map(|home| home.trim_end_matches('/').to_owned());
    Identity {
        home: home.filter(|home| home.starts_with('/')),
        user: variable("USER").or_else(|| variable("LOGNAME")),
    }
});

/// Writes the home directory as `~` and a directory named after the user as `<user>`, and takes
/// the credentials out of URLs, wherever they stand in `text`.
pub fn mask(text: &str) -> String {
    IDENTITY.mask(&secrets::conceal_urls(&without_credentials(text)))
}

/// Writes the home directory as `mark` wherever it stands in `text`.
pub fn replace_home(text: &str, mark: &str) -> String {
    IDENTITY.replace_home(text, mark)
}

/// Turns a masked path, or a list of them like `PATH`, back into this user's.
pub fn unmask(text: &str) -> String {
    let text = secrets::reveal(text);
    let paths = text.split(':').map(|path| match (path.strip_prefix('~'), &IDENTITY.home) {
        (Some(rest), Some(home)) if rest.is_empty() || rest.starts_with('/') => {
            format!("{home}{rest}")
        }
        _ => path.to_owned(),
    });
    let text = paths.collect::<Vec<_>>().join(":");
    IDENTITY.user.as_ref().map_or_else(|| text.clone(), |user| text.replace(USER_MARK, user))
}

/// The path that a manifest means by `written`, which starts at `/`, at `~` or at `base`.
pub fn locate(base: &Path, written: &str) -> PathBuf {
    base.join(unmask(written))
}

/// Drops `user:password@` or `token@` from every URL but an `ssh://` one with only a login.
pub fn without_credentials(text: &str) -> String {
    static CREDENTIALS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)\b([A-Za-z][A-Za-z0-9+]*://)([!-.0-~]*)@").expect("a fixed pattern")
    });
    if !text.contains('@') {
        return text.to_owned();
    }
    let strip = |url: &regex::Captures| {
        let login = url[1].contains("ssh") && !url[2].contains(':');
        url[usize::from(!login)].to_owned()
    };
    CREDENTIALS.replace_all(text, strip).into_owned()
}

impl Identity {
    fn replace_home(&self, text: &str, mark: &str) -> String {
        let Some(home) = &self.home else { return text.to_owned() };
        replace_whole(text, home, mark, |before| !in_name(before) && before != '/')
    }

    fn mask(&self, text: &str) -> String {
        let mut text = self.replace_home(text, "~");
        if let Some(user) = &self.user {
            text = replace_whole(&text, &format!("/{user}"), &format!("/{USER_MARK}"), |_| true);
        }
        text
    }
}

fn in_name(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '-' | '.')
}

/// Replaces `path` where it ends a name, and where `may_follow` accepts the character before it.
fn replace_whole(text: &str, path: &str, mark: &str, may_follow: fn(char) -> bool) -> String {
    let mut replaced = String::new();
    let mut copied = 0;
    for (start, _) in text.match_indices(path) {
        let end = start + path.len();
        if text[..start].chars().next_back().is_none_or(may_follow)
            && !text[end..].starts_with(in_name)
        {
            replaced.push_str(&text[copied..start]);
            replaced.push_str(mark);
            copied = end;
        }
    }
    replaced + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_names_are_masked() {
        let me = Identity { home: Some("/home/me".into()), user: Some("me".into()) };
        assert_eq!(
            me.mask("/home/me/bin:/home/meta:/scratch/me"),
            "~/bin:/home/meta:/scratch/<user>"
        );
        assert_eq!(me.mask("in /mnt/home/me/x"), "in /mnt/home/<user>/x");
    }

    #[test]
    fn credentials_leave_urls() {
        assert_eq!(without_credentials("get https://me:p@ss@h/a@b"), "get https://h/a@b");
        assert_eq!(without_credentials("ssh://git@h/r"), "ssh://git@h/r");
    }
}

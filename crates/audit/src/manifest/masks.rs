//! Text in which a run wrote `~` for the home directory and `<user>` for the user's name. The audit
//! cannot know what stood there, so it plans with a stand-in, which matches all that it may have been.

use std::sync::LazyLock;

use regex::Regex;

const HOME: &str = "/stand-in-for-a-home";
const USER: &str = "stand-in-for-a-user";

pub fn with_stand_ins(masked: &str) -> String {
    static TILDE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(^|[^\w./-])~($|[^\w.-])").expect("a fixed pattern"));
    TILDE.replace_all(masked, format!("${{1}}{HOME}${{2}}")).replace("<user>", USER)
}

pub fn without_stand_ins(text: &str) -> String {
    text.replace(HOME, "~").replace(USER, "<user>")
}

/// Whether `text` is `pattern` with something in the place of each stand-in.
pub fn matches(pattern: &str, text: &str) -> bool {
    if !pattern.contains(HOME) && !pattern.contains(USER) {
        return pattern == text;
    }
    let pattern = regex::escape(pattern)
        .replace(&regex::escape(HOME), "(?:~|/.+)")
        .replace(&regex::escape(USER), "[^/]+");
    Regex::new(&format!("(?s)^{pattern}$")).is_ok_and(|pattern| pattern.is_match(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_stands_for_what_it_may_hide_and_for_nothing_else() {
        for (masked, text, expected) in [
            ("-I ~/x:~/y", "-I /home/a b/x:/home/a b/y", true),
            ("HEAD~1", "HEAD~1", true),
            ("HEAD~", "HEAD/x", false),
            ("/scratch/<user>/x", "/scratch/me/x", true),
            ("~/x", "/home/me/y", false),
            ("~", "-O3", false),
            ("/scratch/<user>", "/scratch/me/x", false),
        ] {
            assert_eq!(matches(&with_stand_ins(masked), text), expected, "{masked} and {text}");
        }
    }
}

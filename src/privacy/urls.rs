//! The parts of URLs that may let someone in.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

/// Words in the name of a variable or a parameter that holds a secret.
const SECRET_WORDS: [&str; 18] = [
    "apikey",
    "auth",
    "authorization",
    "cookie",
    "credential",
    "credentials",
    "jwt",
    "key",
    "licence",
    "license",
    "pass",
    "passphrase",
    "passwd",
    "password",
    "pat",
    "secret",
    "sig",
    "signature",
];

/// How the tokens of well-known services start.
const TOKEN_PREFIXES: [&str; 11] =
    ["AKIA", "eyJ", "gho_", "ghp_", "ghs_", "ghu_", "github_pat_", "glpat-", "hf_", "npm_", "xox"];

/// A shorter value of a parameter is a setting, whatever its name.
const SHORTEST: usize = 4;

pub fn names_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let is_secret = |word: &str| {
        SECRET_WORDS.contains(&word)
            || ["token", "secret", "password"].iter().any(|end| word.ends_with(end))
    };
    name.split(|c: char| !c.is_ascii_alphabetic()).any(is_secret)
}

/// Where in `text` a URL has a user, a password, a parameter that is named like a secret, or a
/// token in its path. With `any_parameter` every long value counts, since a server that signs its
/// downloads may call the signature anything.
pub fn secret_parts(text: &str, any_parameter: bool) -> Vec<Range<usize>> {
    static URL: LazyLock<Regex> = LazyLock::new(|| {
        let ends = r#"\x00-\x20"'<>\\`"#;
        let pattern = format!("([A-Za-z+]+)://(?:([^{ends}/]*)@)?[^{ends}/?#]*([^{ends}]*)");
        Regex::new(&pattern).expect("a fixed pattern")
    });
    if !text.contains("://") {
        return Vec::new();
    }
    let mut parts: Vec<&str> = Vec::new();
    for url in URL.captures_iter(text) {
        let [scheme, login, rest] = [1, 2, 3].map(|at| url.get(at).map_or("", |it| it.as_str()));
        match login.split_once(':') {
            Some((user, password)) => parts.extend([user, password]),
            None if !scheme.contains("ssh") => parts.push(login),
            None => {}
        }
        let (path, query) = rest.split_at(rest.find(['?', '#']).unwrap_or(rest.len()));
        let segments: Vec<&str> = path.split('/').collect();
        parts.extend(segments.windows(2).filter(|it| is_token(it[0], it[1])).map(|it| it[1]));
        for parameter in query.split(['?', '#', '&', ';', '|', ')']) {
            let (name, value) = parameter.split_once('=').unwrap_or(("", parameter));
            let named = names_secret(name) && value.len() >= SHORTEST;
            let long = any_parameter && value.len() >= 2 * SHORTEST && !value.contains("{{");
            parts.extend((named || long || is_token("", value)).then_some(value));
        }
    }
    let range = |part: &str| {
        let start = part.as_ptr().addr() - text.as_ptr().addr();
        start..start + part.len()
    };
    parts.into_iter().filter(|part| !part.is_empty()).map(range).collect()
}

fn is_token(before: &str, segment: &str) -> bool {
    let prefixed = TOKEN_PREFIXES.iter().any(|prefix| segment.starts_with(prefix));
    // conda's channels write `/t/TOKEN/`.
    let announced = before == "t" || names_secret(before);
    let random = segment.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase());
    random && (prefixed && segment.len() >= 16 || announced && segment.len() >= 12)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_may_let_someone_in_is_a_secret_part() {
        for (text, any_parameter, expected) in [
            ("get 'https://me:p@ss@h/a@b' x", false, "me p@ss"),
            ("ssh://git@h/r and git@h:r", false, ""),
            ("http://h:80/a?n=1000000000&accessToken=abcd&key=1#sig=efgh", false, "abcd efgh"),
            ("https://h/a.tar?v=2&x=abcdefgh&r={{knob.rev}}", true, "abcdefgh"),
            (
                "https://h/t/ab-0123456789/ghp_0123456789abcdef/v1",
                false,
                "ab-0123456789 ghp_0123456789abcdef",
            ),
            ("https://h/o/r/archive/0123456789abcdef0123.tar.gz", true, ""),
        ] {
            let parts: Vec<&str> =
                secret_parts(text, any_parameter).into_iter().map(|at| &text[at]).collect();
            assert_eq!(parts.join(" "), expected, "{text}");
        }
    }
}

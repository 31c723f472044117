//! The parts of URLs that may let someone in.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::names::{self, names_secret};

/// A shorter value of a parameter is a setting, whatever its name.
const SHORTEST: usize = 4;
/// A shorter end of a path is a name.
const SHORTEST_HOOK: usize = 20;

/// Where in `text` a URL has a user, a password, a parameter that is named like a secret, or a
/// token in its path. With `any_parameter` every long value counts, since a server that signs its
/// downloads may call the signature anything.
pub fn secret_parts(text: &str, any_parameter: bool) -> Vec<Range<usize>> {
    static URL: LazyLock<Regex> = LazyLock::new(|| {
        let ends = r#"\x00-\x20"'<>\\`"#;
        let pattern =
            format!("([A-Za-z][A-Za-z0-9+]*)://(?:([^{ends}/]*)@)?[^{ends}/?#]*([^{ends}]*)");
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
        // Whoever has the address of a webhook may post to it.
        let names_hook = |word: &str| names::is_among(word, "hook hooks webhook webhooks");
        if url[0].split(['/', '.']).any(names_hook) {
            let is_code =
                |it: &&&str| it.len() >= SHORTEST_HOOK && is_mixed(it) && !it.contains('.');
            parts.extend(segments.last().filter(is_code).filter(|it| !names::is_hash(it)));
        }
        for parameter in query.split(['?', '#', '&', ';', '|', ')']) {
            let (name, value) = parameter.split_once('=').unwrap_or(("", parameter));
            let named = names_secret(name) && value.len() >= SHORTEST;
            let long = any_parameter && value.len() >= 2 * SHORTEST && !value.contains("{{");
            parts.extend((named || long || is_token("", value)).then_some(value));
        }
    }
    parts.into_iter().filter(|part| !part.is_empty()).map(|part| range_in(text, part)).collect()
}

/// Where a slice of `text` lies in it.
pub(super) fn range_in(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

/// Whether one of the [`secret_parts`] is only the name of a user.
pub fn is_user(text: &str, part: &Range<usize>) -> bool {
    text[..part.start].ends_with("://") && part.len() < 20 && !names::is_token(&text[part.clone()])
}

/// Whether this is a value, and neither a mark nor a reference to one.
pub(super) fn is_literal(part: &str) -> bool {
    !part.starts_with('$') && !["${", "$(", "{{", "~secret"].iter().any(|it| part.contains(it))
}

/// Whether `text` has a URL with a password or a token written out.
pub fn has_password(text: &str) -> bool {
    passwords(text).next().is_some()
}

/// The passwords and tokens that are written out in URLs.
pub(super) fn passwords(text: &str) -> impl Iterator<Item = &str> {
    let parts = secret_parts(text, false).into_iter().filter(|part| !is_user(text, part));
    parts.map(|part| &text[part]).filter(|part| is_literal(part))
}

/// The addresses of proxies and databases that settings give with a password, and with no scheme.
pub(super) fn addresses_with_password(text: &str) -> impl Iterator<Item = &str> {
    static SETTING: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r#"((?i-u:dsn|proxy|uri|url))["']?[ \t]*[:= ][ \t]*["']?([^\s"'/]+@[^\s"']+)"#;
        Regex::new(pattern).expect("a fixed pattern")
    });
    let addresses = SETTING.captures_iter(text).map(|found| found.extract().1);
    addresses.filter(|[name, it]| has_password(&with_scheme(name, it))).map(|[_, address]| address)
}

/// A variable's value, with the scheme that the address of a proxy or a database may do without.
pub fn with_scheme(name: &str, value: &str) -> String {
    let name = name.to_ascii_lowercase();
    let is_address = ["dsn", "proxy", "uri", "url"].iter().any(|ending| name.ends_with(ending))
        || ["@tcp(", "@unix("].iter().any(|host| value.contains(host));
    let has_login = value.split_once('@').is_some_and(|(login, _)| login.contains(':'));
    let lacks_it = is_address && (has_login || name.ends_with("proxy")) && !value.contains("://");
    format!("{}{value}", if lacks_it { "http://" } else { "" })
}

fn is_token(before: &str, segment: &str) -> bool {
    // conda's channels write `/t/TOKEN/`.
    let announced = before == "t" || names_secret(before);
    // A chat's bot has its number, a colon and its token.
    let is_of_bot = segment
        .split_once(':')
        .is_some_and(|(_, rest)| rest.len() >= SHORTEST_HOOK && names::is_token(rest))
        && segment.starts_with("bot");
    names::has_token_prefix(segment)
        || is_of_bot
        || is_mixed(segment) && announced && segment.len() >= 12
}

fn is_mixed(segment: &str) -> bool {
    segment.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_without_a_scheme_may_hold_a_password() {
        let holds = |name, value| has_password(&with_scheme(name, value));
        assert!(holds("SHOP", "root:madeup@tcp(db:3306)/shop") && holds("DB_URL", "me:madeup@db"));
        assert!(!holds("REPO_URL", "git@example.invalid:r") && !holds("IMAGE", "app:1@sha256:ab"));
    }

    #[test]
    fn only_what_may_let_someone_in_is_a_secret_part() {
        for (text, any_parameter, expected) in [
            ("get 'https://me:p@ss@h/a@b' x", false, "me p@ss"),
            ("socks5://me:pw@h:1080", false, "me pw"),
            ("ssh://git@h/r and git@h:r", false, ""),
            ("http://h:80/a?n=1000000000&accessToken=abcd&key=1#sig=efgh", false, "abcd efgh"),
            ("https://h/a.tar?v=2&x=abcdefgh&r={{knob.rev}}", true, "abcdefgh"),
            (
                "https://h/t/ab-0123456789/ghp_0123456789abcdef/v1",
                false,
                "ab-0123456789 ghp_0123456789abcdef",
            ),
            ("https://h/o/r/archive/0123456789abcdef0123.tar.gz", true, ""),
            (
                "https://hooks.h/services/T0/B0/MadeUpAndWorthless0123",
                false,
                "MadeUpAndWorthless0123",
            ),
            ("https://h/docs/hooks/getting-started-with-hooks", false, ""),
        ] {
            let parts: Vec<&str> =
                secret_parts(text, any_parameter).into_iter().map(|at| &text[at]).collect();
            assert_eq!(parts.join(" "), expected, "{text}");
        }
    }
}

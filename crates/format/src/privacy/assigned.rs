//! Finding the values that text gives to names like `api_token`.

use std::sync::LazyLock;

use regex::Regex;

use super::names::{FIELDS, holds_secret, is_among, names_secret, surely_names_secret, words};
use super::urls::is_literal;

/// A shorter value is as likely a setting.
const SHORTEST: usize = 8;
/// Of a longer one only the start is taken, so that a line with no spaces is not read again for each name.
const LONGEST: usize = 4 << 10;

/// What stands before a value. Each form captures the name.
const FORMS: [&str; 7] = [
    // `name = `, `name: `, `['name'] = `, `'name' => `, and `name: type = ` before a quote.
    r#"([\w.-]+)\\?["']?\]?[ \t]*(?::[ \t]*&?(?:'static )?\w+[ \t]*=[ \t]*["']|=>|[:?]?=|:)"#,
    r"<([\w.-]+)>",
    r"(?:\bset\(|\b(?:setenv|set -\w+|define) +|\B--)([\w-]+) ",
    // A variable with a default, as in `getenv("NAME", "value")`.
    r#"\(["']([A-Z_]+)["'], *["']"#,
    r#"\bname: *["']?(\w+)["']?\s+value:"#,
    // A line of `.netrc`.
    r"\blogin\s+\S+\s+(password)\s",
    r#"\b(curl) [^\n]*?(?:-u|--user) +["']?[^\s:]+:"#,
];

/// A name and its value. In code, only a value in quotes is text.
pub(super) struct Assigned<'t> {
    pub name: &'t str,
    pub value: &'t str,
    pub is_quoted: bool,
}

/// The values that text gives to names like `api_token`, as a file of settings or a list of flags may.
pub fn assigned_secrets(text: &str) -> impl Iterator<Item = &str> {
    assignments(text).map(|it| it.value)
}

/// Those that are given to a name which can mean nothing else. Every string of a manifest comes here, so
/// the patterns are compiled only for one that has a telling word.
pub(super) fn surely_assigned_secrets(text: &str) -> impl Iterator<Item = &str> {
    let has_word = words(text).iter().any(|word| word == "curl" || names_secret(word));
    let all = has_word.then(|| assignments(text)).into_iter().flatten();
    all.filter(|it| surely_names_secret(it.name)).map(|it| it.value)
}

pub(super) fn assignments(text: &str) -> impl Iterator<Item = Assigned<'_>> {
    // One form may start inside another, so each is sought by itself.
    static PATTERNS: LazyLock<[Regex; 7]> = LazyLock::new(|| {
        let before_value = r#"[ \t]*[\\"']*(?i:bearer |basic |token )?"#;
        FORMS.map(|form| Regex::new(&format!("{form}{before_value}")).expect("a fixed pattern"))
    });
    PATTERNS.iter().flat_map(|form| form.captures_iter(text)).filter_map(|found| {
        let (lead, [name]) = found.extract();
        let name = if name == "curl" { "password" } else { name };
        // Test runners write `PASS: name`.
        if !names_secret(name) || is_among(&name.to_ascii_lowercase(), FIELDS) || name == "PASS" {
            return None;
        }
        let (value, is_quoted) = value_after(lead, &text[found.get_match().end()..])?;
        could_be_secret(name, value).then_some(Assigned { name, value, is_quoted })
    })
}

fn value_after<'t>(lead: &str, rest: &'t str) -> Option<(&'t str, bool)> {
    // A path such as `Token::Int32` assigns nothing.
    if rest.starts_with([':', '=']) {
        return None;
    }
    // A scheme of HTTP, such as `Bearer`, may stand between the quote and the value.
    let opening = lead.trim_end_matches(|c: char| c == ' ' || c.is_ascii_alphabetic());
    let is_quoted = opening.ends_with(['"', '\'']);
    let ends =
        |c: char| "\"'\\\n".contains(c) || !is_quoted && (c.is_whitespace() || "<`".contains(c));
    let end = rest.char_indices().find(|(at, c)| ends(*c) || *at >= LONGEST);
    let value = &rest[..end.map_or(rest.len(), |(at, _)| at)];
    let value = if is_quoted { value } else { value.trim_end_matches([',', ';', '}']) };
    Some((value, is_quoted))
}

fn could_be_secret(name: &str, value: &str) -> bool {
    let is_password =
        ["password", "passphrase"].iter().any(|it| name.to_ascii_lowercase().ends_with(it));
    let is_quantity =
        value.trim_end_matches(char::is_alphabetic).parse::<f64>().is_ok() && value.contains('.');
    let looks_made_up = value.contains(char::is_alphabetic)
        && value.contains(char::is_numeric)
        && !value.contains(' ');
    value.len() >= SHORTEST
        && (looks_made_up || is_password)
        && !is_quantity
        && is_literal(value)
        && holds_secret(name, value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_among_flags() {
        let flags = "-ldflags=-X=main.apiKey=madeup123 -DAPI_TOKEN='madeup456' -DKEY_SIZE=bits4096";
        assert_eq!(Vec::from_iter(assigned_secrets(flags)), ["madeup123", "madeup456"]);
    }

    #[test]
    fn a_password_is_found_whole_in_any_syntax() {
        for password in ["madeup123", "Md9$uP;(!?,7x"] {
            for form in [
                r#"-DAPI_KEY=\"@\""#,
                r#"-DAPI_KEY='"@"'"#,
                "password: @",
                "os.environ['DB_PASSWORD'] = '@'",
                "os.environ.get('DB_PASSWORD', '@')",
                "password: str = '@'",
                "const DB_PASSWORD: &str = \"@\";",
                "#define DB_PASSWORD \"@\"",
                "['password' => '@'];",
                "- name: DB_PASSWORD\n  value: @",
                "mysql --user me --password @ db",
                "curl -s -u me:@ localhost",
                "machine h login me password @\n",
                "-H 'Authorization: Bearer @'",
            ] {
                let text = form.replace('@', password);
                assert_eq!(Vec::from_iter(assigned_secrets(&text)), [password], "{text}");
            }
        }
        assert_eq!(assigned_secrets("password: 'made up words'").next(), Some("made up words"));
    }

    #[test]
    fn the_reports_of_tests_and_benchmarks_assign_no_secret() {
        for line in [
            "--- PASS: TestSha256 (0.00s)",
            "test auth::test_login_v2 ... ok",
            "time_per_token: 12.345ms",
            "token_error = 'no token in line 12'",
            "DB_PASSWORD=${FROM_VAULT_2}",
        ] {
            assert_eq!(assigned_secrets(line).next(), None, "{line}");
        }
    }
}

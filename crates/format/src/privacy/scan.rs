//! Searching files for secrets: for the values that are known, and for any that have the form of one.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use regex::Regex;

use super::assigned::{Assigned, assignments};
use super::names::{is_among, is_token, known_tokens, names_secret, tokens_after_names, words};
use super::secrets;
use super::urls::{addresses_with_password, passwords};

const PIECE: u64 = 256 << 10;
/// Where a piece ends inside a line, the next repeats so many bytes, which hold a name and its value.
const OVERLAP: usize = 1 << 10;

/// The endings of the files in which a word that stands in no quotes is a name.
const CODE: &str = "c cc cjs cpp cs cu cxx go h hh hpp java js jsx kt lua mjs php py pyi pyx rb rs scala swift ts tsx zig";

/// Whether text has the form of a secret somewhere; see [`values_in`].
pub fn has_secret(text: &str) -> bool {
    values_in(text, |_| true).next().is_some()
}

/// The passwords in URLs, the tokens of well-known services, the starts of private keys, and those
/// values of names like `api_token` that `counts` takes.
pub(super) fn values_in(
    text: &str,
    counts: impl Fn(&Assigned) -> bool,
) -> impl Iterator<Item = &str> {
    static KEY: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r"PRIVATE KEY-----(?s:.){1,20}?([A-Za-z0-9+/]{60,})|(AGE-SECRET-KEY-1[A-Z0-9]{50,})";
        Regex::new(pattern).expect("a fixed pattern")
    });
    let keys = KEY.captures_iter(text).map(|found| found.extract::<1>().1[0]);
    let in_addresses = passwords(text).chain(addresses_with_password(text));
    in_addresses
        .chain(known_tokens(text))
        .chain(assignments(text).filter(counts).map(|it| it.value))
        .chain(tokens_after_names(text))
        .chain(keys)
}

/// Whether a value is code, as in a manual or a traceback: a call, or a name such as `request.password`.
fn is_expression(value: &str) -> bool {
    let name = value.split(['(', '[']).next().unwrap_or(value);
    let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c));
    let is_call = name != value && value.ends_with([')', ']', '(']);
    is_name && (is_call || name.contains('.') && names_secret(name) && !is_token(name))
}

/// Whether a value only shows where a secret would stand.
fn is_placeholder(value: &str) -> bool {
    value.starts_with(['{', '<'])
        || value.starts_with("%(")
        || value.chars().all(|c| "*xX".contains(c))
        || is_among(&value.to_ascii_lowercase(), "%s pass password redacted token")
        || words(value).iter().any(|word| word == "your")
}

/// All that has the form of a secret in a file of any length. A file that is no text has none.
pub fn values_in_file(path: &Path, file: impl Read) -> io::Result<BTreeSet<String>> {
    let is_code = path.extension().is_some_and(|it| is_among(&it.to_string_lossy(), CODE));
    let counts = |it: &Assigned| it.is_quoted || !is_code && !is_expression(it.value);
    let (mut file, mut window, mut values) = (BufReader::new(file), Vec::new(), BTreeSet::new());
    if file.fill_buf()?.contains(&0) {
        return Ok(values);
    }
    while file.by_ref().take(PIECE).read_to_end(&mut window)? > 0 {
        file.by_ref().take(PIECE).read_until(b'\n', &mut window)?;
        let text = String::from_utf8_lossy(&window);
        values.extend(values_in(&text, counts).filter(|it| !is_placeholder(it)).map(str::to_owned));
        window.drain(..window.len().saturating_sub(OVERLAP));
    }
    Ok(values)
}

/// The secrets to look for, each with the words that tell the user which it is.
pub struct Scanner(Vec<(Finder<'static>, String)>);

impl Scanner {
    /// For all that this process knows. Nothing if it knows no secret.
    pub fn of_known() -> Option<Scanner> {
        Some(Scanner::of(secrets::certain())).filter(|scanner| !scanner.0.is_empty())
    }

    /// For these values, each with its words.
    pub fn of(secrets: Vec<(String, String)>) -> Scanner {
        let finder = |(text, words): (String, String)| (Finder::new(&text).into_owned(), words);
        Scanner(secrets.into_iter().map(finder).collect())
    }

    /// Which secret a file holds, if any.
    pub fn find(&self, mut file: impl Read) -> io::Result<Option<&str>> {
        let longest = self.0.iter().map(|(finder, _)| finder.needle().len()).max().unwrap_or(0);
        let mut window = Vec::new();
        while file.by_ref().take(PIECE).read_to_end(&mut window)? > 0 {
            if let Some((_, words)) = self.0.iter().find(|it| it.0.find(&window).is_some()) {
                return Ok(Some(words));
            }
            window.drain(..window.len().saturating_sub(longest));
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file_has_secret(text: &str) -> bool {
        !values_in_file(Path::new("log"), text.as_bytes()).unwrap().is_empty()
    }

    #[test]
    fn in_code_only_text_in_quotes_is_a_password() {
        let in_code =
            |text: &str| values_in_file(Path::new("a.py"), text.as_bytes()).unwrap().len();
        let lines =
            ["password: SecretStr", "hash_key = 0x9e3779b9ULL", "password = 'made-up-words'"];
        assert_eq!(lines.map(in_code), [0, 0, 1]);
    }

    #[test]
    fn a_password_may_read_like_a_name() {
        for text in
            ["password: my-secret-2024", "https://me:secret@h/", "DB_DSN=me:madeup@tcp(h)/db"]
        {
            assert!(has_secret(text) && file_has_secret(text), "{text}");
        }
    }

    #[test]
    fn a_secret_is_found_across_the_end_of_a_piece() {
        let scanner = Scanner::of(vec![("made-up".into(), "it".into())]);
        for before in PIECE as usize - 8..=PIECE as usize {
            let found = |end: &str| scanner.find(("x".repeat(before) + end).as_bytes()).unwrap();
            assert_eq!([found("made-up"), found("made-u")], [Some("it"), None], "{before}");
        }
    }

    #[test]
    fn the_form_of_a_secret_is_found_anywhere_in_a_long_line() {
        for before in [0, 2 * PIECE as usize - 18] {
            let text = " ".repeat(before) + r#"{"api_token": "madeup123"}"#;
            let values = values_in_file(Path::new("a.json"), text.as_bytes()).unwrap();
            assert_eq!(values, ["madeup123".to_owned()].into());
        }
    }

    #[test]
    fn code_may_hold_a_key_and_a_call_is_no_secret() {
        let key = format!("KEY = '-----BEGIN PRIVATE KEY-----\\n{}'", "MadeUp00".repeat(8));
        assert!(file_has_secret(&key) && file_has_secret("https://me:%23made-up@example.invalid/"));
        assert!(!file_has_secret("password = getpass.getpass()\ntoken = tokens_v2[0]"));
    }

    #[test]
    fn a_token_is_found_after_its_name_in_any_syntax() {
        for form in [
            "const API_TOKEN: &str = \"@\";",
            "os.environ.get('WANDB_API_KEY', '@')",
            "API_KEY = (\n    '@'\n)",
            "login(key='@')",
            "#define API_TOKEN \"@\"",
            "tool --token @",
            "ééééééééééééééé tool --token @",
            "- name: API_TOKEN\n  value: @",
            "AccountName=a;AccountKey=@==;",
            "\"done\\nghp_@\\n\"",
            "https://example.invalid/bot123456789:@/send",
        ] {
            assert!(file_has_secret(&form.replace('@', "m4d3Up0aNd1w0rthLe55x9Qz7Kk2")), "{form}");
        }
    }

    #[test]
    fn names_placeholders_and_checksums_are_no_secrets() {
        for text in [
            "const password = req.body.password;",
            "access_token = self._oauth2_token",
            "https://me:****@h/ https://USER:PASSWORD@h/ https://%(user)s:%(password)s@h/",
            "password=REDACTED",
            "export API_TOKEN=your-token-here-123",
            "f'https://{user}:{password}@{host}/' + 'postgresql://user:password@localhost/db'",
            "name = 'token'\nchecksum = '3fa9c07be1d24c68a5f0b7e39d1c46aa'",
            "{\"key\": \"3fa9c07be1d24c68a5f0b7e39d1c46aa\"}",
        ] {
            assert!(!file_has_secret(text), "{text}");
        }
    }
}

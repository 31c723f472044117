//! Telling a secret from a setting, by its name and by the look of its value.

use std::sync::LazyLock;

use regex::Regex;

/// Words that make a name a secret's.
const SECRET_WORDS: &str = "auth authorization cookie credential credentials creds jwt key licence \
                            license pass pat pwd secrets sig signature";
/// These do so also at the end of a longer word, as in `PGPASSWORD` or `accessToken`.
const SECRET_ENDINGS: &str = "accesskey accountkey apikey passphrase passwd password privatekey secret secretkey token webhook";
/// Last words that make it the name of a fact about a secret, as in `KEY_SIZE`.
const FACTS: &str = "algorithm bits count dir distribution enabled endpoint file format hasher host len \
                     length method mode name path port provider providers scheme size sock timeout \
                     type user username";
/// Words that make the "key" after them one that opens nothing.
const KINDS_OF_KEY: &str = "cache config foreign group partition primary public shard sort";
/// Words that name a licence's title or a function's type as often as a secret.
const DOUBTFUL_WORDS: &str = "licence license sig signature";
/// Alone, these words name the fields of all sorts of data.
pub(super) const FIELDS: &str = "key license sig signature";
/// Words in the names of values that look random and are public.
const IDENTIFIERS: &str =
    "checksum commit digest hash id ref rev revision seed sha toolchain uuid version";
const COMMON_SETTINGS: &str = "always auto basic bearer default disabled enabled false never no \
                               none off on optional required true yes";

/// How the tokens of well-known services start.
const TOKEN_PREFIXES: &str =
    "AIza AKIA eyJ gho_ ghp_ ghs_ ghu_ github_pat_ glpat- hf_ npm_ sk- xox";
/// A shorter word that looks random is as likely a setting, such as `ChaCha20Poly1305`.
const SHORTEST_UNNAMED: usize = 24;

pub(super) fn words(name: &str) -> Vec<String> {
    let words = name.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty());
    words.map(str::to_ascii_lowercase).collect()
}

pub(super) fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// The words that say of a variable or a parameter that it holds a secret.
fn secret_words(name: &str) -> Vec<String> {
    let words = words(name);
    if name == "PWD" || words.last().is_some_and(|last| is_among(last, FACTS)) {
        return Vec::new();
    }
    let tells = |(at, word): &(usize, &String)| match word.as_str() {
        "key" if *at > 0 => !is_among(&words[at - 1], KINDS_OF_KEY),
        _ => is_among(word, SECRET_WORDS) || SECRET_ENDINGS.split(' ').any(|it| word.ends_with(it)),
    };
    words.iter().enumerate().filter(tells).map(|(_, word)| word.clone()).collect()
}

pub(super) fn names_secret(name: &str) -> bool {
    !secret_words(name).is_empty()
}

/// Whether a name can hardly mean anything else, as `pass` and `key` can.
pub(super) fn surely_names_secret(name: &str) -> bool {
    let is_sure = |word: &String| SECRET_ENDINGS.split(' ').any(|it| word.ends_with(it));
    let is_sure_pair =
        |pair: &[String]| is_among(&pair.concat(), "accesskey apikey dbpass privatekey");
    names_secret(name)
        && (words(name).iter().any(is_sure) || words(name).windows(2).any(is_sure_pair))
}

/// Whether a variable is named like a secret. Its value decides only where the name leaves doubt.
pub fn may_hold_secret(name: &str, value: &str) -> bool {
    let is_code = value.bytes().filter(u8::is_ascii_digit).count() > 4 || is_token(value);
    secret_words(name).iter().any(|word| is_code || !is_among(word, DOUBTFUL_WORDS))
}

/// Whether a variable is named like a secret, and its value could be one.
pub fn holds_secret(name: &str, value: &str) -> bool {
    let is_setting = || {
        value.len() < 6 && value.bytes().all(|byte| byte.is_ascii_digit())
            || is_among(&value.to_ascii_lowercase(), COMMON_SETTINGS)
            || value.starts_with('/') && std::env::split_paths(value).any(|path| path.exists())
    };
    may_hold_secret(name, value) && !is_setting()
}

/// Whether a variable that is not named like a secret holds one by the look of it.
pub fn holds_token(name: &str, value: &str) -> bool {
    let is_identifier = words(name).iter().any(|word| is_among(word, IDENTIFIERS));
    let is_long = value.len() >= SHORTEST_UNNAMED || has_serial_number(value);
    // Some services take a long random part of a URL in place of a login.
    let is_in_url = || {
        let is_secret = |it: &str| it.len() >= SHORTEST_UNNAMED && !is_hash(it) && is_random(it);
        let path = value.split_once("://").and_then(|(_, rest)| rest.split_once('/'));
        path.is_some_and(|(_, path)| path.split(['/', ':', '_', '-']).any(is_secret))
    };
    has_token_prefix(value) || !is_identifier && (is_token(value) && is_long || is_in_url())
}

/// Whether text is a commit or a checksum, or a file that is named after one.
pub(super) fn is_hash(text: &str) -> bool {
    let stem = text.split('.').next().unwrap_or(text);
    matches!(stem.len(), 40 | 64) && stem.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The random words that closely follow a name like `api_token`, whatever the syntax between them.
pub(super) fn tokens_after_names(text: &str) -> impl Iterator<Item = &str> {
    /// In bytes. It spans a type, or the next line of a list of names and values.
    const REACH: usize = 32;
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [r#"(?-u)[A-Za-z0-9+/_!@#$%^&*()=-]{24,}"#, r"(?-u)[A-Za-z][\w-]*"]
            .map(|it| Regex::new(it).expect("a fixed pattern"))
    });
    let [long_word, name] = &*PATTERNS;
    long_word.find_iter(text).filter_map(|found| {
        // The word may start with its own name, as in `AccountKey=...`.
        let word = found.as_str().trim_end_matches(['=', ')']);
        let own = word
            .split_once(['=', '('])
            .filter(|(name, _)| name.len() < REACH && names_secret(name));
        let value = own.map_or(word, |(_, value)| value);
        let start = found.start() + word.len() - value.len();
        let from = (start.saturating_sub(REACH)..=start).find(|at| text.is_char_boundary(*at))?;
        let before = &text[from..start];
        // A `key` alone is a field of all sorts of data, unless it is an argument.
        let tells = |it: regex::Match| {
            names_secret(it.as_str())
                && (!is_among(&it.as_str().to_ascii_lowercase(), FIELDS)
                    || before[..it.start()].ends_with('('))
        };
        let is_of_hash =
            words(before).iter().any(|it| is_among(it, IDENTIFIERS) || it.starts_with("sha"));
        let symbols = value.matches(|c| "!@#$%^&*".contains(c)).count();
        let looks_random = is_token(value) || symbols >= 4 && value.contains(char::is_numeric);
        (looks_random && !is_of_hash && name.find_iter(before).any(tells)).then_some(value)
    })
}

/// The words of some text that are tokens of well-known services.
pub(super) fn known_tokens(text: &str) -> impl Iterator<Item = &str> {
    // In JSON, a line ends in `\n`.
    let lines = text.split("\\n");
    let words = lines
        .flat_map(|line| line.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c)));
    let is_made_up =
        |run: &str| is_random(run) || run.len() >= 30 && run.contains(char::is_uppercase);
    words.filter(move |word| has_token_prefix(word) && word.split(['_', '-']).any(is_made_up))
}

pub(super) fn has_token_prefix(text: &str) -> bool {
    text.len() >= 16
        && text.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase())
        && TOKEN_PREFIXES.split(' ').any(|prefix| text.starts_with(prefix))
}

/// Whether text is one word that nobody would make up, and no flag, path or list.
pub(super) fn is_token(text: &str) -> bool {
    let is_one_word = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "+/=_.-".contains(c));
    has_token_prefix(text)
        || is_one_word
            && (has_serial_number(text)
                || text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random))
}

fn is_random(run: &str) -> bool {
    let changes = run.as_bytes().windows(2).filter(|pair| {
        pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
            || pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase()
    });
    run.len() >= 16 && 4 * changes.count() >= run.len()
}

fn has_serial_number(text: &str) -> bool {
    text.contains(char::is_alphabetic)
        && text.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() >= 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_secret(variable: &str) -> bool {
        let (name, value) = variable.split_once('=').unwrap();
        holds_secret(name, value) || holds_token(name, value)
    }

    #[test]
    fn a_secret_is_known_by_its_name_or_its_look() {
        for variable in [
            "CARGO_REGISTRY_TOKEN=madeup",
            "PGPASSWORD=hunter2",
            "MYSQL_PWD=made up",
            "DEPLOY_KEY=made-up-words",
            "APP_LICENSE=ABCD-1234-EF56",
            "DD_API=3fa9c07be1d24c68a5f0b7e39d1c46aa",
            "SERVICE=made-up-0123456789",
            "BOT_ID=ghp_madeUpAndWorthless",
            "CHAT_WEBHOOK_URL=https://example.invalid/catch/1/madeup",
            "NOTIFY=https://example.invalid/T01/B02/m4d3Up0aNd1w0rthLe55x9Qz",
        ] {
            assert!(is_secret(variable), "{variable}");
        }
    }

    #[test]
    fn a_setting_is_no_secret() {
        for variable in [
            "CARGO_TERM_COLOR=always",
            "RUSTUP_TOOLCHAIN=nightly-2025-01-01-x86_64-unknown-linux-gnu",
            "RUSTFLAGS=-C metadata=3fa9c07be1d24c68",
            "CC=/nix/store/3fa9c07be1d24c68a5f0b7e39d1c46aa-gcc/bin/gcc",
            "CMAKE_BUILD_TYPE=RelWithDebInfo",
            "FILTER=BenchmarkSha256Large",
            "GITHUB_SHA=3fa9c07be1d24c68a5f0b7e39d1c46aa3fa9c07b",
            "SOURCE_DATE_EPOCH=1700000000",
            "CARGO_PKG_LICENSE=MIT OR Apache-2.0",
            "CARGO_REGISTRY_CREDENTIAL_PROVIDER=cargo:token",
            "SECRET_NAME=our-app-production",
            "SORT_KEY=timestamp",
            "USE_AUTH=disabled",
            "KEY=4096",
            "CIPHER=ChaCha20Poly1305",
            "SHAPE=B8H16S1024D64causal",
            "PASSWORD_HASHER=argon2id",
            "API_TOKEN=",
            "INPUT=https://example.invalid/archive/3fa9c07be1d24c68a5f0b7e39d1c46aa3fa9c07b.tar.gz",
            "CREDENTIALS=/",
        ] {
            assert!(!is_secret(variable), "{variable}");
        }
    }
}

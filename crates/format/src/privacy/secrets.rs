//! Secrets, and the marks that stand for them in all that oneknob derives or prints.
//!
//! A manifest's secrets become marks before it is planned, so nothing that comes of the plan can
//! hold one. They are put back only where a command starts or a source is fetched. What commands
//! print is searched for them wherever it is quoted.
//!
//! | Mark | Stands for |
//! |---|---|
//! | `~secret.120-136~` | These bytes of the manifest |
//! | `~secret.TOKEN~` | The value of this variable |
//! | `~secret.1~` | What `--set` gave, which only the process that got it knows |
//! | `~secret~` | A part of a URL that a command printed |

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::{LazyLock, PoisonError, RwLock, RwLockReadGuard};

use memchr::memmem;
use regex::bytes::Regex;

use super::assigned::{assigned_secrets, surely_assigned_secrets};
use super::names::{holds_secret, holds_token, is_hash, known_tokens, surely_names_secret};
use super::scan::values_in;
use super::urls::{has_password, is_literal, is_user, range_in, secret_parts, with_scheme};

const OPENING: &str = "~secret";

/// Stands in a mark for a secret from a file. No variable has such a name.
const FROM_FILE: &str = "from-a-file";

/// Messages cut what they quote, so this many bytes in a row of a likely secret are hidden too.
const FRAGMENT: usize = 8;

/// Files are not searched for a shorter secret, which they would often hold by chance.
const SHORTEST_SOUGHT: usize = 6;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Odds {
    /// It may as well be a common word, such as a user's name or a compiler's.
    Possible,
    /// It looks random.
    Likely,
    /// Its name or its place says what it is.
    Certain,
}

struct Secret {
    text: String,
    mark: String,
    odds: Odds,
    /// Its name or its place says what it is, even if it is a common word.
    is_named: bool,
    /// It was taken out of a manifest or a `--set`.
    is_planned: bool,
}

/// Every message of the process passes by these, so they are not handed around.
static KNOWN: RwLock<Vec<Secret>> = RwLock::new(Vec::new());

static MARK: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)~secret\.([\w-]+)~").expect("a fixed pattern"));

fn known() -> RwLockReadGuard<'static, Vec<Secret>> {
    KNOWN.read().unwrap_or_else(PoisonError::into_inner)
}

fn is_word(text: &str) -> bool {
    text.len() < FRAGMENT || text.len() <= 10 && text.bytes().all(|byte| byte.is_ascii_lowercase())
}

fn learn(text: &str, mark: &str, is_named: bool, is_planned: bool) {
    let mut known = KNOWN.write().unwrap_or_else(PoisonError::into_inner);
    let is_same = |it: &Secret| (&*it.text, &*it.mark, it.is_planned) == (text, mark, is_planned);
    let is_named = is_named || known.iter().any(|it| is_same(it) && it.is_named);
    let looks_random = text.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| {
        run.len() >= 16 && run.contains(char::is_numeric) && run.contains(char::is_alphabetic)
    });
    let odds = match () {
        () if is_named && !is_word(text) => Odds::Certain,
        () if looks_random => Odds::Likely,
        () => Odds::Possible,
    };
    known.retain(|it| !is_same(it));
    known.push(Secret { text: text.to_owned(), mark: mark.to_owned(), odds, is_named, is_planned });
}

fn variables() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os().filter_map(|(name, value)| {
        Some((name.into_string().ok()?, value.to_string_lossy().into_owned()))
    })
}

/// Learns the secrets among the values that `pass_env` passes: those that are named like one, and the
/// secret parts of URLs. Of a variable that it lists by name, so is a value that looks like a token.
pub fn learn_variables(pass_env: &[String], manifest: &[u8]) {
    let everything = pass_env.iter().any(|name| name == "*");
    for (name, value) in variables() {
        let is_listed = pass_env.contains(&name);
        if !is_listed && !everything {
            continue;
        }
        // Hiding a short value of a variable that nobody named would garble messages.
        let counts = |text: &str| is_listed || text.len() >= FRAGMENT;
        let url = with_scheme(&name, &value);
        for (number, part) in (1..).zip(secret_parts(&url, false)) {
            if counts(&url[part.clone()]) {
                let mark = format!("{OPENING}.{name}-{number}~");
                learn(&url[part.clone()], &mark, !is_user(&url, &part), false);
            }
        }
        for (number, part) in (1..).zip(assigned_secrets(&value)) {
            learn(part, &format!("{OPENING}.{name}-flag{number}~"), true, false);
        }
        let is_token = is_listed
            && holds_token(&name, &value)
            && memmem::find(manifest, value.as_bytes()).is_none();
        if is_token || counts(&value) && holds_secret(&name, &value) {
            learn(&value, &format!("{OPENING}.{name}~"), true, false);
        }
    }
}

/// Learns the values in a file of credentials that a command has read.
pub fn learn_credentials(text: &str) {
    let is_markup = |c: char| c.is_whitespace() || "<{".contains(c);
    let alone = Some(text.trim()).filter(|word| !word.contains(is_markup) && !is_word(word));
    // A line of `.pgpass` is `host:port:database:user:password`.
    let fields = text.lines().filter(|line| !line.contains([' ', '=']));
    let fields = fields.filter_map(|line| line.splitn(5, ':').nth(4)).filter(|it| !is_word(it));
    for value in values_in(text, |_| true).chain(fields).chain(alone) {
        if !known().iter().any(|secret| secret.text == value) {
            learn(value, &format!("{OPENING}.{FROM_FILE}~"), true, false);
        }
    }
}

/// The values that no shared file may hold, each with words that say which it is. A variable counts
/// even if no command got it, since a command may read the same secret from a file.
pub fn certain() -> Vec<(String, String)> {
    let mut all = BTreeMap::new();
    for (name, value) in variables() {
        let url = with_scheme(&name, &value);
        let in_url = named_parts(&url).into_iter().map(|part| url[part].to_owned());
        let in_flags = Vec::from_iter(assigned_secrets(&value).map(str::to_owned));
        for text in in_url.chain(in_flags).chain(holds_secret(&name, &value).then_some(value)) {
            if !is_word(&text) {
                all.insert(text, format!("the secret in {name}"));
            }
        }
    }
    // A long parameter of a source's URL may be a signature, but is a commit if it looks like one.
    for secret in known().iter().filter(|secret| secret.text.len() >= SHORTEST_SOUGHT) {
        if secret.is_named || secret.odds == Odds::Likely && !is_hash(&secret.text) {
            let words = match name_in(&secret.mark) {
                FROM_FILE => "a secret from a file of credentials that a command read".to_owned(),
                name if span(name).is_some() => "a password or token from the manifest".to_owned(),
                name if name.parse::<u32>().is_ok() => "a secret that --set gave".to_owned(),
                name => format!("the secret in {}", name.split('-').next().unwrap_or(name)),
            };
            all.entry(secret.text.clone()).or_insert(words);
        }
    }
    all.into_iter().collect()
}

/// Marks the secrets in one string of a manifest, and learns them. See [`secret_parts`] for
/// `any_parameter`.
pub fn hide(text: &str, manifest: &[u8], any_parameter: bool) -> String {
    let mut parts = literal_parts(text, any_parameter);
    let mut named = named_parts(text);
    let assigned = surely_assigned_secrets(text);
    named.extend(assigned.chain(known_tokens(text)).map(|it| range_in(text, it)));
    for secret in known().iter().filter(|it| it.odds == Odds::Certain && !it.is_planned) {
        named.extend(places(text, &secret.text));
    }
    parts.extend(named.iter().cloned());
    replace(text, parts, |part| mark_of(&text[part.clone()], manifest, named.contains(&part)))
}

/// Whether what a manifest gives to a variable is a secret as a whole.
pub fn is_value_of_secret(name: &str, value: &str) -> bool {
    // A language model's tokens, such as `<eos>` and `[PAD]`, open nothing.
    let is_named =
        surely_names_secret(name) && holds_secret(name, value) && !value.starts_with(['<', '[']);
    let is_address = !value.contains("://") && has_password(&with_scheme(name, value));
    value.len() >= SHORTEST_SOUGHT && is_literal(value) && (is_named || is_address)
}

/// Learns a secret of a manifest, and returns its mark.
pub fn mark_of(secret: &str, manifest: &[u8], is_named: bool) -> String {
    let mark = match memmem::find(manifest, secret.as_bytes()) {
        Some(start) => format!("{OPENING}.{start}-{}~", start + secret.len()),
        None => {
            let known = known();
            let same =
                known.iter().find(|it| it.text == secret && span(name_in(&it.mark)).is_none());
            same.map_or(format!("{OPENING}.{}~", known.len() + 1), |it| it.mark.clone())
        }
    };
    learn(secret, &mark, is_named, true);
    mark
}

/// Marks the secrets in a `--set` as they were marked in the manifest that it was applied to.
pub fn hide_setting(setting: &str) -> String {
    let (known, mut parts) = (known(), literal_parts(setting, false));
    let planned = || known.iter().filter(|secret| secret.is_planned);
    for secret in planned().filter(|secret| secret.text.len() >= FRAGMENT / 2) {
        parts.extend(places(setting, &secret.text));
    }
    replace(setting, parts, |part| {
        let secret = planned().rfind(|secret| secret.text == setting[part.clone()]);
        secret.map_or(format!("{OPENING}~"), |secret| secret.mark.clone())
    })
}

fn literal_parts(text: &str, any_parameter: bool) -> Vec<Range<usize>> {
    let mut parts = secret_parts(text, any_parameter);
    parts.retain(|part| is_literal(&text[part.clone()]));
    parts
}

/// The passwords and tokens of the URLs in `text`.
fn named_parts(text: &str) -> Vec<Range<usize>> {
    let mut parts = literal_parts(text, false);
    parts.retain(|part| !is_user(text, part));
    parts
}

fn name_in(mark: &str) -> &str {
    &mark[OPENING.len() + 1..mark.len() - 1]
}

fn span(name: &str) -> Option<Range<usize>> {
    let (start, end) = name.split_once('-')?;
    Some(start.parse().ok()?..end.parse().ok()?)
}

fn written<'m>(name: &str, manifest: &'m [u8]) -> Option<&'m str> {
    std::str::from_utf8(manifest.get(span(name)?)?).ok()
}

/// Each mark in `text`, with what stands between its `.` and its end.
fn marks(text: &[u8]) -> impl Iterator<Item = (Range<usize>, &str)> {
    let found = memmem::find(text, OPENING.as_bytes()).map(|_| MARK.find_iter(text));
    found.into_iter().flatten().filter_map(|mark| {
        let name = &text[mark.start() + OPENING.len() + 1..mark.end() - 1];
        Some((mark.range(), std::str::from_utf8(name).ok()?))
    })
}

/// Learns again the secrets that a stored plan took from its manifest. Says whether it has any mark.
pub fn recall(plan: &[u8], manifest: &[u8]) -> bool {
    let whole = String::from_utf8_lossy(manifest);
    let texts = |parts: Vec<Range<usize>>| {
        HashSet::<&str>::from_iter(parts.into_iter().map(|it| &whole[it]))
    };
    // Of the parts of a URL, a user's name and a long parameter are hidden though nothing names them.
    let unnamed = &texts(literal_parts(&whole, true)) - &texts(named_parts(&whole));
    let names = HashSet::<&str>::from_iter(marks(plan).map(|(_, name)| name));
    for name in &names {
        if let Some(text) = written(name, manifest) {
            learn(text, &format!("{OPENING}.{name}~"), !unnamed.contains(text), true);
        }
    }
    !names.is_empty()
}

pub fn is_marked(text: &str) -> bool {
    marks(text.as_bytes()).next().is_some()
}

fn fill(text: &str, value: impl Fn(&str, &str) -> Option<String>) -> String {
    let places = marks(text.as_bytes()).map(|(place, _)| place).collect();
    replace(text, places, |place| {
        let mark = &text[place];
        value(mark, name_in(mark)).unwrap_or(mark.to_owned())
    })
}

/// Puts back every secret that is known.
pub fn reveal(text: &str) -> String {
    fill(text, |mark, _| Some(known().iter().rfind(|it| it.mark == mark)?.text.clone()))
}

/// Puts back the secrets that stand in this manifest, whatever is known.
pub fn restored(text: &str, manifest: &[u8]) -> String {
    fill(text, |_, name| written(name, manifest).map(str::to_owned))
}

/// Makes any text fit to be printed or recorded.
pub fn conceal(text: &str) -> String {
    let known = known();
    let mut found: Vec<(Range<usize>, &str)> = Vec::new();
    for secret in known.iter().rev().filter(|secret| secret.text.len() >= FRAGMENT / 2) {
        let places = match secret.odds {
            Odds::Possible => places(text, &secret.text).collect(),
            Odds::Likely | Odds::Certain => fragments(text, &secret.text),
        };
        found.extend(places.into_iter().map(|place| (place, &*secret.mark)));
    }
    let marked: Vec<_> = marks(text.as_bytes()).map(|(place, _)| place).collect();
    found.retain(|(it, _)| !marked.iter().any(|at| at.start <= it.start && it.end <= at.end));
    let mark_at = |place: Range<usize>| {
        let first = found.iter().find(|(it, _)| it.start == place.start);
        first.map(|(_, mark)| mark.to_string()).unwrap_or_default()
    };
    let text = replace(text, found.iter().map(|(place, _)| place.clone()).collect(), mark_at);
    conceal_urls(&text).into_owned()
}

/// Hides the secret parts of URLs, known or not.
pub fn conceal_urls(text: &str) -> Cow<'_, str> {
    let parts = literal_parts(text, false);
    match parts.is_empty() {
        true => text.into(),
        false => replace(text, parts, |_| format!("{OPENING}~")).into(),
    }
}

/// Whether a name that a command made up holds what is very likely a secret.
pub fn is_in(name: &str) -> bool {
    known().iter().any(|secret| secret.odds > Odds::Possible && name.contains(&secret.text))
}

fn places<'t>(text: &'t str, secret: &'t str) -> impl Iterator<Item = Range<usize>> + 't {
    text.match_indices(secret).map(|(start, _)| start..start + secret.len())
}

fn fragments(text: &str, secret: &str) -> Vec<Range<usize>> {
    let pieces: HashSet<&[u8]> = secret.as_bytes().windows(FRAGMENT).collect();
    let hits = text.as_bytes().windows(FRAGMENT).enumerate().filter(|it| pieces.contains(it.1));
    let whole_chars = |(at, _)| {
        let start = (0..=at).rfind(|at| text.is_char_boundary(*at))?;
        Some(start..(at + FRAGMENT..).find(|at| text.is_char_boundary(*at))?)
    };
    hits.filter_map(whole_chars).collect()
}

/// Replaces each of `places`. Those that overlap count as one.
fn replace(
    text: &str,
    mut places: Vec<Range<usize>>,
    mut by: impl FnMut(Range<usize>) -> String,
) -> String {
    places.sort_by_key(|place| place.start);
    places.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    let (mut replaced, mut copied) = (String::new(), 0);
    for place in places {
        replaced += &text[copied..place.start];
        copied = place.end;
        replaced += &by(place);
    }
    replaced + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_of_a_manifest_is_a_secret_only_by_a_sure_name() {
        let variables = [("DB_PASS", "made-up"), ("OPT_PASS", "mem2reg"), ("EOS_TOKEN", "<|end|>")];
        assert_eq!(variables.map(|it| is_value_of_secret(it.0, it.1)), [true, false, false]);
    }

    #[test]
    fn what_is_hidden_comes_back_and_stays_hidden_when_it_is_cut() {
        let line = "get https://al:Zq7é-w8Jx3kLp@h/a?n=1&token=$T&sig=Rt55mN0pQ";
        let hidden = hide(line, line.as_bytes(), false);
        assert_eq!(
            hidden,
            "get https://~secret.12-14~:~secret.15-29~@h/a?n=1&token=$T&sig=~secret.51-60~"
        );
        assert_eq!([reveal(&hidden), restored(&hidden, line.as_bytes())], [line, line]);
        assert_eq!(conceal(&hidden), hidden);
        assert_eq!(conceal("also \"Zq7é-w8Jx…\""), "also \"~secret.15-29~…\"");
        assert_eq!(conceal("at ftp://a:b@h"), "at ftp://~secret~:~secret~@h");
    }
}

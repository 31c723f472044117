//! Wording shared by messages and reports: inert user text, counts and quantities.

use std::borrow::Cow;

/// Makes user text safe for one line of a terminal by spelling out control characters.
pub fn plain(text: &str) -> Cow<'_, str> {
    escape_unless(text, |_| false)
}

/// Like [`plain`] for logs and whole messages, which keep their line breaks and tabs.
pub fn plain_lines(text: &str) -> Cow<'_, str> {
    escape_unless(text, |c| c == '\n' || c == '\t')
}

fn escape_unless(text: &str, keep: fn(char) -> bool) -> Cow<'_, str> {
    // The two ranges reorder the text around them.
    let acts = |c: char| {
        !keep(c)
            && (c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'))
    };
    if !text.chars().any(acts) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if acts(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe.into()
}

/// A file's text without the byte order mark that some editors put first.
pub fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// Quotes one word for a POSIX shell, where it needs quoting.
pub fn shell_word(word: &str) -> Cow<'_, str> {
    shlex::try_quote(word).unwrap_or_else(|_| plain(word))
}

/// "1 case", "2 cases".
pub fn count(n: impl TryInto<u64>, noun: &str) -> String {
    match n.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        n => format!("{n} {noun}s"),
    }
}

/// The length of a unit of time, or `None` for any other unit.
pub fn nanoseconds_in(unit: &str) -> Option<f64> {
    Some(match unit {
        "ps" => 1e-3,
        "ns" => 1.0,
        "us" | "µs" | "μs" => 1e3,
        "ms" => 1e6,
        "s" => 1e9,
        _ => return None,
    })
}

/// The unit of time or size that suits a value, after the factor that converts the value to it.
pub fn unit_for(value: f64, unit: &str) -> (f64, &str) {
    let (base, ladder): (f64, &[(f64, &str)]) = match (nanoseconds_in(unit), unit) {
        (Some(ns), _) => (ns, &[(1e9, "s"), (1e6, "ms"), (1e3, "µs"), (1.0, "ns")]),
        (None, "bytes") => {
            (1.0, &[(1073741824.0, "GiB"), (1048576.0, "MiB"), (1024.0, "KiB"), (1.0, "B")])
        }
        (None, _) => return (1.0, unit),
    };
    let fits = ladder.iter().find(|(size, _)| (value * base).abs() >= *size);
    let (size, unit) = fits.unwrap_or(&ladder[ladder.len() - 1]);
    (base / size, unit)
}

/// A value to four figures, in the unit of time or size that suits it.
pub fn quantity(value: f64, unit: &str) -> String {
    let (factor, suited) = unit_for(value, unit);
    let value = value * factor;
    let smallest = suited == unit_for(0.0, unit).1;
    let number = match smallest && value.fract() == 0.0 {
        true => format!("{value:.0}"),
        false => four_figures(value),
    };
    format!("{number} {}", plain(suited)).trim_end().to_owned()
}

fn four_figures(value: f64) -> String {
    let decimals = (3.0 - value.abs().log10().floor()).clamp(0.0, 12.0) as usize;
    format!("{value:.decimals$}")
}

/// `K`, `M` and `G` alone are powers of 1024, as they are to `ls` and `du`.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "kb" => Some(1_000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        "k" | "kib" => Some(1 << 10),
        "m" | "mib" => Some(1 << 20),
        "g" | "gib" => Some(1 << 30),
        _ => None,
    };
    match (number.trim().parse::<f64>(), unit) {
        (Ok(number), Some(unit)) if number >= 0.0 => Ok((number * f64::from(unit)) as u64),
        _ => Err("write a size as 4096, 500kB, 10MiB or 1.5GB"),
    }
}

/// A ratio as a signed change: 0.982 is "-1.8%".
pub fn change(ratio: f64) -> String {
    let percent = (ratio - 1.0) * 100.0;
    let decimals = if percent != 0.0 && percent.abs() < 0.095 { 2 } else { 1 };
    format!("{percent:+.decimals$}%")
}

/// A fraction as a percentage with no needless digits: 0.95 is "95%".
pub fn percent(fraction: f64) -> String {
    format!("{}%", (fraction * 1e8).round() / 1e6)
}

/// "a, b and 3 more".
pub fn some_of(items: impl IntoIterator<Item = impl AsRef<str>>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown =
        Vec::from_iter(items.by_ref().take(most).map(|it| it.as_ref().to_owned())).join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// A piece of a command's output for a message: short, inert and in backticks.
pub fn quote(text: impl AsRef<[u8]>) -> String {
    const LONGEST: usize = 160;
    let text = text.as_ref().trim_ascii();
    let shown = String::from_utf8_lossy(&text[..text.len().min(LONGEST)]);
    let more = if text.len() > LONGEST { "..." } else { "" };
    format!("`{}{more}`", plain(&shown.replace('\t', " ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(plain("a\x1b[31m\nb\u{202e}"), "a\\u{1b}[31m\\nb\\u{202e}");
        assert_eq!(plain_lines("a\r\n\tb"), "a\\r\n\tb");
    }

    #[test]
    fn sizes_take_decimal_and_binary_units() {
        let sizes =
            ["4096", "500kB", "10 MiB", "1.5GB", "2K"].map(|text| parse_size(text).unwrap());
        assert_eq!(sizes, [4096, 500_000, 10 << 20, 1_500_000_000, 2048]);
        assert!(
            ["", "MB", "-1", "1e3", "nan", "1 mile"].iter().all(|text| parse_size(text).is_err())
        );
    }

    #[test]
    fn units_pick_themselves() {
        assert_eq!(quantity(5784.02, "us"), "5.784 ms");
        assert_eq!(quantity(0.31, "ns"), "0.3100 ns");
        assert_eq!(quantity(3.0 * 1048576.0, "bytes"), "3.000 MiB");
        assert_eq!(quantity(137.0, "cycles"), "137 cycles");
        assert_eq!(quantity(0.0, ""), "0");
        assert_eq!(change(0.982), "-1.8%");
    }
}

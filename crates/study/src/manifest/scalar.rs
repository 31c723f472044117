//! Single values. Each is parsed from text, so that it reads the same written out or filled in.

use oneknob_format::cohort::stays_inside;
use oneknob_format::records::{
    Arg, Better, BufferRole, Device, Digest, Dtype, Format, Keep, Kind, Qualification, Skip, Stop,
    Undecided, Verdict,
};
use serde_json::{Value as Json, json};

use super::document::{Item, Node};
use super::limits;
use super::problem::{Problems, Span, suggest};
use super::read::{Read, mismatch};
use super::write::Write;

/// The TOML types that a scalar may have.
#[derive(Clone, Copy, PartialEq)]
pub enum Written {
    Quoted,
    Integer,
    Number,
    Bool,
    /// A string, or anything whose spelling is clear.
    Word,
}

pub trait Scalar: Sized {
    const WRITTEN: Written = Written::Quoted;
    /// Completes "`key` takes ...".
    const WHAT: &str;

    /// The error is a remedy.
    fn parse(text: &str) -> Result<Self, String>;

    fn shape() -> Json {
        match Self::WRITTEN {
            Written::Quoted => json!({ "type": "string" }),
            Written::Integer => json!({ "type": "integer" }),
            Written::Number => json!({ "type": "number" }),
            Written::Bool => json!({ "type": "boolean" }),
            Written::Word => json!({ "type": ["string", "number", "boolean"] }),
        }
    }

    fn parse_at(text: &str, span: Span, problems: &mut Problems) -> Option<Self> {
        let report = |help| problems.error(span, format!("`{text}` is not {}", Self::WHAT), help);
        Self::parse(text).map_err(report).ok()
    }
}

/// The text of a node, if its TOML type suits a `T`.
pub fn spelling<T: Scalar>(node: &Node, name: &str, problems: &mut Problems) -> Option<String> {
    let from_flag = matches!(node.span, Span::Flag(_));
    let text = match (&node.item, T::WRITTEN) {
        (Item::String(text), Written::Quoted | Written::Word) => return Some(text.clone()),
        (Item::Integer(number, _), Written::Integer | Written::Number | Written::Word) => {
            return Some(number.to_string());
        }
        (Item::Float(_, text), Written::Number | Written::Word) => return Some(text.clone()),
        (Item::Bool(value), Written::Bool | Written::Word) => return Some(value.to_string()),
        (Item::Integer(_, text) | Item::Float(_, text), Written::Quoted) if from_flag => {
            return Some(text.clone());
        }
        (Item::Bool(value), Written::Quoted) if from_flag => return Some(value.to_string()),
        (Item::Bool(value), _) => value.to_string(),
        (Item::String(text) | Item::Date(text), _) => text.clone(),
        (Item::Integer(_, text) | Item::Float(_, text), _) => text.clone(),
        _ => return mismatch(node, name, T::WHAT, "give one value, without brackets", problems),
    };
    let help = match (T::parse(&text), &node.item) {
        (Ok(_), Item::String(_)) => format!("write {text} without the quotes"),
        (Ok(_), _) => format!("put it in quotes: \"{text}\""),
        (Err(help), _) => help,
    };
    mismatch(node, name, T::WHAT, help, problems)
}

impl<T: Scalar> Read for T {
    fn read(node: &Node, name: &str, problems: &mut Problems) -> Option<T> {
        if matches!(&node.item, Item::String(text) if text.contains("{{") && T::parse(text).is_err())
        {
            let help = "write the value out; it is the same for all arms and cases";
            problems.error(node.span, format!("{name} takes no placeholder"), help);
            return None;
        }
        T::parse_at(&spelling::<T>(node, name, problems)?, node.span, problems)
    }

    fn schema() -> Json {
        T::shape()
    }
}

/// Declares a scalar by its TOML type, its description and its parser.
macro_rules! scalar {
    ($kind:ty, $written:ident, $what:literal, $parse:expr) => {
        impl Scalar for $kind {
            const WRITTEN: Written = Written::$written;
            const WHAT: &str = $what;

            fn parse(text: &str) -> Result<$kind, String> {
                $parse(text)
            }
        }
    };
}

fn parse_or<T: std::str::FromStr>(text: &str, help: &str) -> Result<T, String> {
    text.parse().map_err(|_| help.to_owned())
}

/// In nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Duration(pub u64);

impl From<std::time::Duration> for Duration {
    fn from(time: std::time::Duration) -> Duration {
        Duration(time.as_nanos() as u64)
    }
}

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub struct Size(pub u64);
/// A finite number that is not negative.
#[derive(Clone, Copy, Debug)]
pub struct Amount(pub f64);
/// An [`Amount`] that may be written as a percentage.
#[derive(Clone, Copy, Debug)]
pub struct Fraction {
    pub value: f64,
    pub in_percent: bool,
}
#[derive(Clone, Debug)]
pub struct Cpus(pub Vec<u32>);
#[derive(Clone, Debug)]
pub struct ExitCodes(pub std::ops::RangeInclusive<u8>);
/// A valid regular expression.
#[derive(Clone, Debug)]
pub struct Pattern(pub String);
/// A valid glob that stays under its directory.
#[derive(Clone, Debug)]
pub struct Glob(pub String);
/// A valid glob that is read as in `.gitignore`, where slashes at its ends matter.
#[derive(Clone, Debug)]
pub struct Exclusion(pub String);
/// A path that stays under its directory, without `.` parts or a final slash.
#[derive(Clone, Debug)]
pub struct Inside(pub String);
/// Text that may be written as a number.
#[derive(Clone, Debug)]
pub struct Word(pub String);

scalar!(String, Quoted, "a string", |text: &str| Ok(text.to_owned()));
scalar!(Word, Word, "a word", |text: &str| Ok(Word(text.to_owned())));
scalar!(bool, Bool, "`true` or `false`", |text| parse_or(text, "write `true` or `false`"));
scalar!(ExitCodes, Word, "an exit code", |text| match text {
    "any" => Ok(ExitCodes(0..=255)),
    _ => parse_or(text, "write a number from 0 to 255, or \"any\"")
        .map(|code| ExitCodes(code..=code)),
});
scalar!(u64, Integer, "a whole number", |text| parse_or(text, "write 0 or more, with no point"));
scalar!(Digest, Quoted, "a SHA-256 hash", |text| {
    parse_or(text, "write its 64 hex digits, or remove the key and run `oneknob pin`")
});
scalar!(f64, Number, "a finite number", |text: &str| {
    text.parse()
        .ok()
        .filter(|number: &f64| number.is_finite())
        .ok_or("write one such as -1.5".to_owned())
});
scalar!(Amount, Number, "a number of 0 or more", |text: &str| {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
    number.map(Amount).ok_or_else(|| "write it in digits; 5% is 0.05".to_owned())
});
scalar!(Fraction, Word, "a fraction or a percentage", |text: &str| {
    // Moving the point gives the very number that the fraction, written out, would.
    let hundredths = text.strip_suffix('%').map(|percent| format!("{}e-2", percent.trim()));
    let Amount(value) = Amount::parse(hundredths.as_deref().unwrap_or(text))
        .map_err(|_| "write it in digits, as in 0.05 or \"5%\"".to_owned())?;
    Ok(Fraction { value, in_percent: hundredths.is_some() })
});
scalar!(Arg, Word, "a buffer's name or an integer", |text: &str| {
    Ok(text.parse().map_or_else(|_| Arg::Buffer(text.to_owned()), Arg::Integer))
});
scalar!(Duration, Quoted, "a duration", duration);
scalar!(Size, Word, "a size", |text| oneknob_format::text::parse_size(text)
    .map(Size)
    .map_err(String::from));
scalar!(Cpus, Word, "a set of CPUs", cpus);
scalar!(Pattern, Quoted, "a regular expression", pattern);
scalar!(Inside, Quoted, "a path inside the directory", inside);
scalar!(Glob, Quoted, "a path or glob inside the directory", |text| {
    let Inside(path) = inside(text)?;
    globset::Glob::new(&path).map(|_| Glob(path)).map_err(|error| error.kind().to_string())
});
scalar!(Exclusion, Quoted, "a glob", |text: &str| {
    let glob = globset::Glob::new(text.strip_prefix('!').unwrap_or(text));
    glob.map(|_| Exclusion(text.to_owned())).map_err(|error| error.kind().to_string())
});

/// Declares how scalars are written. Those that may vary by arm or case stay text, and need none.
macro_rules! write_as {
    ($($kind:ty: $write:expr;)*) => {$(
        impl Write for $kind {
            fn write(&self) -> Option<toml_edit::Value> {
                let write: fn(&$kind) -> _ = $write;
                Some(write(self).into())
            }
        }
    )*};
}

write_as! {
    String: String::clone;
    bool: |flag| *flag;
    u64: |number| *number as i64;
    f64: |number| *number;
    Digest: Digest::to_string;
    Word: |word| word.0.clone();
    Pattern: |pattern| pattern.0.clone();
    Inside: |path| path.0.clone();
    Amount: |amount| amount.0;
    Size: |size| size.0 as i64;
    Fraction: |Fraction { value, in_percent }| match format!("{value}e2").parse::<f64>() {
        Ok(percent) if *in_percent => toml_edit::Value::from(format!("{percent}%")),
        _ => (*value).into(),
    };
    Duration: |Duration(ns)| {
        const SECOND: u64 = 1_000_000_000;
        let units = [(3600 * SECOND, "h"), (60 * SECOND, "m"), (SECOND, "s"), (1_000_000, "ms"), (1000, "us")];
        let (size, unit) = units.into_iter().find(|(size, _)| ns % size == 0).unwrap_or((1, "ns"));
        format!("{}{unit}", ns / size)
    };
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = (text[..digits].parse::<f64>().ok(), text[digits..].trim());
    let unit_ns = match unit {
        "" if number.is_some() => return Err(format!("add a unit: \"{text}s\" or \"{text}ms\"")),
        "m" | "min" => Some(60e9),
        "h" => Some(3600e9),
        "d" => Some(86400e9),
        _ => oneknob_format::text::nanoseconds_in(unit),
    };
    match number.zip(unit_ns).map(|(number, unit)| (number * unit).round()) {
        Some(ns) if ns <= 3650.0 * 86400e9 => Ok(Duration(ns as u64)),
        Some(_) => Err("the limit is 3650 days".to_owned()),
        None => Err("write a number and one of ns, us, ms, s, m, h, d, as in \"30s\"".to_owned()),
    }
}

fn cpus(text: &str) -> Result<Cpus, String> {
    let mut cpus = std::collections::BTreeSet::new();
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        match (first.trim().parse::<u32>(), last.trim().parse()) {
            (Ok(first), Ok(last)) if first <= last && last < limits::CPUS => {
                cpus.extend(first..=last);
            }
            _ => return Err(format!("write numbers below {}, as in \"0-3,8\"", limits::CPUS)),
        }
    }
    Ok(Cpus(cpus.into_iter().collect()))
}

fn pattern(text: &str) -> Result<Pattern, String> {
    regex::bytes::Regex::new(text).map(|_| Pattern(text.to_owned())).map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("{cause}; put a backslash before a character that is meant as itself")
    })
}

fn inside(text: &str) -> Result<Inside, String> {
    let parts: Vec<&str> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if parts.is_empty() || !stays_inside(text) {
        return Err("name something below it, with a relative path that has no `..`".to_owned());
    }
    Ok(Inside(parts.join("/")))
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Compare {
    Bytes,
    Numeric,
    Different,
    None,
}

fn stored_name(value: impl serde::Serialize) -> String {
    json!(value).as_str().unwrap_or_default().to_owned()
}

/// Declares a scalar that is one of an enum's values, by the names that they have in files.
macro_rules! choice {
    ($kind:ident, $what:literal, $($value:ident),+) => {
        choice!($kind, $what; [$($kind::$value),+]);
    };
    ($kind:ident, $what:literal; $values:expr) => {
        impl Scalar for $kind {
            const WHAT: &str = $what;

            fn parse(text: &str) -> Result<$kind, String> {
                let values = $values;
                let names = values.map(stored_name);
                let found = names.iter().position(|name| name == text).map(|at| values[at]);
                found.ok_or_else(|| suggest(text, "choices", names.iter().map(String::as_str)))
            }

            fn shape() -> Json {
                json!({ "enum": $values })
            }
        }

        write_as! { $kind: |value| stored_name(value); }
    };
}

choice!(Qualification, "a qualification", Diagnostic, Qualified);
choice!(Keep, "what to keep", All, Steps, Used);
choice!(Kind, "a kind of measurement", Process, Reported, Native, Python);
choice!(Device, "a device", Cuda);
choice!(Better, "a direction", Lower, Higher);
choice!(Stop, "a stopping rule", Fixed, Decided, Each);
choice!(Skip, "what to skip", Nothing, Untouched, PartlyUntouched);
choice!(Undecided, "what an undecided gate does", Pass, Fail);
choice!(Compare, "a way to compare", Bytes, Numeric, Different, None);
choice!(Verdict, "a verdict", Better, Worse, Equivalent, Inconclusive, Failed);
choice!(BufferRole, "a buffer's role", Input, Output, Inout, Scratch);
choice!(Dtype, "an element type", F16, Bf16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64);
choice!(Format, "a format"; Format::ALL);

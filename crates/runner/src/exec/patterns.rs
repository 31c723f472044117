//! Regular expressions that are held against what a command wrote.

use anyhow::Result;
use oneknob_format::error::{Error, error};
use oneknob_format::records::Model;
use regex::bytes::{Regex, RegexBuilder};

/// `^` and `$` match at every line.
pub fn compile(pattern: &str) -> Result<Regex> {
    Ok(RegexBuilder::new(pattern).multi_line(true).build()?)
}

/// Says which demand is not met, if any. A match in any of the `texts` counts.
pub fn unmet(texts: &[&[u8]], contains: &[String], lacks: &[String]) -> Result<Option<String>> {
    let find = |pattern: &str| -> Result<_> {
        let pattern = compile(pattern)?;
        Ok(texts.iter().find_map(|text| Some(&text[..pattern.find(text)?.start()])))
    };
    for pattern in contains {
        if find(pattern)?.is_none() {
            return Ok(Some(format!("has no match of `{pattern}`")));
        }
    }
    for pattern in lacks {
        if let Some(before) = find(pattern)? {
            let line = 1 + memchr::memchr_iter(b'\n', before).count();
            return Ok(Some(format!("matches `{pattern}` in line {line}, and must not")));
        }
    }
    Ok(None)
}

/// The number that a model printed.
pub fn prediction(model: &Model, stdout: &[u8]) -> Result<f64, Error> {
    let number = match &model.pattern {
        None => stdout,
        Some(pattern) => {
            let found = compile(pattern).ok().and_then(|regex| regex.captures(stdout)?.get(1));
            found.ok_or_else(|| format!("printed no match of `{pattern}`"))?.as_bytes()
        }
    };
    let text = String::from_utf8_lossy(number.trim_ascii());
    text.parse().ok().filter(|value: &f64| value.is_finite()).ok_or_else(|| {
        let start: String = text.chars().take(60).collect();
        error!(
            "printed {start:?}, which is not a number";
            help: "a `pattern` can pick the number out"
        )
    })
}

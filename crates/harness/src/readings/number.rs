//! Numbers, read whole or not at all.

use std::fmt;

use oneknob_format::error::{Error, error};
use oneknob_format::text::quote;
use serde::de::{self, Deserialize, Deserializer, Visitor};

use super::Result;

pub fn parse(text: &str) -> Result<f64> {
    text.parse().ok().filter(|value: &f64| value.is_finite()).ok_or_else(|| malformed(text))
}

pub fn malformed(text: impl AsRef<[u8]>) -> Error {
    error!("{} is not a finite number", quote(text))
}

/// A finite number in JSON, bare or in a string.
#[derive(Clone, Copy, Debug)]
pub struct Number(pub f64);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Finite).map(Number)
    }
}

struct Finite;

impl Visitor<'_> for Finite {
    type Value = f64;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a number")
    }

    fn visit_f64<E>(self, value: f64) -> Result<f64, E> {
        Ok(value)
    }

    fn visit_i64<E>(self, value: i64) -> Result<f64, E> {
        Ok(value as f64)
    }

    fn visit_u64<E>(self, value: u64) -> Result<f64, E> {
        Ok(value as f64)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<f64, E> {
        parse(text).map_err(E::custom)
    }
}

/// A counter's raw value. A string, decimal or `0x` hex, serves languages whose JSON numbers are
/// all floats.
#[derive(Clone, Copy, Debug)]
pub struct Count(pub u64);

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Unsigned).map(Count)
    }
}

struct Unsigned;

impl Visitor<'_> for Unsigned {
    type Value = u64;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an unsigned 64-bit integer")
    }

    fn visit_u64<E>(self, value: u64) -> Result<u64, E> {
        Ok(value)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<u64, E> {
        let (digits, radix) = text.strip_prefix("0x").map_or((text, 10), |digits| (digits, 16));
        u64::from_str_radix(digits, radix)
            .map_err(|_| E::custom(format!("{} is not an unsigned 64-bit integer", quote(text))))
    }
}

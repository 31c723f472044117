//! A trace's events one at a time, since a trace can be far larger than what is wanted of it.

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use oneknob_format::error::{Error, error};
use oneknob_format::text::quote;
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::super::number::Number;
use super::super::{Result, json};

/// The limit on a trace, after decompression.
const MAX_BYTES: u64 = 1 << 30;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Event {
    pub name: String,
    /// The phase: what kind of event this is.
    pub ph: String,
    pub id: Value,
    /// `{"local": ID}` or `{"global": ID}`, which Chromium writes in place of `id`.
    id2: Value,
    cat: Value,
    scope: Value,
    ts: Value,
    dur: Value,
    /// The PyTorch profiler uses strings as well as numbers.
    pid: Value,
    tid: Value,
    args: Value,
}

impl Event {
    pub fn track(&self) -> (String, String) {
        (text(&self.pid), text(&self.tid))
    }

    /// An asynchronous event's id, and whether that holds only within its process.
    pub fn id(&self) -> (String, bool) {
        match (&self.id2["local"], &self.id2["global"]) {
            (Value::Null, Value::Null) => (text(&self.id), false),
            (Value::Null, global) => (text(global), false),
            (local, _) => (text(local), true),
        }
    }

    pub fn category_and_scope(&self) -> (String, String) {
        (text(&self.cat), text(&self.scope))
    }

    pub fn arg(&self, key: &str) -> String {
        text(&self.args[key])
    }

    pub fn time(&self) -> Result<f64> {
        self.number("ts", &self.ts)
    }

    pub fn duration(&self) -> Result<f64> {
        self.number("dur", &self.dur)
    }

    fn number(&self, field: &str, value: &Value) -> Result<f64> {
        let problem = |error| error!("{field} of {}: {}", quote(&self.name), json::reason(&error));
        Number::deserialize(value).map(|number| number.0).map_err(problem)
    }
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned())
}

pub fn events(file: &Path, take: &mut dyn FnMut(Event) -> Result<()>) -> Result<()> {
    let cannot_read = |error| error!("cannot read the trace: {error}");
    let mut reader = open(file).map_err(cannot_read)?.take(MAX_BYTES);
    let mut events = Events { take, refusal: None };
    let mut parser = serde_json::Deserializer::from_reader(BufReader::new(&mut reader));
    let parsed = (&mut events).deserialize(&mut parser).and_then(|()| parser.end());
    let too_large = || {
        error!(
            "the trace is over the limit of {} GiB",
            MAX_BYTES >> 30;
            help: "trace less in a run"
        )
    };
    match (events.refusal, parsed) {
        (Some(refusal), _) => Err(refusal),
        _ if reader.limit() == 0 => Err(too_large()),
        (None, Ok(())) => Ok(()),
        (None, Err(error)) if error.is_io() => Err(cannot_read(error.into())),
        (None, Err(error)) if error.is_eof() && is_open_array(file).map_err(cannot_read)? => Ok(()),
        (None, Err(error)) => {
            let around = surroundings(file, &error).map_err(cannot_read)?;
            Err(json::unreadable("the profiler", &error, &around).into())
        }
    }
}

fn open(file: &Path) -> io::Result<Box<dyn BufRead>> {
    let mut reader = BufReader::new(File::open(file)?);
    Ok(if reader.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
        Box::new(BufReader::new(MultiGzDecoder::new(reader)))
    } else {
        Box::new(reader)
    })
}

/// The format lets a bare array of events lack its `]`, but not a part of an event.
fn is_open_array(file: &Path) -> io::Result<bool> {
    ["]", "0]"].iter().try_fold(false, |closed, end| {
        Ok(closed || {
            let whole = BufReader::new(open(file)?.chain(end.as_bytes()));
            serde_json::from_reader::<_, Vec<IgnoredAny>>(whole).is_ok()
        })
    })
}

/// The text around an error. A trace is often one line.
fn surroundings(file: &Path, error: &serde_json::Error) -> io::Result<Vec<u8>> {
    let mut reader = open(file)?;
    for _ in 1..error.line() {
        reader.skip_until(b'\n')?;
    }
    let skipped = error.column().saturating_sub(40) as u64;
    io::copy(&mut reader.by_ref().take(skipped), &mut io::sink())?;
    let mut around = Vec::new();
    reader.take(60).read_until(b'\n', &mut around)?;
    Ok(around)
}

/// Visits an array of events, or an object that has one as `traceEvents`.
struct Events<'a> {
    take: &'a mut dyn FnMut(Event) -> Result<()>,
    refusal: Option<Error>,
}

impl<'de> DeserializeSeed<'de> for &mut Events<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Events<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("trace events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<(), A::Error> {
        while let Some(event) = events.next_element()? {
            if let Err(refusal) = (self.take)(event) {
                self.refusal = Some(refusal);
                return Err(de::Error::custom("refused"));
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(key) = fields.next_key::<String>()? {
            if key == "traceEvents" {
                fields.next_value_seed(&mut *self)?;
            } else {
                fields.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}

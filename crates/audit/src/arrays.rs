//! Binary arrays: where their elements lie, and reading them in row-major order.

use std::io::{BufReader, Read};
use std::sync::LazyLock;

use oneknob_format::records::Dtype;
use regex::Regex;

use super::contents::{Contents, Item};
use super::findings::{Checked, demand, wrong};
use super::tally::{Array, Number};

/// The bytes of an array that are in memory at once, in the usual order and in Fortran's.
const WINDOW: [u64; 2] = [1 << 16, 1 << 26];
const LONGEST_HEADER: u64 = 1 << 20;

impl Array {
    pub fn raw(dtype: Dtype, shape: Option<Vec<u64>>) -> Array {
        Array { dtype, shape, start: 0, boolean: false, big_endian: false, fortran: false }
    }

    pub fn npy(contents: &Contents, item: Item) -> Checked<Array> {
        let (start, length) = match contents.read(item, 0, 12)?[..] {
            [0x93, b'N', b'U', b'M', b'P', b'Y', 1, _, a, b, ..] => (10, [a, b, 0, 0]),
            [0x93, b'N', b'U', b'M', b'P', b'Y', 2 | 3, _, a, b, c, d] => (12, [a, b, c, d]),
            _ => return Err(wrong!("it is not a .npy file")),
        };
        let length = u64::from(u32::from_le_bytes(length));
        let fits = length <= LONGEST_HEADER && start + length <= item.blob.bytes;
        demand!(fits, Length => "its .npy header cannot be {length} bytes long");
        let header = contents.read(item, start, length)?;
        let array = Array::described(&String::from_utf8_lossy(&header), start + length);
        array.ok_or_else(|| wrong!("its .npy header does not describe an array of numbers"))
    }

    fn described(header: &str, start: u64) -> Option<Array> {
        static FIELDS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
            [
                r"'descr'\s*:\s*'([<>|=]?[a-z]\d)'",
                r"'fortran_order'\s*:\s*(True|False)",
                r"'shape'\s*:\s*\(\s*((?:\d+L?\s*,\s*)*(?:\d+L?\s*)?)\)",
            ]
            .map(|field| Regex::new(&format!("(?-u){field}")).expect("a fixed pattern"))
        });
        let mut rest = header.replace('"', "'");
        let [descr, order, shape] = FIELDS.each_ref().map(|field| {
            let value = field.captures(&rest)?[1].to_owned();
            rest = field.replace(&rest, "F").into_owned();
            Some(value)
        });
        let (descr, order, shape) = (descr?, order?, shape?);
        rest.retain(|c| !matches!(c, '\t'..='\r' | ' '));
        ["{F,F,F}", "{F,F,F,}"].contains(&&*rest).then_some(())?;
        let code = descr.trim_start_matches(['<', '>', '|', '=']);
        let (kind, bytes) = code.split_at_checked(1)?;
        let name = match (kind, bytes.parse::<u8>().ok()?) {
            ("b", 1) => "u8".to_owned(),
            (_, bytes) => format!("{kind}{}", u32::from(bytes) * 8),
        };
        let extents = shape.split(|c: char| !c.is_ascii_digit()).filter(|it| !it.is_empty());
        let shape = extents.map(|extent| extent.parse().ok());
        Some(Array {
            dtype: serde_json::from_value(name.into()).ok()?,
            shape: Some(shape.collect::<Option<_>>()?),
            start,
            boolean: kind == "b",
            big_endian: descr.starts_with('>'),
            fortran: order == "True",
        })
    }

    pub fn width(&self) -> u64 {
        self.dtype.bytes() as u64
    }

    /// The number of elements in a file of this size.
    pub fn elements(&self, bytes: u64) -> Checked<u64> {
        let data = bytes.saturating_sub(self.start);
        let fits = match &self.shape {
            Some(shape) => size_of_shape(self.dtype, shape) == Some(data),
            None => data.is_multiple_of(self.width()),
        };
        let shape = self.shape.as_ref().map(|shape| format!(" of shape {shape:?}"));
        let (dtype, shape) = (self.dtype, shape.unwrap_or_default());
        demand!(fits, Length => "{data} bytes do not make an array of {dtype}{shape}");
        Ok(data / self.width())
    }

    /// `bytes` are those of one element.
    pub fn decode(&self, bytes: &[u8]) -> Number {
        let mut word = [0; 8];
        word[..bytes.len()].copy_from_slice(bytes);
        if self.big_endian {
            word[..bytes.len()].reverse();
        }
        let (bits, spare) = (u64::from_le_bytes(word), 64 - 8 * bytes.len());
        match self.dtype {
            Dtype::F16 => Number::Real(half::f16::from_bits(bits as u16).into()),
            Dtype::Bf16 => Number::Real(f32::from_bits((bits as u32) << 16).into()),
            Dtype::F32 => Number::Real(f32::from_bits(bits as u32).into()),
            Dtype::F64 => Number::Real(f64::from_bits(bits)),
            Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64 => {
                Number::Whole(((bits << spare) as i64 >> spare).into())
            }
            _ if self.boolean => Number::Whole(bits.min(1).into()),
            Dtype::U8 | Dtype::U16 | Dtype::U32 | Dtype::U64 => Number::Whole(bits.into()),
        }
    }
}

/// In bytes; `None` if that is beyond counting.
pub fn size_of_shape(dtype: Dtype, shape: &[u64]) -> Option<u64> {
    shape.iter().try_fold(dtype.bytes() as u64, |size, extent| size.checked_mul(*extent))
}

pub struct Cells<'c> {
    contents: &'c Contents<'c>,
    item: Item<'c>,
    array: &'c Array,
    reader: Box<dyn Read + 'c>,
    pub elements: u64,
    /// The elements before the end of the window.
    fetched: u64,
    window: Vec<u8>,
    taken: usize,
}

impl<'c> Cells<'c> {
    pub fn new(contents: &'c Contents, item: Item<'c>, array: &'c Array) -> Checked<Cells<'c>> {
        let elements = array.elements(item.blob.bytes)?;
        let reader = contents.open(item, array.start)?;
        Ok(Cells { contents, item, array, reader, elements, fetched: 0, window: vec![], taken: 0 })
    }

    pub fn next(&mut self) -> Checked<Option<Number>> {
        if self.taken == self.window.len() {
            let room = WINDOW[usize::from(self.array.fortran)] / self.array.width();
            let wanted = room.min(self.elements - self.fetched);
            if wanted == 0 {
                return Ok(None);
            }
            self.window.resize((wanted * self.array.width()) as usize, 0);
            match self.array.fortran {
                true => self.gather(wanted)?,
                false => self.reader.read_exact(&mut self.window)?,
            }
            (self.fetched, self.taken) = (self.fetched + wanted, 0);
        }
        let width = self.array.dtype.bytes();
        self.taken += width;
        Ok(Some(self.array.decode(&self.window[self.taken - width..self.taken])))
    }

    /// Reads through a file whose first index varies fastest, and picks out the next elements.
    fn gather(&mut self, wanted: u64) -> Checked {
        let mut reader = BufReader::new(self.contents.open(self.item, self.array.start)?);
        let extents = self.array.shape.iter().flatten().filter(|extent| **extent > 1);
        let extents: Vec<u64> = extents.copied().collect();
        let mut cell = vec![0; self.array.dtype.bytes()];
        for stored in 0..self.elements {
            reader.read_exact(&mut cell)?;
            let turn = |(index, rest), extent| (index * extent + rest % extent, rest / extent);
            let (index, _): (u64, u64) = extents.iter().copied().fold((0, stored), turn);
            if let Some(slot) = index.checked_sub(self.fetched).filter(|slot| *slot < wanted) {
                self.window[slot as usize * cell.len()..][..cell.len()].copy_from_slice(&cell);
            }
        }
        Ok(())
    }
}

//! The elements of a binary array in row-major order, a window at a time.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use half::{bf16, f16};
use oneknob_format::error::error;
use oneknob_format::records::Dtype;
use oneknob_format::text::count;

use super::Trouble;
use super::tally::Number;

/// The elements in memory at once.
const WINDOW: u64 = 1 << 18;
/// Stored elements at most this far apart are fetched by one read.
const NEAR: u64 = 64;

/// How an array lies in its file.
#[derive(Clone, Debug)]
pub struct Layout {
    pub dtype: Dtype,
    /// Any byte but 0 stands for 1.
    pub boolean: bool,
    pub big_endian: bool,
    pub column_major: bool,
    pub shape: Option<Vec<u64>>,
    /// Where the data starts.
    pub offset: u64,
}

impl Layout {
    pub fn raw(dtype: Dtype, shape: Option<Vec<u64>>) -> Layout {
        Layout { dtype, boolean: false, big_endian: false, column_major: false, shape, offset: 0 }
    }

    /// The number of elements in a file of this size, which must fit the layout.
    pub fn elements_in(&self, file_bytes: u64) -> Result<u64, Trouble> {
        let (dtype, width) = (self.dtype, self.dtype.bytes() as u64);
        let bytes = file_bytes.saturating_sub(self.offset);
        let demand = match &self.shape {
            Some(shape) => match shape.iter().try_fold(width, |n, &extent| n.checked_mul(extent)) {
                Some(needed) if needed == bytes => return Ok(bytes / width),
                Some(needed) => format!("but {dtype} of shape {shape:?} takes {needed}"),
                None => format!("and the impossible shape {shape:?}"),
            },
            None if bytes.is_multiple_of(width) => return Ok(bytes / width),
            None => format!("which is not a whole number of {dtype} elements"),
        };
        Err(Trouble::Content(error!("it has {} of data, {demand}", count(bytes, "byte"))))
    }

    pub(super) fn decode(&self, bytes: &[u8]) -> Number {
        let push = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
        let bits =
            if self.big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rfold(0, push) };
        match self.dtype {
            _ if self.boolean => Number::Integer((bits != 0).into()),
            Dtype::F16 => Number::Single(f16::from_bits(bits as u16).to_f32()),
            Dtype::Bf16 => Number::Single(bf16::from_bits(bits as u16).to_f32()),
            Dtype::F32 => Number::Single(f32::from_bits(bits as u32)),
            Dtype::F64 => Number::Double(f64::from_bits(bits)),
            Dtype::I8 => Number::Integer((bits as i8).into()),
            Dtype::I16 => Number::Integer((bits as i16).into()),
            Dtype::I32 => Number::Integer((bits as i32).into()),
            Dtype::I64 => Number::Integer((bits as i64).into()),
            Dtype::U8 | Dtype::U16 | Dtype::U32 | Dtype::U64 => Number::Integer(bits.into()),
        }
    }
}

pub struct Elements {
    file: File,
    layout: Layout,
    length: u64,
    /// The elements that have been brought into a window.
    loaded: u64,
    window: Vec<u8>,
    used: usize,
}

impl Elements {
    pub fn new(file: File, layout: Layout) -> Result<Elements, Trouble> {
        let length = layout.elements_in(file.metadata()?.len())?;
        Ok(Elements { file, layout, length, loaded: 0, window: Vec::new(), used: 0 })
    }

    pub fn shape(&self) -> Option<&[u64]> {
        self.layout.shape.as_deref()
    }

    pub fn next(&mut self) -> io::Result<Option<Number>> {
        if self.used == self.window.len() {
            if self.loaded == self.length {
                return Ok(None);
            }
            self.load()?;
        }
        let start = self.used;
        self.used += self.layout.dtype.bytes();
        Ok(Some(self.layout.decode(&self.window[start..self.used])))
    }

    fn load(&mut self) -> io::Result<()> {
        let width = self.layout.dtype.bytes();
        let wanted = self.loaded..self.length.min(self.loaded + WINDOW);
        self.window.resize((wanted.end - wanted.start) as usize * width, 0);
        (self.loaded, self.used) = (wanted.end, 0);
        let position = |element: u64| self.layout.offset + element * width as u64;
        let Some(shape) = self.layout.shape.as_ref().filter(|_| self.layout.column_major) else {
            return self.file.read_exact_at(&mut self.window, position(wanted.start));
        };
        // The window's elements are scattered over the file, so fetch them in the file's order.
        let mut places: Vec<(u64, usize)> =
            wanted.map(|index| column_major_index(index, shape)).zip(0..).collect();
        places.sort();
        let mut span = Vec::new();
        for run in places.chunk_by(|a, b| b.0 - a.0 <= NEAR && a.0 / WINDOW == b.0 / WINDOW) {
            let (first, last) = (run[0].0, run[run.len() - 1].0);
            span.resize((last - first + 1) as usize * width, 0);
            self.file.read_exact_at(&mut span, position(first))?;
            for &(stored, slot) in run {
                let element = &span[(stored - first) as usize * width..][..width];
                self.window[slot * width..][..width].copy_from_slice(element);
            }
        }
        Ok(())
    }
}

fn column_major_index(mut row_major: u64, shape: &[u64]) -> u64 {
    let mut index = 0;
    for extent in shape.iter().rev() {
        index = index * extent + row_major % extent;
        row_major /= extent;
    }
    index
}

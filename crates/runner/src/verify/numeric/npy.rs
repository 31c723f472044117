//! The header of NumPy's `.npy` format: a magic string, a version, and a Python dictionary.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use oneknob_format::error::{Error, error};
use oneknob_format::records::Dtype;
use oneknob_format::text::plain;
use regex::Regex;

use super::Trouble;
use super::binary::Layout;

/// Far above what NumPy writes for an array of numbers, which has at most 64 dimensions.
const LONGEST_HEADER: u32 = 1 << 20;

pub fn is_one(file: &File) -> bool {
    let mut start = [0; 6];
    file.read_exact_at(&mut start, 0).is_ok() && start == *b"\x93NUMPY"
}

/// Leaves `reader` at the first byte of the data.
pub fn read_header(reader: &mut impl Read) -> Result<Layout, Trouble> {
    let mut start = [0; 8];
    fill(reader, &mut start)?;
    let width = match start {
        [0x93, b'N', b'U', b'M', b'P', b'Y', major, minor] => match major {
            1 => 2,
            2 | 3 => 4,
            _ => return bad(format!("it has .npy version {major}.{minor}; 1 to 3 can be read")),
        },
        [b'P', b'K', ..] => {
            return bad(error!("it is an .npz archive"; help: "write one array with numpy.save"));
        }
        _ => {
            return bad(error!(
                "it does not start as a .npy file does";
                help: "name a file with no header after its type, such as .f32"
            ));
        }
    };
    let mut length = [0; 4];
    fill(reader, &mut length[..width])?;
    let length = u32::from_le_bytes(length);
    if length > LONGEST_HEADER {
        return bad(format!("its .npy header claims to be {length} bytes long"));
    }
    let mut header = vec![0; length as usize];
    fill(reader, &mut header)?;
    parse(&String::from_utf8_lossy(&header), 8 + width as u64 + u64::from(length))
}

fn parse(header: &str, offset: u64) -> Result<Layout, Trouble> {
    static FIELD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?-u)['"](\w+)['"]\s*:\s*(['"][!#-&(-~]*['"]|\([\d\s,L]*\)|\w+|\[)"#)
            .expect("a fixed pattern")
    });
    static WHOLE: LazyLock<Regex> = LazyLock::new(|| {
        let value = r#"(['"][<>|=]?\w+['"]|True|False|\(\s*(\d+L?\s*,\s*)*(\d+L?\s*)?\))"#;
        let field = format!(r#"\s*['"]\w+['"]\s*:\s*{value}\s*"#);
        let whole = format!(r"(?-u)^\s*\{{{field},{field},{field},?\s*\}}\s*$");
        Regex::new(&whole).expect("a fixed pattern")
    });
    let field = |key: &str| {
        let found = FIELD.captures_iter(header).find(|field| &field[1] == key);
        found.and_then(|field| field.get(2)).map(|value| value.as_str())
    };
    let malformed = |key| Trouble::Content(error!("its .npy header has no valid `{key}`"));
    let descr = field("descr").ok_or_else(|| malformed("descr"))?.trim_matches(['\'', '"']);
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    let dtype = dtype(code)?;
    let shape = field("shape").and_then(shape).ok_or_else(|| malformed("shape"))?;
    let fortran_order = match field("fortran_order") {
        Some("True") => true,
        Some("False") => false,
        _ => return Err(malformed("fortran_order")),
    };
    if !WHOLE.is_match(header) {
        return bad("its .npy header is not a dictionary as NumPy writes it");
    }
    Ok(Layout {
        dtype,
        boolean: code == "b1",
        big_endian: descr.starts_with('>') && dtype.bytes() > 1,
        // With one long dimension the two orders are the same.
        column_major: fortran_order && shape.iter().filter(|&&extent| extent > 1).count() > 1,
        shape: Some(shape),
        offset,
    })
}

fn dtype(code: &str) -> Result<Dtype, Trouble> {
    let kind = match code {
        "f2" => return Ok(Dtype::F16),
        "f4" => return Ok(Dtype::F32),
        "f8" => return Ok(Dtype::F64),
        "i1" => return Ok(Dtype::I8),
        "i2" => return Ok(Dtype::I16),
        "i4" => return Ok(Dtype::I32),
        "i8" => return Ok(Dtype::I64),
        "u1" | "b1" => return Ok(Dtype::U8),
        "u2" => return Ok(Dtype::U16),
        "u4" => return Ok(Dtype::U32),
        "u8" => return Ok(Dtype::U64),
        _ => match code.chars().next() {
            Some('[') => "structured records",
            Some('c') => "complex numbers",
            Some('f') => "extended-precision floats",
            Some('U' | 'S') => "strings",
            Some('M' | 'm') => "dates or durations",
            Some('O') => "Python objects",
            _ => &format!("elements of the type `{}`", plain(code)),
        },
    };
    bad(error!(
        "it holds {kind}";
        help: "save floats of 2, 4 or 8 bytes, integers or booleans; `astype` and `view` \
         convert an array"
    ))
}

fn shape(tuple: &str) -> Option<Vec<u64>> {
    let extents = tuple.strip_prefix('(')?.strip_suffix(')')?.trim().split_terminator(',');
    // Python 2 marked long integers with an L.
    extents.map(|extent| extent.trim().trim_end_matches('L').parse().ok()).collect()
}

fn fill(reader: &mut impl Read, bytes: &mut [u8]) -> Result<(), Trouble> {
    match reader.read_exact(bytes) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            bad("it ends inside its .npy header")
        }
        other => Ok(other?),
    }
}

fn bad<T>(why: impl Into<Error>) -> Result<T, Trouble> {
    Err(Trouble::Content(why.into()))
}

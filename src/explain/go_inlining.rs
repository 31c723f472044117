//! Which functions Go's compiler has inlined at an instruction.
//!
//! Every Go program holds that in its `pclntab`, for its own stack traces. The format is that of
//! Go 1.20 and later on 64-bit machines, as `runtime/symtab.go` describes it.

const MAGIC: [u8; 8] = [0xf1, 0xff, 0xff, 0xff, 0, 0, 1, 8];

/// The fields of the header that are read, by their offsets.
const FUNCTION_COUNT: usize = 8;
const NAMES: usize = 32;
const VALUES: usize = 56;
const FUNCTIONS: usize = 64;

/// Likewise those of a function's record. Its tables by instruction follow, and then its data.
const TABLE_COUNT: usize = 28;
const DATA_COUNT: usize = 43;
const RECORD_BYTES: usize = 44;
/// The table that gives an instruction's place in the tree of inlined calls, and the data that is that tree.
const PLACE_IN_TREE: usize = 2;
const TREE: usize = 3;

/// Likewise those of a call in the tree.
const CALL_NAME: usize = 4;
const CALL_SITE: usize = 8;
const CALL_BYTES: usize = 16;

/// Where three symbols lie in a program's file.
#[derive(Clone, Copy)]
pub struct Inlining {
    /// `runtime.text`, the start of the code.
    pub text: usize,
    /// `runtime.pclntab`.
    pub header: usize,
    /// `go:func.*`, the start of the functions' data.
    pub data: usize,
}

impl Inlining {
    /// The inlined functions at an offset in `file`, the innermost first. There are none where the
    /// tables cannot be read.
    pub fn at(self, file: &[u8], position: usize) -> Vec<&str> {
        self.read(file, position).unwrap_or_default()
    }

    fn read(self, file: &[u8], position: usize) -> Option<Vec<&str>> {
        let header = file.get(self.header..).filter(|it| it.starts_with(&MAGIC))?;
        let part = |field| header.get(word(header, field)?..);
        let (functions, position) = (part(FUNCTIONS)?, position.checked_sub(self.text)?);
        // Each entry is a function's start and the offset of its record.
        let entries = functions.as_chunks::<8>().0.get(..word(header, FUNCTION_COUNT)?)?;
        let after = entries.partition_point(|entry| word(entry, 0) <= Some(position));
        let entry = &entries[after.checked_sub(1)?];
        let record = functions.get(word(entry, 4)?..)?;
        let tables = word(record, TABLE_COUNT).filter(|count| *count > PLACE_IN_TREE)?;
        record.get(DATA_COUNT).filter(|count| usize::from(**count) > TREE)?;
        let table = word(record, RECORD_BYTES + 4 * PLACE_IN_TREE).filter(|it| *it > 0)?;
        let table = part(VALUES)?.get(table..)?;
        let tree = file.get(self.data + word(record, RECORD_BYTES + 4 * (tables + TREE))?..)?;

        let (mut names, mut place) = (Vec::new(), value_at(table, position - word(entry, 0)?)?);
        // A place is negative in the function's own code. A call comes after that of its caller.
        while let Ok(index) = usize::try_from(place) {
            let call = tree.get(index.checked_mul(CALL_BYTES)?..)?;
            let name = part(NAMES)?.get(word(call, CALL_NAME)?..)?.split(|it| *it == 0).next()?;
            names.push(str::from_utf8(name).ok()?);
            place = value_at(table, word(call, CALL_SITE)?).filter(|outer| *outer < place)?;
        }
        Some(names)
    }
}

fn word(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

/// A table is a row of pairs: how the value changes, and for how many bytes of code it then holds.
fn value_at(mut table: &[u8], offset: usize) -> Option<i64> {
    let (mut value, mut end) = (-1, 0);
    while end <= offset {
        let change = varint(&mut table).filter(|change| *change > 0 || end == 0)? as i64;
        // The lowest bit is the sign.
        value += (change >> 1) ^ -(change & 1);
        end += varint(&mut table)?;
    }
    Some(value)
}

fn varint(bytes: &mut &[u8]) -> Option<usize> {
    let length = bytes.iter().take(5).position(|byte| *byte < 0x80)? + 1;
    let digits = bytes.split_off(..length)?.iter().rev();
    Some(digits.fold(0, |number, byte| number << 7 | usize::from(byte & 0x7f)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instruction_is_in_each_call_that_was_inlined_around_it() {
        let mut file = vec![0; 400];
        let mut put = |at: usize, bytes: &[u8]| file[at..at + bytes.len()].copy_from_slice(bytes);
        put(0, &MAGIC);
        [(FUNCTION_COUNT, 1), (NAMES, 80), (VALUES, 100), (FUNCTIONS, 120)]
            .into_iter()
            .for_each(|(field, value)| put(field, &[value]));
        put(80, b"outer\0inner\0");
        // 4 bytes of its own, 200 of `outer`, 6 of `inner`, and 2 of its own.
        put(101, &[0, 4, 2, 0xc8, 1, 2, 6, 3, 2, 0]);
        // The function starts at 16, and its record at 128.
        put(120, &[16, 0, 0, 0, 8]);
        put(128 + TABLE_COUNT, &[3]);
        put(128 + DATA_COUNT, &[4]);
        put(128 + RECORD_BYTES + 4 * PLACE_IN_TREE, &[1]);
        put(300 + CALL_BYTES + CALL_NAME, &[6, 0, 0, 0, 5]);

        let inlining = Inlining { text: 1000, header: 0, data: 300 };
        let at = |offset: usize| inlining.at(&file, 1016 + offset).join(" ");
        assert_eq!(
            [3, 4, 203, 204, 210, 999].map(at),
            ["", "outer", "outer", "inner outer", "", ""]
        );
        assert!(Inlining { header: 1, ..inlining }.at(&file, 1020).is_empty());
    }
}

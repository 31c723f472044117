//! One buffer in the worker: what it is filled with, and what the entry did to it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use oneknob_format::error::error;
use oneknob_format::records::{BufferRole, BufferSeen, Digest, Dtype, VisitStatus, guard_pattern};
use oneknob_format::text::count;

use super::memory::{Region, Side};
use crate::measure::native::job::{Fault, Payload};

/// The bytes that outputs are filled with. A result may happen to equal one poison, but only an
/// element that was never written follows both.
#[derive(Clone, Copy)]
pub enum Poison {
    Usual,
    Other,
}

pub struct Buffer<'a> {
    pub name: &'a str,
    pub spec: &'a Payload,
    pub region: Region,
    /// What an input must keep, and what an inout is restored to.
    initial: Vec<u8>,
}

impl<'a> Buffer<'a> {
    pub fn new(name: &'a str, spec: &'a Payload) -> io::Result<Buffer<'a>> {
        let mut region = Region::new(spec.slot, spec.bytes)?;
        match &spec.file {
            Some((path, offset)) => File::open(path)?.read_exact_at(region.payload(), *offset)?,
            // Untouched pages would all be one shared page of zeros, which is always in the cache.
            None => region.payload().fill(0),
        }
        let initial = match spec.role {
            BufferRole::Input | BufferRole::Inout => region.payload().to_vec(),
            BufferRole::Output | BufferRole::Scratch => Vec::new(),
        };
        Ok(Buffer { name, spec, region, initial })
    }

    /// Makes the buffer ready for a batch, so that what it holds afterwards is that batch's work.
    pub fn reset(&mut self, poison: Poison) {
        match self.spec.role {
            BufferRole::Inout => self.region.payload().copy_from_slice(&self.initial),
            BufferRole::Output => {
                let element = self.poison(poison);
                tile(self.region.payload(), &element);
            }
            BufferRole::Input | BufferRole::Scratch => {}
        }
    }

    /// One element: a quiet NaN for any float.
    fn poison(&self, poison: Poison) -> Vec<u8> {
        let float =
            matches!(self.spec.dtype, Some(Dtype::F16 | Dtype::Bf16 | Dtype::F32 | Dtype::F64));
        let mut element = vec![if float { 0xff } else { 0xa5 }; self.spec.element_bytes()];
        if let Poison::Other = poison {
            element[0] ^= 0x03;
        }
        element
    }

    /// For each element of an output that must be written whole, whether it holds the poison.
    pub fn poisoned(&mut self, poison: Poison) -> Vec<bool> {
        if self.spec.role != BufferRole::Output || self.spec.partial {
            return Vec::new();
        }
        let poison = self.poison(poison);
        let elements = self.region.payload().chunks_exact(poison.len());
        elements.map(|element| element[0] == poison[0] && element == poison).collect()
    }

    /// Flips bits of both guards; a second time with the same key undoes it.
    pub fn scramble_guards(&mut self, key: u8) {
        for side in [Side::Before, Side::After] {
            self.region.guard(side).iter_mut().for_each(|byte| *byte ^= key);
        }
    }

    pub fn check(&mut self) -> Result<(), Fault> {
        let (name, width) = (self.name, self.spec.element_bytes());
        let pattern = guard_pattern();
        for side in [Side::Before, Side::After] {
            let changed: Vec<usize> = differences(self.region.guard(side), &pattern).collect();
            let (Some(first), Some(last)) = (changed.first(), changed.last()) else { continue };
            let length = self.spec.bytes as usize / width;
            let (place, index) = match side {
                Side::Before => {
                    ("before the start", format!("-{}", (pattern.len() - last).div_ceil(width)))
                }
                Side::After => ("past the end", (length + first / width).to_string()),
            };
            let why = format!(
                "wrote {place} of `{name}` and broke its guard: {} changed, the nearest at index \
                {index} of a buffer of {}",
                count(changed.len(), "byte"),
                count(length, "element"),
            );
            return Err(Fault::new(VisitStatus::BrokenGuard, why));
        }
        if self.spec.role == BufferRole::Input && self.region.payload() != self.initial {
            let first =
                differences(self.region.payload(), &self.initial).next().unwrap_or(0) / width;
            let why = error!(
                "changed the input `{name}`, first at element {first}";
                help: "if it is meant to, give that buffer the role \"inout\""
            );
            return Err(Fault::new(VisitStatus::ChangedInput, why));
        }
        Ok(())
    }

    pub fn seen(&mut self) -> BufferSeen {
        let Payload { role, dtype, bytes, .. } = *self.spec;
        BufferSeen {
            role,
            dtype,
            shape: self.spec.shape.clone(),
            bytes,
            sha256: (role == BufferRole::Input).then(|| Digest::of(self.region.payload())),
            guard_before: Digest::of(self.region.guard(Side::Before)),
            guard_after: Digest::of(self.region.guard(Side::After)),
        }
    }
}

fn differences<'a>(now: &'a [u8], then: &'a [u8]) -> impl Iterator<Item = usize> + 'a {
    (0..now.len()).filter(|&index| now[index] != then[index])
}

fn tile(bytes: &mut [u8], element: &[u8]) {
    let block = element.repeat(4096 / element.len());
    for chunk in bytes.chunks_mut(block.len()) {
        chunk.copy_from_slice(&block[..chunk.len()]);
    }
}

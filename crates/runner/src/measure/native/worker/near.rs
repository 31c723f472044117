//! The timed loop for x86-64, in a page of its own among the shared libraries.
//!
//! A program and its libraries lie terabytes apart, and a call across that distance is slower than
//! one between neighbours: on a Zen 4 it nearly doubles the time of an empty entry.

use std::ffi::c_void;

use crate::measure::native::job::MOST_ARGS;
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect};

/// A loop for this many arguments, unless the system forbids new executable memory.
pub fn place(words: usize) -> Option<Loop> {
    macro_rules! codes {
        ($($words:literal)*) => { [$(code::<$words>),*] };
    }
    let code = codes!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16)[words]();
    // SAFETY: the mapping is fresh and never unmapped, and the code refers to nothing outside itself.
    unsafe {
        let writable = ProtFlags::READ | ProtFlags::WRITE;
        let page =
            mmap_anonymous(std::ptr::null_mut(), code.len(), writable, MapFlags::PRIVATE).ok()?;
        page.cast::<u8>().copy_from_nonoverlapping(code.as_ptr(), code.len());
        mprotect(page, code.len(), MprotectFlags::READ | MprotectFlags::EXEC).ok()?;
        Some(std::mem::transmute::<*mut c_void, Loop>(page))
    }
}

/// One call of the function in r12, with the words at r13.
macro_rules! call {
    () => {
        r"
        // Calls that are packed more densely strain the front end of some CPUs.
        .p2align 4
        // The entry may overwrite its arguments, on the stack too, so each call gets them anew.
        .irp word, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        .if \word < {words}
        mov rax, [r13 + 8 * \word]
        mov [rsp + 8 * \word - 48], rax
        .endif
        .endr
        .if {words} > 4
        mov r8, [r13 + 32]
        mov r9, [r13 + 40]
        .endif
        .if {words} > 2
        mov rdx, [r13 + 16]
        mov rcx, [r13 + 24]
        .endif
        mov rdi, [r13]
        mov rsi, [r13 + 8]
        call r12
        "
    };
}

/// The machine code of a [`Loop`].
fn code<const WORDS: usize>() -> &'static [u8] {
    let (start, end): (*const u8, *const u8);
    // SAFETY: only the two `lea` and the jump run here, and the bytes between the labels are part
    // of this program for good.
    unsafe {
        std::arch::asm!(
            "lea {start}, [rip + 2f]",
            "lea {end}, [rip + 7f]",
            "jmp 7f",
            ".p2align 4",
            "2:",
            "push rbx; push r12; push r13; sub rsp, 80",
            "mov r12, rdi; mov r13, rsi; mov rbx, rdx",
            "jmp 4f",
            // Eight at a time, since beside an empty entry the loop's own jump would show.
            ".p2align 4",
            "3:",
            ".rept 8", call!(), ".endr",
            "4: sub rbx, 8; jae 3b",
            "add rbx, 8; jz 6f",
            "5:", call!(), "dec rbx; jnz 5b",
            "6: add rsp, 80; pop r13; pop r12; pop rbx; ret",
            "7:",
            start = out(reg) start,
            end = out(reg) end,
            words = const WORDS,
            options(nomem, nostack),
        );
        std::slice::from_raw_parts(start, end.addr() - start.addr())
    }
}

/// Calls a function so many times, with as many of the words as the loop was made for.
pub type Loop = unsafe extern "C" fn(*const c_void, &Words, u64);

/// Pointers and 64-bit integers are passed alike.
pub type Words = [usize; MOST_ARGS];

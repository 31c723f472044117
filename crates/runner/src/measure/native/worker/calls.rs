//! The timed loop. Each number of arguments has a loop of its own, so that a call costs only the
//! moves that its arguments need.

use std::ffi::c_void;

use super::near::{Loop, Words};
use crate::measure::native::job::MOST_ARGS;

/// A function with its arguments.
pub struct Bound {
    function: *const c_void,
    words: Words,
    repeat: Loop,
}

impl Bound {
    /// # Safety
    /// `function` must be a C function that may be called with `args` for as long as this lives.
    pub unsafe fn new(function: *const c_void, args: &[usize]) -> Bound {
        let mut words = [0; MOST_ARGS];
        words[..args.len()].copy_from_slice(args);
        let repeat = portable(args.len());
        #[cfg(target_arch = "x86_64")]
        let repeat = super::near::place(args.len()).unwrap_or(repeat);
        Bound { function, words, repeat }
    }

    pub fn call(&self, times: u64) {
        // SAFETY: vouched for in `new`.
        unsafe { (self.repeat)(self.function, &self.words, times) }
    }
}

macro_rules! loop_for {
    ($($word:ident)*) => {{
        unsafe extern "C" fn repeat(function: *const c_void, words: &Words, mut calls: u64) {
            type Function = unsafe extern "C" fn($($word: usize),*);
            let &[$($word,)* ..] = words;
            // SAFETY: the caller vouches for the function and its arguments.
            unsafe {
                let function = std::mem::transmute::<*const c_void, Function>(function);
                // With an iterator, a debug build would time calls of that too.
                while calls > 0 {
                    function($($word),*);
                    calls -= 1;
                }
            }
        }
        repeat
    }};
}

fn portable(words: usize) -> Loop {
    match words {
        0 => loop_for!(),
        1 => loop_for!(a),
        2 => loop_for!(a b),
        3 => loop_for!(a b c),
        4 => loop_for!(a b c d),
        5 => loop_for!(a b c d e),
        6 => loop_for!(a b c d e f),
        7 => loop_for!(a b c d e f g),
        8 => loop_for!(a b c d e f g h),
        9 => loop_for!(a b c d e f g h i),
        10 => loop_for!(a b c d e f g h i j),
        11 => loop_for!(a b c d e f g h i j k),
        12 => loop_for!(a b c d e f g h i j k l),
        13 => loop_for!(a b c d e f g h i j k l m),
        14 => loop_for!(a b c d e f g h i j k l m n),
        15 => loop_for!(a b c d e f g h i j k l m n o),
        16 => loop_for!(a b c d e f g h i j k l m n o p),
        _ => unreachable!("the runner refuses more arguments"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Logs its arguments after the first.
    macro_rules! logger {
        ($($word:ident)*) => {{
            extern "C" fn record(log: &mut Vec<Vec<usize>>, $($word: usize),*) {
                log.push(vec![$($word),*]);
            }
            (record as *const c_void, <[&str]>::len(&[$(stringify!($word)),*]))
        }};
    }

    #[test]
    fn every_argument_arrives_in_its_place_on_every_call() {
        let loggers = [
            logger!(),
            logger!(b),
            logger!(b c),
            logger!(b c d),
            logger!(b c d e),
            logger!(b c d e f),
            logger!(b c d e f g),
            logger!(b c d e f g h i),
            logger!(b c d e f g h i j k l m n o p),
        ];
        for (function, others) in loggers {
            for calls in [0, 1, 7, 8, 19] {
                let mut log: Vec<Vec<usize>> = Vec::new();
                let rest: Vec<usize> = (0..others).map(|i| usize::MAX - i).collect();
                let args = [&[(&raw mut log).expose_provenance()], &rest[..]].concat();
                // SAFETY: the words match the signature, and the log outlives the calls.
                let bound = unsafe { Bound::new(function, &args) };
                bound.call(calls);
                Bound { repeat: portable(args.len()), ..bound }.call(calls);
                assert_eq!(log, vec![rest; 2 * calls as usize]);
            }
        }
    }
}

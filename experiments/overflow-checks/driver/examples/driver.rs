//! `driver deflate|inflate FILE`: times miniz_oxide on a file, and prints the result's bytes.

use std::error::Error;
use std::hint::black_box;
use std::io::Write;
use std::time::Instant;
use std::{env, fs, io};

use miniz_oxide::deflate::compress_to_vec;
use miniz_oxide::inflate::decompress_to_vec;

const LEVEL: u8 = 6;
const SAMPLES: usize = 15;

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = env::args().skip(1).collect();
    let [operation, file] = args.as_slice() else {
        return Err("usage: driver deflate|inflate FILE".into());
    };
    let plain = fs::read(file)?;
    let packed = compress_to_vec(&plain, LEVEL);
    let work = || match operation.as_str() {
        "deflate" => Ok(compress_to_vec(black_box(&plain), LEVEL)),
        "inflate" => decompress_to_vec(black_box(&packed)).map_err(|error| error.to_string()),
        _ => Err(format!("no operation {operation}")),
    };

    let mut output = work()?;
    let mut readings = String::new();
    for _ in 0..SAMPLES {
        let start = Instant::now();
        let result = black_box(work()?);
        let elapsed = start.elapsed().as_nanos();
        readings += &format!("{{\"metric\": \"time\", \"value\": {elapsed}}}\n");
        output = result;
    }
    if operation == "inflate" && output != plain {
        return Err("inflating did not restore the file".into());
    }
    fs::write(env::var("ONEKNOB_READINGS")?, readings)?;
    Ok(io::stdout().write_all(&output)?)
}

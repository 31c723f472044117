//! Renders Markdown N times with pulldown-cmark, and prints how long that took.

use std::hint::black_box;
use std::time::Instant;

mod edit;

const TEXT: &str = "# Title\n\nSome *text* with a [link](to) and `code`.\n\n- one\n- **two**\n\n";

fn main() {
    let runs: u32 = std::env::args().nth(1).and_then(|it| it.parse().ok()).expect("a number");
    if runs == u32::MAX {
        edit::unused();
    }
    let (text, mut html) = (TEXT.repeat(60), String::new());
    let mut render = || {
        html.clear();
        pulldown_cmark::html::push_html(&mut html, pulldown_cmark::Parser::new(black_box(&text)));
    };
    // The first runs touch the code and the heap, and are not timed.
    (0..3).for_each(|_| render());
    let start = Instant::now();
    (0..runs).for_each(|_| render());
    println!("{} ns", start.elapsed().as_nanos());
}

//! The report of a search as one page.

use std::io::Write;

use anyhow::Result;

use super::{Prose, Sheets, Text, answer, foot, head};
use crate::search::Story;

pub(crate) fn write(story: &Story, out: &mut dyn Write) -> Result<()> {
    head(&story.title, out)?;
    writeln!(out, "<header><p class=\"kicker\">oneknob</p><h1>{}</h1>", Text(&story.title))?;
    answer(&story.answer, out)?;
    writeln!(out, "<dl>")?;
    for (label, text) in &story.measured {
        writeln!(out, "<dt>{label}</dt><dd>{}</dd>", Text(text))?;
    }
    for (label, text) in story.identity.iter().chain(&story.facts) {
        writeln!(
            out,
            "<dt>{label}</dt><dd class=\"command\"><code data-hash>{}</code></dd>",
            Text(text)
        )?;
    }
    writeln!(out, "</dl></header>\n<main>")?;
    if let Some((heading, lines)) = &story.lines {
        let lines = Vec::from_iter(lines.lines().map(|line| Text(line).to_string())).join("\n");
        writeln!(
            out,
            "<h3>{heading}</h3>\n<pre class=\"command\"><code data-hash>{lines}</code></pre>"
        )?;
    }
    writeln!(out, "<div id=\"rows\">")?;
    Sheets::plain("q", 0.0)
        .write_all(&Vec::from_iter(story.tables.iter().chain(&story.course)), out)?;
    writeln!(out, "</div><h3>What the steps ask</h3><dl id=\"steps\">")?;
    for (step, question) in &story.steps {
        writeln!(out, "<dt>{step}</dt><dd>{question}</dd>")?;
    }
    writeln!(out, "</dl>")?;
    story.notes.iter().try_for_each(|note| writeln!(out, "<p>{}</p>", Prose(note)))?;
    writeln!(out, "</main>")?;
    foot(&[], out)
}

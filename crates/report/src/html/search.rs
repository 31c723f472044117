//! The report of a search as one page, with no script.

use std::io::Write;

use anyhow::Result;

use super::{Text, class, head, tables};
use crate::search::Story;

pub(crate) fn write(story: &Story, out: &mut dyn Write) -> Result<()> {
    let (title, answer, tone) = (Text(&story.title), Text(&story.answer.0), class(story.answer.1));
    head(&story.title, out)?;
    writeln!(out, "<header><p class=\"kicker\">oneknob</p><h1>{title}</h1></header>\n<main>")?;
    writeln!(out, "<aside class=\"{tone}\"><h3>{answer}</h3></aside>")?;
    story.tables.iter().try_for_each(|table| tables::whole(table, 0.0, out))?;
    story.notes.iter().try_for_each(|note| writeln!(out, "<p>{}</p>", Text(note)))?;
    writeln!(out, "<dl>")?;
    for (label, fact) in &story.facts {
        writeln!(out, "<dt>{label}</dt><dd><code>{}</code></dd>", Text(fact))?;
    }
    writeln!(out, "</dl>")?;
    if let Some((heading, lines)) = &story.lines {
        writeln!(out, "<h2>{heading}</h2>\n<pre>")?;
        lines.lines().try_for_each(|line| writeln!(out, "{}", Text(line)))?;
        writeln!(out, "</pre>")?;
    }
    Ok(writeln!(out, "</main>\n</body>\n</html>")?)
}

//! The report of a search as one page, with no script.

use std::io::Write;

use anyhow::Result;

use super::{Text, class};
use crate::search::Story;
use crate::table::{Row, Table};

pub(crate) fn write(story: &Story, out: &mut dyn Write) -> Result<()> {
    let (title, answer, tone) = (Text(&story.title), Text(&story.answer.0), class(story.answer.1));
    write!(out, "{}", include_str!("head.html"))?;
    writeln!(out, "<title>{title} · oneknob</title>")?;
    writeln!(out, "<style>\n{}</style>\n</head>\n<body>", include_str!("report.css"))?;
    writeln!(out, "<header><p class=\"kicker\">oneknob</p><h1>{title}</h1></header>\n<main>")?;
    writeln!(out, "<aside class=\"{tone}\"><h3>{answer}</h3></aside>")?;
    story.tables.iter().try_for_each(|table| figures(table, out))?;
    story.notes.iter().try_for_each(|note| writeln!(out, "<p>{}</p>", Text(note)))?;
    writeln!(out, "<dl>")?;
    for (label, fact) in &story.facts {
        writeln!(out, "<dt>{label}</dt><dd><code>{}</code></dd>", Text(fact))?;
    }
    Ok(writeln!(out, "</dl>\n</main>\n</body>\n</html>")?)
}

fn figures(table: &Table, out: &mut dyn Write) -> Result<()> {
    let cells = |tag: &str, row: &Row| {
        let figures = row.figures.iter().map(|figure| ("figure", figure));
        let all =
            [("label", &row.label)].into_iter().chain(figures).chain([("remark", &row.remark)]);
        String::from_iter(
            all.map(|(kind, text)| format!("<{tag} class=\"{kind}\">{}</{tag}>", Text(text))),
        )
    };
    writeln!(out, "<h3>{} <small>{}</small></h3>", Text(&table.title), Text(&table.about))?;
    writeln!(out, "<div class=\"sheet\"><table class=\"figures\">")?;
    writeln!(out, "<thead><tr>{}</tr></thead><tbody>", cells("th", &table.head))?;
    for row in &table.rows {
        writeln!(out, "<tr class=\"{}\">{}</tr>", class(row.tone), cells("td", row))?;
    }
    writeln!(out, "</tbody></table></div>")?;
    Ok(table.notes.iter().try_for_each(|note| writeln!(out, "<p>{}</p>", Text(note)))?)
}

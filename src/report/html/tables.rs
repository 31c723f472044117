//! The tables of the page.

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::Result;

use super::forest::Axis;
use super::{Text, class};
use crate::report::table::{ROWS_AT_A_GLANCE, Row, Table, Tone};
use crate::report::view::View;

/// The controls that narrow the comparisons, where there are many. The script reveals them.
pub fn filter(view: &View, out: &mut dyn Write) -> Result<()> {
    let comparisons = &view.sealed.results.comparisons;
    if comparisons.len() <= ROWS_AT_A_GLANCE {
        return Ok(());
    }
    let verdicts: BTreeSet<_> = comparisons.iter().map(|row| row.verdict).collect();
    let options = verdicts.iter().map(|verdict| format!("<option>{verdict}</option>"));
    Ok(writeln!(
        out,
        "<p class=\"controls\" id=\"filter\" hidden>\
         <input type=\"search\" placeholder=\"Search cases\" aria-label=\"Search cases\">\
         <select aria-label=\"Verdict\"><option value=\"\">every verdict</option>{}</select>\
         <output></output></p>",
        String::from_iter(options)
    )?)
}

/// A table of figures. One of comparisons has a column that makes it a forest plot.
pub fn figures(table: &Table, margin: f64, out: &mut dyn Write) -> Result<()> {
    let axis = Axis::around(table.rows.iter().filter_map(|row| row.comparison), margin);
    let (title, about) = (Text(&table.title), Text(&table.about));
    writeln!(out, "<h3>{title} <small>{about}</small></h3>")?;
    let forest = axis.as_ref().map(|axis| format!(" style=\"{}\"", axis.style()));
    writeln!(out, "<div class=\"sheet\"><table class=\"figures\"{}>", forest.unwrap_or_default())?;
    let head = cells("th", &table.head, axis.as_ref().map(Axis::ticks));
    writeln!(out, "<thead><tr>{head}</tr></thead><tbody>")?;
    for row in table.rows.iter().chain(&table.totals) {
        let mark =
            axis.as_ref().map(|axis| row.comparison.map(|c| axis.mark(c)).unwrap_or_default());
        let verdict = row.comparison.map(|row| format!(" data-verdict=\"{}\"", row.verdict));
        let (verdict, cells) = (verdict.unwrap_or_default(), cells("td", row, mark));
        writeln!(out, "<tr class=\"{}\"{verdict}>{cells}</tr>", class(row.tone))?;
    }
    writeln!(out, "</tbody></table></div>")?;
    table.notes.iter().try_for_each(|note| writeln!(out, "<p>{}</p>", Text(note)))?;
    let notes = [table.tally().map(|tally| format!("In all: {tally}.")), axis.map(|a| a.legend())];
    let notes: Vec<String> = notes.into_iter().flatten().collect();
    Ok(writeln!(out, "<p class=\"note\">{}</p>", notes.join(" "))?)
}

fn cells(tag: &str, row: &Row, plot: Option<String>) -> String {
    let cell = |class: &str, inner: &dyn std::fmt::Display| {
        format!("<{tag} class=\"{class}\">{inner}</{tag}>")
    };
    let figures = row.figures.iter().map(|figure| cell("figure", &Text(figure)));
    let plot = plot.map(|plot| cell("plot", &plot));
    let remark = cell("remark", &Text(&row.remark));
    [cell("label", &Text(&row.label))]
        .into_iter()
        .chain(figures)
        .chain(plot)
        .chain([remark])
        .collect()
}

/// A table of words, with each row's tone on its second cell.
pub fn words(
    [first, second, third]: [&str; 3],
    rows: impl Iterator<Item = ([String; 3], Tone)>,
    out: &mut dyn Write,
) -> Result<()> {
    writeln!(out, "<div class=\"sheet\"><table class=\"words\"><thead>")?;
    writeln!(out, "<tr><th>{first}</th><th>{second}</th><th>{third}</th></tr></thead><tbody>")?;
    for (cells, tone) in rows {
        let ([first, second, third], tone) = (cells.map(Text), class(tone));
        writeln!(
            out,
            "<tr><td>{first}</td><td class=\"{tone}\">{second}</td><td>{third}</td></tr>"
        )?;
    }
    Ok(writeln!(out, "</tbody></table></div>")?)
}

/// The place where the script shows one of the lists in the page's data.
pub fn searchable(list: &str, out: &mut dyn Write) -> Result<()> {
    Ok(writeln!(
        out,
        "<div data-list=\"{list}\"><p class=\"controls\">\
         <input type=\"search\" placeholder=\"Search {list}\" aria-label=\"Search {list}\">\
         <output></output></p><div class=\"sheet\"><table></table></div>\
         <button hidden>Show more</button><noscript>This list needs JavaScript.</noscript></div>"
    )?)
}

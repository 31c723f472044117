//! The tables of the page.

use std::io::Write;

use anyhow::Result;

use super::data::Plots;
use super::forest::Forest;
use super::{Prose, Text, class};
use crate::table::{self, Row, Table, Tone};
use crate::view::View;

/// The rows that a browser lays out at first. The others wait as text, a line each, which it
/// need not even parse.
const FIRST_ROWS: usize = 200;

/// The controls that narrow the comparisons. The script reveals them.
pub fn filter(view: &View, out: &mut dyn Write) -> Result<()> {
    let counts =
        table::counts(view.comparisons.iter().chain(&view.folded).flat_map(|table| &table.rows));
    if counts.iter().map(|(_, n)| n).sum::<usize>() <= 2 {
        return Ok(());
    }
    let options =
        counts.iter().map(|(word, n)| format!("<option value=\"{word}\">{word} ({n})</option>"));
    Ok(writeln!(
        out,
        "<p class=\"controls\" id=\"filter\" hidden><input type=\"search\" name=\"q\" \
         autocomplete=\"off\" placeholder=\"Search rows\" aria-label=\"Search rows\">\
         <select name=\"verdict\" autocomplete=\"off\" aria-label=\"Verdict\">\
         <option value=\"\">every verdict</option>{}</select></p>",
        String::from_iter(options)
    )?)
}

/// A table of figures. One of comparisons has a column that makes it a forest plot.
pub fn figures(table: &Table, margin: f64, plots: &Plots, out: &mut dyn Write) -> Result<()> {
    let axis = Forest::of(table, margin);
    let (title, about) = (Text(&table.title), Text(&table.about));
    writeln!(out, "<div data-figures><h3>{title} <small>{about}</small></h3>")?;
    let rows = match table.rows.len() > FIRST_ROWS {
        true => table.losses_first(),
        false => table.rows.iter().collect(),
    };
    let (first, rest) = rows.split_at(rows.len().min(FIRST_ROWS));
    let shown =
        (!rest.is_empty()).then(|| format!("The first {FIRST_ROWS} of {} rows.", rows.len()));
    writeln!(out, "<output>{}</output>", shown.unwrap_or_default())?;
    let forest = axis.as_ref().map(|axis| format!(" style=\"{}\"", axis.style()));
    writeln!(out, "<div class=\"sheet\"><table class=\"figures\"{}>", forest.unwrap_or_default())?;
    let head = cells("th", &table.head, axis.as_ref().map(Forest::ticks));
    writeln!(out, "<thead><tr>{head}</tr></thead><tbody>")?;
    let line = |row: &Row| {
        let mark = |axis: &Forest| axis.mark(row);
        let exact = if row.comparison.is_some_and(|it| it.exact) { " exact" } else { "" };
        let word = row.word().map(|word| format!(" data-verdict=\"{word}\""));
        let place = row.comparison.and_then(|it| plots.place_of(it));
        let place = place.map(|[plot, base, arm]| format!(" data-plot=\"{plot} {base} {arm}\""));
        let data = String::from_iter(word.into_iter().chain(place));
        let cells = cells("td", row, axis.as_ref().map(mark));
        format!("<tr class=\"{}{exact}\"{data}>{cells}</tr>", class(row.tone))
    };
    first.iter().try_for_each(|row| writeln!(out, "{}", line(row)))?;
    writeln!(out, "</tbody><tfoot>")?;
    table.totals.iter().try_for_each(|row| writeln!(out, "{}", line(row)))?;
    writeln!(out, "</tfoot></table></div><button class=\"more\" hidden>Show more</button>")?;
    if !rest.is_empty() {
        writeln!(out, "<script type=\"text/plain\">")?;
        rest.iter().try_for_each(|row| writeln!(out, "{}", line(row)))?;
        writeln!(out, "</script>")?;
    }
    table.notes.iter().try_for_each(|note| writeln!(out, "<p>{}</p>", Prose(note)))?;
    let notes = [table.tally().map(|tally| format!("In all: {tally}.")), axis.map(|a| a.legend())];
    let notes: Vec<String> = notes.into_iter().flatten().collect();
    Ok(writeln!(out, "<p class=\"note\">{}</p></div>", notes.join(" "))?)
}

/// A table that no script narrows or extends, with a forest plot if its rows have marks.
pub fn whole(table: &Table, margin: f64, out: &mut dyn Write) -> Result<()> {
    let forest = Forest::of(table, margin);
    writeln!(out, "<h3>{} <small>{}</small></h3>", Text(&table.title), Text(&table.about))?;
    let style = forest.as_ref().map(|it| format!(" style=\"{}\"", it.style())).unwrap_or_default();
    writeln!(out, "<div class=\"sheet\"><table class=\"figures\"{style}>")?;
    let head = cells("th", &table.head, forest.as_ref().map(Forest::ticks));
    writeln!(out, "<thead><tr>{head}</tr></thead><tbody>")?;
    for row in &table.rows {
        let cells = cells("td", row, forest.as_ref().map(|it| it.mark(row)));
        writeln!(out, "<tr class=\"{}\">{cells}</tr>", class(row.tone))?;
    }
    writeln!(out, "</tbody></table></div>")?;
    Ok(table.notes.iter().try_for_each(|note| writeln!(out, "<p>{}</p>", Prose(note)))?)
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
        let ([first, second, third], tone) = (cells.map(Prose), class(tone));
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
        "<div data-list=\"{list}\" id=\"{list}-list\"><p class=\"controls\">\
         <input type=\"search\" name=\"{list}\" autocomplete=\"off\" \
         placeholder=\"Search {list}\" aria-label=\"Search {list}\"></p><output></output>\
         <div class=\"sheet\"><table></table></div><button class=\"more\" hidden>Show more</button>\
         <noscript>This list needs JavaScript.</noscript></div>"
    )?)
}

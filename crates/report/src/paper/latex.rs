//! Tables as LaTeX to `\input`, which needs no package.

use std::io::Write;

use anyhow::Result;
use oneknob_format::text::plain;

use crate::table::{Row, Table};

/// Sets the table in box 0. One that is too wide shrinks, if the document has loaded `graphicx`.
const FITTED: &str = r"\ifdim\wd0>\linewidth\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi\noindent\usebox0";

pub fn write(cautions: &[&str], tables: &[&Table], out: &mut dyn Write) -> Result<()> {
    for caution in cautions {
        writeln!(out, "\\textbf{{{}}}\\par", escape(caution))?;
    }
    for (index, table) in tables.iter().enumerate() {
        let figures = table.head.figures.len();
        let about =
            if table.about.is_empty() { String::new() } else { format!(": {}", table.about) };
        writeln!(
            out,
            "{}\\sbox0{{\\begin{{tabular}}{{l{}l}}",
            if index > 0 { "\n\\medskip\n" } else { "" },
            "r".repeat(figures)
        )?;
        writeln!(
            out,
            "\\multicolumn{{{}}}{{l}}{{{}}} \\\\",
            figures + 2,
            escape(&(table.title.clone() + &about))
        )?;
        for rows in [std::slice::from_ref(&table.head), &table.rows, &table.totals] {
            if !rows.is_empty() {
                writeln!(out, "\\hline")?;
            }
            rows.iter().try_for_each(|row| writeln!(out, "{} \\\\", cells(row, table)))?;
        }
        writeln!(out, "\\hline\n\\end{{tabular}}}}%\n{FITTED}")?;
    }
    Ok(())
}

fn cells(row: &Row, table: &Table) -> String {
    let figures = row.figures.iter().map(|figure| escape(&figure.replace(" -", " −")));
    let figures =
        figures.map(|it| it.strip_prefix("-{}").map_or(it.clone(), |rest| format!("$-${rest}")));
    // How many more rounds it would take is advice for the author, and not for the reader.
    let remark = row.remark.split(": needs ~").next().unwrap_or_default();
    let cells =
        [escape(&super::label(row, table))].into_iter().chain(figures).chain([escape(remark)]);
    Vec::from_iter(cells).join(" & ")
}

/// Makes text stand for itself. A character that pdfLaTeX lacks by default is given by its number.
fn escape(text: &str) -> String {
    const LACKING: &str = "ÐðÞþ«»";
    let mut safe = String::new();
    for c in plain(text).chars() {
        match c {
            '#' | '$' | '%' | '&' | '_' | '{' | '}' => safe.extend(['\\', c]),
            '\\' => safe += "$\\backslash$",
            '~' | '^' | '`' => safe += &format!("\\{c}{{}}"),
            '<' | '>' | '|' => safe += &format!("${c}$"),
            '"' => safe += "\\texttt{\\char34}",
            // After `\\`, these would be read as its argument.
            '[' | '*' => safe += &format!("{{{c}}}"),
            // Two in a row would become a dash.
            '-' => safe += "-{}",
            '−' => safe += "$-$",
            'µ' | 'μ' => safe += "$\\mu$",
            '±' => safe += "$\\pm$",
            '×' => safe += "$\\times$",
            '÷' => safe += "$\\div$",
            '≠' => safe += "$\\neq$",
            '→' => safe += "$\\to$",
            '…' => safe += "\\ldots{}",
            ' '..='~' | 'À'..='ÿ' if !LACKING.contains(c) => safe.push(c),
            _ => safe += &format!("{{[U+{:04X}]}}", u32::from(c)),
        }
    }
    safe
}

//! Tables as one forest plot in SVG, with no script, style sheet or font of its own.

use std::fmt::Write as _;
use std::io::Write;

use anyhow::Result;
use oneknob_format::text::plain;
use unicode_width::UnicodeWidthStr;

use crate::axis::Axis;
use crate::html::Text;
use crate::mark::Mark;
use crate::table::{Row, Table, Tone};

/// In pixels: a generous width for a character, the height of a row, and the room between columns.
const CHARACTER: f64 = 7.4;
const LINE: f64 = 20.0;
const GAP: f64 = 14.0;
const PLOT: f64 = 280.0;
const SOFT: &str = "#5c6470";

fn colour(tone: Tone) -> &'static str {
    match tone {
        Tone::Plain => "#1c2026",
        Tone::Good => "#0b7549",
        Tone::Unsure => "#8a5d00",
        Tone::Bad => "#c02b2b",
    }
}

fn width(text: &str) -> f64 {
    plain(text).width() as f64 * CHARACTER
}

#[derive(Default)]
struct Drawing {
    shapes: String,
    width: f64,
    /// The middle of the row at hand.
    y: f64,
}

pub fn write(cautions: &[&str], tables: &[&Table], margin: f64, out: &mut dyn Write) -> Result<()> {
    let mut drawing = Drawing::default();
    cautions.iter().for_each(|caution| drawing.heading(caution, colour(Tone::Bad)));
    tables.iter().for_each(|table| drawing.table(table, margin));
    let (width, height) = ((drawing.width + GAP).ceil(), drawing.y + LINE / 2.0);
    Ok(writeln!(
        out,
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
         viewBox=\"0 0 {width} {height}\" font-family=\"Helvetica, Arial, sans-serif\" font-size=\"12\">\n\
         <rect width=\"{width}\" height=\"{height}\" fill=\"#fff\"/>\n{}</svg>",
        drawing.shapes
    )?)
}

impl Drawing {
    fn shape(&mut self, shape: std::fmt::Arguments) {
        let _ = writeln!(self.shapes, "{shape}");
    }

    /// `more` are further attributes.
    fn text(&mut self, x: f64, text: &str, fill: &str, more: &str) {
        // XML has no way to write these.
        let text = text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
        let y = self.y + 4.0;
        if !text.is_empty() {
            self.shape(format_args!(
                "<text x=\"{x:.1}\" y=\"{y}\" fill=\"{fill}\"{more}>{}</text>",
                Text(text)
            ));
        }
    }

    fn line(&mut self, [x1, x2]: [f64; 2], [y1, y2]: [f64; 2], stroke: &str, more: &str) {
        self.shape(format_args!(
            "<line x1=\"{x1:.1}\" x2=\"{x2:.1}\" y1=\"{y1}\" y2=\"{y2}\" stroke=\"{stroke}\"{more}/>"
        ));
    }

    fn heading(&mut self, text: &str, fill: &str) {
        self.y += LINE;
        self.text(GAP, text, fill, " font-weight=\"bold\"");
        self.width = self.width.max(GAP + width(text));
    }

    fn table(&mut self, table: &Table, margin: f64) {
        let about =
            if table.about.is_empty() { String::new() } else { format!(": {}", table.about) };
        self.heading(&(table.title.clone() + &about), colour(Tone::Plain));
        let rows =
            Vec::from_iter([&table.head].into_iter().chain(&table.rows).chain(&table.totals));
        let widest =
            |cell: &dyn Fn(&Row) -> f64| rows.iter().map(|row| cell(row)).fold(0.0, f64::max);
        let axis = Axis::around(table, margin, std::iter::empty());
        let left = 2.0 * GAP + widest(&|row| width(&super::label(row, table)));
        let mut right = left + axis.as_ref().map_or(0.0, |_| PLOT);
        let ends = Vec::from_iter((0..table.head.figures.len()).map(|column| {
            right += GAP + widest(&|row| width(&row.figures[column]));
            right
        }));
        let end = right + GAP + widest(&|row| width(&row.remark));
        self.width = self.width.max(end);

        let span = [self.y + 1.5 * LINE, self.y + (rows.len() as f64 + 0.5) * LINE];
        self.y += LINE;
        axis.iter().for_each(|axis| self.axis(axis, left, span));
        let rules = [1, 1 + table.rows.len(), rows.len()];
        for (index, row) in rows.iter().enumerate() {
            let [ink, tone] =
                if index == 0 { [SOFT; 2] } else { [Tone::Plain, row.tone].map(colour) };
            self.text(GAP, &super::label(row, table), ink, "");
            for (figure, end) in row.figures.iter().zip(&ends) {
                self.text(*end, figure, ink, " text-anchor=\"end\"");
            }
            self.text(right + GAP, &row.remark, tone, "");
            if let Some((axis, mark)) = axis.as_ref().zip(row.mark) {
                self.mark(mark, |ratio| left + PLOT * axis.share(ratio), tone);
            }
            if rules.contains(&(index + 1)) {
                self.line([GAP, end], [self.y + LINE / 2.0; 2], "#c4c8ce", "");
            }
            self.y += LINE;
        }
    }

    /// Labels the row at hand, and draws the margin, the ticks and no change behind the rows in `span`.
    fn axis(&mut self, axis: &Axis, left: f64, span: [f64; 2]) {
        let at = |ratio| left + PLOT * axis.share(ratio);
        let ([from, to], [top, bottom]) = (axis.band().map(at), span);
        self.shape(format_args!(
            "<rect x=\"{from:.1}\" y=\"{top}\" width=\"{:.1}\" height=\"{}\" fill=\"#e6eaf0\"/>",
            to - from,
            bottom - top
        ));
        for (ratio, label) in axis.ticks() {
            self.text(at(ratio), &label, SOFT, " text-anchor=\"middle\"");
            self.line([at(ratio); 2], span, "#e1e3e6", "");
        }
        self.line([at(1.0); 2], span, SOFT, "");
    }

    fn mark(&mut self, mark: Mark, at: impl Fn(f64) -> f64, fill: &str) {
        let style =
            if mark.is_interval { " stroke-width=\"2\"" } else { " stroke-dasharray=\"2 2\"" };
        let (x, y) = (at(mark.estimate), self.y);
        self.line(mark.extent.map(at), [y; 2], fill, style);
        self.shape(format_args!("<circle cx=\"{x:.1}\" cy=\"{y}\" r=\"3.5\" fill=\"{fill}\"/>"));
    }
}

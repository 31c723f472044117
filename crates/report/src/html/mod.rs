//! The report as one HTML file that needs no network.
//!
//! Results are markup, so they show without scripts. Samples and long lists are [`data`], of which
//! the page's script draws only the part in view.

mod data;
mod flame;
mod forest;
mod graph;
mod history;
mod lineage;
pub mod search;
mod tables;

use std::fmt::{self, Display};
use std::io::Write;

use anyhow::Result;
use oneknob_format::records::DrillOutcome;
use oneknob_format::sealed::Sealed;
use oneknob_format::text::{count, plain};

use self::data::Plots;
use self::tables::Sheets;
use super::answer::{Answer, Rows};
use super::table::{Row, Table, Tone};
use super::view::{self, View};
use super::{failures, listing, words};
use crate::notice::{Fact, Item, Notice};

const MOST_LISTINGS: usize = 50;
const MOST_LISTING_LINES: usize = 400;
/// The items of a notice that show before it is unfolded.
const OPEN_ITEMS: usize = 8;

/// The attributes of a drawing whose parts with `data-says` are read out, by pointer, touch and keyboard alike.
const CHART: &str = "data-chart tabindex=\"0\"";

/// User text, inert in an element or in a quoted attribute.
pub struct Text<T>(pub T);

impl<T: AsRef<str>> Display for Text<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        plain(self.0.as_ref()).chars().try_for_each(|c| match c {
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '&' => f.write_str("&amp;"),
            '"' => f.write_str("&quot;"),
            _ => fmt::Write::write_char(f, c),
        })
    }
}

/// Like [`Text`], with what stands in backticks set as code.
struct Prose<T>(T);

impl<T: AsRef<str>> Display for Prose<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        view::spans(self.0.as_ref()).into_iter().try_for_each(|(is_code, span)| match is_code {
            true => write!(f, "<code>{}</code>", Text(span)),
            false => Text(span).fmt(f),
        })
    }
}

fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Plain => "plain",
        Tone::Good => "good",
        Tone::Unsure => "unsure",
        Tone::Bad => "bad",
    }
}

type Section = fn(&View, &mut dyn Write) -> Result<()>;

/// Those after the results.
const SECTIONS: [(&str, &str, Section); 7] = [
    ("samples", "Samples", samples),
    ("timed", "What was timed", timed),
    ("method", "Method", method),
    ("audit", "Audit", audit),
    ("tasks", "Tasks", tasks),
    ("provenance", "Provenance", provenance),
    ("artifacts", "Artifacts", artifacts),
];

/// Each uses what those before it define. Every page has these.
const SCRIPTS: [&str; 3] =
    [include_str!("page.js"), include_str!("charts.js"), include_str!("lists.js")];
/// A cohort's page has these too.
const COHORT_SCRIPTS: [&str; 2] = [include_str!("samples.js"), include_str!("lineage.js")];

pub fn write(sealed: &Sealed, out: &mut dyn Write) -> Result<()> {
    let (view, plots) = (View::of(sealed), Plots::of(sealed)?);
    head(&sealed.plan.name, out)?;
    header(&view, out)?;
    let links = SECTIONS.map(|(id, title, _)| format!("<a href=\"#{id}\">{title}</a>"));
    writeln!(out, "<nav><a href=\"#results\">Results</a>{}</nav>\n<main>", links.concat())?;
    writeln!(out, "<section id=\"results\"><h2>Results</h2>")?;
    results(&view, &plots, out)?;
    writeln!(out, "</section>")?;
    for (id, title, section) in SECTIONS {
        writeln!(out, "<section id=\"{id}\"><h2>{title}</h2>")?;
        section(&view, out)?;
        writeln!(out, "</section>")?;
    }
    writeln!(out, "</main>\n<script type=\"application/json\" id=\"data\">")?;
    data::write(sealed, &plots, out)?;
    writeln!(out, "\n</script>")?;
    foot(&COHORT_SCRIPTS, out)
}

/// The end of a page, with its scripts.
fn foot(more: &[&str], out: &mut dyn Write) -> Result<()> {
    Ok(writeln!(out, "<script>\n{}{}</script>\n</body>\n</html>", SCRIPTS.concat(), more.concat())?)
}

fn header(view: &View, out: &mut dyn Write) -> Result<()> {
    let Sealed { plan, provenance, results, audit, .. } = view.sealed;
    let (name, day) = (Text(&plan.name), Text(format!("{:.10}", provenance.started)));
    let question = Prose(plan.question.as_ref().unwrap_or(&plan.name));
    writeln!(out, "<header><p class=\"kicker\">oneknob · {name} · {day}</p><h1>{question}</h1>")?;
    view.answers.iter().try_for_each(|each| answer(each, out))?;
    let outcome = match (audit.passed, view.sealed.omitted.is_empty()) {
        (false, _) => "audit failed",
        (true, true) => "audit passed when sealed",
        (true, false) => "audit passed when sealed; files left out since",
    };
    let mut chips = vec![("audit", outcome.to_owned(), view::audit(view.sealed).tone)];
    let warnings = results.warnings.len();
    chips.extend((warnings > 0).then(|| ("notices", count(warnings, "warning"), Tone::Unsure)));
    if !results.downgrades.is_empty() {
        chips.push(("notices", "downgraded to diagnostic".to_owned(), Tone::Unsure));
    }
    write!(out, "<p class=\"chips\">")?;
    for (place, text, tone) in chips {
        write!(out, "<a href=\"#{place}\" class=\"{}\">{text}</a> ", class(tone))?;
    }
    writeln!(out, "</p>")?;
    facts(view.facts.iter().filter(|fact| fact.is_leading()), out)?;
    Ok(writeln!(out, "</header>")?)
}

fn answer(answer: &Answer, out: &mut dyn Write) -> Result<()> {
    let (tone, lead, rest) = (class(answer.tone), Text(&answer.lead), Prose(&answer.rest));
    let rows = |name: &str, value: &str| {
        let escape = |byte: u8| match byte.is_ascii_alphanumeric() {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        };
        // The link clears the reader's earlier choices, which may hide these rows.
        let other = if name == "q" { "verdict" } else { "q" };
        format!("rows&amp;{other}=&amp;{name}={}", String::from_iter(value.bytes().map(escape)))
    };
    let link = answer.rows.as_ref().map(|shown| match shown {
        Rows::All => (rows("q", ""), "See the rows"),
        Rows::Tagged(tag) => (rows("verdict", tag), "See which"),
        Rows::Named(name) => (rows("q", name), "See the row"),
        Rows::Failures => ("failure-0".to_owned(), "See why"),
    });
    let link = link.map(|(to, text)| format!(" <a href=\"#{to}\">{text}</a>")).unwrap_or_default();
    Ok(writeln!(out, "<p class=\"answer {tone}\"><strong>{lead}</strong>{rest}.{link}</p>")?)
}

/// A page that is only an answer and some tables.
pub fn write_tables(
    title: &str,
    said: &Answer,
    all: &[&Table],
    margin: f64,
    out: &mut dyn Write,
) -> Result<()> {
    head(title, out)?;
    writeln!(out, "<header><p class=\"kicker\">oneknob</p><h1>{}</h1>", Text(title))?;
    answer(said, out)?;
    writeln!(out, "</header>\n<main id=\"rows\">")?;
    Sheets::plain("q", margin).write_all(all, out)?;
    writeln!(out, "</main>")?;
    foot(&[], out)
}

/// All of a page up to its body.
fn head(title: &str, out: &mut dyn Write) -> Result<()> {
    write!(out, "{}", include_str!("head.html"))?;
    writeln!(out, "<title>{} · oneknob</title>", Text(title))?;
    Ok(writeln!(out, "<style>\n{}</style>\n</head>\n<body>", include_str!("report.css"))?)
}

fn facts<'a>(facts: impl Iterator<Item = &'a Fact>, out: &mut dyn Write) -> Result<()> {
    write!(out, "<dl>")?;
    for fact in facts {
        write!(out, "<dt>{}</dt><dd class=\"{}\">", fact.label, class(fact.tone))?;
        match fact.label {
            "cohort" => write!(out, "<code data-hash>{}</code>", Text(&fact.text))?,
            _ => write!(out, "{}", Prose(&fact.text))?,
        }
        view::meaning(fact).iter().try_for_each(|it| write!(out, "<p class=\"note\">{it}</p>"))?;
        writeln!(out, "</dd>")?;
    }
    Ok(writeln!(out, "</dl>")?)
}

fn results(view: &View, plots: &Plots, out: &mut dyn Write) -> Result<()> {
    let (grave, other) = view.notices_by_gravity();
    grave.into_iter().try_for_each(|each| notice(each, out))?;
    history::write(view.sealed, out)?;
    let sheets = Sheets {
        replica: words::replica(&view.sealed.plan),
        plots: Some(plots),
        reasons: failures::reasons(view.sealed),
        ..Sheets::plain("q", view.sealed.plan.analysis.margin)
    };
    let open = Vec::from_iter(view.replication.iter().chain(&view.comparisons).chain(&view.extras));
    writeln!(out, "<div id=\"rows\">")?;
    sheets.filter(&Vec::from_iter(open.iter().copied().chain(&view.folded)), out)?;
    open.iter().try_for_each(|table| sheets.write(table, out))?;
    if let Some(fold) = view.fold() {
        writeln!(out, "<details><summary>{fold}</summary>")?;
        view.folded.iter().try_for_each(|table| sheets.write(table, out))?;
        writeln!(out, "</details>")?;
    }
    writeln!(out, "</div>")?;
    flame::write(view.sealed, out)?;
    writeln!(out, "<div id=\"notices\">")?;
    other.into_iter().try_for_each(|each| notice(each, out))?;
    writeln!(out, "</div>")?;
    let (diffs, more) = listing::diffs(view.sealed, MOST_LISTINGS, MOST_LISTING_LINES)?;
    for (i, diff) in diffs.iter().enumerate() {
        let (title, about) = (Text(&diff.title), Text(&diff.about));
        let open = if i == 0 { " open" } else { "" };
        write!(out, "<details{open}><summary>{title} <small>{about}</small></summary><pre>")?;
        for line in &diff.lines {
            let (tone, line) = (class(listing::tone(line)), Text(line.replace('\t', "    ")));
            writeln!(out, "<span class=\"{tone}\">{line}</span>")?;
        }
        writeln!(out, "</pre></details>")?;
    }
    Ok(more.iter().try_for_each(|note| writeln!(out, "<p class=\"note\">{note}</p>"))?)
}

fn list(items: &[Item]) -> String {
    let items = items.iter().map(|Item { text, details, anchor, alike }| {
        let lines = details.iter().map(|it| format!("{}\n", Text(it.replace('\t', "    "))));
        let parts = [
            Some(anchor.as_ref().map_or("<li>".to_owned(), |id| format!("<li id=\"{id}\">"))),
            Some(Prose(text).to_string()),
            (!details.is_empty()).then(|| format!("<pre>{}</pre>", String::from_iter(lines))),
            (!alike.is_empty()).then(|| {
                format!(
                    "<details><summary>The other {}</summary>{}</details>",
                    alike.len(),
                    list(alike)
                )
            }),
        ];
        String::from_iter(parts.into_iter().flatten()) + "</li>"
    });
    format!("<ul>{}</ul>", String::from_iter(items))
}

fn notice(notice: &Notice, out: &mut dyn Write) -> Result<()> {
    let (first, rest) = notice.items.split_at(notice.items.len().min(OPEN_ITEMS));
    write!(
        out,
        "<aside class=\"{}\"><h3>{}</h3>{}",
        class(notice.tone),
        notice.title,
        list(first)
    )?;
    if !rest.is_empty() {
        write!(out, "<details><summary>{} more</summary>{}</details>", rest.len(), list(rest))?;
    }
    Ok(writeln!(out, "</aside>")?)
}

fn samples(_: &View, out: &mut dyn Write) -> Result<()> {
    write!(out, "{}", include_str!("samples.html"))?;
    writeln!(out, "<details><summary>Every arm and metric</summary>")?;
    tables::searchable("values", out)?;
    Ok(writeln!(out, "</details>")?)
}

fn timed(_: &View, out: &mut dyn Write) -> Result<()> {
    Ok(write!(out, "{}", include_str!("lineage.html"))?)
}

fn method(view: &View, out: &mut dyn Write) -> Result<()> {
    facts(view.facts.iter().filter(|fact| !fact.is_leading()), out)
}

fn audit(view: &View, out: &mut dyn Write) -> Result<()> {
    let audit = &view.sealed.audit;
    let counts = audit.checked.iter().map(|(what, n)| format!("{}: {n}", what.replace('_', " ")));
    writeln!(
        out,
        "<p class=\"note\">The run read its evidence back from disk and recomputed every figure \
         ({}). Each drill then corrupted a view of it, which the audit had to reject. To repeat \
         this:</p><p><code data-hash>oneknob audit COHORT --expect {}</code></p>",
        Text(words::joined(counts)),
        view.sealed.id
    )?;
    let rows = audit.drills.iter().map(|drill| {
        let (outcome, tone) = match drill.outcome {
            DrillOutcome::Rejected => ("rejected", Tone::Good),
            DrillOutcome::Accepted => ("missed", Tone::Bad),
            DrillOutcome::NotApplicable => ("not applicable", Tone::Plain),
        };
        Row { tone, ..Row::new(&drill.name, [], &format!("{outcome}: {}", drill.detail)) }
    });
    let summary = count(audit.drills.len(), "drill");
    let open = if audit.passed { "" } else { " open" };
    writeln!(out, "<details{open}><summary>{summary}</summary>")?;
    in_words("drills", ["drill", "outcome"], rows.collect(), out)?;
    Ok(writeln!(out, "</details>")?)
}

/// A table with no figures, under a search box of its own.
fn in_words(
    search: &'static str,
    [label, remark]: [&str; 2],
    rows: Vec<Row>,
    out: &mut dyn Write,
) -> Result<()> {
    let (title, about, totals, notes) = Default::default();
    let table = Table { title, about, head: Row::new(label, [], remark), rows, totals, notes };
    Sheets::plain(search, 0.0).write_all(&[&table], out)
}

fn tasks(view: &View, out: &mut dyn Write) -> Result<()> {
    graph::write(view.sealed, out)?;
    if view.sealed.plan.tasks.is_empty() {
        return Ok(());
    }
    writeln!(out, "<div id=\"task\" class=\"chain\"></div>")?;
    writeln!(out, "<details><summary>{}</summary>", count(view.sealed.plan.tasks.len(), "task"))?;
    tables::searchable("tasks", out)?;
    Ok(writeln!(out, "</details>")?)
}

fn provenance(view: &View, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "<dl>")?;
    for (label, texts) in super::show::provenance(view.sealed, 200) {
        writeln!(out, "<dt>{label}</dt>")?;
        texts.iter().try_for_each(|text| writeln!(out, "<dd>{}</dd>", Text(text)))?;
    }
    writeln!(out, "</dl>")?;
    let nodes = &view.sealed.provenance.nodes;
    if nodes.is_empty() {
        return Ok(());
    }
    let cases = view.sealed.cases_by_node()?;
    let rows = nodes.iter().map(|node| {
        let cases = cases.get(&node.name).map(words::joined).unwrap_or_default();
        Row::new(&node.name, [], &format!("{}; timed: {cases}", words::host(&node.host)))
    });
    in_words("nodes", ["node", "hardware, and the cases timed there"], rows.collect(), out)
}

fn artifacts(_: &View, out: &mut dyn Write) -> Result<()> {
    tables::searchable("artifacts", out)
}

//! The report as one HTML file that needs no network.
//!
//! Results are markup, so they show without scripts. Samples and long lists are [`data`], of which
//! the page's script draws only the part in view.

mod data;
mod forest;
mod graph;
mod tables;

use std::fmt::{self, Display};
use std::io::Write;

use anyhow::Result;

use super::sealed::Sealed;
use super::table::Tone;
use super::view::{self, Notice, View};
use super::{listing, words};
use crate::cohort::format::{DrillOutcome, RunStatus};
use crate::text::{count, plain};

const MOST_LISTINGS: usize = 50;
const MOST_LISTING_LINES: usize = 400;
/// The items of a notice that show before it is unfolded.
const OPEN_ITEMS: usize = 8;

/// User text, inert in an element or in a quoted attribute.
struct Text<T>(T);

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

fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Plain => "plain",
        Tone::Good => "good",
        Tone::Unsure => "unsure",
        Tone::Bad => "bad",
    }
}

type Section = fn(&View, &mut dyn Write) -> Result<()>;

const SECTIONS: [(&str, &str, Section); 6] = [
    ("results", "Results", results),
    ("samples", "Samples", samples),
    ("audit", "Audit", audit),
    ("tasks", "Tasks", tasks),
    ("provenance", "Provenance", provenance),
    ("artifacts", "Artifacts", artifacts),
];

pub fn write(sealed: &Sealed, out: &mut dyn Write) -> Result<()> {
    let view = View::of(sealed);
    write!(out, "{}", include_str!("head.html"))?;
    writeln!(out, "<title>{} · oneknob</title>", Text(&sealed.plan.name))?;
    writeln!(out, "<style>\n{}</style>\n</head>\n<body>", include_str!("report.css"))?;
    header(&view, out)?;
    let links = SECTIONS.map(|(id, title, _)| format!("<a href=\"#{id}\">{title}</a>"));
    writeln!(out, "<nav>{}</nav>\n<main>", links.concat())?;
    for (id, title, section) in SECTIONS {
        writeln!(out, "<section id=\"{id}\"><h2>{title}</h2>")?;
        section(&view, out)?;
        writeln!(out, "</section>")?;
    }
    writeln!(out, "</main>\n<script type=\"application/json\" id=\"data\">")?;
    data::write(sealed, out)?;
    writeln!(out, "\n</script>\n<script>\n{}</script>", include_str!("lists.js"))?;
    Ok(writeln!(out, "<script>\n{}</script>\n</body>\n</html>", include_str!("samples.js"))?)
}

fn header(view: &View, out: &mut dyn Write) -> Result<()> {
    let Sealed { plan, provenance, results, audit, .. } = view.sealed;
    let (name, day) = (Text(&plan.name), Text(format!("{:.10}", provenance.started)));
    let question = Text(plan.question.as_ref().unwrap_or(&plan.name));
    writeln!(out, "<header><p class=\"kicker\">oneknob · {name} · {day}</p><h1>{question}</h1>")?;
    let outcome = match (audit.passed, view.sealed.omitted.is_empty()) {
        (false, _) => "audit failed",
        (true, true) => "audit passed",
        (true, false) => "audit passed; files left out since",
    };
    let verdicts = provenance.verdicts.iter().filter(|(_, n)| **n > 0);
    let mut chips: Vec<_> = verdicts.map(|(&of, n)| (format!("{n} {of}"), of.into())).collect();
    chips.extend(results.gate.map(|gate| (format!("gate {gate}"), gate.into())));
    chips.extend((results.status == RunStatus::Failed).then(|| ("run failed".into(), Tone::Bad)));
    chips.push((outcome.to_owned(), view::audit(view.sealed).tone));
    write!(out, "<p class=\"chips\">")?;
    for (text, tone) in chips {
        write!(out, "<span class=\"{}\">{text}</span> ", class(tone))?;
    }
    writeln!(out, "</p><dl>")?;
    for fact in &view.facts {
        let (label, tone, text) = (fact.label, class(fact.tone), Text(&fact.text));
        writeln!(out, "<dt>{label}</dt><dd class=\"{tone}\">{text}</dd>")?;
    }
    Ok(writeln!(out, "</dl></header>")?)
}

fn results(view: &View, out: &mut dyn Write) -> Result<()> {
    let (grave, other) = view.notices_by_gravity();
    grave.into_iter().try_for_each(|each| notice(each, out))?;
    tables::filter(view, out)?;
    let margin = view.sealed.plan.analysis.margin;
    for table in view.comparisons.iter().chain(&view.extras) {
        tables::figures(table, margin, out)?;
    }
    other.into_iter().try_for_each(|each| notice(each, out))?;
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

fn notice(notice: &Notice, out: &mut dyn Write) -> Result<()> {
    let list = |items: &[String]| {
        let items = items.iter().map(|item| format!("<li>{}</li>", Text(item)));
        format!("<ul>{}</ul>", String::from_iter(items))
    };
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

fn audit(view: &View, out: &mut dyn Write) -> Result<()> {
    let audit = &view.sealed.audit;
    let counts = audit.checked.iter().map(|(what, n)| format!("{}: {n}", what.replace('_', " ")));
    writeln!(
        out,
        "<p class=\"note\">The run read its evidence back from disk and recomputed every figure \
         ({}). Each drill then corrupted a view of it, which the audit had to reject. To repeat \
         this, run <code>oneknob audit COHORT --expect {}</code>.</p>",
        Text(words::joined(counts)),
        view.sealed.id
    )?;
    let rows = audit.drills.iter().map(|drill| {
        let (outcome, tone) = match drill.outcome {
            DrillOutcome::Rejected => ("rejected", Tone::Good),
            DrillOutcome::Accepted => ("missed", Tone::Bad),
            DrillOutcome::NotApplicable => ("not applicable", Tone::Plain),
        };
        ([drill.name.clone(), outcome.to_owned(), drill.detail.clone()], tone)
    });
    tables::words(["drill", "outcome", "detail"], rows, out)
}

fn tasks(view: &View, out: &mut dyn Write) -> Result<()> {
    graph::write(view.sealed, out)?;
    if view.sealed.plan.tasks.is_empty() {
        return Ok(());
    }
    writeln!(out, "<details><summary>{}</summary>", count(view.sealed.plan.tasks.len(), "task"))?;
    tables::searchable("tasks", out)?;
    Ok(writeln!(out, "</details>")?)
}

fn provenance(view: &View, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "<dl>")?;
    for (label, texts) in super::show::provenance(view.sealed) {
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
        ([node.name.clone(), words::host(&node.host), cases], Tone::Plain)
    });
    tables::words(["node", "hardware", "cases timed there"], rows, out)
}

fn artifacts(_: &View, out: &mut dyn Write) -> Result<()> {
    tables::searchable("artifacts", out)
}

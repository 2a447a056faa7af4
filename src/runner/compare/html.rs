//! A comparison as one page that needs no other file: a chart of the errors beside the source.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use html_escape::encode_safe as escaped;

use super::report::{Report, Row};
use crate::{
    Result,
    files::{contents_to_replace, refuse_overwrite, write_atomically},
    graph::{Site, modules},
    runner::{both::Both, distance::shown, side::Side},
};

/// A file that starts with this is an earlier page, and may be replaced. The policy lets the browser load and run nothing.
const START: &str = "<!DOCTYPE html>\n<!-- Written by onnx-lift compare. -->\n";
const HEAD: &str = "<html lang=\"en\"><head><meta charset=\"utf-8\">\
    <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\
    <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\"><title>onnx-lift compare</title>";
const STYLE: &str = include_str!("page.css");

/// The rounding of an `f32` is not far above ten to this power.
const LOWEST_POWER: f64 = -9.0;
const MOST_TICKS: usize = 4;

pub(super) struct Page {
    path: PathBuf,
}

/// A source, under the name that its sites have.
struct Listing {
    title: String,
    text: String,
}

impl Page {
    /// Fails if the page would replace anything but an earlier one.
    pub fn at(path: &Path, sides: &Both<Side>) -> Result<Self> {
        let read = [&sides.a, &sides.b].into_iter().flat_map(|side| side.weight_files.iter().chain([&side.path]));
        refuse_overwrite(path, read.map(PathBuf::as_path))?;
        if path == Path::new("-") {
            bail!(
                Usage,
                "--html takes a file, since the table goes to standard output; for one named `-`, write `./-`"
            );
        }
        if contents_to_replace(path)?.is_some_and(|contents| !contents.starts_with(START.as_bytes())) {
            bail!(
                Usage,
                "{}: this file is not an earlier comparison, so it stays; remove it, or write to another",
                path.display()
            );
        }
        Ok(Self { path: path.into() })
    }

    /// `lifted` stands in for a source where both sides are models.
    pub fn write(&self, report: &Report, leading: &Side, lifted: Option<String>) -> Result<()> {
        let mut files = Vec::new();
        leading.graph.body.for_each_node(&mut |node| {
            files.extend(node.source.site().map(Site::file).filter(|file| !files.contains(file)))
        });
        // A file that an `include!` has named may be gone, and the chart stands without it.
        let read = |file: &str| Some(Listing { title: file.into(), text: fs::read_to_string(file).ok()? });
        let mut listings: Vec<Listing> = files.into_iter().filter_map(read).collect();
        listings.extend(lifted.map(|text| Listing { title: format!("{}, lifted", leading.path.display()), text }));

        let page = format!(
            "{START}{HEAD}<style>{STYLE}</style></head><body>\n{}<main>\n{}{}</main></body></html>\n",
            header(report, &listings),
            chart(report, &listings),
            sources(report, &listings)
        );
        write_atomically(&self.path, page.as_bytes())
    }
}

fn header(report: &Report, listings: &[Listing]) -> String {
    let verdict = &report.verdict;
    let site = verdict.first.as_ref().or(verdict.largest.as_ref()).and_then(|finding| finding.site);
    format!(
        "<header><p class=\"verdict {}\">{}</p><p>A: {}<br>B: {}<br>{}</p></header>\n",
        if verdict.is_within { "within" } else { "past" },
        linked(&verdict.text, site, listings),
        escaped(&report.sides.a),
        escaped(&report.sides.b),
        escaped(&report.inputs())
    )
}

/// The text, as a link to a line if that is on the page.
fn linked(text: &str, site: Option<Site>, listings: &[Listing]) -> String {
    let target = site.and_then(|site| Some((listings.iter().position(|own| own.title == site.file())?, site.line())));
    match target {
        Some((file, line)) => format!("<a href=\"#f{file}l{line}\">{}</a>", escaped(text)),
        None => escaped(text).into(),
    }
}

fn chart(report: &Report, listings: &[Listing]) -> String {
    let axis = Axis::of(report);
    let ticks = axis.ticks();
    let mut chart = format!(
        "<section class=\"chart\" style=\"--bound:{:.1}%\"><table><thead><tr><th>Module</th>\
         <th class=\"key accumulated\">Accumulated</th><th class=\"key added\">Added</th><th class=\"axis\">{ticks}</th></tr></thead><tbody>\n",
        axis.percent(report.bound)
    );
    let first = report.verdict.first.as_ref();
    for Row { module, accumulated, added, site } in &report.rows {
        let culprit = first.filter(|first| first.module == *module);
        let number = |error: &Option<f64>| error.map_or("-".into(), shown);
        let bar = |class: &str, error: &Option<f64>| {
            format!(
                "<div class=\"{class}\" style=\"width:{:.1}%\"></div>",
                error.map_or(0.0, |error| axis.percent(error))
            )
        };
        chart += &format!(
            "<tr{}><td>{}</td><td>{}</td><td>{}</td><td class=\"bars\">{}{}</td></tr>\n",
            if culprit.is_some() { " class=\"first\"" } else { "" },
            linked(&modules::shown(module), culprit.and_then(|first| first.site).or(*site), listings),
            number(accumulated),
            number(added),
            bar("accumulated", accumulated),
            bar("added", added)
        );
    }
    let outputs: String = report.outputs().iter().map(|line| format!("{}<br>", escaped(line))).collect();
    chart
        + &format!(
            "</tbody></table><p>The dashed line is the bound, {:e}.</p><p>{outputs}</p></section>\n",
            report.bound
        )
}

/// The powers of ten between which the bars are drawn, on a logarithmic scale.
struct Axis {
    low: f64,
    high: f64,
}

impl Axis {
    fn of(report: &Report) -> Self {
        let errors = report.rows.iter().flat_map(|row| [row.accumulated, row.added]).flatten().chain([report.bound]);
        let powers: Vec<f64> = errors.map(f64::log10).filter(|power| power.is_finite()).collect();
        let low = (powers.iter().copied().fold(0.0, f64::min) - 0.1).floor().max(LOWEST_POWER);
        Self { low, high: (powers.into_iter().fold(low, f64::max) + 0.1).ceil() }
    }

    fn percent(&self, error: f64) -> f64 {
        (100.0 * (error.log10() - self.low) / (self.high - self.low)).clamp(0.0, 100.0)
    }

    fn ticks(&self) -> String {
        let powers = self.low as i32..self.high as i32;
        let tick =
            |power: i32| format!("<span style=\"left:{:.1}%\">1e{power}</span>", self.percent(10_f64.powi(power)));
        powers.clone().step_by(powers.len().div_ceil(MOST_TICKS).max(1)).map(tick).collect()
    }
}

/// Each line that ends a module shows the most that such a module adds.
fn sources(report: &Report, listings: &[Listing]) -> String {
    let mut added: BTreeMap<(&str, u32), f64> = BTreeMap::new();
    for (site, error) in report.rows.iter().filter_map(|row| row.site.zip(row.added)) {
        let most = added.entry((site.file(), site.line())).or_default();
        *most = most.max(error);
    }
    let first = report.verdict.first.as_ref().and_then(|first| first.site).map(|site| (site.file(), site.line()));
    let mut html = String::from("<section class=\"source\">");
    for (file, Listing { title, text }) in listings.iter().enumerate() {
        html += &format!("<h2>{}</h2><pre>", escaped(title));
        for (line, code) in (1..).zip(text.lines()) {
            let class = if first == Some((title, line)) { " class=\"first\"" } else { "" };
            let error = added
                .get(&(title.as_str(), line))
                .filter(|error| **error > 0.0)
                .map_or(String::new(), |error| shown(*error));
            html += &format!("<div id=\"f{file}l{line}\"{class}><i>{error}</i><b>{line}</b>{}</div>", escaped(code));
        }
        html += "</pre>\n";
    }
    html + "</section>\n"
}

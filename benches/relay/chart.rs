//! An SVG bar chart of the workloads that have a required ratio to nginx: one panel each, on its own linear scale.

use crate::report::{Figure, Requirement, Row, Series};
use crate::workloads::NGINX;

const WIDTH: f64 = 760.0;
const MARGIN: f64 = 20.0;
const LINE: f64 = 24.0;
const BAR_START: f64 = 200.0;
const LONGEST_BAR: f64 = 410.0;

const GATEWAY_COLOUR: &str = "#4f46e5";
const NGINX_COLOUR: &str = "#8b90a0";
const PEER_COLOUR: &str = "#d9a441";

pub fn draw(rows: &[Row]) -> Option<String> {
    let mut body = String::new();
    let mut y = MARGIN;
    for panel in rows.chunk_by(|one, other| one.workload == other.workload) {
        if let [Row { workload, unit, baseline: Some(nginx), requirement: Requirement::Ratio(_), .. }, ..] = panel
            && nginx.name == NGINX
        {
            body += &format!(r#"<text x="{MARGIN}" y="{}" font-weight="600">{workload}</text>"#, y + 14.0);
            let longest = panel.iter().map(|row| row.subject.median()).fold(nginx.median(), f64::max);
            let subjects = panel.iter().map(|row| (&row.subject, row.ratio(), colour(row)));
            for (series, ratio, colour) in [(nginx, None, NGINX_COLOUR)].into_iter().chain(subjects) {
                y += LINE;
                let ratio = ratio.map(|ratio| format!(" ({}x)", Figure(ratio))).unwrap_or_default();
                body += &bar(series, y, longest, colour, &format!("{} {unit}{ratio}", Figure(series.median())));
            }
            y += LINE * 1.6;
        }
    }
    (!body.is_empty()).then(|| {
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y:.0}" viewBox="0 0 {WIDTH} {y:.0}"
  font-family="Inter, system-ui, sans-serif" font-size="13" fill="#1b1d27">
<rect width="100%" height="100%" rx="8" fill="#fff"/>
{body}</svg>
"##
        )
    })
}

fn colour(row: &Row) -> &'static str {
    if matches!(row.requirement, Requirement::None) { PEER_COLOUR } else { GATEWAY_COLOUR }
}

fn bar(series: &Series, y: f64, longest: f64, colour: &str, label: &str) -> String {
    let length = (series.median() / longest * LONGEST_BAR).max(1.5);
    let (name, name_end, label_start, text_y) = (&series.name, BAR_START - 10.0, BAR_START + length + 8.0, y + 13.0);
    format!(
        r#"
<text x="{name_end}" y="{text_y:.1}" text-anchor="end">{name}</text>
<rect x="{BAR_START}" y="{y:.1}" width="{length:.1}" height="17" rx="1.5" fill="{colour}"/>
<text x="{label_start:.1}" y="{text_y:.1}">{label}</text>
"#
    )
}

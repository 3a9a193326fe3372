//! Measurements, their requirements, and the table that shows both.

use std::fmt;

#[derive(Clone, Copy)]
pub enum Requirement {
    None,
    /// At most this multiple of the baseline.
    Ratio(f64),
    /// At most this much above the baseline.
    Excess(f64),
    AtMost(f64),
}

/// One server's figure in each run.
#[derive(Clone)]
pub struct Series {
    pub name: String,
    pub values: Vec<f64>,
}

impl Series {
    pub fn median(&self) -> f64 {
        median(self.values.clone())
    }
}

pub struct Row {
    pub workload: String,
    pub unit: &'static str,
    pub subject: Series,
    pub baseline: Option<Series>,
    pub requirement: Requirement,
}

impl Row {
    pub fn ratio(&self) -> Option<f64> {
        self.compare(|subject, baseline| subject / baseline)
    }

    /// Compares within each run and then takes the median, so a machine whose speed drifts shifts both sides alike.
    fn compare(&self, by: impl Fn(f64, f64) -> f64) -> Option<f64> {
        let pairs = self.subject.values.iter().zip(&self.baseline.as_ref()?.values);
        Some(median(pairs.map(|(&subject, &baseline)| by(subject, baseline)).collect()))
    }

    fn passes(&self) -> Option<bool> {
        Some(match self.requirement {
            Requirement::None => return None,
            Requirement::Ratio(limit) => self.ratio()? <= limit,
            Requirement::Excess(limit) => self.compare(|subject, baseline| subject - baseline)? <= limit,
            Requirement::AtMost(limit) => self.subject.median() <= limit,
        })
    }

    fn cells(&self) -> [String; 7] {
        let unit = self.unit;
        let baseline = self.baseline.as_ref();
        [
            self.workload.clone(),
            self.subject.name.clone(),
            format!("{} {unit}", Figure(self.subject.median())),
            baseline.map(|series| format!("{}: {} {unit}", series.name, Figure(series.median()))).unwrap_or_default(),
            self.ratio().map(|ratio| format!("{}x", Figure(ratio))).unwrap_or_default(),
            match self.requirement {
                Requirement::None => String::new(),
                Requirement::Ratio(limit) => format!("{limit}x"),
                Requirement::Excess(limit) => format!("+{limit} {unit}"),
                Requirement::AtMost(limit) => format!("{limit} {unit}"),
            },
            self.passes().map_or("", |passes| if passes { "pass" } else { "MISS" }).to_owned(),
        ]
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

/// Shown with about three significant digits.
pub struct Figure(pub f64);

impl fmt::Display for Figure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = [10.0, 100.0].iter().filter(|&&bound| self.0 < bound).count();
        write!(out, "{:.decimals$}", self.0)
    }
}

/// Markdown that also reads well in a terminal.
pub fn table(rows: &[Row]) -> String {
    let heading = ["Workload", "Subject", "Median", "Baseline", "Ratio", "At most", "Result"].map(String::from);
    let mut lines = vec![heading];
    let mut previous = "";
    for row in rows {
        let mut cells = row.cells();
        if row.workload == std::mem::replace(&mut previous, &row.workload) {
            cells[0].clear();
        }
        lines.push(cells);
    }
    let widths: [usize; 7] =
        std::array::from_fn(|column| lines.iter().map(|cells| cells[column].chars().count()).max().unwrap_or(0));
    lines.insert(1, widths.map(|width| "-".repeat(width)));

    let mut table = String::new();
    for cells in lines {
        table.extend(cells.iter().zip(widths).map(|(cell, width)| format!("| {cell:width$} ")));
        table += "|\n";
    }
    let verdicts: Vec<bool> = rows.iter().filter_map(Row::passes).collect();
    let met = verdicts.iter().filter(|&&passes| passes).count();
    format!("{table}\n{met} of {} requirements are met.", verdicts.len())
}

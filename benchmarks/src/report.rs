//! Figures, and the table.

use std::fmt;

use anyhow::{Context, Result};
use measure::Spread;

use crate::rows::Row;

pub struct Figure {
    pub spread: Spread,
    unit: &'static str,
    /// What it is a multiple of.
    pub against: &'static str,
}

impl Figure {
    pub fn ratio(spread: Spread, against: &'static str) -> Self {
        Self { spread, unit: "x", against }
    }

    pub fn plain(spread: Spread) -> Self {
        Self { spread, unit: "", against: "" }
    }
}

pub fn rounded(value: f64) -> String {
    let is_whole = value >= 20.0 || value == 0.0;
    format!("{value:.*}", if is_whole { 0 } else { 1 + usize::from(value < 3.0) })
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [low, median, high] =
            [self.spread.low, self.spread.median, self.spread.high].map(rounded);
        write!(f, "**{median}{}**", self.unit)?;
        if low != high {
            write!(f, " ({low}–{high})")?;
        }
        if !self.against.is_empty() {
            write!(f, " {}", self.against)?;
        }
        Ok(())
    }
}

/// One line of the table.
pub struct Line {
    pub measure: String,
    /// Against the named peer's defaults, where there is a peer.
    pub result: Figure,
    pub best: Option<Figure>,
    pub raw: Option<Figure>,
}

impl Line {
    pub fn new(measure: impl Into<String>, result: Figure) -> Self {
        Self { measure: measure.into(), result, best: None, raw: None }
    }
}

pub type Results = [(&'static Row, Vec<Line>)];

pub fn table(results: &Results) -> String {
    let mut table = "| Work | Measure | Result | Against the best peer | Of the raw commands |\n\
                     |---|---|---|---|---|\n"
        .to_owned();
    let cell = |figure: &Option<Figure>| figure.as_ref().map(Figure::to_string).unwrap_or_default();
    for (row, lines) in results {
        let mut work = format!("{} (`{}`)", row.title, row.name);
        for line in lines {
            table += &format!(
                "| {} | {} | {} | {} | {} |\n",
                std::mem::take(&mut work),
                line.measure,
                line.result,
                cell(&line.best),
                cell(&line.raw)
            );
        }
    }
    table
}

/// Puts `table` between the page's two markers.
pub fn replace_table(page: &str, table: &str) -> Result<String> {
    const START: &str = "<!-- scripts/bench writes from here -->\n";
    const END: &str = "<!-- to here -->\n";
    let parts = page.split_once(START).zip(page.split_once(END));
    let ((before, _), (_, after)) =
        parts.with_context(|| format!("the page needs the lines {START:?} and {END:?}"))?;
    Ok(format!("{before}{START}\n{table}\n{END}{after}"))
}

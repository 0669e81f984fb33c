//! polylock side by side with its peers. `docs/performance.md` describes the method.

mod chart;
mod clients;
mod race;
mod report;
mod rows;
mod servers;

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::race::Plan;
use crate::rows::{ROWS, Row, scale};
use crate::servers::Servers;

/// Starts servers, interleaves polylock with its peers, and prints medians of per-round ratios.
#[derive(Parser)]
#[command(name = "scripts/bench")]
struct Arguments {
    /// Run only the rows whose names contain one of these
    rows: Vec<String>,
    /// List the rows, and run nothing
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    plan: Plan,
    /// Rewrite the table in performance.md, and performance.svg, in this directory
    #[arg(long, value_name = "DIRECTORY", conflicts_with_all = ["rows", "only"])]
    publish: Option<PathBuf>,
    /// One measurement of a scale row, which needs a process of its own
    #[arg(long, hide = true, num_args = 3)]
    scale: Option<Vec<String>>,
}

fn select(patterns: &[String]) -> Result<Vec<&'static Row>> {
    for pattern in patterns {
        let is_known = ROWS.iter().any(|row| row.name.contains(pattern));
        ensure!(is_known, "no row's name contains `{pattern}`; --list shows them");
    }
    let is_chosen = |row: &&Row| {
        patterns.is_empty() || patterns.iter().any(|pattern| row.name.contains(pattern))
    };
    Ok(ROWS.iter().filter(is_chosen).collect())
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some([work, url, count]) = arguments.scale.as_deref() {
        return scale::child(work, url, count.parse()?).await;
    }
    let rows = select(&arguments.rows)?;
    if arguments.list {
        rows.iter().for_each(|row| println!("{:24} {}", row.name, row.title));
        return Ok(());
    }
    let (servers, began) = (Servers::default(), Instant::now());
    let mut results = Vec::new();
    for row in rows {
        eprintln!("[{:3} s] {}", began.elapsed().as_secs(), row.name);
        let lines = row.run(&servers, &arguments.plan).await;
        results.push((row, lines.with_context(|| format!("in row {}", row.name))?));
    }
    let table = report::table(&results);
    let table = format!("{table}\n{}\n", servers.describe().await?.trim_end());
    println!("{table}");
    if let Some(directory) = arguments.publish {
        let page = directory.join("performance.md");
        let old = fs::read_to_string(&page).with_context(|| format!("reading {page:?}"))?;
        fs::write(&page, report::replace_table(&old, &table)?)?;
        fs::write(directory.join("performance.svg"), chart::draw(&results))?;
    }
    Ok(())
}

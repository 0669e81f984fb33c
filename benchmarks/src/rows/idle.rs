//! What waiters cost Redis while nothing happens.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use measure::Client;
use measure::Spread;
use measure::load::fresh_name;
use polylock::connect;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Track;
use crate::clients::ours::Plain;
use crate::clients::redis::Rslock;
use crate::race::STUCK;
use crate::report::{Figure, Line};

/// Longer than a third of the default lease, so that it takes in a renewal.
const WINDOW: Duration = Duration::from_millis(3500);

struct Commands {
    sent: f64,
    /// With those that scripts ran.
    run: f64,
}

async fn monitor(url: &str) -> Result<Commands> {
    let monitor = redis::Client::open(url)?.get_async_monitor().await?;
    let lines = monitor.into_on_message::<String>().take_until(sleep(WINDOW));
    let lines: Vec<_> = lines.collect().await;
    let sent = lines.iter().filter(|line| !line.contains(" lua] ")).count();
    Ok(Commands { sent: sent as f64, run: lines.len() as f64 })
}

/// The holder's commands count too.
async fn count<C: Client>(url: &str, holder: C, waiting: C) -> Result<Commands> {
    let (name, waiting) = (fresh_name(), Arc::new(waiting));
    let (mut waiters, mut seen) = (JoinSet::new(), None);
    let watch = async {
        for _ in 0..100 {
            let (waiting, name) = (Arc::clone(&waiting), name.clone());
            waiters.spawn(async move { waiting.hold(&name, async {}).await });
        }
        sleep(Duration::from_millis(200)).await;
        seen = Some((monitor(url).await, waiters.try_join_next().is_none()));
    };
    holder.hold(&name, watch).await?;
    let (commands, all_waited) = seen.context("the holder did not run")?;
    ensure!(all_waited, "a waiter finished while the lock was held");
    timeout(STUCK, waiters.join_all()).await?.into_iter().collect::<Result<()>>()?;
    commands
}

impl Track<'_> {
    pub(super) async fn idle(&self) -> Result<Vec<Line>> {
        let (url, mut rounds) = (self.url, Vec::new());
        for _ in 0..self.plan.rounds(2) {
            let ours = count(url, Plain(connect(url).await?), Plain(connect(url).await?)).await?;
            let theirs = count(url, Rslock::by_default(url), Rslock::by_default(url)).await?;
            eprintln!("        polylock sent {} commands, and rslock {}", ours.sent, theirs.sent);
            rounds.push((theirs.sent / ours.sent, theirs.run / ours.run));
        }
        let (sent, run): (Vec<_>, Vec<_>) = rounds.into_iter().unzip();
        let sent = Figure::ratio(Spread::of(sent), "rslock");
        Ok(vec![
            Line::new("fewer commands sent", sent),
            Line::new("fewer run, with scripts' own", Figure::ratio(Spread::of(run), "rslock")),
        ])
    }
}

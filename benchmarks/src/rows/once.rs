//! `once` against the statements that people write in its place, and the layer against `once`.

use std::time::Duration;

use anyhow::Result;
use measure::load::Load;
use measure::once::{Fresh, Replayed};
use polylock::connect;

use super::Track;
use super::races::{OURS, distinct, line};
use crate::clients::layer::Layered;
use crate::clients::ours::Plain;
use crate::clients::postgres::KeyTable;
use crate::clients::redis::{self, TwoSets};
use crate::race::{Measure, Race, Role};
use crate::report::Line;
use crate::servers::Store;

impl Track<'_> {
    pub(super) async fn once(&self, tasks: usize) -> Result<Vec<Line>> {
        // Calls that are half done at the end of a turn do not count, so they must be a small share.
        let window = Duration::from_millis(250 + tasks as u64);
        let (url, mut race) = (self.url, Race::new(self.plan, Load { window, ..distinct(tasks) }));
        race.enter(OURS, Role::Ours, async || Ok(Fresh::new(Plain(connect(url).await?)))).await?;
        if self.store == Store::Redis {
            let sets = async || Ok(Fresh::new(TwoSets(redis::connection(url).await?)));
            race.enter("two SETs", Role::Default, sets).await?;
        } else {
            let by_default = async || Ok(Fresh::new(KeyTable::by_default(url).await?));
            race.enter("hand-written SQL", Role::Default, by_default).await?;
            let tuned = async || Ok(Fresh::new(KeyTable::tuned(url).await?));
            race.enter("hand-written SQL, tuned", Role::Peer, tuned).await?;
        }
        race.run(5).await?;
        Ok(line(&race, OURS, Measure::Rate).into_iter().collect())
    }

    pub(super) async fn layer(&self) -> Result<Vec<Line>> {
        let (url, mut race) = (self.url, Race::new(self.plan, distinct(64)));
        let layered = async || Ok(Fresh::new(Layered::new(connect(url).await?)));
        race.enter(OURS, Role::Ours, layered).await?;
        let bare = async || Ok(Fresh::new(Plain(connect(url).await?)));
        race.enter("a bare `once`", Role::Default, bare).await?;
        race.run(5).await?;
        // A bare `once` is no peer, so the line stays out of that column and of the chart.
        let line = line(&race, OURS, Measure::Rate).map(|line| Line { best: None, ..line });
        Ok(line.into_iter().collect())
    }

    pub(super) async fn replays(&self) -> Result<Vec<Line>> {
        let (url, mut race) = (self.url, Race::new(self.plan, distinct(64)));
        let ours = async || Replayed::prepare(Plain(connect(url).await?)).await;
        race.enter(OURS, Role::Ours, ours).await?;
        let by_default = async || Replayed::prepare(KeyTable::by_default(url).await?).await;
        race.enter("a SELECT", Role::Default, by_default).await?;
        let tuned = async || Replayed::prepare(KeyTable::tuned(url).await?).await;
        race.enter("a SELECT, tuned", Role::Peer, tuned).await?;
        race.run(5).await?;
        Ok(line(&race, OURS, Measure::Rate).into_iter().collect())
    }
}

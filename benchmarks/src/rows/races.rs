//! The rows in which tasks lock and release as fast as they can.

use std::time::Duration;

use anyhow::{Result, ensure};
use measure::load::{Load, Names};
use polylock::{Guard, connect};

use super::Track;
use super::scale::take_many;
use crate::clients::etcd::LockService;
use crate::clients::memory::Lockable;
use crate::clients::mysql::GetLock;
use crate::clients::ours::{Fenced, Plain, Update};
use crate::clients::postgres::{self, Sqlx};
use crate::clients::redis::{self, DistributedLock, Rslock, WatchLoop};
use crate::race::{Entrant, Measure, Race, Role};
use crate::report::{Figure, Line};
use crate::servers::{Network, Store, with_option};

pub(super) const OURS: &str = "polylock";
const SESSION: &str = "polylock, session";

pub(super) fn distinct(tasks_each: usize) -> Load {
    Load { clients: 1, tasks_each, names: Names::Distinct, window: Duration::from_millis(150) }
}

fn one_name(clients: usize, tasks_each: usize, hold_ms: u64, window_ms: u64) -> Load {
    let names = Names::One(Duration::from_millis(hold_ms));
    Load { clients, tasks_each, names, window: Duration::from_millis(window_ms) }
}

fn label(measure: &str, ours: &Entrant) -> String {
    format!("{measure}{}", if ours.name == SESSION { ", `scope=session`" } else { "" })
}

pub(super) fn line(race: &Race, ours: &str, measure: Measure) -> Option<Line> {
    let ours = race.named(ours)?;
    let against = |roles| race.compare(ours, roles, measure);
    let name = match measure {
        Measure::Rate => "rate",
        Measure::P99 => "p99 wait",
    };
    Some(Line {
        measure: label(name, ours),
        result: against(&[Role::Default])?,
        best: against(&[Role::Default, Role::Peer]),
        raw: against(&[Role::Raw]).map(|figure| Figure::ratio(figure.spread, "")),
    })
}

fn rates(race: &Race) -> Vec<Line> {
    [OURS, SESSION].into_iter().filter_map(|ours| line(race, ours, Measure::Rate)).collect()
}

impl Track<'_> {
    fn session_url(&self) -> String {
        with_option(self.url, "scope=session")
    }

    async fn enter_ours(&self, race: &mut Race<'_>) -> Result<()> {
        let url = match self.store {
            // The other driver does not encrypt by default, and would refuse this option.
            Store::Mysql | Store::Mariadb => with_option(self.url, "ssl-mode=DISABLED"),
            _ => self.url.to_owned(),
        };
        race.enter(OURS, Role::Ours, async || Ok(Plain(connect(&url).await?))).await?;
        if self.store == Store::Postgres {
            let url = self.session_url();
            race.enter(SESSION, Role::Ours, async || Ok(Plain(connect(&url).await?))).await?;
        }
        Ok(())
    }

    async fn enter_peers(&self, race: &mut Race<'_>, names: Names) -> Result<()> {
        let (url, is_contended) = (self.url, names != Names::Distinct);
        match self.store {
            Store::Memory => {
                let pool = Lockable::default();
                race.enter("lockable", Role::Default, async || Ok(pool.clone())).await?;
            }
            Store::Mysql | Store::Mariadb => {
                race.enter("mysql_async", Role::Default, async || GetLock::by_default(url)).await?;
                race.enter("raw", Role::Raw, async || GetLock::bare(url)).await?;
            }
            Store::Etcd => {
                let connect = async || LockService::connect(url).await;
                race.enter("etcd's lock service", Role::Default, connect).await?;
            }
            Store::Redis => {
                race.enter("rslock", Role::Default, async || Ok(Rslock::by_default(url))).await?;
                let settings: &[_] = match is_contended {
                    true => &[("rslock, 1 ms", 1), ("rslock, 3 ms", 3), ("rslock, 10 ms", 10)],
                    false => &[("rslock, tuned", 1)],
                };
                for &(name, retry_ms) in settings {
                    race.enter(name, Role::Peer, async || Rslock::tuned(url, retry_ms)).await?;
                }
                let connect = async || DistributedLock::connect(url).await;
                race.enter("distributed-lock", Role::Peer, connect).await?;
                if !is_contended {
                    race.enter("raw", Role::Raw, async || redis::Raw::connect(url).await).await?;
                }
            }
            Store::Postgres => {
                race.enter("sqlx", Role::Default, async || Sqlx::by_default(url).await).await?;
                race.enter("sqlx, tuned", Role::Peer, async || Sqlx::tuned(url).await).await?;
                if !is_contended {
                    race.enter("raw", Role::Raw, async || postgres::Raw::connect(url).await)
                        .await?;
                }
            }
        }
        Ok(())
    }

    async fn race(&self, load: Load, rounds: usize) -> Result<Race<'_>> {
        let mut race = Race::new(self.plan, load);
        self.enter_ours(&mut race).await?;
        self.enter_peers(&mut race, load.names).await?;
        race.run(rounds).await?;
        Ok(race)
    }

    pub(super) async fn distinct(&self, tasks: usize) -> Result<Vec<Line>> {
        Ok(rates(&self.race(distinct(tasks), 7).await?))
    }

    /// The client that is measured holds the other locks itself, during the peers' turns too.
    pub(super) async fn while_holding(&self) -> Result<Vec<Line>> {
        let url = with_option(&self.session_url(), "max_locks=5000");
        let (holder, rival) = (connect(&url).await?, connect(&url).await?);
        let guards = take_many(&holder, 4000).await?;
        let clients = std::cell::RefCell::new([holder, rival].into_iter().cycle());
        let next = async || Ok(Plain(clients.borrow_mut().next().expect("it cycles")));
        let mut race = Race::new(self.plan, distinct(64));
        race.enter(SESSION, Role::Ours, next).await?;
        self.enter_peers(&mut race, Names::Distinct).await?;
        race.run(7).await?;
        ensure!(guards.iter().all(Guard::is_held), "some of the other locks were lost");
        Ok(line(&race, SESSION, Measure::Rate).into_iter().collect())
    }

    pub(super) async fn queue(&self) -> Result<Vec<Line>> {
        if self.store == Store::Postgres {
            return Ok(rates(&self.race(one_name(8, 1, 1, 250), 5).await?));
        }
        let race = self.race(one_name(8, 1, 1, 600), 5).await?;
        let fairness = race.named(OURS).map(|ours| {
            Line::new("Jain's fairness", Figure::plain(ours.spread(|sample| sample.fairness)))
        });
        let wait = line(&race, OURS, Measure::P99);
        let rate = line(&race, OURS, Measure::Rate);
        Ok([wait, fairness, rate].into_iter().flatten().collect())
    }

    pub(super) async fn crowd(&self) -> Result<Vec<Line>> {
        let client = async || Ok(Plain(connect(self.url).await?));
        let mut race = Race::new(self.plan, one_name(50, 1, 1, 600));
        race.enter(OURS, Role::Ours, client).await?;
        race.set_load(one_name(4, 1, 1, 300));
        race.enter("4 clients", Role::Ours, client).await?;
        race.run(5).await?;
        let pair = race.named(OURS).zip(race.named("4 clients"));
        let line = pair.map(|(many, few)| Line::new("rate", many.against(few, Measure::Rate)));
        Ok(line.into_iter().collect())
    }

    pub(super) async fn hot(&self) -> Result<Vec<Line>> {
        Ok(rates(&self.race(one_name(4, 16, 0, 250), 5).await?))
    }

    pub(super) async fn tokens(&self) -> Result<Vec<Line>> {
        let mut race = Race::new(self.plan, distinct(64));
        self.enter_ours(&mut race).await?;
        let mut scopes = vec![(OURS, "with tokens", self.url.to_owned())];
        if self.store == Store::Postgres {
            scopes.push((SESSION, "with tokens, session", self.session_url()));
        }
        for (_, name, url) in &scopes {
            race.enter(name, Role::Ours, async || Ok(Fenced(connect(url).await?))).await?;
        }
        race.run(7).await?;
        let lines = scopes.iter().filter_map(|(plain, fenced, _)| {
            let (plain, fenced) = (race.named(plain)?, race.named(fenced)?);
            let spread = fenced.against(plain, Measure::Rate).spread;
            let figure = Figure::ratio(spread, "without tokens");
            Some(Line::new(label("rate", plain), figure))
        });
        Ok(lines.collect())
    }

    pub(super) async fn update(&self) -> Result<Vec<Line>> {
        let window_ms = if self.network == Network::Loopback { 400 } else { 800 };
        let mut race = Race::new(self.plan, one_name(32, 1, 0, window_ms));
        race.enter(OURS, Role::Ours, async || Ok(Update(connect(self.url).await?))).await?;
        let watch = async || Ok(WatchLoop(redis::connection(self.url).await?));
        race.enter("a WATCH loop", Role::Default, watch).await?;
        race.run(5).await?;
        let wait = line(&race, OURS, Measure::P99);
        let rate = line(&race, OURS, Measure::Rate);
        Ok([wait, rate].into_iter().flatten().collect())
    }
}

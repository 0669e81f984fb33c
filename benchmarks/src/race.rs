//! Interleaving several libraries under one load, round by round.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use measure::Client;
use measure::Spread;
use measure::load::{Load, Sample};
use tokio::time::timeout;

use crate::report::Figure;

/// A turn that takes this long has hung.
pub const STUCK: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Plan {
    /// Rounds for every row, instead of each row's own number
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// Run only the entrant with this name, such as `polylock`, for a profiler
    #[arg(long, value_name = "ENTRANT")]
    only: Option<String>,
}

impl Plan {
    pub fn rounds(&self, usual: usize) -> usize {
        self.rounds.map_or(usual, usize::from)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Ours,
    /// The peer that most people would use, as it comes.
    Default,
    /// Another peer, or other settings.
    Peer,
    /// The bare commands.
    Raw,
}

#[derive(Clone, Copy)]
pub enum Measure {
    Rate,
    P99,
}

impl Measure {
    /// Higher is better.
    fn score(self, sample: &Sample) -> f64 {
        match self {
            Self::Rate => sample.rate,
            Self::P99 => 1.0 / sample.p99,
        }
    }
}

type Turn = Box<dyn Fn(Load) -> LocalBoxFuture<'static, Result<Sample>>>;

pub struct Entrant {
    pub name: &'static str,
    role: Role,
    load: Load,
    turn: Turn,
    samples: Vec<Sample>,
}

impl Entrant {
    pub fn spread(&self, of: impl Fn(&Sample) -> f64) -> Spread {
        Spread::of(self.samples.iter().map(of))
    }

    /// How many times better than `other` it was, round by round.
    pub fn against(&self, other: &Self, measure: Measure) -> Figure {
        let rounds = self.samples.iter().zip(&other.samples);
        let ratios = rounds.map(|(ours, theirs)| measure.score(ours) / measure.score(theirs));
        Figure::ratio(Spread::of(ratios), other.name)
    }
}

pub struct Race<'a> {
    plan: &'a Plan,
    load: Load,
    entrants: Vec<Entrant>,
}

impl<'a> Race<'a> {
    pub fn new(plan: &'a Plan, load: Load) -> Self {
        Self { plan, load, entrants: Vec::new() }
    }

    /// Gives the entrants that follow another load.
    pub fn set_load(&mut self, load: Load) {
        self.load = load;
    }

    pub async fn enter<C: Client>(
        &mut self,
        name: &'static str,
        role: Role,
        connect: impl AsyncFn() -> Result<C>,
    ) -> Result<()> {
        if self.plan.only.as_ref().is_some_and(|only| only != name) {
            return Ok(());
        }
        let mut clients = Vec::new();
        for _ in 0..self.load.clients.max(2) {
            clients.push(Arc::new(connect().await.with_context(|| format!("connecting {name}"))?));
        }
        let turn: Turn = Box::new(move |load| {
            let clients = clients.clone();
            async move { timeout(STUCK, load.run(&clients)).await? }.boxed_local()
        });
        self.entrants.push(Entrant { name, role, load: self.load, turn, samples: Vec::new() });
        Ok(())
    }

    /// A first round, which opens connections, is not counted. Each round starts one entrant later.
    pub async fn run(&mut self, usual_rounds: usize) -> Result<()> {
        for entrant in &self.entrants {
            let warm_up = Load { window: Duration::from_millis(200), ..entrant.load };
            (entrant.turn)(warm_up).await.context(entrant.name)?;
        }
        let count = self.entrants.len();
        for round in 0..self.plan.rounds(usual_rounds) {
            for place in 0..count {
                let entrant = &mut self.entrants[(round + place) % count];
                entrant.samples.push((entrant.turn)(entrant.load).await.context(entrant.name)?);
            }
        }
        for entrant in &self.entrants {
            eprintln!(
                "        {:24} {:9.0}/s  p99 {:7.2} ms  fairness {:.2}  client CPU {:7.2} µs",
                entrant.name,
                entrant.spread(|sample| sample.rate).median,
                entrant.spread(|sample| sample.p99 * 1e3).median,
                entrant.spread(|sample| sample.fairness).median,
                entrant.spread(|sample| sample.cpu * 1e6).median,
            );
        }
        Ok(())
    }

    pub fn named(&self, name: &str) -> Option<&Entrant> {
        self.entrants.iter().find(|entrant| entrant.name == name)
    }

    /// `ours` against whichever entrant in `roles` makes it look worst.
    pub fn compare(&self, ours: &Entrant, roles: &[Role], measure: Measure) -> Option<Figure> {
        let others = self.entrants.iter().filter(|entrant| roles.contains(&entrant.role));
        let figures = others.map(|other| ours.against(other, measure));
        figures.min_by(|a, b| a.spread.median.total_cmp(&b.spread.median))
    }
}

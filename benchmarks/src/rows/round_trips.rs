//! How many round trips a caller waits for, told from the time that a call takes on a slow network.

use std::time::Instant;

use anyhow::Result;
use measure::Client;
use measure::Spread;
use measure::load::fresh_name;
use measure::once::Fresh;
use polylock::connect;

use super::Track;
use crate::clients::ours::{Plain, Update};
use crate::report::{Figure, Line};

impl Track<'_> {
    pub(super) async fn round_trips(&self) -> Result<Vec<Line>> {
        let (locks, rival) = (connect(self.url).await?, connect(self.url).await?);
        let once = [&locks, &rival].map(|locks| Fresh::new(Plain(locks.clone())));
        let update = [locks, rival].map(Update);
        Ok(vec![
            Line::new("a first `once`", self.count(&once).await?),
            Line::new("`update` of a record that exists", self.count(&update).await?),
        ])
    }

    async fn count<C: Client>(&self, [client, rival]: &[C; 2]) -> Result<Figure> {
        /// These log in, prepare statements and create the record.
        const UNCOUNTED: usize = 2;
        let (name, round_trip) = (fresh_name(), 2 * self.network.delay());
        let mut counts = Vec::new();
        for _ in 0..UNCOUNTED + self.plan.rounds(5) {
            let began = Instant::now();
            client.hold(&name, async {}).await?;
            counts.push(began.elapsed().div_duration_f64(round_trip).floor());
        }
        client.check(rival, &name, counts.len() as u64).await?;
        Ok(Figure::plain(Spread::of(counts.split_off(UNCOUNTED))))
    }
}

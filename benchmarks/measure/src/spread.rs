//! One figure from several rounds.

/// The median of the rounds, and their lower and upper quartiles.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl Spread {
    /// Of at least one value.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let quartile = |number: usize| {
            let place = (values.len() - 1) * number;
            let (below, share) = (values[place / 4], (place % 4) as f64 / 4.0);
            if share == 0.0 { below } else { below * (1.0 - share) + values[place / 4 + 1] * share }
        };
        Self { low: quartile(1), median: quartile(2), high: quartile(3) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quartiles_interpolate() {
        assert_eq!(Spread::of([5.0]), Spread { low: 5.0, median: 5.0, high: 5.0 });
        assert_eq!(Spread::of([8.0, 0.0, 4.0]), Spread { low: 2.0, median: 4.0, high: 6.0 });
    }
}

//! Statistics of measured values.

/// Values in rising order. Every statistic of none is NaN.
#[derive(Clone, Debug)]
pub struct Samples(Vec<f64>);

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        Self(values)
    }
}

impl Samples {
    /// The least value that this share of the values, from 0 to 1, does not exceed.
    pub fn quantile(&self, share: f64) -> f64 {
        let rank = (share * self.0.len() as f64).ceil() as usize;
        self.0.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
    }

    /// The middle value.
    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    /// The median, and in brackets the least and the greatest value.
    pub fn with_range(&self, decimals: usize) -> String {
        let [least, median, most] = [0.0, 0.5, 1.0].map(|share| self.quantile(share));
        format!("{median:.decimals$} ({least:.decimals$}–{most:.decimals$})")
    }

    /// Jain's index: 1 if all values are equal, and 1/n if one of n has everything.
    pub fn fairness(&self) -> f64 {
        let (sum, squares) = self.0.iter().fold((0.0, 0.0), |(sum, squares), x| (sum + x, squares + x * x));
        sum * sum / (self.0.len() as f64 * squares)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statistics_match_their_definitions() {
        let hundred: Samples = (1..=100).rev().map(f64::from).collect();
        assert_eq!((hundred.quantile(0.99), hundred.with_range(0).as_str()), (99.0, "50 (1–100)"));
        assert_eq!(Samples::from_iter([3.0; 4]).fairness(), 1.0);
        assert_eq!(Samples::from_iter([0.0, 0.0, 0.0, 9.0]).fairness(), 0.25);
    }
}

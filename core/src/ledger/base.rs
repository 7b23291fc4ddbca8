//! Makes tokens follow the clock on a store whose sequences only count its writes, as on etcd and ZooKeeper.
//!
//! A token is `offset + sequence`, and counts only up to the `ceiling`. Every acquire checks the record, so a claim
//! under a later base entered its queue after every claim under an earlier one. The offset is lowered only to where
//! new tokens start above the old ceiling. So tokens never fall within a store, whatever any clock says.

use serde::{Deserialize, Serialize};

/// How many writes a base lasts for. Tokens are never more than that many microseconds ahead of the clock.
const SPAN: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Base {
    pub(crate) offset: i64,
    ceiling: u64,
}

impl Base {
    fn starting_at(token: u64, counter: u64) -> Self {
        Self { offset: token.wrapping_sub(counter).cast_signed(), ceiling: token.saturating_add(SPAN) }
    }

    /// The token of a sequence without its generation, unless that is above the ceiling. A ZooKeeper election makes
    /// such a jump, of 72 minutes, which would outrank the tokens of any store that the locks go to meanwhile.
    pub(crate) fn add_to(self, sequence: u64) -> Option<u64> {
        Some(sequence.saturating_add_signed(self.offset)).filter(|token| *token <= self.ceiling)
    }

    /// The base to use when the store's sequences are at `counter`. It is the same unless tokens would be below
    /// `floor`, or are about to pass the ceiling. Times are in microseconds.
    pub(crate) fn reconciled(known: Option<Self>, counter: u64, floor: u64, now: u64) -> Self {
        let start = now.max(floor);
        let Some(known) = known else { return Self::starting_at(start.max(counter), counter) };
        match known.add_to(counter.saturating_add(SPAN / 16)) {
            None => Self::starting_at(start.max(known.above()), counter),
            Some(_) if known.add_to(counter) < Some(floor) => {
                let raised = Self::starting_at(start, counter);
                Self { ceiling: raised.ceiling.max(known.ceiling), ..raised }
            }
            Some(_) => known,
        }
    }

    /// A number above every token that was made with it.
    pub(crate) fn above(self) -> u64 {
        self.ceiling.saturating_add(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: u64 = 1_800_000_000_000_000;

    #[test]
    fn it_starts_at_the_clock_and_is_raised_only_for_a_client_that_finds_it_behind() {
        let base = Base::reconciled(None, 7, 0, NOW);
        assert_eq!(base.add_to(8), Some(NOW + 1));
        assert_eq!(Base::reconciled(Some(base), 9, NOW, NOW + 5000), base);
        assert_eq!(Base::reconciled(Some(base), 9, NOW + 4000, NOW + 5000).add_to(9), Some(NOW + 5000));
    }

    #[test]
    fn an_election_does_not_carry_tokens_past_the_clock() {
        let base = Base::reconciled(None, 1 << 32, 0, NOW);
        assert_eq!(base.add_to(2 << 32), None);
        let later = NOW + 60_000_000;
        assert_eq!(Base::reconciled(Some(base), 2 << 32, 0, later).add_to(2 << 32), Some(later));
    }

    #[test]
    fn tokens_rise_whatever_the_clock_says() {
        let mut random = 1_u64;
        let mut draw = |below: u64| {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (random >> 20) % below
        };
        let mut counter = 1;
        let mut base = None;
        let mut last = 0;
        for _ in 0..10_000 {
            let now = NOW + draw(10 * SPAN);
            let next = Base::reconciled(base, counter, now - draw(SPAN), now);
            base = Some(next);
            assert!(next.add_to(counter + 1).is_some(), "a base that was just set is of no use");
            counter += [1, SPAN / 2, 1 << 32][draw(3) as usize];
            if let Some(token) = next.add_to(counter) {
                assert!(token > last);
                last = token;
            }
        }
    }
}

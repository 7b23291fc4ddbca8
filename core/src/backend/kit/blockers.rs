//! Whom a waiter watches, in a store that tells of the end of single claims.

use crate::backend::Limit;

/// The fewest claims ahead of which one must go before a claim with limit `own` is granted, as indices into
/// `ahead`, the nearest first. There are none exactly if it is granted.
///
/// `ahead` is in the order of the queue. Given only some of the claims ahead, what it returns still blocks.
pub fn blockers(ahead: &[Limit], own: Limit) -> Vec<usize> {
    let smallest = ahead.iter().copied().fold(own, Limit::min);
    if ahead.len() < smallest.get() {
        return Vec::new();
    }
    // While it stands, the smallest limit does too, unless that is the waiter's own anyway.
    let limiter = ahead.iter().rposition(|limit| *limit == smallest).filter(|_| smallest < own);
    let others = (0..ahead.len()).rev().filter(|index| Some(*index) != limiter);
    let mut chosen: Vec<_> = limiter.into_iter().chain(others).take(smallest.get()).collect();
    chosen.sort_unstable_by(|left, right| right.cmp(left));
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::granted_count;

    #[test]
    fn a_claim_waits_exactly_while_it_has_blockers_and_they_alone_suffice() {
        let is_granted = |ahead: &[Limit], own| granted_count([ahead, &[own]].concat()) > ahead.len();
        for (length, code) in
            (1..=6).flat_map(|length| (0..4_u32.pow(length)).map(move |code| (length, code)))
        {
            let queue: Vec<_> = (0..length).map(|at| Limit::from_stored(code >> (2 * at) & 3)).collect();
            let (&own, ahead) = queue.split_last().unwrap();
            let standing: Vec<_> = blockers(ahead, own).into_iter().rev().map(|index| ahead[index]).collect();
            assert_eq!(standing.is_empty(), is_granted(ahead, own), "{queue:?}");
            assert_eq!(standing.is_empty(), is_granted(&standing, own), "{queue:?}");
        }
    }
}

//! Reads a lock's hash.

use std::collections::HashMap;

use leasehold_core::backend::{Limit, StoredClaim};
use redis::Value;
use serde::Deserialize;

/// A lock as one server has it.
#[derive(Default)]
pub(crate) struct StoredLock {
    /// Those that are live, front first.
    pub(crate) claims: Vec<StoredClaim>,
    /// On a Redlock node, whether a grant or a renewal has counted on the claim.
    pub(crate) counted: bool,
}

/// The `state` of a lock that has had a second claim.
#[derive(Deserialize)]
struct Summary {
    held: usize,
    limits: HashMap<u32, usize>,
    due: u64,
    ends: u64,
}

impl StoredLock {
    /// Reads the fields as of the server's time `now`. `None` says that no client wrote them.
    pub(crate) fn parse(hash: Value, now: u64) -> Option<Self> {
        let fields: HashMap<String, String> = redis::from_redis_value(hash).ok()?;
        let Some(state) = fields.get("state") else { return fields.is_empty().then(Self::default) };
        let mut claims = if state.starts_with('{') {
            let Summary { held, limits, due, ends } = serde_json::from_str(state).ok()?;
            let claims = fields.iter().filter(|(field, _)| field.len() == 32);
            let claims: Vec<_> = claims.map(|(id, text)| claim(id, text)).collect::<Option<_>>()?;
            let counted = limits.into_values().try_fold(0, usize::checked_add)?;
            (held == counted && (1..=claims.len()).contains(&held) && due <= ends).then_some(claims)?
        } else {
            vec![state.split_once(' ').and_then(|(id, text)| claim(id, text))?]
        };
        claims.sort_by_key(|(_, claim)| claim.sequence);
        let claims = claims.into_iter().filter(|(expiry, _)| *expiry > now).map(|(_, claim)| claim).collect();
        Some(Self { claims, counted: fields.contains_key("counted") })
    }
}

/// The expiry and the claim in `EXPIRY SEQUENCE LIMIT ADDRESS DETAILS`.
fn claim(id: &str, text: &str) -> Option<(u64, StoredClaim)> {
    let mut words = text.splitn(5, ' ');
    let mut number = || words.next().filter(|word| !word.starts_with('+'))?.parse::<u64>().ok();
    let (expiry, sequence, limit) =
        (number()?, number().filter(|it| (1..1 << 53).contains(it))?, number()?.try_into().ok()?);
    let (id, details) = (id.parse().ok().filter(|_| id.len() == 32)?, words.nth(1)?.to_owned());
    Some((expiry, StoredClaim::new(id, Limit::from_stored(limit), sequence, details)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_state_is_refused_or_has_sequences_that_make_tokens(
            state in "[+é]?[0-9a-f]{31,32}( [-+]?(0|[0-9]{1,20})){3}( [a é]{0,3}){0,2}",
        ) {
            let hash = Value::Array(["state".into(), state.into_bytes()].map(Value::BulkString).into());
            let claims = StoredLock::parse(hash, 0).map(|lock| lock.claims).unwrap_or_default();
            prop_assert!(claims.iter().all(|claim| (1..1 << 53).contains(&claim.sequence)));
        }
    }
}

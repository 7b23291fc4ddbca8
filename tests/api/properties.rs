//! Seeded property tests of the grant rule and the name encoding.

use leasehold::backend::{Limit, decode_name, encode_name, granted_count};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn queue() -> impl Strategy<Value = Vec<Limit>> {
    prop::collection::vec((0_u32..5).prop_map(Limit::from_stored), 0..12)
}

fn name() -> impl Strategy<Value = String> {
    prop_oneof!["[a%2F/.{}*: \0]{0,6}", any::<String>()]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn as_many_are_granted_as_every_one_of_them_tolerates(limits in queue()) {
        let tolerated = |count: usize| limits[..count].iter().all(|limit| count <= limit.get());
        prop_assert_eq!(Some(granted_count(limits.clone())), (0..=limits.len()).rfind(|&count| tolerated(count)));
    }

    #[test]
    fn no_arrival_or_departure_takes_a_grant_back(limits in queue(), newcomers in queue(), leaver in 0_usize..12) {
        let before = granted_count(limits.clone());
        prop_assert!(granted_count([&limits[..], &newcomers].concat()) >= before);
        let rest = limits.iter().enumerate().filter(|&(index, _)| index != leaver).map(|(_, limit)| *limit);
        prop_assert!(granted_count(rest) >= before - usize::from(leaver < before));
    }

    #[test]
    fn an_encoded_name_is_plain_and_decodes_to_itself(name in name()) {
        let encoded = encode_name(&name);
        prop_assert!(encoded.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_%".contains(&byte)));
        prop_assert_eq!(decode_name(&encoded), Some(name.clone()));
    }

    #[test]
    fn encoding_keeps_exactly_the_prefixes(name in name(), other in name()) {
        prop_assert_eq!(encode_name(&name).starts_with(&*encode_name(&other)), name.starts_with(&other));
        let longer = name.clone() + &other;
        prop_assert!(encode_name(&longer).starts_with(&*encode_name(&name)));
    }
}

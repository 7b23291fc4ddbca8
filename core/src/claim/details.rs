//! What a claim or a mark says of its claimant, as one line of JSON.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::runtime::Runtime;
use crate::{MAX_GENERATION, Token};

static HOST: LazyLock<String> = LazyLock::new(|| gethostname::gethostname().to_string_lossy().into_owned());

/// Times are in milliseconds.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Details<'a> {
    pub(crate) host: Cow<'a, str>,
    pub(crate) pid: u32,
    /// When the lock was asked for, since 1970 on the claimant's clock.
    pub(crate) since: u64,
    pub(crate) generation: u8,
    /// What is added to its sequence to make its token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) base: Option<i64>,
    /// Its client reads evictions from the record, which earlier releases do not.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) evictable: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) label: Option<Cow<'a, str>>,
    /// The move whose new store the claimant takes too, before it holds the lock.
    #[serde(rename = "move", skip_serializing_if = "Option::is_none")]
    pub(crate) moving: Option<Cow<'a, str>>,
    /// In a move's new store, the token of the same call's claim in the old one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) twin: Option<Token>,
    /// How long after `since` it was granted. It is added afterwards, and only after a long wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) waited: Option<u64>,
    /// Of a mark, how long after its run's grant it ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) period: Option<u64>,
    /// Of a mark, how much of that is past its run's period, and only for the calls that were waiting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) overtime: Option<u64>,
    /// Of a mark, how long after its grant the run succeeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) ran: Option<u64>,
    /// Set in the mark of a schedule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) schedule: Option<ScheduleNote>,
}

/// What a schedule's mark says. Times are in seconds since 1970, on the store's clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ScheduleNote {
    pub(crate) cron: String,
    pub(crate) zone: String,
    /// No tick up to this time is to run.
    pub(crate) settled: u64,
    /// The last tick that succeeded.
    pub(crate) succeeded: Option<u64>,
}

impl Details<'_> {
    /// Those of a claim that this process makes now, for a call that has `waited` already.
    pub(crate) fn own(runtime: &Runtime, generation: u8, waited: Duration) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self {
            host: HOST.as_str().into(),
            pid: runtime.process_id(),
            since: millis(now.saturating_sub(waited)),
            generation,
            evictable: true,
            ..Self::default()
        }
    }

    pub(crate) fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// A claim with unreadable details still counts, as one that says nothing.
    pub(crate) fn read(text: &str) -> Self {
        serde_json::from_str(text)
            .ok()
            .filter(|it: &Self| it.generation <= MAX_GENERATION)
            .unwrap_or_default()
    }
}

pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_details_give_a_token_and_read_back_alike(
            text in r#"\{("(generation|since|twin|host|x)":(-?[0-9]{1,3}|[0-9]{20}|"[0-9a-z\\]{0,20}"|null|\[\]),?){0,3}\}"#,
        ) {
            let details = Details::read(&text);
            prop_assert!(Token::new(details.generation, 1).is_ok());
            prop_assert_eq!(Details::read(&details.text()).text(), details.text());
        }
    }
}

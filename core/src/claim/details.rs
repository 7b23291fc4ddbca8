//! What a claim says of its claimant, as one line of JSON.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

static HOST: LazyLock<String> = LazyLock::new(|| gethostname::gethostname().to_string_lossy().into_owned());
static PID: LazyLock<u32> = LazyLock::new(std::process::id);

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Details<'a> {
    pub(crate) host: Cow<'a, str>,
    pub(crate) pid: u32,
    /// When the claim was made, in milliseconds since 1970 on the claimant's clock.
    pub(crate) since: u64,
    pub(crate) generation: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) label: Option<Cow<'a, str>>,
    /// The move whose new store the claimant takes too, before it holds the lock.
    #[serde(rename = "move", skip_serializing_if = "Option::is_none")]
    pub(crate) moving: Option<Cow<'a, str>>,
}

impl Details<'_> {
    pub(crate) fn write(generation: u8, label: Option<&str>, moving: Option<&str>) -> String {
        let since = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        let details = Details {
            host: HOST.as_str().into(),
            pid: *PID,
            since: since.try_into().unwrap_or(u64::MAX),
            generation,
            label: label.map(Cow::from),
            moving: moving.map(Cow::from),
        };
        serde_json::to_string(&details).unwrap_or_default()
    }

    /// A claim with unreadable details still counts, as one that says nothing.
    pub(crate) fn read(text: &str) -> Self {
        serde_json::from_str(text).unwrap_or_default()
    }
}

//! For how long a node of Redlock has no vote after it may have forgotten claims.

use std::time::Duration;

use leasehold_core::backend::{AfterDataLoss, Settings, Signals};
use parking_lot::Mutex;

#[derive(Debug)]
pub(crate) struct Abstention {
    ttl: Duration,
    after_data_loss: AfterDataLoss,
    signals: Signals,
    /// The stamps of the losses that a pause of the whole namespace covers, separated by spaces.
    covered: Mutex<String>,
}

impl Abstention {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            ttl: settings.ttl,
            after_data_loss: settings.after_data_loss,
            signals: settings.signals.clone(),
            covered: Mutex::default(),
        }
    }

    /// As long as any lease that the node may have given.
    pub(crate) fn length(&self) -> Duration {
        match self.after_data_loss {
            AfterDataLoss::Grant => Duration::ZERO,
            _ => self.ttl.max(self.signals.longest_ttl()),
        }
    }

    pub(crate) fn set_covered(&self, stamps: String) {
        *self.covered.lock() = stamps;
    }

    /// The argument that `redlock.lua` describes.
    pub(crate) fn terms(&self) -> String {
        format!("{} {}", self.length().as_millis(), self.covered.lock())
    }
}

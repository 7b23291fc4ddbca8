//! Who is told of messages.

use std::fmt::Debug;

/// Takes the wake-ups that scripts send.
pub(crate) trait Listener: Debug + Send + Sync {
    fn heard(&self, message: &str);
    /// What was published until now may have been missed.
    fn missed(&self);
    /// A reply was lost, with any wake-ups in it.
    fn reply_lost(&self) {
        self.missed();
    }
}

//! The client's own thread and clock, which keep going whatever the application does.

mod clock;
mod engine;
mod handle;
mod relay;

pub use clock::{Clock, Moment};
pub(crate) use engine::Engine;
pub use handle::Runtime;

//! A distributed lock for async Rust.

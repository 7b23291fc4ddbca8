//! Marks, which are persistent nodes: a server with default settings ends no node by time alone.
//!
//! A mark ends at its `ctime` plus its length, and the time now is the `mtime` of a write, so both are the leader's
//! clock. Whoever reads a mark that has ended deletes it. A client that has set one also finds them by the index.

mod collector;
mod index;
mod mark_nodes;
mod stored;

pub use mark_nodes::MarkNodes;

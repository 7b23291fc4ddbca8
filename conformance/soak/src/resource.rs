//! What the locks protect: a counter for each name, which refuses a token below the highest that it has seen.

use std::collections::HashMap;

use crate::history::{Event, Lock};

#[derive(Debug, Default)]
pub(crate) struct Resource(HashMap<String, Counter>);

#[derive(Debug, Default)]
struct Counter {
    fence: u64,
    value: u64,
}

impl Resource {
    /// Reads, or writes `value`. Returns the counter's value unless the token is stale, and the event.
    pub fn access(&mut self, guard: u64, lock: Lock, write: Option<u64>) -> (Option<u64>, Event) {
        let counter = self.0.entry(lock.name.clone()).or_default();
        let accepted = lock.token >= counter.fence;
        if accepted {
            // A read raises the fence too. Otherwise a former holder could write between the read and the
            // write of the next.
            counter.fence = lock.token;
            counter.value = write.unwrap_or(counter.value);
        }
        let answer = accepted.then_some(counter.value);
        match write {
            Some(value) => (answer, Event::Wrote { guard, lock, value, accepted }),
            None => (answer, Event::Read { guard, lock, value: answer }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_former_holder_is_refused_once_the_next_has_read() {
        let mut resource = Resource::default();
        let mut access =
            |name: &str, token, write| resource.access(0, Lock { name: name.into(), token }, write).0;
        assert_eq!(access("a", 1, Some(7)), Some(7));
        assert_eq!(access("a", 2, None), Some(7));
        assert_eq!(access("a", 1, Some(8)), None);
        assert_eq!(access("a", 2, None), Some(7));
        assert_eq!(access("b", 1, None), Some(0));
    }
}

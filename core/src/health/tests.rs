use super::*;

fn at(millis: u64) -> Moment {
    Moment::START + Duration::from_millis(millis)
}

fn down() -> Option<Error> {
    Some(Error::unavailable("down"))
}

fn after(threshold: u32, events: impl IntoIterator<Item = Event>) -> Health {
    let mut health = Health::new(threshold);
    for event in events {
        health.step(event, at(1000));
    }
    health
}

#[test]
fn calls_that_only_time_out_leave_the_verdict_to_a_probe() {
    assert_eq!(after(2, [Event::CallFailed]).breaker(), Breaker::Closed);
    assert_eq!(after(2, [Event::CallFailed, Event::CallFailed]).breaker(), Breaker::Suspect);
    assert_eq!(after(1, [Event::CallFailed, Event::Request(None)]).breaker(), Breaker::Closed);
    assert_eq!(after(1, [Event::CallFailed, Event::ProbeFailed]).breaker(), Breaker::Open);
    assert_eq!(after(1, [Event::CallFailed, Event::ProbeFailed, Event::CallFailed]).breaker(), Breaker::Open);
    assert_eq!(after(1, [Event::ProbeFailed]).breaker(), Breaker::Closed);
}

#[test]
fn calls_that_fail_with_a_request_open_the_breaker_unless_it_is_off() {
    assert_eq!(after(1, [Event::Request(down()), Event::CallFailed]).breaker(), Breaker::Open);
    assert_eq!(after(0, [Event::Request(down()), Event::CallFailed]).breaker(), Breaker::Closed);
}

#[test]
fn only_failed_calls_in_a_row_count() {
    let health = after(2, [Event::CallFailed, Event::Request(None), Event::CallFailed]);
    assert_eq!((health.breaker(), health.answered_at()), (Breaker::Closed, at(1000)));
}

#[test]
fn a_renewal_clears_the_failure_but_closes_no_breaker() {
    let health = after(1, [Event::Request(down()), Event::CallFailed, Event::Upkeep(None)]);
    assert!(health.failure().is_none());
    assert_eq!((health.breaker(), health.answered_at()), (Breaker::Open, Moment::START));
}

#[test]
fn a_failure_grows_old() {
    let health = after(0, [Event::Upkeep(down())]);
    let is_recent = |now| health.failure_within(Duration::from_secs(1), at(now)).is_some();
    assert_eq!([2000, 2001].map(is_recent), [true, false]);
}

#[test]
fn spent_retries_speak_briefly_for_calls_that_were_in_line_and_are_owed_no_more() {
    let spent = |queued_for: Option<&str>| {
        let error = Error::unavailable("down");
        Event::RetriesSpent(SpentRetries {
            attempt_began: at(500),
            error,
            queued_for: queued_for.map(Into::into),
        })
    };
    let fails = |health: &Health, is_queued, began, now| {
        health.shared_failure("a", is_queued, at(began), at(now)).is_some()
    };
    let health = after(0, [spent(None)]);
    assert!(fails(&health, false, 499, 1999));
    assert!(!fails(&health, false, 500, 1999));
    assert!(!fails(&health, false, 499, 2000));
    assert!(!fails(&health, true, 499, 1000));
    assert!(fails(&after(0, [spent(Some("a"))]), true, 499, 1000));
    assert!(!fails(&after(0, [spent(Some("b"))]), true, 499, 1000));
    assert!(!fails(&after(0, [spent(None), Event::Request(None)]), false, 499, 1000));
}

use super::*;

fn at(millis: u64) -> Moment {
    Moment::START + Duration::from_millis(millis)
}

fn call(began: u64) -> Priority {
    with_steps(began, 1)
}

fn with_steps(began: u64, requests_left: u32) -> Priority {
    Priority::Call { began: at(began), requests_left }
}

fn by(millis: u64) -> Option<Moment> {
    Some(at(millis))
}

/// Its one permit is taken, and a request takes very nearly 100 ms.
fn full() -> Scheduler<&'static str> {
    let mut scheduler = Scheduler::new(1);
    assert!(scheduler.try_start(call(0)));
    for _ in 0..200 {
        scheduler.measured(Duration::from_millis(100));
    }
    scheduler
}

fn drain(scheduler: &mut Scheduler<&'static str>, now: u64) -> Vec<&'static str> {
    std::iter::from_fn(|| scheduler.finish(call(0), at(now))).collect()
}

#[test]
fn permits_are_bounded_and_come_back() {
    let mut scheduler = Scheduler::<()>::new(2);
    assert_eq!([(); 3].map(|()| scheduler.try_start(call(0))), [true, true, false]);
    assert!(scheduler.is_crowded());
    assert_eq!(scheduler.finish(call(0), at(1)), None);
    assert!(!scheduler.is_crowded());
    assert_eq!([(); 2].map(|()| scheduler.try_start(Priority::Holder)), [true, false]);
}

#[test]
fn a_permit_that_is_passed_on_is_not_free_too() {
    let mut scheduler = full();
    scheduler.enqueue("next", call(0), None, at(0));
    assert_eq!(scheduler.finish(call(0), at(1)), Some("next"));
    assert!(!scheduler.try_start(call(1)));
}

#[test]
fn releases_have_permits_of_their_own() {
    let mut scheduler = full();
    scheduler.enqueue("acquire", call(0), None, at(0));
    assert_eq!([(); 5].map(|()| scheduler.try_start(Priority::Release)), [true, true, true, true, false]);
    scheduler.enqueue("release", Priority::Release, None, at(0));
    assert_eq!(scheduler.finish(Priority::Release, at(1)), Some("release"));
    assert_eq!(scheduler.finish(Priority::Release, at(1)), None);
    assert_eq!(drain(&mut scheduler, 1), ["acquire"]);
}

#[test]
fn holders_go_first_then_the_oldest_call_then_the_furthest_on_then_the_first_to_come() {
    let mut scheduler = full();
    scheduler.enqueue("not begun", with_steps(1, 2), None, at(10));
    for (request, priority) in
        [("new", call(9)), ("old", call(1)), ("holder", Priority::Holder), ("old too", call(1))]
    {
        scheduler.enqueue(request, priority, None, at(10));
    }
    assert_eq!(drain(&mut scheduler, 10), ["holder", "old", "old too", "not begun", "new"]);
}

#[test]
fn a_request_without_the_time_for_its_call_is_served_last_and_the_newest_of_those_first() {
    let mut scheduler = full();
    scheduler.enqueue("out of time", call(0), by(1190), at(0));
    scheduler.enqueue("too many steps", with_steps(1, 3), by(1590), at(1));
    scheduler.enqueue("in time", call(2), by(1210), at(2));
    scheduler.enqueue("time for its steps", with_steps(3, 3), by(1610), at(3));
    assert_eq!(
        drain(&mut scheduler, 1000),
        ["in time", "time for its steps", "too many steps", "out of time"]
    );
}

#[test]
fn a_cancelled_request_gets_no_permit_whether_it_was_late_or_not() {
    let mut scheduler = full();
    let late = scheduler.enqueue("late", call(0), by(1000), at(0));
    let served = scheduler.enqueue("served", call(1), None, at(1));
    let waiting = scheduler.enqueue("waiting", call(2), None, at(2));
    assert_eq!(scheduler.finish(call(0), at(999)), Some("served"));
    assert_eq!([late, served, waiting].map(|place| scheduler.cancel(place)), [true, false, true]);
    assert!(drain(&mut scheduler, 999).is_empty());
}

#[test]
fn it_remembers_when_a_call_last_had_to_wait() {
    let mut scheduler = full();
    assert!(scheduler.was_full_since(at(50)));
    scheduler.enqueue("acquire", call(0), None, at(10));
    scheduler.enqueue("release", Priority::Release, None, at(20));
    drain(&mut scheduler, 30);
    assert_eq!([10, 11].map(|began| scheduler.was_full_since(at(began))), [true, false]);
}

#[test]
fn late_requests_keep_only_a_quarter_of_the_permits_busy() {
    let mut scheduler = Scheduler::new(8);
    while scheduler.try_start(call(0)) {}
    scheduler.measured(Duration::from_secs(16));
    scheduler.enqueue("late", call(0), by(1000), at(0));
    let next = [(); 7].map(|()| scheduler.finish(call(0), at(900)));
    assert_eq!(next, [None, None, None, None, None, None, Some("late")]);
}

#[test]
fn a_waiting_release_can_be_cancelled() {
    let mut scheduler = full();
    while scheduler.try_start(Priority::Release) {}
    let place = scheduler.enqueue("release", Priority::Release, None, at(0));
    assert!(scheduler.cancel(place));
    assert_eq!(scheduler.finish(Priority::Release, at(1)), None);
}

#[test]
fn it_is_full_only_when_requests_other_than_releases_have_all_of_their_permits() {
    let mut scheduler = Scheduler::<()>::new(2);
    assert!(scheduler.try_start(call(0)) && scheduler.try_start(Priority::Release));
    assert!(!scheduler.is_full());
    assert!(scheduler.try_start(call(0)));
    assert!(scheduler.is_full());
}

#[test]
fn one_slow_answer_moves_the_latency_only_a_little() {
    let mut scheduler = full();
    scheduler.measured(Duration::from_millis(1700));
    assert!((199..=200).contains(&scheduler.latency().as_millis()), "{:?}", scheduler.latency());
}

#[test]
fn a_request_at_its_deadline_is_late_however_quick_the_store() {
    let mut scheduler = Scheduler::new(1);
    assert!(scheduler.try_start(call(0)));
    scheduler.enqueue("out of time", call(0), by(10), at(0));
    scheduler.enqueue("in time", call(1), by(11), at(1));
    assert_eq!(drain(&mut scheduler, 10), ["in time", "out of time"]);
}

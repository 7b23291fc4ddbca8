//! One of an application's tasks, which takes locks on random terms and gives up at random moments.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use leasehold::{Error, ErrorKind, Loss, MultiGuard};
use tokio::time::{Instant, sleep, timeout};

use crate::client::Client;
use crate::judge::{Caller, Judge, Promise, Waiting};
use crate::neglect::Neglect;
use crate::network::millis;
use crate::plan::{Config, Event, Plan};

/// Far beyond all of a plan's holds and outages together.
pub const STARVED: Duration = Duration::from_secs(900);
/// What a call on a route with `also` may add to its limit, to name the other library's holder.
const NAMING: Duration = Duration::from_millis(100);
/// Far more than a try takes on a sound network, and less than most neglect.
const PROMPT: Duration = Duration::from_secs(1);
/// tokio rounds timers up.
const TICK: Duration = Duration::from_millis(2);

pub struct Task {
    pub plan: Arc<Plan>,
    pub judge: Arc<Judge>,
    pub client: Arc<Client>,
    pub number: usize,
    /// When the runtime of its client's tasks is blocked.
    pub blocked: Neglect,
    pub random: Rng,
}

impl Task {
    pub async fn run(mut self) {
        for _ in 0..self.plan.calls {
            let rest = if self.random.bool() { millis(&mut self.random, 300) } else { Duration::ZERO };
            sleep(rest).await;
            if let Some(guard) = self.call().await {
                self.hold(guard).await;
            }
        }
    }

    fn one_in(&mut self, many: u8) -> bool {
        self.random.u8(..many) == 0
    }

    /// When the next future is not to be polled.
    fn parking(&mut self) -> Neglect {
        if self.plan.neglect && self.one_in(4) {
            Neglect::draw(&mut self.random, 300)
        } else {
            Neglect::none()
        }
    }

    async fn call(&mut self) -> Option<Arc<MultiGuard>> {
        let (plan, judge, client) = (self.plan.clone(), self.judge.clone(), self.client.clone());
        let caller = Caller { client: client.number, task: self.number, owned: self.one_in(5) };
        let several = self.one_in(5);
        let names = self.random.choose_multiple(plan.names.iter().copied(), 1 + usize::from(several));
        let mode = plan.modes[self.random.usize(..plan.modes.len())];
        let wait = match self.random.u8(..6) {
            0 => Some(Duration::ZERO),
            1 => Some(millis(&mut self.random, 100)),
            // An owner keeps what it holds while it waits for more, so two can deadlock.
            choice => (choice == 2 || caller.owned).then(|| millis(&mut self.random, 3000)),
        };
        let mut request =
            if caller.owned { client.owner.request_all(&names) } else { client.locks.request_all(&names) };
        request = request.mode(mode);
        if let Some(wait) = wait {
            request = request.wait(wait);
        }
        let choice = self.random.u8(..if plan.neglect { 4 } else { 12 });
        let max_hold = (choice == 0).then(|| millis(&mut self.random, 300) + TICK);
        if let Some(max_hold) = max_hold {
            request = request.max_hold(max_hold);
        }
        if choice == 1 {
            request = request.min_hold(millis(&mut self.random, 300));
        }
        // Nothing but other calls can delay this one, or the release of its claims.
        let is_undisturbed = judge.calm && plan.event == Event::None && !caller.owned;
        let label = (is_undisturbed && plan.neglect && self.random.bool()).then(|| {
            // A try has no wait limit, and `max_hold` begins only when a call has all of its locks.
            let wait = wait.filter(|wait| !wait.is_zero());
            judge.limits.lock().unwrap().watch(wait, max_hold.filter(|_| names.len() == 1))
        });
        if let Some(label) = &label {
            request = request.label(label);
        }
        let parked = self.parking();
        let patience = if self.one_in(6) { millis(&mut self.random, 150) } else { STARVED };

        judge.note(format_args!("{caller:?} asks for {names:?} as {mode} within {wait:?}, or {patience:?}"));
        let began = Instant::now();
        // A claim that is lost, or meets a changed record, goes to the back of the queue.
        if is_undisturbed && !plan.neglect && names.len() == 1 {
            let until = began + wait.unwrap_or(STARVED).min(patience);
            judge.waits(Waiting { caller, name: names[0], mode, until });
        }
        let outcome = timeout(patience, parked.apply(request.acquire())).await;
        judge.answered(caller, matches!(outcome, Ok(Ok(_))));

        // A try has no limit while the store is answering others.
        let limit = wait.filter(|wait| !wait.is_zero()).unwrap_or(STARVED);
        let limit = limit + if client.config == Config::Also { NAMING } else { Duration::ZERO };
        let took = began.elapsed();
        judge.require(Promise::Order, took < STARVED, format_args!("{caller:?} starved"));
        let was_neglected = parked.struck_since(began) || self.blocked.struck_since(began);
        if was_neglected {
            judge.count("neglected calls");
        } else {
            let complaint = format_args!("{caller:?} took {took:?}");
            let is_held_up = is_undisturbed && wait == Some(Duration::ZERO) && took >= PROMPT;
            judge.require(Promise::Independence, !is_held_up, complaint);
            judge.require(Promise::HonestErrors, took <= limit + TICK, complaint);
        }
        match outcome {
            // It was lost while nobody collected it.
            Ok(Ok(guard)) if was_neglected && !guard.is_held() => {}
            Ok(Ok(guard)) => {
                if let Some(label) = &label {
                    judge.limits.lock().unwrap().collected(label);
                }
                let guard = Arc::new(guard);
                judge.count("grants");
                judge.granted(caller, &guard);
                return Some(guard);
            }
            Ok(Err(error)) => self.refused(caller, wait, &error),
            Err(_) => judge.count("cancellations"),
        }
        None
    }

    fn refused(&self, caller: Caller, wait: Option<Duration>, error: &Error) {
        let (judge, event) = (&self.judge, self.plan.event);
        judge.note(format_args!("{caller:?} is refused as {}", error.kind()));
        judge.count(error.kind().as_str());
        if error.paused_for().is_some() {
            judge.count("paused calls");
            // On a bad network, a removal can arrive when its eviction is no longer on record.
            let explained = event == Event::DataLoss || event == Event::Evictions && !judge.calm;
            return judge.require(
                Promise::HonestErrors,
                explained,
                format_args!("{caller:?} was told: {error}"),
            );
        }
        let explained = match error.kind() {
            ErrorKind::Busy | ErrorKind::Overloaded => wait.is_some(),
            // A restart breaks the requests that are under way.
            ErrorKind::Unavailable if event == Event::DataLoss => true,
            ErrorKind::Unavailable => !judge.calm || wait.is_some_and(|wait| !wait.is_zero()),
            ErrorKind::Lost | ErrorKind::InvalidInput => caller.owned,
            ErrorKind::Closed => event == Event::Close && caller.client == 0,
            ErrorKind::Misconfigured => event == Event::Move && self.client.config != Config::Moving,
            _ => false,
        };
        judge.require(Promise::HonestErrors, explained, format_args!("{caller:?} was told: {error}"));
    }

    async fn hold(&mut self, guard: Arc<MultiGuard>) {
        let longest = [0, 0, 0, 30, 30, 30, 200, 200, 200, 5000][self.random.usize(..10)];
        let (length, judge) = (millis(&mut self.random, longest), self.judge.clone());
        let _ = timeout(length, guard.lost()).await;
        judge.audit();
        if let Some(loss) = guard.loss() {
            judge.note(format_args!("a guard of client {} is lost: {loss}", self.client.number));
            judge.count(loss.as_str());
            let told = timeout(TICK, guard.lost()).await.is_ok();
            judge.require(Promise::LossComesFirst, told, format_args!("`lost` does not tell of a loss"));
            let explained = match loss {
                Loss::Expired => !judge.calm,
                Loss::Removed => matches!(self.plan.event, Event::Evictions | Event::DataLoss),
                _ => true,
            };
            judge.require(Promise::Renewal, explained, format_args!("a guard was lost: {loss}"));
            // Work may take its time to stop.
            sleep(millis(&mut self.random, longest)).await;
        }
        if let Some(guard) = Arc::into_inner(guard).filter(|_| self.random.bool()) {
            let patience = millis(&mut self.random, 100);
            let _ = self.parking().apply(timeout(patience, guard.release())).await;
        }
    }
}

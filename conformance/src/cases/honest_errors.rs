//! Each cause of failure has its own error, which comes on time and holds no secret.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use leasehold::{ErrorKind, Locks, Mode};
use tokio::net::TcpListener;

use crate::Fault;
use crate::check::{Checked, LEEWAY, MOMENT, REQUEST_TIMEOUT, ensure, refused, soon, within};
use crate::log_watch::{self, MARKER};
use crate::stage::{NAME, Stage};

list!("honest_errors":
    a_timed_call_to_a_silent_store_is_unavailable_on_time[Link],
    a_timed_call_over_a_cut_link_is_unavailable_on_time[Link],
    a_timed_first_call_to_a_silent_store_is_unavailable_on_time[Link],
    a_timed_waiter_returns_on_time_when_the_store_goes_silent[Link],
    a_try_on_a_silent_store_takes_one_request_timeout[Link],
    untimed_calls_fail_once_their_retries_are_spent[Link, Settings],
    a_held_lock_is_busy_at_the_wait_limit,
    what_the_store_declares_is_granted_and_the_rest_refused,
    a_wrong_password_is_denied[Login, Settings],
    no_error_or_log_shows_a_password[Settings],
);

const WAIT: Duration = Duration::from_secs(1);

async fn timed(locks: &Locks) -> Checked<leasehold::Result<leasehold::Guard>> {
    within(WAIT + LEEWAY / 2, "a timed call to return", locks.request(NAME).wait(WAIT).acquire()).await
}

/// The lock is held, but the store cannot say so.
async fn is_unavailable_on_time(stage: &Stage, fault: Fault) -> Checked {
    let (locks, link) = stage.linked(stage.lasting()).await?;
    let _guard = stage.rival.lock(NAME).await?;
    link.inject(fault);
    let error = refused(ErrorKind::Unavailable, "a timed call", timed(&locks).await?)?;
    ensure!(error.store().is_some(), "the error does not name the store: {error}");
    Ok(())
}

async fn a_timed_call_to_a_silent_store_is_unavailable_on_time(stage: &Stage) -> Checked {
    is_unavailable_on_time(stage, Fault::Silence).await
}

async fn a_timed_call_over_a_cut_link_is_unavailable_on_time(stage: &Stage) -> Checked {
    is_unavailable_on_time(stage, Fault::Cut).await
}

async fn a_timed_first_call_to_a_silent_store_is_unavailable_on_time(stage: &Stage) -> Checked {
    let (locks, link) = stage.unconnected(stage.lasting()).await?;
    link.inject(Fault::Silence);
    refused(ErrorKind::Unavailable, "a timed first call", timed(&locks).await?).map(drop)
}

async fn a_timed_waiter_returns_on_time_when_the_store_goes_silent(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.lasting()).await?;
    let _guard = stage.rival.lock(NAME).await?;
    let waiter =
        stage.enqueue(NAME, async move { locks.request(NAME).wait(WAIT * 4).acquire().await }).await?;
    link.inject(Fault::Silence);
    let outcome = within(WAIT * 4 + LEEWAY / 2, "a timed call to return", waiter.outcome()).await??;
    let kind = outcome.err().map(|error| error.kind());
    ensure!(matches!(kind, Some(ErrorKind::Busy | ErrorKind::Unavailable)), "the wait ended with {kind:?}");
    Ok(())
}

async fn a_try_on_a_silent_store_takes_one_request_timeout(stage: &Stage) -> Checked {
    let clients = [stage.linked(stage.lasting()).await?, stage.unconnected(stage.lasting()).await?];
    let attempts = clients.iter().map(async |(locks, link)| {
        link.inject(Fault::Silence);
        let call = locks.request(NAME).wait(Duration::ZERO).acquire();
        refused(ErrorKind::Unavailable, "a try", within(REQUEST_TIMEOUT + LEEWAY / 2, "a try", call).await?)
    });
    futures_util::future::try_join_all(attempts).await.map(drop)
}

async fn untimed_calls_fail_once_their_retries_are_spent(stage: &Stage) -> Checked {
    let (locks, link) = stage.linked(stage.lasting().with("retry_attempts", 1)).await?;
    link.inject(Fault::Cut);
    let calls = async { tokio::join!(locks.lock("a"), locks.try_lock("b"), locks.inspect("c")) };
    let (lock, attempt, listing) = soon("calls over a cut link to fail", calls).await?;
    refused(ErrorKind::Unavailable, "a lock", lock)?;
    refused(ErrorKind::Unavailable, "a try", attempt)?;
    refused(ErrorKind::Unavailable, "an inspection", listing).map(drop)
}

async fn a_held_lock_is_busy_at_the_wait_limit(stage: &Stage) -> Checked {
    let (_guard, started) = (stage.rival.lock(NAME).await?, Instant::now());
    let call = stage.rival.request(NAME).wait(WAIT * 2).acquire();
    refused(ErrorKind::Busy, "a timed wait", within(WAIT * 2 + LEEWAY / 2, "a timed call", call).await?)?;
    ensure!(started.elapsed() >= WAIT * 2, "a wait gave up after {:?}", started.elapsed());
    Ok(())
}

async fn what_the_store_declares_is_granted_and_the_rest_refused(stage: &Stage) -> Checked {
    let (locks, declared) = (&stage.rival, stage.guarantees);
    for (what, offered, request) in [
        ("a read lock", declared.shared, locks.request("a").mode(Mode::Shared)),
        ("a permit", declared.permits, locks.request("b").mode(Mode::Permits(3))),
        ("a CP lock", declared.is_cp(), locks.request("c").require_cp()),
    ] {
        match request.acquire().await {
            granted if offered => granted?.release().await?,
            other => drop(refused(ErrorKind::Unsupported, what, other)?),
        }
    }
    Ok(())
}

fn is_discreet(shown: impl Debug) -> Checked {
    let text = format!("{shown:?}");
    ensure!(!text.contains(MARKER), "the password appears in {text}");
    Ok(())
}

async fn the_log_is_discreet(stage: &Stage) -> Checked {
    // A client's thread hands its events to another.
    tokio::time::sleep(MOMENT).await;
    ensure!(log_watch::leak().is_none(), "the password was logged: {:?}", log_watch::leak());
    if !log_watch::sees_the_log() {
        stage.lacks.set(Some("a view of the log, which a Suite has unless another subscriber came first"));
    }
    Ok(())
}

async fn a_wrong_password_is_denied(stage: &Stage) -> Checked {
    let locks = stage.open(stage.lasting().with("password", MARKER)).await?;
    let attempt = soon("a login to be refused", locks.lock(NAME)).await?;
    let error = refused(ErrorKind::Denied, "a lock with a wrong password", attempt)?;
    is_discreet((error.to_string(), error, &locks))?;
    the_log_is_discreet(stage).await
}

/// The endpoints are the case's own, and answer with nonsense.
async fn no_error_or_log_shows_a_password(stage: &Stage) -> Checked {
    let mut addresses = Vec::new();
    for _ in 0..3 {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        addresses.push(listener.local_addr()?);
        tokio::task::spawn_local(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let _ = tokio::io::AsyncWriteExt::write_all(&mut stream, b"\0\0\0\x04nonsense\r\n").await;
            }
        });
    }
    let at = |front: &str, back: &str| {
        let endpoints: Vec<_> = addresses.iter().map(|address| format!("{front}{address}{back}")).collect();
        stage.lasting().with("endpoints", endpoints)
    };
    let mut setups = vec![at("", "").with("username", "app").with("password", MARKER)];
    for scheme in ["", "redis://", "http://", "zk://", "unknown://"] {
        let front = format!("{scheme}app:{MARKER}@");
        setups.extend([at(&front, ""), at(&front, "0000000")]);
    }
    let provoke = async |setup| match stage.open(setup).await {
        Ok(locks) => {
            let outcome = timed(&locks).await?;
            is_discreet((outcome.as_ref().map_err(ToString::to_string), &outcome, &locks))
        }
        Err(refusal) => is_discreet(refusal),
    };
    futures_util::future::try_join_all(setups.into_iter().map(provoke)).await?;
    the_log_is_discreet(stage).await
}

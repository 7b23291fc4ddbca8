//! Asks every address whether it is a member of the client's ensemble, and what it grants.
//!
//! A member shows that by having a node which was made just now through another. Names and ids can be alike by
//! chance, and a copy of the data has all the older nodes.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use leasehold_core::backend::Endpoint;
use leasehold_core::backend::kit::Endpoints;
use leasehold_core::{Error, ErrorKind, Result};

use crate::connection::{Link, Session};
use crate::ensemble::Ensemble;
use crate::probe::Probe;

/// An address of the ensemble.
pub struct Member<'a> {
    pub endpoint: &'a Endpoint,
    pub socket: SocketAddr,
    pub ttl: Duration,
}

#[derive(Default)]
pub struct Survey<'a> {
    pub members: Vec<Member<'a>>,
    /// Why other addresses could not be asked.
    pub unknown: Vec<Error>,
}

enum Answer<'a> {
    Member(Member<'a>),
    Unknown(Error),
}

/// Decides whether a session may place claims. It returns once every address has answered as a member.
///
/// A silent address holds up the first claim only briefly, and is asked again once per TTL.
pub async fn verify(ensemble: &Ensemble, session: &Session) {
    let Ensemble { dialer, runtime, .. } = ensemble;
    let mut verified = Vec::new();
    loop {
        if let Ok(Some(link)) = session.link().await {
            let survey = survey(ensemble, &link, verified.clone());
            let mut survey = pin!(survey);
            let surveyed = tokio::select! {
                biased;
                surveyed = &mut survey => surveyed,
                () = runtime.sleep(first_claims_patience(ensemble)) => {
                    allow_unless_refused(session);
                    survey.await
                }
            };
            match surveyed {
                Err(refusal) => drop(session.membership.send_replace(Some(Err(refusal)))),
                // Asking again would not help with a denial.
                Ok(survey) if !survey.unknown.iter().any(|error| error.kind() == ErrorKind::Unavailable) => {
                    session.membership.send_replace(Some(Ok(())));
                    return;
                }
                Ok(survey) => verified.extend(survey.members.iter().map(|member| member.socket)),
            }
        }
        allow_unless_refused(session);
        runtime.sleep(dialer.settings.ttl).await;
    }
}

/// Waits until [`verify`] has decided, and fails if it has found two ensembles.
pub async fn require_one_ensemble(ensemble: &Ensemble, session: &Session) -> Result<()> {
    let mut membership = session.membership.subscribe();
    let decision = async {
        let decided = membership.wait_for(Option::is_some).await.map_err(Error::unavailable)?;
        decided.clone().unwrap_or(Ok(()))
    };
    ensemble.runtime.timeout(ensemble.dialer.settings.request_timeout, decision).await
}

fn first_claims_patience(ensemble: &Ensemble) -> Duration {
    Duration::from_secs(1).min(ensemble.dialer.settings.request_timeout / 3)
}

fn allow_unless_refused(session: &Session) {
    session.membership.send_modify(|membership| {
        membership.get_or_insert(Ok(()));
    });
}

/// Asks all addresses but those that are `verified`. Fails as soon as one is not of the ensemble of `link`.
pub async fn survey<'a>(
    ensemble: &'a Ensemble,
    link: &Link,
    verified: Vec<SocketAddr>,
) -> Result<Survey<'a>> {
    let settings = &ensemble.dialer.settings;
    let ask_endpoint = async |endpoint: &'a Endpoint| match Endpoints::resolve(
        endpoint,
        &ensemble.runtime,
        settings.request_timeout,
    )
    .await
    {
        Ok(mut sockets) => {
            sockets.retain(|socket| !verified.contains(socket));
            try_join_all(sockets.into_iter().map(|socket| ask(ensemble, link, endpoint, socket))).await
        }
        Err(error) => Ok(vec![unknown(endpoint, &error)]),
    };
    let asked: Vec<_> = settings.endpoints.iter().map(ask_endpoint).collect();
    let mut survey = Survey::default();
    for answer in try_join_all(asked).await?.into_iter().flatten() {
        match answer {
            Answer::Member(member) => survey.members.push(member),
            Answer::Unknown(error) => survey.unknown.push(error),
        }
    }
    Ok(survey)
}

async fn ask<'a>(
    ensemble: &Ensemble,
    link: &Link,
    endpoint: &'a Endpoint,
    socket: SocketAddr,
) -> Result<Answer<'a>> {
    let Ensemble { dialer, runtime, .. } = ensemble;
    if socket == link.socket {
        return Ok(Answer::Member(Member { endpoint, socket, ttl: link.ttl() }));
    }
    let limit = dialer.settings.request_timeout;
    let other = match runtime.timeout(limit, dialer.new_session(endpoint, socket, dialer.settings.ttl)).await
    {
        Ok(other) => other,
        Err(error) => return Ok(unknown(endpoint, &error)),
    };
    let ttl = other.ttl();
    let is_member = shares_nodes(ensemble, link, &other).await;
    Arc::new(other).close(Endpoints::HEAD_START).await;
    match is_member {
        Ok(true) => Ok(Answer::Member(Member { endpoint, socket, ttl })),
        Ok(false) => Err(Error::misconfigured(format_args!(
            "{} ({}) and {endpoint} ({socket}) are not members of one ensemble, so each would grant the same lock; \
             correct the endpoints",
            link.endpoint, link.socket
        ))),
        Err(error) => Ok(unknown(endpoint, &error)),
    }
}

async fn shares_nodes(ensemble: &Ensemble, link: &Link, other: &Link) -> Result<bool> {
    let (probe, _) = Probe::create(&ensemble.layout, link).await?;
    let is_seen = other.check(&probe.path).await?;
    // A probe that has gone meanwhile shows nothing by being missed.
    if !probe.delete().await? {
        return Err(Error::unavailable("the node to look for was deleted"));
    }
    Ok(is_seen)
}

fn unknown<'a>(endpoint: &Endpoint, error: &Error) -> Answer<'a> {
    Answer::Unknown(Error::new(error.kind(), format_args!("{endpoint}: {error}")))
}

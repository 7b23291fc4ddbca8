//! Gets one claim into a store's queue, through outages and changes of the record.

use std::sync::Arc;

use super::call::Retries;
use super::gate::Pass;
use super::record::{CHANGES, keeps_changing};
use super::{Ask, Stake, Store};
use crate::backend::{Claim, Placement};
use crate::details::Details;
use crate::{Result, Token};

pub(super) enum Placed {
    Granted(Stake, Token),
    Queued(Stake, Token),
    /// The claim is not in the store.
    Busy(Arc<Claim>),
}

impl Store {
    pub(super) async fn place(
        self: &Arc<Self>,
        ask: &Ask<'_>,
        pass: &Pass,
        retries: &mut Retries<'_>,
    ) -> Result<Placed> {
        for _ in 0..CHANGES {
            let (known, generation) = loop {
                match self.admission(ask.name, &ask.route.scope, ask.role).await {
                    Ok(admitted) => break admitted,
                    Err(error) => retries.pause_after(error).await?,
                }
            };
            let mut stake = self.stake(ask, pass, generation)?;
            let mut repeated = false;
            let placement = loop {
                match stake.place(&known.record).await {
                    Ok(placement) => break placement,
                    Err(error) => retries.pause_after(error).await?,
                }
                repeated = true;
            };
            match placement {
                Placement::Granted(sequence) => {
                    return Ok(Placed::Granted(stake, Token::new(generation, sequence)?));
                }
                Placement::Queued(sequence) => {
                    return Ok(Placed::Queued(stake, Token::new(generation, sequence)?));
                }
                Placement::Busy => {
                    let claim = stake.claim.clone();
                    // An attempt that went unanswered may have entered the store all the same.
                    if !repeated {
                        stake.forget();
                    }
                    return Ok(Placed::Busy(claim));
                }
                Placement::Stale => {
                    self.distrust(&known);
                    // Awaited, or the next claim would queue behind this one. A failure is retried by itself.
                    let _ = stake.release().await;
                }
            }
        }
        Err(keeps_changing())
    }

    fn stake(self: &Arc<Self>, ask: &Ask<'_>, pass: &Pass, generation: u8) -> Result<Stake> {
        let details = Details::write(generation, ask.label, ask.role.tag());
        let (name, waits, runtime) = (ask.name.clone(), ask.patience.waits(), self.runtime.clone());
        let claim =
            self.registry.lock().add(|id| Claim::new(id, name, ask.limit, waits, details, runtime))?;
        Ok(Stake::new(self.clone(), claim, pass.clone()))
    }
}

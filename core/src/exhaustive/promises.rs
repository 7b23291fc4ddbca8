//! What must be true in every state of the model, and what must be in some.

use stateright::{Model, Property};

use super::world::{Action, Progress, Scenario, World};
use crate::claim::life::Stage;

impl World {
    /// The claims whose guards report that they are held, or else that they are lost.
    fn guards(&self, held: bool) -> Vec<usize> {
        let claims = self
            .calls
            .iter()
            .filter_map(|(_, it)| if let Progress::Holding(claim) = it { Some(*claim) } else { None });
        claims.filter(|claim| self.loss(*claim).is_none() == held).collect()
    }

    /// Whether only a fault or the time could change anything.
    fn is_at_rest(&self) -> bool {
        let mut actions = Vec::new();
        self.actions(&mut actions);
        actions.iter().all(|action| matches!(action, Action::Cancel(_) | Action::Tick | Action::Review(_)))
    }

    fn is_clean(&self) -> bool {
        self.calls.iter().all(|(_, progress)| *progress == Progress::Done)
            && self.lines.iter().all(|line| line.is_idle())
            && self.claims.iter().all(|claim| claim.life.stage() == Stage::Gone)
    }
}

impl Model for Scenario {
    type State = World;
    type Action = Action;

    fn init_states(&self) -> Vec<World> {
        vec![self.start.clone()]
    }

    fn actions(&self, world: &World, actions: &mut Vec<Action>) {
        world.actions(actions);
    }

    fn next_state(&self, world: &World, action: Action) -> Option<World> {
        let mut next = world.clone();
        next.act(action);
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("exclusion", |_, world: &World| {
                let held = world.guards(true);
                held.iter().all(|claim| held.len() <= world.claims[*claim].terms.limit.get())
            }),
            Property::always("loss comes first", |_, world: &World| {
                world
                    .guards(true)
                    .iter()
                    .all(|claim| world.queue.entries.iter().any(|entry| entry.claim == *claim))
            }),
            Property::always("a loss is final", |_, world: &World| world.seen != Some("a loss is final")),
            Property::always("fencing", |_, world: &World| world.seen != Some("fencing")),
            Property::always("order", |_, world: &World| world.seen != Some("order")),
            // After a fault, a late copy of an acquire may stay until it expires. No client's own claim does.
            Property::always("no residue", |scenario: &Self, world: &World| {
                let is_stray = |claim: usize| world.claims[claim].life.stage() == Stage::Gone;
                let may_have_strays = world.left.faults < scenario.start.left.faults;
                let first =
                    world.queue.entries.iter().map(|entry| entry.claim).find(|claim| is_stray(*claim));
                !world.is_at_rest() || first.map_or_else(|| world.is_clean(), |_| may_have_strays)
            }),
            Property::sometimes("a hand-over", |_, world: &World| world.seen == Some("a hand-over")),
            Property::sometimes("a swap", |_, world: &World| world.seen == Some("a swap")),
            Property::sometimes("an heir", |_, world: &World| world.seen == Some("an heir")),
            Property::sometimes("a busy try", |_, world: &World| world.seen == Some("a busy try")),
            Property::sometimes("a lost guard", |_, world: &World| !world.guards(false).is_empty()),
            Property::sometimes("two holders", |_, world: &World| world.guards(true).len() > 1),
        ]
    }
}

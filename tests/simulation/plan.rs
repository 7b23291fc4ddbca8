//! What a seed decides before the first call.

use std::time::Duration;

use fastrand::Rng;
use leasehold::Mode;

use crate::backend::TTL;
use crate::network::Weather;

/// A client's config, which during a move is that of one of its steps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Config {
    Old,
    Moving,
    New,
    /// It takes the old store's lock, and `also` the other library's.
    Also,
    /// It stands for the other library, which has the new store to itself.
    Foreign,
}

/// What goes on while the tasks run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    None,
    /// Cuts over to the new store, perhaps after giving up once or twice.
    Move,
    /// Asks for claims to be given up, or removes them at once.
    Evictions,
    /// The store is flushed, made anew or restored from a copy, once or twice. Every client has used it before.
    DataLoss,
    /// Closes client 0.
    Close,
    /// Another library takes the same locks.
    OtherLibrary,
}

#[derive(Debug)]
pub struct Plan {
    pub event: Event,
    pub weather: Weather,
    /// Tasks park some of their futures, and clients' runtimes are blocked for a while.
    pub neglect: bool,
    pub request_timeout: Duration,
    /// Each client's config, and how many tasks it has.
    pub clients: Vec<(Config, usize)>,
    /// How many calls each task makes.
    pub calls: usize,
    pub names: &'static [&'static str],
    pub modes: &'static [Mode],
}

impl Plan {
    pub fn draw(random: &mut Rng) -> Self {
        use Mode::{Exclusive, Permits, Shared};
        let events = [
            Event::None,
            Event::None,
            Event::Move,
            Event::Move,
            Event::Evictions,
            Event::DataLoss,
            Event::DataLoss,
            Event::Close,
            Event::OtherLibrary,
        ];
        let event = events[random.usize(..events.len())];
        let configs = match event {
            Event::Move => &[Config::Moving, Config::Old, Config::Moving, Config::New][..],
            Event::OtherLibrary => &[Config::Also, Config::Also, Config::Foreign],
            _ => &[Config::Old; 3][random.usize(..2)..],
        };
        let mut clients: Vec<_> = configs.iter().map(|config| (*config, random.usize(1..=3))).collect();
        // More calls than a client keeps in the store at once.
        let crowded = random.u8(..4) == 0;
        if crowded {
            clients[0].1 = 12;
        }
        let modes: [&[Mode]; 4] = [
            &[Exclusive],
            &[Exclusive, Shared, Shared],
            &[Permits(2), Permits(2), Permits(3)],
            &[Exclusive, Exclusive, Shared, Permits(2), Permits(3)],
        ];
        Self {
            event,
            weather: Weather { faults: [0, 5, 20][random.usize(..3)], ..Weather::default() },
            neglect: random.u8(..3) == 0,
            // With the longer one, a grant can arrive after it has expired.
            request_timeout: if random.bool() { TTL / 3 } else { TTL * 2 },
            clients,
            // The tasks must still be at work when the store loses data, and after its pause.
            calls: if crowded { 2 } else { 4 } * if event == Event::DataLoss { 2 } else { 1 },
            names: &["a", "b"][..random.usize(1..=2)],
            modes: modes[if event == Event::OtherLibrary { 0 } else { random.usize(..modes.len()) }],
        }
    }
}

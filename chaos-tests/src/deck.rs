//! Deals faults in a seeded order, each once before any comes again. No IO happens here.

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};

use crate::faults::Fault;

pub struct Deck {
    all: Vec<&'static Fault>,
    left: Vec<&'static Fault>,
    mixed: bool,
    rng: StdRng,
}

impl Deck {
    pub fn new(faults: Vec<&'static Fault>, mixed: bool, seed: u64) -> Self {
        Self {
            all: faults,
            left: Vec::new(),
            mixed,
            rng: StdRng::seed_from_u64(seed),
        }
    }

    /// The faults to run together next, each with a seed: one, or if mixed up to three.
    pub fn deal(&mut self) -> Vec<(&'static Fault, u64)> {
        if self.left.is_empty() {
            self.left = self.all.clone();
            self.left.shuffle(&mut self.rng);
        }
        let mut hand = Vec::from_iter(self.left.pop());
        // The faults that leave the nodes alone are few, so they come as company out of turn.
        while self.mixed && hand.len() < 3 && self.rng.random_ratio(2, 5) {
            let mut company = self.all.clone();
            company.retain(|new| !new.takes_nodes && hand.iter().all(|held| held.name != new.name));
            company.shuffle(&mut self.rng);
            hand.extend(company.pop());
        }
        let seeded = |fault| (fault, self.rng.random());
        hand.into_iter().map(seeded).collect()
    }
}

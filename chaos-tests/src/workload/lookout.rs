//! A client that only searches, and so keeps reading while the writers are held up.

use super::script::Script;
use crate::history::Search;

/// At the usual rates, about as long as a fault lasts.
const GLANCES: u32 = 100;

/// It lists all the busy objects again and again, so that searches span their handoffs. When that
/// fails it looks for a place that still answers, and keeps asking there: a leader that is cut off
/// must not go on serving it.
#[derive(Default)]
pub struct Lookout {
    /// With how many more times it is sent.
    glance: Option<(Search, u32)>,
}

impl Lookout {
    pub fn next(&mut self, script: &Script) -> Search {
        match &mut self.glance {
            Some((glance, left @ 1..)) => {
                *left -= 1;
                *glance
            }
            _ => script.survey(),
        }
    }

    pub fn failed(&mut self, script: &mut Script) {
        self.glance = Some((script.glance(), GLANCES));
    }
}

//! The metadata group's state machine: a register that takes only the next version.
//!
//! All decisions are made before a version is proposed, so replicas of different releases cannot
//! come to different results.

use std::sync::Arc;

use super::meta::{FIRST_VERSION, Meta};
use crate::raft::{Machine, Saving, Undecodable};

/// Empty until the founders' version is first replaced.
#[derive(Default)]
pub struct Register(pub Option<Arc<Meta>>);

impl Machine for Register {
    type Command = Arc<Meta>;
    /// Whether it was taken.
    type Reply = bool;

    fn apply(&mut self, next: &Arc<Meta>, _now_ms: u64) -> bool {
        let version = self.0.as_ref().map_or(FIRST_VERSION, |meta| meta.version);
        let follows = next.version == version + 1;
        if follows {
            self.0 = Some(next.clone());
        }
        follows
    }

    fn save(&self) -> Saving<Self> {
        vec![postcard::to_vec(&self.0).expect("the metadata has a postcard encoding")].into()
    }

    fn blank(&self) -> Self {
        Self::default()
    }

    fn load(&mut self, page: &[u8]) -> Result<(), Undecodable> {
        self.0 = postcard::from_bytes(page)?;
        Ok(())
    }
}

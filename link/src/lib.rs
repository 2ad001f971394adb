//! Reaches each shard's leader over the network, for routers and nodes.
//!
//! A [`Link`] keeps one connection to every node. Over it go greetings, which say who leads what
//! and double as signs of life, and one stream that carries whatever requests are waiting. A node
//! that falls silent is cut off: its requests go elsewhere, and no new ones queue for it.
//!
//! A node answers through [`service`].

mod clock;
mod dial;
mod frames;
mod link;
mod messages;
mod metrics;
mod operate;
mod peer;
mod route;
mod secret;
mod seeds;
mod server;
mod session;

#[cfg(test)]
mod tests;

pub use clock::Clock;
pub use dial::{CONNECTION_WINDOW_BYTES, Dialer, H2_FRAME_BYTES, Remote, STREAM_WINDOW_BYTES};
pub use link::{Link, Local};
pub use messages::{Greeting, Hello, Roster};
pub use secret::{Membership, tls_provider};
pub use seeds::resolve;
pub use server::{Answers, service};

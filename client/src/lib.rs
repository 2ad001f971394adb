//! The Rust SDK for nearby.
//!
//! ```no_run
//! use std::time::Duration;
//! use nearby_client::{Client, Point, attr};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::connect("127.0.0.1:7420").await?;
//! let drivers = client.collection("drivers");
//!
//! let louvre = Point::new(48.8606, 2.3376)?;
//! drivers.put("ada", louvre).attribute("seats", 4).ttl(Duration::from_secs(15)).await?;
//!
//! let found = drivers.near(louvre).radius_m(2000.0).filter(attr("seats").ge(4)).limit(5).await?;
//! for hit in found.hits {
//!     println!("{} is {:.0} m away", hit.id, hit.distance_m);
//! }
//! # Ok(()) }
//! ```
//!
//! [`Client`] takes and gives the types of the data model, and [`Collection`] builds them fluently.
//!
//! - **Concurrency is the way to speed.** Writes, gets and searches share one stream, and small
//!   concurrent writes are merged into one batch. No timer delays a lone call.
//! - **Every call retries** until its timeout, through another router if there is one. A write is
//!   applied at most once however often it is sent.
//! - **A failed write was not applied**, unless its error is [`ErrorKind::OutcomeUnknown`]. The
//!   outcome of a write whose future is dropped is unknown too.

mod admin;
mod client;
mod config;
mod fluent;
mod link;
mod read;
mod retry;
mod room;
mod routers;
mod write;

pub use client::Client;
pub use config::{Config, Tls};
pub use fluent::{Collection, DeleteBuilder, PutBuilder, QueryBuilder, UpdateBuilder};
pub use nearby_geo::{Area, Cell, Earth, Grid, Point};
pub use nearby_proto::{
    filter::{Filter, attr},
    geojson,
    model::*,
};

/// The state of a cluster, and the orders that change its shape.
pub mod cluster {
    pub use nearby_proto::cluster::*;
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/api.md")]
struct ManualCompiles;

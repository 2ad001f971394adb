//! The data model, and every message that crosses a process boundary.
//!
//! - [`model`]: what users store and ask, shared by the nodes, the router and the SDK.
//! - [`filter`]: conditions on attributes.
//! - [`map`]: which shard owns a position, and which is home to an id.
//! - [`shard`]: what a router asks of a shard.
//! - [`cluster`]: nodes, and what an operator asks of them.
//! - [`trace`]: a sample of requests, followed from router to node.
//! - [`pb`]: the generated gRPC code, and [`wire`]: the model in its public messages.
//! - [`json`], [`geojson`] and [`name`]: the model as text.

pub mod cluster;
pub mod fault;
pub mod filter;
pub mod geojson;
pub mod json;
pub mod map;
pub mod model;
pub mod name;
pub mod shard;
pub mod trace;
pub mod wire;

/// Code generated from the `.proto` files.
pub mod pb {
    /// The public API.
    pub mod v1 {
        tonic::include_proto!("nearby.v1");

        /// The API's descriptors, for reflection.
        pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/public.bin"));
    }

    /// The API between routers and nodes.
    pub mod cluster {
        tonic::include_proto!("nearby.cluster.v1");
    }
}

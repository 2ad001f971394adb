//! Reaches each shard's leader over the network, for routers and nodes.

//! Scatter-gather over shards, behind gRPC, RESP and HTTP.

mod cluster;
mod replication;
mod restart;
mod suite;

//! The one place where listeners are bound.

use std::{io::ErrorKind, net::SocketAddr};

use anyhow::{Result, anyhow};
use nearby_router::Listener;

use super::process::announce;

/// Listens on the address that `--{flag}` gave.
pub fn bind(flag: &str, address: SocketAddr) -> Result<Listener> {
    Listener::bind(address).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => {
            anyhow!("{address} is in use; stop what listens there, or give --{flag} another port")
        }
        _ => anyhow!("cannot listen on {address}, which --{flag} names: {error}"),
    })
}

/// Prints `listening grpc=127.0.0.1:7420 ...`, with the ports that the system chose for port 0.
pub fn announce_listening(listeners: &[(&str, &Listener)]) {
    let named = |(name, listener): &(&str, &Listener)| format!(" {name}={}", listener.address());
    let line = format!(
        "listening{}",
        listeners.iter().map(named).collect::<String>()
    );
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "{line}");
    announce(&line);
}

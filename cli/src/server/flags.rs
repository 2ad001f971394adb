//! Flags that several servers share, and how their values are read.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    path::PathBuf,
    time::Duration,
};

use clap::value_parser;
use nearby_geo::{Grid, Partition};
use nearby_node::{
    cluster::{Settings, Shape, Wishes},
    raft::SEGMENT_BYTES,
};
use nearby_proto::map::SHARDS_MAX;

#[derive(clap::Args)]
pub struct Storage {
    /// Where the data is kept; created if it is missing
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,

    /// The cells that route objects to shards, such as geohash:4; fixed at the first start
    /// [default: h3:4]
    #[arg(long, value_parser = routing_grid)]
    grid: Option<Grid>,

    /// How many shards there are; fixed at the first start [default: 16, or 1 for serve]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=i64::from(SHARDS_MAX)))]
    shards: Option<u16>,

    /// New objects are refused from 80% of this, such as 2GiB [default: the cgroup's limit, or all
    /// memory]
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    memory_limit: Option<u64>,

    /// Lets tests roll the log and take checkpoints after little data
    #[arg(long, hide = true, default_value_t = SEGMENT_BYTES)]
    log_segment_bytes: usize,
}

#[derive(clap::Args)]
pub struct Seeds {
    /// Nodes of the cluster, as HOST:PORT with commas between; a name may stand for many
    #[arg(long, value_name = "A,B,C", required = true, value_delimiter = ',', value_parser = host_and_port)]
    seeds: Vec<String>,

    /// Use only the cluster with this id, as `nearby status` shows it, and never found one
    #[arg(long, value_name = "ID", value_parser = cluster_id)]
    pub cluster_id: Option<u64>,
}

impl Storage {
    /// The settings of a node that is alone, with this many shards unless it is told otherwise.
    pub fn settings(self, shards: u16) -> Settings {
        Settings {
            data_dir: self.data_dir,
            network: None,
            wishes: Wishes {
                grid: self.grid,
                shards: self.shards,
                replication: None,
            },
            defaults: Shape {
                grid: Grid::default(),
                shards,
                replication: 1,
            },
            dead_after: Duration::MAX,
            split_min_objects: None,
            memory_limit_bytes: self.memory_limit,
            log_segment_bytes: self.log_segment_bytes,
        }
    }
}

impl Seeds {
    /// Sorted, so that founders agree however each lists them.
    pub fn addresses(&self) -> Vec<String> {
        let mut addresses = self.seeds.clone();
        addresses.sort();
        addresses.dedup();
        addresses
    }
}

/// An address to listen on.
pub fn socket_address(text: &str) -> Result<SocketAddr, String> {
    let resolved = host_and_port(text)?.to_socket_addrs();
    let addresses = resolved.map_err(|error| error.to_string())?;
    let preferred = addresses.min_by_key(SocketAddr::is_ipv6);
    preferred.ok_or_else(|| "the name has no address".to_owned())
}

pub fn host_and_port(text: &str) -> Result<String, String> {
    let text = text.trim();
    let is_host = |host: &str| {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        !host.is_empty() && host.chars().all(is_plain)
    };
    let is_named = |(host, port): (&str, &str)| is_host(host) && port.parse::<u16>().is_ok();
    if text.parse::<SocketAddr>().is_ok() || text.split_once(':').is_some_and(is_named) {
        return Ok(text.to_owned());
    }
    Err("write HOST:PORT, such as 127.0.0.1:7420, node-1:7430 or [::1]:7420".to_owned())
}

fn routing_grid(text: &str) -> Result<Grid, String> {
    let grid = text.parse::<Grid>().map_err(|error| error.to_string())?;
    Partition::new(grid).map_err(|error| error.to_string())?;
    Ok(grid)
}

fn cluster_id(text: &str) -> Result<u64, String> {
    let id = u64::from_str_radix(text.trim(), 16)
        .ok()
        .filter(|&id| id != 0);
    id.ok_or_else(|| "write the 16 hexadecimal digits that `nearby status` shows".to_owned())
}

fn bytes(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = match text[number.len()..].trim_end_matches('b') {
        "" => 1.0,
        "k" => 1e3,
        "m" => 1e6,
        "g" => 1e9,
        "t" => 1e12,
        "ki" => 1024.0,
        "mi" => 1024_f64.powi(2),
        "gi" => 1024_f64.powi(3),
        "ti" => 1024_f64.powi(4),
        _ => f64::NAN,
    };
    match number.trim().parse::<f64>().map(|number| number * unit) {
        Ok(bytes) if bytes >= 1.0 => Ok(bytes as u64),
        _ => Err("write a size such as 512MiB or 2GB".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_sizes_as_people_and_kubernetes_write_them() {
        for (text, size) in [
            ("4096", 4096),
            ("1.5 GB", 1_500_000_000),
            ("512Mi", 512 << 20),
        ] {
            assert_eq!(bytes(text), Ok(size));
        }
        assert!(
            ["", "GiB", "-1", "0", "2 pints"]
                .iter()
                .all(|text| bytes(text).is_err())
        );
    }

    #[test]
    fn an_address_has_a_host_and_a_port() {
        assert!(
            ["a-1.b:7", " [::1]:7", "10.0.0.1:0"]
                .iter()
                .all(|a| host_and_port(a).is_ok())
        );
        assert!(
            ["a", ":7", "http://a:7", "a:70000", ""]
                .iter()
                .all(|a| host_and_port(a).is_err())
        );
    }
}

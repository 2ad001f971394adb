//! Reads a GEO key out of Redis or Valkey, a page at a time, while it serves.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use nearby_geo::Point;
use percent_encoding::percent_decode_str;
use redis::{Connection, RedisResult, cmd};

use super::{Record, Sink, report::Problem};

const PAGE: usize = 2000;
const TIMEOUT: Duration = Duration::from_secs(10);
/// `GEOADD` gives whole scores of 52 bits.
const SCORE_END: f64 = (1_u64 << 52) as f64;
const PASSWORD_VARIABLE: &str = "NEARBY_REDIS_PASSWORD";

/// `redis://[USER[:PASSWORD]@]HOST[:PORT]/KEY[?db=N]`.
pub struct Source {
    /// `HOST:PORT/KEY`, which is safe to print.
    pub name: String,
    server_url: String,
    key: Vec<u8>,
}

impl Source {
    /// `None` if the text is not meant as a Redis URL.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        if text.starts_with("rediss://") {
            bail!("Redis over TLS is not supported; give redis:// through a local tunnel");
        }
        let Some(rest) = text.strip_prefix("redis://") else {
            return Ok(None);
        };
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        // What follows a slash in a password would be taken for the key, and printed.
        ensure!(
            !path.contains('@'),
            "in a redis:// URL, write a / in the password as %2F, and an @ in the key as %40"
        );
        let (key, db) = path.rsplit_once("?db=").unwrap_or((path, "0"));
        ensure!(
            !key.is_empty(),
            "name the key too, as in redis://localhost:6379/drivers"
        );
        let host = authority.rsplit('@').next().unwrap_or_default();
        Ok(Some(Self {
            name: format!("{host}/{key}"),
            server_url: format!("redis://{authority}/{db}"),
            key: percent_decode_str(key).collect(),
        }))
    }

    pub fn read(&self, sink: &mut Sink) -> Result<()> {
        let (mut redis, kind) = self.connect().map_err(|error| match error.is_io_error() {
            true => anyhow!("{error}"),
            false => anyhow!("{error} (a password can be given in {PASSWORD_VARIABLE})"),
        })?;
        ensure!(
            kind != "none",
            "there is no such key (add ?db=N for another database)"
        );
        ensure!(kind == "zset", "the key holds a {kind}, not a GEO set");
        sink.report.number_by("member");
        sink.announce("a Redis GEO key", Vec::new(), &[], &[]);

        let (mut cursor, mut count) = (0_u64, 0);
        loop {
            let page: Vec<(Vec<u8>, f64)>;
            let mut scan = cmd("ZSCAN");
            (cursor, page) = scan
                .arg((&self.key, cursor, "COUNT", PAGE))
                .query(&mut redis)?;
            let members: Vec<_> = page.iter().map(|(member, _)| member).collect();
            let positions: Vec<Option<(f64, f64)>> = match members.len() {
                0 => Vec::new(),
                _ => cmd("GEOPOS")
                    .arg(&self.key)
                    .arg(members)
                    .query(&mut redis)?,
            };
            for ((member, score), position) in page.into_iter().zip(positions) {
                count += 1;
                let is_geo = score.fract() == 0.0 && (0.0..SCORE_END).contains(&score);
                let point = match position {
                    _ if !is_geo => Err(format!("its score, {score}, is not a position")),
                    Some((lon, lat)) => Point::new(lat, lon).map_err(|error| error.to_string()),
                    None => continue, // Removed since the scan saw it.
                };
                let name = member.escape_ascii();
                let row = match point {
                    Ok(point) => Ok((Record::new(member[..].into(), point), None)),
                    Err(why) => Err(Problem::BadPosition.because(format!("{name}: {why}"))),
                };
                sink.row(count, row)?;
            }
            if cursor == 0 {
                return Ok(());
            }
        }
    }

    /// Also gives the key's type.
    fn connect(&self) -> RedisResult<(Connection, String)> {
        let mut info: redis::ConnectionInfo = self.server_url.parse()?;
        if let Ok(password) = std::env::var(PASSWORD_VARIABLE) {
            let settings = info.redis_settings().clone().set_password(password);
            info = info.set_redis_settings(settings);
        }
        let mut redis = redis::Client::open(info)?.get_connection_with_timeout(TIMEOUT)?;
        redis.set_read_timeout(Some(TIMEOUT))?;
        let kind = cmd("TYPE").arg(&self.key).query(&mut redis)?;
        Ok((redis, kind))
    }
}

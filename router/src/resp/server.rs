//! Commands about the server, most of which clients send unasked.

use super::{
    arguments::{Arguments, Keyword},
    command::{self, Command},
    glob::Glob,
    keys,
    reply::{Refusal, Replies},
};
use crate::Router;

/// Clients choose their features by this, so it names the Redis whose commands we follow.
pub const REDIS_VERSION: &str = "7.2.4";

/// The settings that tools ask for, with the values that describe us best.
const CONFIG: [(&str, &str); 7] = [
    ("appendonly", "yes"),
    ("appendfsync", "always"),
    ("databases", "1"),
    ("maxmemory-policy", "noeviction"),
    ("notify-keyspace-events", ""),
    ("save", ""),
    ("timeout", "0"),
];

/// The commands that concern neither a key nor the client.
pub async fn answer(
    router: &Router,
    command: Command,
    mut arguments: Arguments<'_>,
    replies: &mut Replies,
) -> Result<(), Refusal> {
    match (command, arguments.len()) {
        (Command::Ping, 0) => replies.status("PONG"),
        (Command::Ping | Command::Echo, 1) => replies.bulk(arguments.bytes()?),
        (Command::Ping, _) => return Err(Refusal::arity("ping")),
        (Command::Select, _) => match arguments.integer()? {
            0 => replies.ok(),
            _ => return Err(Refusal::err("DB index is out of range")),
        },
        (Command::Unwatch, _) => replies.ok(),
        (Command::Time, _) => {
            let now_ms = router.now_ms();
            replies.array(2);
            replies.bulk((now_ms / 1000).to_string());
            replies.bulk((now_ms % 1000 * 1000).to_string());
        }
        (Command::Commands, _) => command::describe(arguments, replies)?,
        (Command::Info, _) => replies.text(&info(router, arguments).await?),
        _ => {
            let subcommand = Keyword::new(arguments.bytes()?);
            match (command, subcommand.get()) {
                (Command::Config, b"get") => config(arguments, replies)?,
                (Command::SlowLog, b"get") => slow_log(router, arguments, replies)?,
                (Command::SlowLog, b"len") => replies.count(router.slow_log()?.entries().len()),
                (Command::SlowLog, b"reset") => {
                    router.slow_log()?.clear();
                    replies.ok();
                }
                // Test suites send these between cases. There are never any functions to flush.
                (Command::Function, b"flush") | (Command::Debug, b"log") => replies.ok(),
                _ => return Err(command.unknown_subcommand(&subcommand)),
            }
        }
    }
    Ok(())
}

fn config(mut arguments: Arguments<'_>, replies: &mut Replies) -> Result<(), Refusal> {
    let globs = (0..arguments.len().max(1)).map(|_| Glob::parse(&mut arguments));
    let globs = globs.collect::<Result<Vec<_>, _>>()?;
    let asked = |name: &str| globs.iter().any(|glob| glob.matches(name.as_bytes()));
    let settings = Vec::from_iter(CONFIG.iter().filter(|(name, _)| asked(name)));
    replies.map(settings.len());
    for (name, value) in settings {
        replies.bulk(name);
        replies.bulk(value);
    }
    Ok(())
}

/// `SLOWLOG GET [count]`. Entries are the router's requests, through any interface. In place of
/// the client's address and name they have none, and the token's name.
fn slow_log(
    router: &Router,
    mut arguments: Arguments<'_>,
    replies: &mut Replies,
) -> Result<(), Refusal> {
    let count = match arguments.peek().map_or(Ok(10), |_| arguments.integer()) {
        Ok(count @ -1..) => usize::try_from(count).unwrap_or(usize::MAX),
        _ => return Err(Refusal::err("count should be greater than or equal to -1")),
    };
    let mut entries = router.slow_log()?.entries();
    entries.truncate(count);
    replies.array(entries.len());
    for entry in entries {
        replies.array(6);
        for number in [entry.id, entry.at_ms / 1000, entry.took.as_micros() as u64] {
            replies.integer(number as i64);
        }
        replies.array(3);
        replies.bulk(entry.operation());
        replies.bulk(entry.collection().as_bytes());
        replies.bulk(entry.detail());
        replies.bulk("");
        replies.bulk(&*entry.token);
    }
    Ok(())
}

/// Clients ask for this on connecting, so the keyspace, which asks every shard, must be named.
async fn info(router: &Router, arguments: Arguments<'_>) -> Result<String, Refusal> {
    let named = |name: &str| (arguments.clone()).any(|a| a.eq_ignore_ascii_case(name.as_bytes()));
    let all = named("all") || named("everything");
    let usual = all || named("default") || arguments.len() == 0;
    let server = format!(
        "redis_version:{REDIS_VERSION}\r\nserver_name:nearby\r\nnearby_version:{}\r\n\
         redis_mode:standalone",
        env!("CARGO_PKG_VERSION")
    );
    let mut sections = Vec::new();
    for (name, fields) in [
        ("Server", server.as_str()),
        ("Persistence", "loading:0\r\naof_enabled:1"),
        ("Replication", "role:master\r\nconnected_slaves:0"),
        ("Cluster", "cluster_enabled:0"),
    ] {
        if usual || named(name) {
            sections.push(format!("# {name}\r\n{fields}\r\n"));
        }
    }
    if all || named("keyspace") {
        let keys = keys::names(router).await?.len();
        sections.push(format!("# Keyspace\r\ndb0:keys={keys}\r\n"));
    }
    Ok(sections.join("\r\n"))
}

//! Commands about whole keys. A key exists while its collection has an object.

use futures::{StreamExt, TryStreamExt, stream};
use nearby_proto::model::{Error, ErrorKind, Id};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    arguments::Arguments,
    command::Command,
    deadline,
    glob::Glob,
    ranges::ScanOptions,
    reply::{Refusal, Replies, quoted},
};
use crate::Router;

const KEYS_AT_ONCE: usize = 64;
const NAMES_PER_CALL: usize = 10_000;
/// Each page of a `SCAN` lists all names, so there are few pages, whatever `COUNT` says.
const SCAN_PAGES_MAX: usize = 8;
const SCAN_PAGE_MIN: usize = 1000;

/// `ZCARD`, `TYPE`, `TTL`, `PTTL`, `PERSIST` and `MEMORY USAGE`.
pub async fn inspect(
    router: &Router,
    command: Command,
    mut arguments: Arguments<'_>,
    replies: &mut Replies,
) -> Result<(), Refusal> {
    if command == Command::Memory
        && let Some(subcommand) = arguments.keyword()
        && subcommand.get() != b"usage"
    {
        return Err(command.unknown_subcommand(&subcommand));
    }
    let key = arguments.id()?;
    let info = router.collection(key.clone(), deadline()).await?;
    let left_ms = |at_ms: u64| at_ms.saturating_sub(router.now_ms()) as i64;
    match (command, info.objects > 0, info.expires_at_ms) {
        (Command::ZCard, ..) => replies.integer(info.objects as i64),
        (Command::Type, exists, _) => replies.status(if exists { "zset" } else { "none" }),
        (Command::Memory, true, _) => replies.integer(info.memory_bytes as i64),
        (Command::Memory, false, _) => replies.null(),
        (Command::Persist, true, Some(_)) => {
            router.expire_collection(key, None, deadline()).await?;
            replies.count(1);
        }
        (Command::Persist, ..) => replies.count(0),
        (_, false, _) => replies.integer(-2),
        (_, true, None) => replies.integer(-1),
        (Command::Ttl, true, Some(at_ms)) => replies.integer((left_ms(at_ms) + 500) / 1000),
        (_, true, Some(at_ms)) => replies.integer(left_ms(at_ms)),
    }
    Ok(())
}

/// `EXPIRE key time [NX|XX|GT|LT]` and its three siblings.
pub async fn expire(
    router: &Router,
    command: Command,
    mut arguments: Arguments<'_>,
    replies: &mut Replies,
) -> Result<(), Refusal> {
    let key = arguments.id()?;
    let time = arguments.integer();
    let mut given = [false; 4];
    for option in arguments {
        let at = (["nx", "xx", "gt", "lt"].iter())
            .position(|name| option.eq_ignore_ascii_case(name.as_bytes()))
            .ok_or_else(|| Refusal::err(format_args!("Unsupported option {}", quoted(option))))?;
        given[at] = true;
    }
    let [nx, xx, gt, lt] = given;
    if (nx && (xx || gt || lt)) || (gt && lt) {
        let options = if nx {
            "NX and XX, GT or LT"
        } else {
            "GT and LT"
        };
        return Err(Refusal::err(format_args!(
            "{options} options at the same time are not compatible"
        )));
    }
    let now_ms = router.now_ms() as i64;
    let (unit_ms, base_ms) = match command {
        Command::Expire => (1000, now_ms),
        Command::PExpire => (1, now_ms),
        Command::ExpireAt => (1000, 0),
        _ => (1, 0),
    };
    let at_ms = (time?.checked_mul(unit_ms))
        .and_then(|time_ms| time_ms.checked_add(base_ms))
        .ok_or_else(|| {
            Refusal::err(format_args!(
                "invalid expire time in '{}' command",
                command.name()
            ))
        })?;

    let mut applies = true;
    if given.contains(&true) {
        let info = router.collection(key.clone(), deadline()).await?;
        applies = match info.expires_at_ms.map(|old_ms| old_ms as i64) {
            None => !xx && !gt,
            Some(old_ms) => !(nx || (gt && at_ms <= old_ms) || (lt && at_ms >= old_ms)),
        };
    }
    if applies && at_ms <= now_ms {
        applies = router.drop_collection(key, None, deadline()).await?;
    } else if applies {
        match router
            .expire_collection(key, Some(at_ms as u64), deadline())
            .await
        {
            Err(error) if error.kind() == ErrorKind::NotFound => applies = false,
            result => result?,
        }
    }
    replies.count(applies.into());
    Ok(())
}

pub async fn exists(
    router: &Router,
    arguments: Arguments<'_>,
    replies: &mut Replies,
) -> Result<(), Refusal> {
    let count = stream::iter(arguments.ids()?)
        .map(|key| router.collection(key, deadline()))
        .buffer_unordered(KEYS_AT_ONCE)
        .try_fold(0, |count, info| async move {
            Ok(count + usize::from(info.objects > 0))
        });
    replies.count(count.await?);
    Ok(())
}

pub async fn delete(
    router: &Router,
    arguments: Arguments<'_>,
    replies: &mut Replies,
) -> Result<(), Refusal> {
    let mut keys = arguments.ids()?;
    keys.sort_unstable();
    keys.dedup();
    replies.count(drop_all(router, keys).await?);
    Ok(())
}

/// `FLUSHALL` and `FLUSHDB`, which finish before they answer even with `ASYNC`.
pub async fn flush(
    router: &Router,
    mut arguments: Arguments<'_>,
    replies: &mut Replies,
) -> Result<(), Refusal> {
    let mode = arguments.keyword();
    if mode.is_some_and(|mode| !matches!(mode.get(), b"sync" | b"async")) {
        return Err(Refusal::SYNTAX);
    }
    arguments.end()?;
    drop_all(router, names(router).await?).await?;
    replies.ok();
    Ok(())
}

/// `DBSIZE`, `KEYS` and `SCAN`.
///
/// Clients take a cursor for a 64-bit number, which cannot hold a name. So `SCAN` walks the names
/// in order of their hashes, and a cursor works through any router.
pub async fn list(
    router: &Router,
    command: Command,
    mut arguments: Arguments<'_>,
    replies: &mut Replies,
) -> Result<(), Refusal> {
    if command == Command::DbSize {
        replies.count(names(router).await?.len());
        return Ok(());
    }
    let (glob, mut names) = if command == Command::Keys {
        (Glob::parse(&mut arguments)?, names(router).await?)
    } else {
        let options = ScanOptions::parse(command, arguments)?;
        let mut names = if options.other_type {
            Vec::new()
        } else {
            names(router).await?
        };
        let page = options
            .count
            .max(SCAN_PAGE_MIN)
            .max(names.len() / SCAN_PAGES_MAX);
        let place = |name: &Id| (xxh3_64(name) >> 16) + 1;
        names.retain(|name| place(name) >= options.cursor);
        names.sort_by_cached_key(place);
        let next = names.get(page).map(place);
        names.retain(|name| next.is_none_or(|next| place(name) < next));
        replies.array(2);
        replies.bulk(next.unwrap_or(0).to_string());
        (options.glob, names)
    };
    names.retain(|name| glob.matches(name));
    replies.array(names.len());
    names.iter().for_each(|name| replies.bulk(name.as_bytes()));
    Ok(())
}

pub async fn names(router: &Router) -> Result<Vec<Id>, Error> {
    let mut names = Vec::new();
    loop {
        let page = router
            .collections(names.last().cloned(), NAMES_PER_CALL, deadline())
            .await?;
        let is_last = page.len() < NAMES_PER_CALL;
        names.extend(page);
        if is_last {
            return Ok(names);
        }
    }
}

/// Gives how many of the keys existed.
async fn drop_all(router: &Router, keys: Vec<Id>) -> Result<usize, Refusal> {
    let alone = keys.len() == 1;
    stream::iter(keys)
        .map(|key| router.drop_collection(key, None, deadline()))
        .buffer_unordered(KEYS_AT_ONCE)
        .try_fold(0, |count, existed| async move {
            Ok(count + usize::from(existed))
        })
        .await
        .map_err(|error| match error.kind() {
            kind if alone || kind == ErrorKind::Forbidden => error.into(),
            _ => Refusal::partly(&error),
        })
}

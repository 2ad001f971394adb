//! The table of commands.

use super::{
    arguments::{Arguments, Keyword},
    reply::{Refusal, Replies, quoted},
};

/// What `COMMAND` says of a command.
#[derive(Clone, Copy)]
struct Spec {
    name: &'static str,
    /// The number of arguments, the name included. Negative means "at least".
    arity: i64,
    flag: &'static str,
    /// The positions of the first and last key. 0 means none, and -1 the last argument.
    keys: (i64, i64),
}

macro_rules! commands {
    ($($flag:literal: $($variant:ident $name:literal $arity:literal $keys:expr),*;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Command { $($($variant,)*)* }

        const SPECS: &[Spec] = &[$($(Spec {
            name: match str::from_utf8($name) {
                Ok(name) => name,
                Err(_) => unreachable!(),
            },
            arity: $arity,
            flag: $flag,
            keys: $keys,
        },)*)*];

        impl Command {
            #[inline]
            fn named(name: &[u8]) -> Option<Self> {
                match Keyword::new(name).get() {
                    $($($name => Some(Self::$variant),)*)*
                    _ => None,
                }
            }
        }
    };
}

commands! {
    "write":
        GeoAdd b"geoadd" -5 (1, 1),
        GeoSearchStore b"geosearchstore" -8 (1, 2),
        GeoRadius b"georadius" -6 (1, 1),
        GeoRadiusByMember b"georadiusbymember" -5 (1, 1),
        ZRem b"zrem" -3 (1, 1),
        Del b"del" -2 (1, -1),
        Unlink b"unlink" -2 (1, -1),
        Expire b"expire" -3 (1, 1),
        PExpire b"pexpire" -3 (1, 1),
        ExpireAt b"expireat" -3 (1, 1),
        PExpireAt b"pexpireat" -3 (1, 1),
        Persist b"persist" 2 (1, 1),
        FlushAll b"flushall" -1 (0, 0),
        FlushDb b"flushdb" -1 (0, 0);
    "readonly":
        GeoSearch b"geosearch" -7 (1, 1),
        GeoRadiusRo b"georadius_ro" -6 (1, 1),
        GeoRadiusByMemberRo b"georadiusbymember_ro" -5 (1, 1),
        GeoPos b"geopos" -2 (1, 1),
        GeoHash b"geohash" -2 (1, 1),
        GeoDist b"geodist" -4 (1, 1),
        ZScore b"zscore" 3 (1, 1),
        ZMScore b"zmscore" -3 (1, 1),
        ZCard b"zcard" 2 (1, 1),
        ZRange b"zrange" -4 (1, 1),
        ZRevRange b"zrevrange" -4 (1, 1),
        ZRangeByScore b"zrangebyscore" -4 (1, 1),
        ZScan b"zscan" -3 (1, 1),
        Exists b"exists" -2 (1, -1),
        Type b"type" 2 (1, 1),
        Ttl b"ttl" 2 (1, 1),
        PTtl b"pttl" 2 (1, 1),
        Scan b"scan" -2 (0, 0),
        Keys b"keys" 2 (0, 0),
        DbSize b"dbsize" 1 (0, 0),
        Memory b"memory" -2 (0, 0);
    "no_auth":
        Hello b"hello" -1 (0, 0),
        Auth b"auth" -2 (0, 0),
        Reset b"reset" 1 (0, 0),
        Quit b"quit" -1 (0, 0);
    "stale":
        Ping b"ping" -1 (0, 0),
        Echo b"echo" 2 (0, 0),
        Select b"select" 2 (0, 0),
        Client b"client" -2 (0, 0),
        Commands b"command" -1 (0, 0),
        Info b"info" -1 (0, 0),
        Config b"config" -2 (0, 0),
        SlowLog b"slowlog" -2 (0, 0),
        Time b"time" 1 (0, 0),
        Function b"function" -2 (0, 0),
        Debug b"debug" -2 (0, 0),
        Multi b"multi" 1 (0, 0),
        Exec b"exec" 1 (0, 0),
        Discard b"discard" 1 (0, 0),
        Unwatch b"unwatch" 1 (0, 0);
}

impl Command {
    /// Takes the name off the arguments, and checks how many there are.
    #[inline]
    pub fn parse(arguments: &mut Arguments<'_>) -> Result<Self, Refusal> {
        let given = arguments.len() as i64;
        let name = arguments.bytes()?;
        let command = Self::named(name).ok_or_else(|| unknown(name))?;
        let arity = command.spec().arity;
        if given == arity || (arity < 0 && given >= -arity) {
            Ok(command)
        } else {
            Err(Refusal::arity(command.name()))
        }
    }

    pub fn name(self) -> &'static str {
        self.spec().name
    }

    pub fn needs_login(self) -> bool {
        self.spec().flag != "no_auth"
    }

    pub fn unknown_subcommand(self, name: &Keyword) -> Refusal {
        Refusal::err(format_args!(
            "unknown subcommand '{}' of '{}'. {PURPOSE}",
            quoted(name.get()),
            self.name()
        ))
    }

    pub fn not_in_transaction(self) -> Refusal {
        Refusal::err(format_args!(
            "Command '{}' not allowed inside a transaction",
            self.name()
        ))
    }

    fn spec(self) -> &'static Spec {
        &SPECS[self as usize]
    }
}

const PURPOSE: &str = "This is nearby, which serves Redis's GEO commands and those around them; \
                       COMMAND LIST names them. Keep other data in Redis";

#[cold]
fn unknown(name: &[u8]) -> Refusal {
    if name.eq_ignore_ascii_case(b"watch") {
        return Refusal::err("WATCH is not supported: MULTI runs commands in order, not isolated");
    }
    Refusal::err(format_args!(
        "unknown command '{}'. {PURPOSE}",
        quoted(name)
    ))
}

/// `COMMAND` and its subcommands.
pub fn describe(mut arguments: Arguments<'_>, replies: &mut Replies) -> Result<(), Refusal> {
    let subcommand = arguments.keyword().unwrap_or(Keyword::new(b"info"));
    match subcommand.get() {
        b"count" => replies.count(SPECS.len()),
        b"list" => {
            arguments.end()?;
            replies.array(SPECS.len());
            SPECS.iter().for_each(|spec| replies.bulk(spec.name));
        }
        b"info" if arguments.len() == 0 => {
            replies.array(SPECS.len());
            SPECS.iter().for_each(|spec| spec.describe(replies));
        }
        b"info" => {
            replies.array(arguments.len());
            for name in arguments {
                match Command::named(name) {
                    Some(command) => command.spec().describe(replies),
                    None => replies.null(),
                }
            }
        }
        // Refusing DOCS makes redis-cli use the hints that it was built with.
        _ => return Err(Command::Commands.unknown_subcommand(&subcommand)),
    }
    Ok(())
}

impl Spec {
    fn describe(&self, replies: &mut Replies) {
        replies.array(10);
        replies.bulk(self.name);
        replies.integer(self.arity);
        replies.array(1);
        replies.status(self.flag);
        for position in [self.keys.0, self.keys.1, self.keys.0] {
            replies.integer(position);
        }
        // Access categories, tips, key specifications and subcommands.
        (0..4).for_each(|_| replies.array(0));
    }
}

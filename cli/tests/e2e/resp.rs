//! The RESP front end, through redis-rs and raw sockets. `cli/tests/redis` compares it with Valkey.

use std::{
    io::{ErrorKind, Read, Write},
    net::{Shutdown, TcpStream},
    time::Duration,
};

use nearby_client::Point;
use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use redis::{Commands, Connection, ConnectionLike, Value, geo::Coord};

use crate::harness::{Cluster, Server, eventually};

fn connect(server: &Server) -> Connection {
    let client = redis::Client::open(format!("redis://{}", server.resp)).unwrap();
    client.get_connection().unwrap()
}

/// Sends the bytes, and gives all that comes back before the server hangs up.
fn exchange(server: &Server, bytes: &[u8]) -> String {
    let mut socket = TcpStream::connect(&server.resp).unwrap();
    socket.write_all(bytes).unwrap();
    _ = socket.shutdown(Shutdown::Write);
    let mut replies = Vec::new();
    _ = socket.read_to_end(&mut replies);
    String::from_utf8_lossy(&replies).into_owned()
}

/// Runs lines of `command => reply` as one pipeline. Replies are shown without their lengths.
#[track_caller]
fn check(server: &Server, script: &str) {
    let lines = script
        .trim()
        .lines()
        .map(|line| line.split_once("=>").unwrap());
    let (commands, expected): (Vec<_>, Vec<_>) = lines.unzip();
    let replies = exchange(
        server,
        (commands.join("\r\nECHO |\r\n") + "\r\n").as_bytes(),
    );
    let shown = replies
        .lines()
        .filter(|line| !line.starts_with(['$', '*']) || line.ends_with("-1"));
    let shown = Vec::from_iter(shown).join(" ");
    let replies = Vec::from_iter(shown.split('|').map(str::trim));
    assert_eq!(replies.len(), commands.len(), "{replies:?}");
    for ((command, expected), reply) in commands.iter().zip(expected).zip(replies) {
        match expected.trim().strip_suffix("...") {
            Some(start) => assert!(reply.starts_with(start), "{command} gave {reply}"),
            None => assert_eq!(reply, expected.trim(), "{command}"),
        }
    }
}

#[test]
fn answers_are_valkeys_where_geo_is_hard() {
    check(
        &Server::serve(&[]),
        "GEOADD k 116.48105 39.996794 a 116.514203 39.905409 b 116.397128 39.916527 c => :3
         ZSCORE k a => 4069887154388167
         GEOHASH k a b z => wx4gd94yjn0 wx4g52e1ce0 $-1
         GEODIST k a b KM => 10.5501
         GEOPOS k c z => 116.39712899923324585 39.91652647362980844 *-1
         GEOSEARCH k FROMMEMBER a BYRADIUS 50 km COUNT 1 DESC => c
         GEOSEARCH k FROMMEMBER a BYRADIUS 50 km COUNT 0 => -ERR COUNT must be > 0
         GEOADD edge 116.488027 39.9968 a 116.488047 39.9968 b => :2
         GEORADIUSBYMEMBER edge a 2 m WITHDIST => a 0.0000 b 1.3713
         GEOADD far -78.45 38.13 a => :1
         GEORADIUS far 72.8 19.13 50000 km WITHDIST => a 12979.3624
         GEOADD north -4.95211958885 85 a 11.25 85.0511 b => :2
         GEORADIUSBYMEMBER north a 156544 m WITHDIST => a 0.0000 b 155848.3353
         GEOADD box 17.24151 38.788135 a 17.25 35.202 b => :2
         GEOSEARCH box FROMLONLAT 15 37 BYBOX 400 400 km => a
         GEOADD box 1 1 ok 139.2669926 -89.98289386 pole => -ERR invalid longitude,latitude pair 139.266993,-89.982894
         ZCARD box => :2
         GEOADD sf -122.4194 37.7749 A -122.4133 37.7765 B => :2
         GEORADIUS sf -122.4074 37.7879 5 km COUNT 10 => B A
         GEORADIUS sf -122.4074 37.7879 5 km COUNT 1 => B
         GEOADD seam 180 0 a 180 40.699935 b => :2
         GEOPOS seam b => 180 40.69993274234669656
         GEOSEARCH seam FROMLONLAT -179.999 0 BYRADIUS 1 km => a
         SET k v => -ERR unknown command 'SET'. This is nearby...",
    );
}

#[test]
fn a_transaction_runs_in_order_or_not_at_all() {
    let server = Server::serve(&[]);
    check(
        &server,
        "WATCH k => -ERR WATCH is not supported...
         HELLO 3 => %7 server nearby...
         GEOPOS k a => _",
    );
    let script = b"MULTI\nGEOADD k 1 1 a\nZCARD k\nZREM k a\nEXEC\n\
                   MULTI\nGEOADD k 1 1 b\nNOPE\nEXEC\nMULTI\nGEOADD k 1 1 c\nDISCARD\nEXISTS k\n";
    let replies = exchange(&server, script);
    let codes = Vec::from_iter(replies.lines().filter_map(|line| line.split(' ').next()));
    assert_eq!(
        codes.join(" "),
        "+OK +QUEUED +QUEUED +QUEUED *3 :1 :1 :1 +OK +QUEUED -ERR -EXECABORT +OK +QUEUED +OK :0"
    );
}

#[test]
fn a_read_sees_the_earlier_writes_of_its_pipeline_and_no_later_one() {
    let cluster = Cluster::start(3, &[]);
    let mut connection = connect(&cluster.router);
    let member = b"\xff\r\n\0";
    let mut pipeline = redis::pipe();
    for step in 0..12 {
        // Each put is to another shard.
        for lon in [170 - step, 14 * step] {
            pipeline
                .geo_add("k", (Coord::lon_lat(lon, 10), member))
                .ignore();
        }
        let search = "k FROMLONLAT 0 0 BYRADIUS 20100 km WITHCOORD".split(' ');
        pipeline.cmd("GEOSEARCH").arg(Vec::from_iter(search));
        if step % 8 == 0 {
            pipeline.del("k").ignore();
        }
    }
    let searches: Vec<Vec<Value>> = pipeline.query(&mut connection).unwrap();
    for (step, hits) in searches.into_iter().enumerate() {
        assert_eq!(hits.len(), 1);
        let (id, at): (Vec<u8>, Coord<f64>) = redis::from_redis_value_ref(&hits[0]).unwrap();
        assert_eq!(
            (&id[..], at.longitude.round()),
            (&member[..], 14.0 * step as f64)
        );
    }
}

#[tokio::test]
async fn members_are_objects_with_attributes_and_expiry() {
    let server = Server::serve(&[]);
    let cabs = server.client().await.collection("cabs");
    let here = Point::new(48.85, 2.35).unwrap();
    cabs.put("ada", here).attribute("seats", 4).await.unwrap();
    check(
        &server,
        r#"GEOADD cabs EX 1000 ATTRIBUTES '{"seats":7}' 2.36 48.85 bo => :1
           GEOADD cabs PX 1 2.35 48.85 gone => :1
           GEOADD cabs 2.37 48.85 bo => :0
           GEOSEARCH cabs FROMMEMBER ada BYRADIUS 5 km COUNT 1 WHERE "seats > 4" WITHATTRIBUTES => bo {"seats":7}
           GEOSEARCH cabs FROMMEMBER ada BYRADIUS 5 km WHERE "seats < 5" MAXAGE 600 => ada
           GEOSEARCH cabs FROMMEMBER ada BYRADIUS 5 km WHERE "seats >" => -ERR ...
           GEOADD cabs EX 0 1 1 a => -ERR invalid expire time...
           GEOADD cabs ATTRIBUTES [] 1 1 a => -ERR ATTRIBUTES takes a JSON object..."#,
    );
    assert!(
        cabs.get("bo")
            .await
            .unwrap()
            .unwrap()
            .expires_at_ms
            .is_some()
    );
    let mut connection = connect(&server);
    eventually("the member to expire", async || {
        (connection.zcard("cabs") == Ok(2)).then_some(())
    })
    .await;
    check(&server, "GEOADD cabs PERSIST 2.37 48.85 bo => :0");
    assert!(
        cabs.get("bo")
            .await
            .unwrap()
            .unwrap()
            .expires_at_ms
            .is_none()
    );
    let recent = b"GEOSEARCH cabs FROMLONLAT 2.35 48.85 BYRADIUS 5 km MAXAGE 0.001\n";
    eventually("all to age", async || {
        (exchange(&server, recent) == "*0\r\n").then_some(())
    })
    .await;
}

#[test]
fn a_web_page_cannot_run_commands() {
    let server = Server::serve(&[]);
    check(&server, "GEOADD k 1 1 a => :1");
    let post = b"POST / HTTP/1.1\r\nHost: localhost\r\nOrigin: http://a.test\r\n\r\nFLUSHALL\r\n";
    assert!(exchange(&server, post).starts_with("-ERR this port speaks RESP"));
    check(&server, "ZCARD k => :1");
}

#[test]
fn a_client_that_never_reads_holds_up_no_one() {
    let server = Server::serve(&[]);
    let mut deaf = TcpStream::connect(&server.resp).unwrap();
    deaf.set_write_timeout(Some(Duration::from_secs(30)))
        .unwrap();
    let echo = redis::cmd("ECHO")
        .arg(vec![0u8; 1 << 20])
        .get_packed_command();
    let dropped = (0..400).find_map(|_| {
        check(&server, "PING => +PONG");
        deaf.write_all(&echo).err()
    });
    let kind = dropped.expect("its backlog is bounded").kind();
    assert!(
        matches!(kind, ErrorKind::BrokenPipe | ErrorKind::ConnectionReset),
        "{kind}"
    );
}

#[test]
fn any_command_with_any_arguments_gets_one_reply() {
    const ROUNDS: usize = 2000;
    let words = "k k k a b 0 1 -1 3 85 180 1e308 -inf nan 9223372036854775807 -9223372036854775808 \
                 km m (1 [a - + * [ \\ {} count any desc frommember fromlonlat byradius bybox \
                 bypolygon store storedist withdist withscores byscore bylex rev limit match type \
                 nx ch ex px where maxage attributes usage get setname info";
    let words = Vec::from_iter(words.split(' ').chain([""]));
    let server = Server::serve(&["--shards", "1"]);
    let mut connection = connect(&server);
    let mut names: Vec<String> = redis::cmd("COMMAND")
        .arg("LIST")
        .query(&mut connection)
        .unwrap();
    names.retain(|name| !["quit", "hello", "multi"].contains(&&**name));
    let mut rng = SmallRng::seed_from_u64(1);
    let mut pipeline = redis::pipe();
    for round in 0..ROUNDS {
        if round % 100 == 0 {
            pipeline.geo_add("k", (Coord::lon_lat(1, 1), "a"));
        } else {
            pipeline.cmd(names.choose(&mut rng).unwrap());
            for _ in 0..rng.random_range(0..8) {
                pipeline.arg(words.choose(&mut rng));
            }
        }
        pipeline.cmd("ECHO").arg(round);
    }
    let packed = pipeline.get_packed_pipeline();
    let replies = connection
        .req_packed_commands(&packed, 0, 2 * ROUNDS)
        .unwrap();
    for (round, pair) in replies.chunks(2).enumerate() {
        assert_eq!(pair[1], Value::BulkString(round.to_string().into()));
    }
}

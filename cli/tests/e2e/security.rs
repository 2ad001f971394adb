//! Who gets in: tokens and TLS on each listener, members, other hosts, and web pages.

use std::fs;

use nearby_client::{Client, Config, ErrorKind, Point, Tls};
use tempfile::TempDir;

use crate::{
    harness::{Server, eventually, nearby},
    web::Peer,
};

const WRITER: &str = "the-secret-of-the-writer";
const READER: &str = "the-secret-of-the-reader";
const FOR_VANS: &str = "the-secret-for-vans-only";
const WRONG: &str = "the-secret-of-nobody-at-all";
/// Each token, and why it may not write to `cabs`.
const WRITES: [(Option<&str>, Option<ErrorKind>); 5] = [
    (None, Some(ErrorKind::Unauthenticated)),
    (Some(WRONG), Some(ErrorKind::Unauthenticated)),
    (Some(READER), Some(ErrorKind::Forbidden)),
    (Some(FOR_VANS), Some(ErrorKind::Forbidden)),
    (Some(WRITER), None),
];
const PUT: &str = "PUT /v1/collections/cabs/objects/ada";
const POSITION: &str = r#"{"lat": 48.8584, "lon": 2.2945}"#;

/// `serve` with tokens and TLS, logging all that it can.
struct Secured {
    server: Server,
    certificate: String,
    _files: TempDir,
}

/// Writes a file, and gives the flag that names it.
fn file_flag(files: &TempDir, flag: &str, text: &str) -> String {
    let path = files.path().join(rand::random::<u64>().to_string());
    fs::write(&path, text).unwrap();
    format!("--{flag}={}", path.display())
}

impl Secured {
    fn start() -> Self {
        let files = tempfile::tempdir().unwrap();
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let tokens = format!(
            "writer write {WRITER}\nreader read {READER}\nvans write {FOR_VANS} collections=vans"
        );
        let server = Server::serve(&[
            &file_flag(&files, "tokens-file", &tokens),
            &file_flag(&files, "tls-cert", &made.cert.pem()),
            &file_flag(&files, "tls-key", &made.signing_key.serialize_pem()),
            "--log-level=debug",
            "--slow-request=0s",
        ]);
        Self {
            server,
            certificate: made.cert.pem(),
            _files: files,
        }
    }

    fn peer<'a>(&'a self, address: &'a str) -> Peer<'a> {
        let trusted = Some(self.certificate.as_str());
        Peer { address, trusted }
    }

    fn client(&self, token: Option<&str>) -> Client {
        let tls = Tls {
            ca_pem: Some(self.certificate.clone().into()),
            server_name: None,
        };
        let config = Config {
            token: token.map(Into::into),
            tls: Some(tls),
            ..Config::new(&self.server.grpc)
        };
        Client::new(config).unwrap()
    }

    fn assert_discreet(&self) {
        let metrics = self.peer(&self.server.http).http("GET /metrics", &[], "");
        let told = self.server.log() + &metrics.body;
        assert!(told.contains("slow request") && told.contains("nearby_errors_total"));
        assert!(!told.contains("the-secret") && !told.contains("48.858"));
    }
}

#[tokio::test]
async fn grpc_refuses_missing_wrong_and_weak_tokens() {
    let secured = Secured::start();
    let paris = Point::new(48.8584, 2.2945).unwrap();
    for (token, refusal) in WRITES {
        let written = secured
            .client(token)
            .collection("cabs")
            .put("ada", paris)
            .await;
        assert_eq!(written.err().map(|error| error.kind()), refusal);
    }
    let (reader, vans) = (secured.client(Some(READER)), secured.client(Some(FOR_VANS)));
    assert_eq!(reader.collections().await.unwrap(), ["cabs".into()]);
    assert_eq!(vans.collections().await.unwrap(), []);
    let found = vans.collection("cabs").near(paris).limit(1).await;
    assert_eq!(found.unwrap_err().kind(), ErrorKind::Forbidden);
    let audit = secured.client(Some(WRITER)).audit().await;
    assert_eq!(audit.unwrap_err().kind(), ErrorKind::Forbidden);
    assert!(Client::connect(&secured.server.grpc).await.is_err());
    secured.assert_discreet();
}

#[test]
fn http_refuses_missing_wrong_and_weak_tokens() {
    let secured = Secured::start();
    let peer = secured.peer(&secured.server.http);
    for (token, refusal) in WRITES {
        let header = token.map(|token| format!("Authorization: Bearer {token}"));
        let response = peer.http(PUT, header.as_deref().as_slice(), POSITION);
        let status = match refusal {
            Some(ErrorKind::Unauthenticated) => 401,
            Some(_) => 403,
            None => 200,
        };
        assert_eq!(response.status, status, "{response:?}");
    }
    let document = peer.http("GET /openapi.json", &[], "").json();
    for (path, operations) in document["paths"].as_object().unwrap() {
        let methods = operations.as_object().unwrap().keys();
        for method in methods.filter(|key| *key != "parameters") {
            let line = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            assert_eq!(peer.http(&line, &[], "{}").status, 401, "{line}");
        }
    }
    let in_the_clear = Peer::plain(peer.address).exchange("GET /healthz HTTP/1.0\r\n\r\n");
    assert!(!in_the_clear.contains("HTTP"));
    secured.assert_discreet();
}

#[test]
fn resp_refuses_missing_wrong_and_weak_tokens() {
    let secured = Secured::start();
    let peer = secured.peer(&secured.server.resp);
    let expected = [
        "-NOAUTH",
        "-WRONGPASS -NOAUTH",
        "+OK -NOPERM",
        "+OK -NOPERM",
        "+OK :1",
    ];
    for ((token, _), expected) in WRITES.into_iter().zip(expected) {
        let login = token.map_or(String::new(), |token| format!("AUTH {token}\r\n"));
        let replies = peer.exchange(&format!(
            "{login}GEOADD cabs 2.2945 48.8584 ada\r\nQUIT\r\n"
        ));
        let codes = Vec::from_iter(replies.lines().filter_map(|line| line.split(' ').next()));
        assert_eq!(codes.join(" "), format!("{expected} +OK"));
    }
    let in_the_clear = Peer::plain(peer.address).exchange("QUIT\r\n");
    assert!(!in_the_clear.contains("OK"));
    secured.assert_discreet();
}

#[tokio::test]
async fn a_node_admits_only_members_also_while_the_secret_changes() {
    let files = tempfile::tempdir().unwrap();
    let [old, new, other] = ["o", "n", "x"].map(|letter| letter.repeat(32));
    let secret = |text: &str| file_flag(&files, "cluster-secret-file", text);
    let flags = [
        "--shards=1",
        "--replication=1",
        &secret(&format!("{old}\n{new}\n")),
    ];
    let mut node = Server::new("node", &flags);
    let seeds = format!("--seeds={}", node.grpc);
    node.args.push(seeds.clone());
    node.restart();

    let mut member = Server::new("router", &[&seeds, &secret(&format!("{new}\n{old}"))]);
    member.restart();
    let cabs = member.client().await.collection("cabs");
    cabs.put("ada", Point::new(1.0, 2.0).unwrap())
        .await
        .unwrap();

    // The last trusts the node, so that only the node's own check can stop it.
    let trusting = secret(&format!("{other}\n{old}"));
    for flags in [
        &[&*seeds][..],
        &[&seeds, &secret(&other)],
        &[&seeds, &trusting],
    ] {
        let mut stranger = Server::new("router", flags);
        stranger.spawn();
        let refused = async || stranger.log().contains("waiting for a seed").then_some(());
        eventually("the stranger to be refused", refused).await;
        assert!(!stranger.log().contains("found the cluster"));
    }
}

#[test]
fn other_hosts_are_served_only_with_credentials() {
    for (command, flag, needed) in [
        ("serve", "--grpc", "--tokens-file"),
        ("serve", "--http", "--tokens-file"),
        ("router", "--resp", "--tokens-file"),
        ("node", "--grpc", "--cluster-secret-file"),
        ("node", "--http", "--cluster-secret-file"),
    ] {
        let mut server = Server::new(command, &[]);
        let at = server.args.iter().position(|arg| arg == flag).unwrap();
        server.args[at + 1] = "0.0.0.0:0".into();
        let mut start = nearby();
        start.args(&server.args).env("NEARBY_SEEDS", &server.grpc);
        let said = String::from_utf8(start.output().unwrap().stderr).unwrap();
        assert!(
            said.contains(&format!("{flag} 0.0.0.0:0")) && said.contains(needed),
            "{said}"
        );
        assert!(!server.data_dir().exists());
        if (command, flag) == ("serve", "--http") {
            server.args.push("--insecure".into());
            server.restart();
        }
    }
}

#[test]
fn a_page_of_another_origin_changes_nothing() {
    let server = Server::serve(&["--allow-origin=https://app.example.com"]);
    let (http, resp) = (Peer::plain(&server.http), Peer::plain(&server.resp));
    let host = format!("Host: {}", server.http);
    for headers in [
        [&host, "Origin: https://elsewhere.example"],
        [&host, "Sec-Fetch-Site: cross-site"],
        ["Host: rebound.example", "Origin: http://rebound.example"],
    ] {
        assert_eq!(http.http(PUT, &headers, POSITION).status, 403);
    }
    resp.exchange(&format!(
        "POST / HTTP/1.1\r\n{host}\r\n\r\nGEOADD cabs 1 2 ada\r\nQUIT\r\n"
    ));

    let allowed = [&host, "Origin: https://app.example.com"];
    assert_eq!(http.http("OPTIONS /v1/status", &allowed, "").status, 204);
    let response = http.http(PUT, &allowed, POSITION);
    assert!(
        response
            .head
            .contains("allow-origin: https://app.example.com")
    );
    assert_eq!(response.json()["outcome"], "created");
}

//! Runs `nearby` servers as real processes on loopback.
//!
//! Starting blocks until the server is ready. Dropping kills it and deletes its data, and shows
//! its log if the test is failing. A server keeps its addresses when it restarts.

use std::{
    fs::{self, File},
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    path::PathBuf,
    process::{Child, Command, Output, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use nearby_client::Client;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(20);

/// One `serve`, `node` or `router`. A node has no `resp`.
pub struct Server {
    pub grpc: String,
    pub http: String,
    pub resp: String,
    /// Its command line, which the next start uses.
    pub args: Vec<String>,
    home: TempDir,
    child: Option<Child>,
}

pub struct Cluster {
    pub nodes: Vec<Server>,
    pub router: Server,
}

/// The binary, with none of the caller's `NEARBY_*` variables.
pub fn nearby() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nearby"));
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"NEARBY_") {
            command.env_remove(name);
        }
    }
    command
}

/// Asks until there is an answer.
pub async fn eventually<T>(what: &str, mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(answer) = ask().await {
            return answer;
        }
        assert!(started.elapsed() < PATIENCE, "timed out waiting for {what}");
        tokio::time::sleep(POLL).await;
    }
}

/// A port that nothing uses. It is below those that the system hands out, so it stays free while
/// a server restarts.
pub fn free_address() -> String {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| u32::from(rand::random::<u16>()).into());
    let mut addresses = (0..).map(|_: u32| {
        let port = 10_000 + NEXT.fetch_add(1, Relaxed) % 10_000;
        format!("127.0.0.1:{port}")
    });
    addresses
        .find(|address| TcpListener::bind(address).is_ok())
        .unwrap()
}

impl Server {
    pub fn serve(flags: &[&str]) -> Self {
        let mut server = Self::new("serve", flags);
        // One shard, the default, would leave routing and handoffs untested.
        if !flags.iter().any(|flag| flag.starts_with("--shards")) {
            server.args.extend(["--shards", "4"].map(String::from));
        }
        server.restart();
        server
    }

    /// A server that has not been started. `command` is `serve`, `node` or `router`.
    pub fn new(command: &str, flags: &[&str]) -> Self {
        let mut server = Self {
            grpc: free_address(),
            http: free_address(),
            resp: free_address(),
            args: Vec::new(),
            home: tempfile::tempdir().unwrap(),
            child: None,
        };
        let data_dir = server.data_dir();
        let mut args = vec![command, "--grpc", &server.grpc, "--http", &server.http];
        if command != "node" {
            args.extend(["--resp", &server.resp]);
        }
        if command != "router" {
            args.extend(["--data-dir", data_dir.to_str().unwrap()]);
        }
        server.args = args
            .iter()
            .chain(flags)
            .map(|&arg| arg.to_owned())
            .collect();
        server
    }

    /// Starts it, after killing it if it runs, and does not wait.
    pub fn spawn(&mut self) {
        self.kill();
        let mut log = File::options();
        let log = log.create(true).append(true).open(self.file("log"));
        let mut command = nearby();
        command
            .args(&self.args)
            .env("NEARBY_CLOCK_SKEW_FILE", self.file("skew"))
            .stdin(Stdio::null())
            .stdout(File::create(self.file("out")).unwrap())
            .stderr(log.unwrap());
        self.child = Some(command.spawn().unwrap());
    }

    pub fn wait_ready(&mut self) {
        let started = Instant::now();
        while !self.output().ends_with("ready\n") {
            let exit = self.child.as_mut().unwrap().try_wait().unwrap();
            assert!(exit.is_none(), "the server has exited");
            assert!(started.elapsed() < PATIENCE, "the server is not ready");
            thread::sleep(POLL);
        }
    }

    /// To restart nodes that need each other, `spawn` them all first.
    pub fn restart(&mut self) {
        self.spawn();
        self.wait_ready();
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    /// Sends SIGTERM, and expects a clean exit.
    pub fn terminate(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.child.take().unwrap().wait().unwrap().success());
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.child.as_ref().unwrap()), signal).unwrap();
    }

    /// Shifts its wall clock. Only debug builds heed this.
    pub fn skew_clock(&self, ms: i64) {
        fs::write(self.file("skew"), ms.to_string()).unwrap();
    }

    pub fn data_dir(&self) -> PathBuf {
        self.file("data")
    }

    /// The standard output of its latest start.
    pub fn output(&self) -> String {
        fs::read_to_string(self.file("out")).unwrap_or_default()
    }

    /// The standard error of all its starts.
    pub fn log(&self) -> String {
        fs::read_to_string(self.file("log")).unwrap_or_default()
    }

    pub async fn client(&self) -> Client {
        Client::connect(&self.grpc).await.unwrap()
    }

    /// Runs a client command against it.
    pub fn cli(&self, args: &[&str]) -> Output {
        let mut command = nearby();
        command.args(args).env("NEARBY_SERVER", &self.grpc);
        command.output().unwrap()
    }

    /// The status and body of a GET.
    pub fn get(&self, path: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(&self.http).unwrap();
        let request = format!("GET {path} HTTP/1.0\r\nHost: {}\r\n\r\n", self.http);
        stream.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), body.to_owned())
    }

    fn file(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            eprintln!("--- nearby {}\n{}", self.args.join(" "), self.log());
        }
    }
}

impl Cluster {
    /// Founds a cluster of nodes that all have these flags, and starts a router.
    pub fn start(nodes: usize, flags: &[&str]) -> Self {
        let mut nodes: Vec<_> = (0..nodes).map(|_| Server::new("node", flags)).collect();
        let seeds: Vec<_> = nodes.iter().map(|node| node.grpc.clone()).collect();
        let seeds = format!("--seeds={}", seeds.join(","));
        for node in &mut nodes {
            node.args.push(seeds.clone());
            node.spawn();
        }
        let mut router = Server::new("router", &[&seeds]);
        router.spawn();
        nodes.iter_mut().for_each(Server::wait_ready);
        router.wait_ready();
        Self { nodes, router }
    }

    /// Adds a node, whose only seed is the newest one before it.
    pub fn join(&mut self, flags: &[&str]) {
        let mut node = Server::new("node", flags);
        node.args
            .push(format!("--seeds={}", self.nodes.last().unwrap().grpc));
        node.restart();
        self.nodes.push(node);
    }
}

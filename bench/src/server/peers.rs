//! Starts the peers, each as durable as it can be. Tile38 syncs once a second, and has no setting.

use std::{
    env, fs,
    io::{BufWriter, Write},
    os::unix::{fs::chown, process::CommandExt},
    path::PathBuf,
    process::{Command, Stdio},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use nearby_client::Key;
use rustix::process::{Signal, geteuid};

use super::{Server, System};
use crate::{
    dataset::Dataset,
    lane::{Interface, Lanes},
    load::Shape,
    request::Request,
};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

impl System {
    /// Where a peer is on the path, and what it says its version is.
    pub fn installed(self) -> Option<(PathBuf, String)> {
        let (name, says) = match self {
            Self::Valkey => ("valkey-server", "Valkey"),
            // Valkey installs itself under this name too.
            Self::Redis => ("redis-server", "Redis"),
            Self::Tile38 => ("tile38-server", "tile38"),
            Self::PostGis => ("postgres", "postgres"),
            Self::Serve | Self::Cluster(_) => return None,
        };
        env::split_paths(&env::var_os("PATH")?).find_map(|dir| {
            let program = dir.join(name);
            let is_valkey = fs::canonicalize(&program).ok()?.ends_with("valkey-server");
            let output = Command::new(&program).arg("--version").output().ok()?;
            let version = String::from_utf8(output.stdout).ok()?;
            let version = version.split(" sha=").next()?.trim().to_owned();
            (version.contains(says) && is_valkey == (self == Self::Valkey))
                .then_some((program, version))
        })
    }

    /// The interface that the system is compared through.
    pub fn interface(self) -> Interface {
        match self {
            Self::Tile38 => Interface::Tile38,
            Self::PostGis => Interface::Postgres,
            _ => Interface::Resp,
        }
    }

    fn program(self) -> Result<PathBuf> {
        let found = self.installed().map(|(program, _)| program);
        found.with_context(|| format!("{} is not on the path", self.name()))
    }
}

impl Server {
    /// Runs SQL through `psql`, which also reads what `feed` writes.
    pub fn sql(
        &self,
        sql: &str,
        feed: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<String> {
        let mut psql = Command::new(self.system.program()?.with_file_name("psql"));
        psql.args([
            "-XqAt",
            "-U",
            "postgres",
            "-h",
            "127.0.0.1",
            "-c",
            sql,
            "-p",
        ]);
        psql.arg(self.main.port().to_string());
        let mut psql = psql
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        feed(&mut BufWriter::new(psql.stdin.take().expect("piped")))?;
        let output = psql.wait_with_output()?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?)
    }

    pub(super) fn spawn_peer(&mut self) -> Result<()> {
        let program = self.system.program()?;
        let (port, dir) = (self.main.port().to_string(), self.dir.path().to_owned());
        let mut command = Command::new(&program);
        command.current_dir(&dir);
        match self.system {
            System::Tile38 => command.args(["-h", "127.0.0.1", "-p", &port, "-q"]),
            System::PostGis => {
                let mut init = Command::new(program.with_file_name("initdb"));
                init.current_dir(&dir)
                    .args(["-D", "data", "-U", "postgres", "-A", "trust", "-N"]);
                if geteuid().is_root() {
                    chown(&dir, Some(NOBODY), Some(NOBODY))?;
                    init.uid(NOBODY).gid(NOBODY);
                    command.uid(NOBODY).gid(NOBODY);
                }
                let output = init.output()?;
                ensure!(
                    output.status.success(),
                    "{}",
                    String::from_utf8_lossy(&output.stderr)
                );
                command.args(["-D", "data", "-h", "127.0.0.1", "-p", &port, "-k", ""]);
                command.args(["-c", "shared_buffers=2GB", "-c", "max_wal_size=8GB"]);
                // It ends its children too, which SIGKILL would leave behind.
                return self.spawn(command, Signal::QUIT);
            }
            _ => command
                .args(["--bind", "127.0.0.1", "--port", &port, "--save", ""])
                .args(["--appendonly", "yes", "--appendfsync", "always"]),
        };
        self.spawn(command, Signal::KILL)
    }

    pub(super) async fn probe_peer(&self) -> Result<()> {
        if self.system == System::PostGis {
            return self.sql("SELECT 1", |_| Ok(())).map(drop);
        }
        let requests = Arc::from([Request::Get(Key::new("probe", "probe"))]);
        let mut lanes = Lanes::open(self, self.system.interface(), &requests, Shape(1, 1)).await?;
        lanes
            .closed_loop(crate::load::Until::Sent(1))
            .await?
            .flawless()
            .map(drop)
    }

    pub(super) fn copy_into_postgis(&self, data: &Dataset) -> Result<()> {
        let run = |sql| self.sql(sql, |_| Ok(()));
        run("CREATE EXTENSION postgis; CREATE TABLE objects (id text, at geography)")?;
        self.sql("COPY objects FROM STDIN", |rows| {
            for (key, point) in &data.objects {
                writeln!(rows, "{}\tPOINT({} {})", key.id, point.lon(), point.lat())?;
            }
            Ok(rows.flush()?)
        })?;
        run("ALTER TABLE objects ADD PRIMARY KEY (id); CREATE INDEX ON objects USING gist (at)")?;
        run("VACUUM ANALYZE objects")?;
        run("CHECKPOINT").map(drop)
    }
}

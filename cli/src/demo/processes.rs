//! The demo's servers: copies of this program that never outlive it.

use std::{
    env,
    fs::{self, File},
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{self, Child, Command, Stdio},
    thread,
};

use anyhow::{Context, Result, bail};

/// Tells a server that its standard input is a pipe from the demo.
const CHILD_VARIABLE: &str = "NEARBY_DEMO_CHILD";

/// A running server, which is killed when this is dropped.
pub struct Process {
    pub name: String,
    arguments: Vec<String>,
    log: PathBuf,
    child: Child,
}

/// In one of the demo's servers, ends the process when the demo ends, even by `kill -9`.
pub fn follow_demo() {
    if env::var_os(CHILD_VARIABLE).is_some() {
        thread::spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            process::exit(0);
        });
    }
}

/// Loopback addresses that are free: each port as wished, or any if that is taken or 0.
pub fn free_addresses<const N: usize>(ports: [u16; N]) -> Result<[SocketAddr; N]> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    // All are held at once, so that they differ.
    let held = ports.map(|port| bind(port).or_else(|_| bind(0)));
    let mut addresses = [SocketAddr::from((Ipv4Addr::LOCALHOST, 0)); N];
    for (address, listener) in addresses.iter_mut().zip(held) {
        *address = listener
            .context("cannot listen on 127.0.0.1")?
            .local_addr()?;
    }
    Ok(addresses)
}

impl Process {
    pub fn start(name: &str, folder: &Path, arguments: Vec<String>) -> Result<Self> {
        let log = folder.join(format!("{}.log", name.replace(' ', "-")));
        let child = spawn(&arguments, &log).with_context(|| format!("cannot start {name}"))?;
        Ok(Self {
            name: name.to_owned(),
            arguments,
            log,
            child,
        })
    }

    pub fn restart(&mut self) -> Result<()> {
        self.child = spawn(&self.arguments, &self.log)?;
        Ok(())
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> Result<bool> {
        Ok(self.child.try_wait()?.is_some())
    }

    /// Fails with the process's last words if it has ended.
    pub fn check(&mut self) -> Result<()> {
        if self.has_ended()? {
            let log = fs::read_to_string(&self.log)?;
            let last_words = log.lines().last().unwrap_or_default();
            bail!(
                "{} stopped: {}",
                self.name,
                last_words.trim_start_matches("error: ")
            );
        }
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn spawn(arguments: &[String], log: &Path) -> io::Result<Child> {
    let log = File::options().create(true).append(true).open(log)?;
    // Settings meant for the user's own cluster must not reach this one.
    let variables =
        env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"NEARBY_"));
    Command::new(env::current_exe()?)
        .args(arguments)
        .env_clear()
        .envs(variables)
        .env(CHILD_VARIABLE, "1")
        .stdin(Stdio::piped())
        .stdout(log.try_clone()?)
        .stderr(log)
        // Ctrl-C goes to the demo alone, which then stops these.
        .process_group(0)
        .spawn()
}

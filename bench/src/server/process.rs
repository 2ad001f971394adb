//! A child process, and what Linux says it has used. It is killed when dropped.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

/// The unit of the times in `/proc`.
const TICKS_PER_S: f64 = 100.0;

pub struct Process {
    command: Command,
    child: Child,
    log: PathBuf,
    /// The signal that ends it at once.
    fatal: Signal,
}

impl Process {
    pub fn spawn(mut command: Command, log: &Path, fatal: Signal) -> Result<Self> {
        let output = File::create(log)?;
        command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output);
        let child = command.spawn();
        Ok(Self {
            child: child.with_context(|| format!("starting {:?}", command.get_program()))?,
            command,
            log: log.to_owned(),
            fatal,
        })
    }

    pub fn kill(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            _ = kill_process(Pid::from_child(&self.child), self.fatal);
            _ = self.child.wait();
        }
    }

    pub fn respawn(&mut self) -> Result<()> {
        self.child = self.command.spawn()?;
        Ok(())
    }

    /// Its command line, less one flag.
    pub fn command_without(&self, flag: &str) -> Command {
        let mut command = Command::new(self.command.get_program());
        command.args(self.command.get_args().filter(|&arg| arg != flag));
        command
    }

    pub fn ensure_running(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => {
                bail!(
                    "{:?} ended with {status}:\n{}",
                    self.command,
                    fs::read_to_string(&self.log)?
                )
            }
            None => Ok(()),
        }
    }

    /// User and system time, that of its children included.
    pub fn cpu_s(&self) -> f64 {
        let own = self.child.id().to_string();
        let all = fs::read_dir("/proc").into_iter().flatten().flatten();
        let ticks = all.filter_map(|entry| {
            let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
            let (pid, _) = stat.split_once(' ')?;
            let fields = Vec::from_iter(stat.rsplit_once(") ")?.1.split(' '));
            let times = fields
                .get(11..15)?
                .iter()
                .map(|ticks| ticks.parse::<f64>().ok());
            (pid == own || fields[1] == own).then(|| times.sum::<Option<f64>>())?
        });
        ticks.sum::<f64>() / TICKS_PER_S
    }

    pub fn resident_bytes(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
        let kib = line
            .context("the server has ended")?
            .trim()
            .trim_end_matches(" kB");
        Ok(kib.parse::<u64>()? << 10)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

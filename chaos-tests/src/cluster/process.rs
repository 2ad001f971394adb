//! One `nearby` process, through all its restarts. Its output collects in one log file.

use std::{
    cell::{Cell, RefCell},
    fs::{self, File},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

use super::network::{Network, Party};
use crate::check::{Breach, Violation};

const LAST_WORDS: usize = 8;

pub struct Process {
    pub party: Party,
    /// Its proxy, by which everyone else knows it.
    pub address: String,
    log_path: PathBuf,
    clock_path: PathBuf,
    network: Arc<Network>,
    child: RefCell<Option<Child>>,
    may_exit: Cell<bool>,
}

impl Process {
    /// Its files take the name `stem`, with an extension.
    pub fn new(party: Party, address: String, stem: PathBuf, network: Arc<Network>) -> Self {
        Self {
            party,
            address,
            log_path: stem.with_extension("log"),
            clock_path: stem.with_extension("clock"),
            network,
            child: RefCell::default(),
            may_exit: Cell::default(),
        }
    }

    pub fn spawn(&self, mut command: Command) -> Result<()> {
        assert!(self.child.borrow().is_none(), "{:?} runs", self.party);
        let mut options = File::options();
        let log = options.create(true).append(true).open(&self.log_path)?;
        command.env("NEARBY_CLOCK_SKEW_FILE", &self.clock_path);
        command.stdin(Stdio::null());
        command.stdout(log.try_clone()?).stderr(log);
        // SAFETY: the closure makes only system calls, which is safe between fork and exec.
        unsafe { command.pre_exec(confine) };
        let child = command.spawn();
        let child = child.with_context(|| format!("starting {:?}", command.get_program()))?;
        self.network.introduce(self.party, child.id());
        self.child.replace(Some(child));
        self.may_exit.set(false);
        Ok(())
    }

    /// Does nothing once the process has ended, so that no stranger can get the signal.
    pub fn signal(&self, signal: Signal) {
        if self.exit_status().is_none()
            && let Some(child) = &*self.child.borrow()
        {
            kill_process(Pid::from_child(child), signal).expect("a child takes signals");
        }
    }

    /// From now until its next start, its exit is no violation.
    pub fn allow_exit(&self) {
        self.may_exit.set(true);
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.borrow_mut().as_mut()?.try_wait().ok()?
    }

    /// Sends `SIGKILL` and waits for the end.
    pub async fn kill(&self) -> Result<(), Violation> {
        self.check_alive()?;
        self.allow_exit();
        self.signal(Signal::KILL);
        while self.child.borrow().is_some() && self.exit_status().is_none() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        self.network.forget(self.party);
        self.child.take();
        Ok(())
    }

    /// Sets how far its wall clock is off.
    pub fn skew_clock(&self, offset_ms: i64) -> Result<()> {
        let draft = self.clock_path.with_extension("draft");
        fs::write(&draft, offset_ms.to_string())?;
        Ok(fs::rename(draft, &self.clock_path)?)
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log_path).unwrap_or_default()).into_owned()
    }

    pub fn check_alive(&self) -> Result<(), Violation> {
        let Some(status) = self.exit_status().filter(|_| !self.may_exit.get()) else {
            return Ok(());
        };
        let log = self.log();
        let lines: Vec<_> = log.lines().map(str::to_owned).collect();
        let last_words = &lines[lines.len().saturating_sub(LAST_WORDS)..];
        let at_crash_point = last_words.iter().any(|line| line.contains("crashing at "));
        if at_crash_point && status.signal() == Some(Signal::ABORT.as_raw()) {
            return Ok(());
        }
        let summary = format!("{:?} ended by itself, with {status}", self.party);
        Err(Violation::new(Breach::Crash, summary).with(last_words.to_vec()))
    }

    pub fn check_no_panic(&self) -> Result<(), Violation> {
        let log = self.log();
        let mut lines = log.lines().skip_while(|line| !line.contains("panicked at"));
        let Some(first) = lines.next() else {
            return Ok(());
        };
        let lines = [first].into_iter().chain(lines.take(3));
        let summary = format!("{:?} panicked", self.party);
        Err(Violation::new(Breach::Crash, summary).with(lines.map(str::to_owned)))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().and_then(|()| child.wait()).ok();
        }
    }
}

/// Keeps a child from dumping core at a crash point, and from outliving a harness that is killed.
fn confine() -> std::io::Result<()> {
    use rustix::process::{Resource, Rlimit, setrlimit};
    let nothing = Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    setrlimit(Resource::Core, nothing)?;
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    Ok(())
}

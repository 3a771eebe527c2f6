//! What Linux tells of a child process.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use rustix::process::{Pid, Signal, kill_process};

#[derive(Clone, Copy)]
pub(crate) struct Process(u32);

impl Process {
    pub(crate) fn of(id: Option<u32>) -> Result<Self> {
        id.map(Self).context("the process has exited")
    }

    pub(crate) fn signal(self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_raw(self.0 as i32).context("no process has the id 0")?, signal)?)
    }

    /// Resident now.
    pub(crate) fn memory(self) -> Result<ByteSize> {
        self.status("VmRSS:").map(ByteSize::kib)
    }

    /// The most that has been resident.
    pub(crate) fn peak_memory(self) -> Result<ByteSize> {
        self.status("VmHWM:").map(ByteSize::kib)
    }

    pub(crate) fn threads(self) -> Result<u64> {
        self.status("Threads:")
    }

    pub(crate) fn descriptors(self) -> Result<u64> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.0))?.count() as u64)
    }

    /// How long all its threads have run, the ended ones too.
    pub(crate) fn cpu(self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0))?;
        let times = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2);
        let ticks: u64 = times.map(str::parse::<u64>).sum::<Result<_, _>>()?;
        // Linux counts these in hundredths of a second on every platform.
        Ok(Duration::from_millis(10 * ticks))
    }

    fn status(self, label: &str) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0))?;
        let value = status.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next());
        Ok(value.context("the process has exited")?.parse()?)
    }
}

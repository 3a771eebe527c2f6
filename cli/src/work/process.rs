//! One run of the command, for one job.

use std::{
    ffi::OsString,
    future::pending,
    io,
    pin::pin,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
    time::timeout,
};
use waypost_client::Verdict;

use super::source::Facts;

/// `EX_DATAERR` of sysexits.h.
const BAD_JOB: i32 = 65;
/// `EX_TEMPFAIL`.
const NOT_NOW: i32 = 75;
/// Between SIGTERM and SIGKILL, and between an exit and the end of the output.
const GRACE: Duration = Duration::from_secs(2);

pub(super) struct Process {
    child: Child,
    /// A group of its own, so that a terminal's Ctrl-C drains the worker and spares the job, and so
    /// that a stop reaches all that the job has started.
    group: Option<Pid>,
    reply_limit: usize,
}

impl Process {
    pub(super) fn start(command: &[OsString], facts: &Facts) -> Result<Self> {
        let child = Command::new(&command[0])
            .args(&command[1..])
            .env("WAYPOST_JOB_ID", &facts.id)
            .env("WAYPOST_JOB_FROM", &facts.from)
            .env("WAYPOST_JOB_ATTEMPT", facts.attempt.to_string())
            .stdin(Stdio::piped())
            .stdout(if facts.reply_limit.is_some() { Stdio::piped() } else { Stdio::inherit() })
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot run {}", command[0].display()))?;
        let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        Ok(Self { child, group, reply_limit: facts.reply_limit.unwrap_or(0) })
    }

    /// Feeds it `body` and waits for its end. Returns the verdict and the reply.
    pub(super) async fn run(&mut self, body: &[u8], throttle: Duration) -> (Verdict, Vec<u8>) {
        let (stdin, stdout) = (self.child.stdin.take(), self.child.stdout.take());
        let feed = async {
            if let Some(mut stdin) = stdin {
                // A command need not read its input.
                stdin.write_all(body).await.ok();
            }
            pending().await
        };
        let mut reply = Vec::new();
        let read = async {
            if let Some(stdout) = stdout {
                stdout.take(self.reply_limit as u64 + 1).read_to_end(&mut reply).await?;
            }
            io::Result::Ok(())
        };
        let wait = async {
            let mut read = pin!(read);
            tokio::select! {
                read = &mut read => read?,
                // A child that it left behind may keep the pipe open.
                _ = self.child.wait() => timeout(GRACE, read).await.unwrap_or(Ok(()))?,
            }
            self.child.wait().await
        };
        let ended = tokio::select! {
            ended = wait => ended,
            never = feed => never,
        };
        match ended {
            Ok(_) if reply.len() > self.reply_limit => (
                Verdict::fail(format!("its output is past the {} bytes of a reply", self.reply_limit)),
                Vec::new(),
            ),
            Ok(status) => (verdict(status, throttle), reply),
            Err(error) => (Verdict::fail(format!("cannot follow the command: {error}")), Vec::new()),
        }
    }

    /// Ends it, and all that it has started.
    pub(super) async fn stop(&mut self) {
        let group = self.group;
        let signal = |signal| group.map(|group| kill_process_group(group, signal));
        signal(Signal::TERM);
        timeout(GRACE, self.child.wait()).await.ok();
        signal(Signal::KILL);
        self.child.wait().await.ok();
    }
}

fn verdict(status: ExitStatus, throttle: Duration) -> Verdict {
    match status.code() {
        Some(0) => Verdict::Complete,
        Some(BAD_JOB) => Verdict::Reject { why: status.to_string() },
        Some(NOT_NOW) => Verdict::HandBack { delay: throttle },
        _ => Verdict::fail(status.to_string()),
    }
}

//! Runs of the binary.

use std::{
    io::{BufRead, BufReader, Read, Write},
    path::Path,
    process::{Child, ChildStdin, ChildStdout, Command, Stdio},
    thread,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

/// `waypost` in `home`, with the words of `line` as its arguments and nothing from the environment.
pub(crate) fn waypost(home: &Path, line: &str) -> Run {
    let mut command = Command::new(env!("CARGO_BIN_EXE_waypost"));
    command.env_clear().env("WAYPOST_HOME", home).args(line.split_whitespace());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Run(command)
}

pub(crate) struct Run(Command);

impl Run {
    pub(crate) fn arg(mut self, arg: impl AsRef<std::ffi::OsStr>) -> Self {
        self.0.arg(arg);
        self
    }

    pub(crate) fn env(mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    pub(crate) fn stdout(mut self, stdout: impl Into<Stdio>) -> Self {
        self.0.stdout(stdout);
        self
    }

    /// With memory for its work, and not for input without end. An allocation past that fails.
    pub(crate) fn capped(self) -> Self {
        let mut shell = Command::new("/bin/sh");
        let script = r#"ulimit -d 524288 && exec "$0" "$@""#;
        shell.args(["-c", script]).arg(self.0.get_program()).args(self.0.get_args());
        shell.env_clear().envs(self.0.get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self(shell)
    }

    pub(crate) fn spawn(mut self) -> Running {
        let mut child = self.0.spawn().unwrap();
        let (stdin, stdout) = (child.stdin.take(), child.stdout.take().map(BufReader::new));
        // Drained all along, so that no amount of logging blocks the process.
        let (lines, stderr) = std::sync::mpsc::sync_channel(1 << 16);
        let source = BufReader::new(child.stderr.take().unwrap());
        thread::spawn(move || source.lines().map_while(Result::ok).try_for_each(|line| lines.send(line)));
        Running { child, stdin, stdout, stderr, noted: String::new() }
    }

    pub(crate) fn feed(self, input: impl Into<Vec<u8>>) -> Ended {
        let mut running = self.spawn();
        running.feed(std::io::Cursor::new(input.into()));
        running.wait()
    }

    #[track_caller]
    pub(crate) fn ok(self) -> Ended {
        self.feed("").ok()
    }

    #[track_caller]
    pub(crate) fn fails(self, code: i32, cause: &str) -> Ended {
        self.feed("").fails(code, cause)
    }
}

/// Killed when dropped.
pub(crate) struct Running {
    child: Child,
    stdin: Option<ChildStdin>,
    stdout: Option<BufReader<ChildStdout>>,
    stderr: std::sync::mpsc::Receiver<String>,
    noted: String,
}

impl Running {
    pub(crate) fn write(&mut self, input: impl AsRef<[u8]>) {
        self.stdin.as_mut().unwrap().write_all(input.as_ref()).unwrap();
    }

    /// Gives it the rest of its input, in the background.
    pub(crate) fn feed(&mut self, mut input: impl Read + Send + 'static) {
        let mut stdin = self.stdin.take().unwrap();
        thread::spawn(move || std::io::copy(&mut input, &mut stdin));
    }

    /// The next line of standard output; empty at its end.
    pub(crate) fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.as_mut().unwrap().read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    /// Waits for a line of standard error that holds `words`.
    #[track_caller]
    pub(crate) fn says(&mut self, words: &str) -> String {
        for line in &self.stderr {
            self.noted.extend([&line, "\n"]);
            if line.contains(words) {
                return line;
            }
        }
        panic!("it never said {words:?}, only: {}", self.noted);
    }

    pub(crate) fn close_stdout(&mut self) {
        self.stdout = None;
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for its end without reading its output.
    pub(crate) fn exited(&mut self) {
        self.child.wait().unwrap();
    }

    /// Reads the rest of its output. Its input stays as it is.
    pub(crate) fn wait(mut self) -> Ended {
        let mut stdout = Vec::new();
        if let Some(pipe) = &mut self.stdout {
            pipe.read_to_end(&mut stdout).unwrap();
        }
        self.noted.extend(self.stderr.iter().map(|line| line + "\n"));
        Ended { code: self.child.wait().unwrap().code(), stdout, stderr: std::mem::take(&mut self.noted) }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

pub(crate) struct Ended {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

impl Ended {
    #[track_caller]
    pub(crate) fn ok(self) -> Self {
        self.fails(0, "")
    }

    #[track_caller]
    pub(crate) fn fails(self, code: i32, cause: &str) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        assert!(self.stderr.contains(cause), "no {cause:?} in: {}", self.stderr);
        self
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8(self.stdout.clone()).unwrap()
    }

    pub(crate) fn objects(&self) -> Vec<Value> {
        self.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub(crate) fn object(&self) -> Value {
        let [object] = self.objects().try_into().unwrap();
        object
    }

    /// One field of every object.
    pub(crate) fn column(&self, field: &str) -> Value {
        self.objects().iter().map(|object| object[field].clone()).collect()
    }
}

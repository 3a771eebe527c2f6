//! Standard output and error. Nothing that reaches a terminal through here can control it.

use std::{
    fmt::{Display, Write as _},
    io::{self, IsTerminal, Write as _},
};

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;

/// Standard output, written from another thread so that a slow reader never stops heartbeats.
pub(crate) struct Output {
    /// What the next flush writes.
    pub(crate) buffer: Vec<u8>,
    stdout: tokio::io::Stdout,
    is_terminal: bool,
}

impl Output {
    pub(crate) fn new() -> Self {
        Self { buffer: Vec::new(), stdout: tokio::io::stdout(), is_terminal: io::stdout().is_terminal() }
    }

    pub(crate) fn line(&mut self, text: impl Display) {
        self.buffer.extend_from_slice(format!("{text}\n").as_bytes());
    }

    /// Returns once the operating system has all of the buffer.
    pub(crate) async fn flush(&mut self) -> Result<()> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        if self.is_terminal {
            self.buffer = escape(&self.buffer, LAYOUT).into_bytes();
        }
        let written = async {
            self.stdout.write_all(&self.buffer).await?;
            self.stdout.flush().await
        }
        .await;
        self.buffer.clear();
        written.context("cannot write to standard output")
    }
}

/// Prints a line of results.
pub(crate) async fn print(text: impl Display) -> Result<()> {
    let mut output = Output::new();
    output.line(text);
    output.flush().await
}

/// Prints a line on standard error, if that is still open.
pub(crate) fn note(text: impl Display) {
    io::stderr().write_all(escape(format!("{text}\n").as_bytes(), LAYOUT).as_bytes()).ok();
}

/// Asks on standard error. Anything but a yes on standard input fails, with "nothing was `undone`".
pub(crate) async fn confirm(question: String, undone: &str) -> Result<()> {
    let answer = tokio::task::spawn_blocking(move || {
        write!(io::stderr(), "{question} [y/N] ")?;
        let mut answer = String::new();
        io::BufRead::read_line(&mut io::Read::take(io::stdin().lock(), 64), &mut answer).map(|_| answer)
    });
    let is_yes = matches!(answer.await??.trim().to_ascii_lowercase().as_str(), "y" | "yes");
    ensure!(is_yes, "nothing was {undone}: answer yes, or give --force");
    Ok(())
}

/// A peer's words, made safe to show within one line.
pub(crate) fn one_line(text: &str) -> String {
    escape(text.as_bytes(), &[])
}

/// The same for bytes that may not be text.
pub(crate) fn bytes_in_one_line(bytes: &[u8]) -> String {
    escape(bytes, &[])
}

const LAYOUT: &[char] = &['\n', '\t'];

/// Spells out characters that move the cursor or reorder text. The spelling is JSON's, so that
/// JSON keeps its meaning.
fn escape(bytes: &[u8], keep: &[char]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if (c.is_control() || reorders) && !keep.contains(&c) {
                write!(text, "\\u{:04x}", u32::from(c)).ok();
            } else {
                text.push(c);
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

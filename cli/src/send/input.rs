//! Where bodies come from. Memory stays bounded whatever the input is.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Cursor, Read},
    os::unix::ffi::OsStringExt,
    path::Path,
};

use anyhow::{Context, Result};
use tokio::sync::mpsc;

/// The most to read at once.
const CHUNK: usize = 128 << 10;
const BOM: &[u8] = b"\xef\xbb\xbf";
const UTF16_BOMS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];

pub(crate) struct Input {
    source: Box<dyn Read + Send>,
    failure: String,
}

impl Input {
    /// The text, else the file, else standard input.
    pub(crate) fn open(text: Option<OsString>, file: Option<&Path>) -> Result<Self> {
        let failure = format!("cannot read {}", file.unwrap_or("standard input".as_ref()).display());
        let source: Box<dyn Read + Send> = match (text, file) {
            (Some(text), _) => Box::new(Cursor::new(text.into_vec())),
            (None, Some(path)) => Box::new(File::open(path).context(failure.clone())?),
            (None, None) => Box::new(io::stdin()),
        };
        Ok(Self { source, failure })
    }

    /// All of it as one body. One that is past `limit` is cut short, and still past it.
    pub(crate) async fn whole(self, limit: usize) -> Result<Vec<u8>> {
        let read = tokio::task::spawn_blocking(move || {
            let mut body = Vec::new();
            self.source.take(limit as u64 + 1).read_to_end(&mut body).context(self.failure)?;
            Ok(body)
        });
        read.await?
    }

    /// Its lines, in blocks, as they come. A line that is past `limit` may be cut short, and is
    /// then the last and still past it.
    pub(crate) fn blocks(self, limit: usize) -> mpsc::Receiver<Result<Block>> {
        let (sender, blocks) = mpsc::channel(2);
        tokio::task::spawn_blocking(move || {
            let mut splitter = Splitter::new(self.source, limit);
            while let Some(block) = splitter.next_block().with_context(|| self.failure.clone()).transpose() {
                let failed = block.is_err();
                if sender.blocking_send(block).is_err() || failed {
                    break;
                }
            }
        });
        blocks
    }
}

/// Consecutive lines.
pub(crate) struct Block {
    bytes: Vec<u8>,
    first_line: u64,
}

impl Block {
    /// The lines that are not empty, without their endings. Numbers start at 1 and count empty lines.
    pub(crate) fn lines(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let bytes = self.bytes.strip_prefix(BOM).filter(|_| self.first_line == 1).unwrap_or(&self.bytes);
        let mut start = 0;
        let lines = memchr::memchr_iter(b'\n', bytes).chain([bytes.len()]).map(move |end| {
            let line = &bytes[std::mem::replace(&mut start, end + 1)..end];
            line.strip_suffix(b"\r").filter(|_| end < bytes.len()).unwrap_or(line)
        });
        (self.first_line..).zip(lines).filter(|(_, line)| !line.is_empty())
    }
}

/// Cuts a stream into blocks at line ends.
struct Splitter<R> {
    source: R,
    chunk: Vec<u8>,
    /// The start of a line whose end has not been read.
    unfinished: Vec<u8>,
    /// With more than this unfinished, the line is past the limit whatever is stripped from it.
    hopeless: usize,
    next_line: u64,
    ended: bool,
}

impl<R: Read> Splitter<R> {
    fn new(source: R, limit: usize) -> Self {
        let hopeless = BOM.len() + limit + b"\r".len();
        Self { source, chunk: vec![0; CHUNK], unfinished: Vec::new(), hopeless, next_line: 1, ended: false }
    }

    fn next_block(&mut self) -> io::Result<Option<Block>> {
        while !self.ended {
            let fresh = match self.source.read(&mut self.chunk) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                count => &self.chunk[..count?],
            };
            let end = memchr::memrchr(b'\n', fresh).map(|newline| newline + 1);
            let (head, tail) = fresh.split_at(end.unwrap_or(fresh.len()));
            self.unfinished.extend_from_slice(head);
            self.ended = fresh.is_empty() || (end.is_none() && self.unfinished.len() > self.hopeless);
            if end.is_none() && !self.ended {
                continue;
            }
            let bytes = std::mem::replace(&mut self.unfinished, tail.to_vec());
            if self.next_line == 1 && UTF16_BOMS.iter().any(|bom| bytes.starts_with(bom)) {
                return Err(io::Error::other(
                    "it is UTF-16, which --lines would garble: convert it to UTF-8",
                ));
            }
            let first_line = self.next_line;
            self.next_line += memchr::memchr_iter(b'\n', &bytes).count() as u64;
            return Ok(Some(Block { bytes, first_line }));
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(source: impl Read, limit: usize) -> Vec<(u64, Vec<u8>)> {
        let (mut splitter, mut lines) = (Splitter::new(source, limit), Vec::new());
        while let Some(block) = splitter.next_block().unwrap() {
            lines.extend(block.lines().map(|(number, line)| (number, line.to_vec())));
        }
        lines
    }

    #[test]
    fn lines_are_the_same_wherever_reads_end() {
        let text = "\u{feff}12345\r\n\r\n\na\rb\n\u{feff}x\n \nend".as_bytes();
        let expected = [(1, "12345"), (4, "a\rb"), (5, "\u{feff}x"), (6, " "), (7, "end")];
        for second in 0..=text.len() {
            for first in 0..=second {
                let reads = text[..first].chain(&text[first..second]).chain(&text[second..]);
                assert_eq!(split(reads, 5), expected.map(|(number, line)| (number, line.into())));
            }
        }
    }

    #[test]
    fn an_endless_line_ends_the_input_just_past_the_limit() {
        let lines = split(b"ok\n".chain(io::repeat(b'x')), 1 << 20);
        assert_eq!((lines.len(), lines[1].0), (2, 2));
        assert!(((1 << 20) + 1..2 << 20).contains(&lines[1].1.len()));
    }
}

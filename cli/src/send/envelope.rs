//! What travels with each body: key, headers and lane.

use anyhow::Result;
use waypost_client::{Headers, Key, Lane, Message, spool::Letter};

use crate::exit::Exit;

#[derive(clap::Args)]
#[group(id = "envelope")]
pub(crate) struct Args {
    /// Makes it safe to send again: the relay stores one message per key. With --lines, KEY:line-number
    #[arg(long)]
    key: Option<Key>,
    /// A header; may be repeated
    #[arg(long = "header", value_name = "K=V", value_parser = header)]
    headers: Vec<(String, String)>,
    /// Use the control lane, which passes pauses and backlogs (for operators)
    #[arg(long)]
    control: bool,
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.into(), value.into())).ok_or("a header looks like NAME=VALUE")
}

pub(crate) struct Envelope {
    pub(crate) key: Option<Key>,
    pub(crate) lane: Lane,
    headers: Headers,
    /// Whether keys end in the line's number.
    numbered: bool,
}

impl Envelope {
    pub(crate) fn new(args: Args, numbered: bool) -> Result<Self> {
        let mut headers = Headers::new();
        for (name, value) in args.headers {
            if headers.insert(name.clone(), value).is_some() {
                return Err(Exit::Usage.because(format!("the header {name:?} is given twice")));
            }
        }
        if let Some(key) = args.key.as_ref().filter(|_| numbered) {
            Key::try_from(number(key, u64::MAX)).map_err(|error| {
                Exit::Usage.because(format!("--key leaves no room for the longest line number: {error}"))
            })?;
        }
        let lane = if args.control { Lane::Control } else { Lane::Normal };
        Ok(Self { key: args.key, lane, headers, numbered })
    }

    pub(crate) fn wrap<'a>(&self, line: u64, body: &'a [u8]) -> Message<'a> {
        let message = Message::new(body).lane(self.lane).headers(&self.headers);
        match self.key_of(line) {
            Some(key) => message.key(key),
            None => message,
        }
    }

    pub(crate) fn letter(&self, line: u64, body: Vec<u8>) -> Letter {
        Letter { body, headers: self.headers.clone(), key: self.key_of(line) }
    }

    fn key_of(&self, line: u64) -> Option<Key> {
        let key = self.key.as_ref()?;
        Some(if self.numbered { number(key, line).try_into().expect("any number fits") } else { key.clone() })
    }
}

fn number(key: &Key, line: u64) -> String {
    [key.as_str(), ":", itoa::Buffer::new().format(line)].concat()
}

//! What travels with each body: key, headers, lane and timing.

use std::time::Duration;

use anyhow::Result;
use waypost_client::{Headers, Key, Lane, MENTIONS, Message, Name, Timestamp, Timing, spool::Letter};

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
    /// Make it a dead letter if it is not acknowledged within this long
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    ttl: Option<Duration>,
    /// Deliver it only after this long; later messages pass it
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    delay: Option<Duration>,
    /// Mention this member of the channel, as @NAME in the body does; may be repeated
    #[arg(long = "mention", value_name = "NAME", value_parser = Name::peer)]
    mentions: Vec<Name>,
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.into(), value.into())).ok_or("a header looks like NAME=VALUE")
}

pub(crate) struct Envelope {
    pub(crate) key: Option<Key>,
    pub(crate) lane: Lane,
    pub(crate) sealed: bool,
    headers: Headers,
    timing: Timing,
    /// Whether keys end in the line's number.
    numbered: bool,
}

impl Envelope {
    pub(crate) fn new(args: Args, numbered: bool) -> Result<Self> {
        let mut headers = Headers::new();
        let mentions: Vec<_> = args.mentions.iter().map(Name::as_str).collect();
        headers.extend((!mentions.is_empty()).then(|| (MENTIONS.into(), mentions.join(","))));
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
        if args.ttl.is_some_and(|ttl| ttl <= args.delay.unwrap_or_default()) {
            let rule =
                "--ttl must be longer than 0s and than --delay, or the message could never be delivered";
            return Err(Exit::Usage.because(rule));
        }
        let timing = Timing { delay: args.delay, ttl: args.ttl };
        let lane = if args.control { Lane::Control } else { Lane::Normal };
        Ok(Self { key: args.key, lane, sealed: false, headers, timing, numbered })
    }

    pub(crate) fn wrap<'a>(&self, line: u64, body: &'a [u8]) -> Message<'a> {
        let message = Message::new(body).lane(self.lane).headers(&self.headers).timing(self.timing);
        match self.key_of(line) {
            Some(key) => message.key(key),
            None => message,
        }
    }

    pub(crate) fn letter(&self, line: u64, body: Vec<u8>) -> Letter {
        let schedule = self.timing.starting(Timestamp::now());
        Letter { body, headers: self.headers.clone(), key: self.key_of(line), schedule, sealed: self.sealed }
    }

    fn key_of(&self, line: u64) -> Option<Key> {
        let key = self.key.as_ref()?;
        Some(if self.numbered { number(key, line).try_into().expect("any number fits") } else { key.clone() })
    }
}

fn number(key: &Key, line: u64) -> String {
    [key.as_str(), ":", itoa::Buffer::new().format(line)].concat()
}

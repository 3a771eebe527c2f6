//! Lays mail and the operator's orders out for a model, a bounded page at a time.

use std::{borrow::Cow, fmt::Write};

use base64::{Engine, engine::general_purpose::STANDARD};
use waypost_client::{Delivery, Seq, Seqs};
use waypost_transport::live::TWIN;

use super::fence::{Fence, defuse, defuse_within};
use crate::{Order, cursor::Cursor};

pub(super) const MAX_MESSAGES: usize = 100;
/// Covers a fence, its longest attributes, and the lines that follow a page.
const OVERHEAD: usize = 900;

pub(super) struct Page {
    pub(super) text: String,
    pub(super) cursor: Cursor,
    /// How many live messages are in it, and those that are whole. No cursor names them.
    pub(super) live_count: usize,
    pub(super) live: Vec<Delivery>,
    /// Whether mail was left out.
    pub(super) has_more: bool,
}

/// What goes inside a message's fence, and the attributes that describe it.
fn content(delivery: &Delivery, is_repeat: bool) -> (Cow<'_, str>, String) {
    let sent = humantime::format_rfc3339_seconds(delivery.sent_at().into());
    let id = if delivery.is_live() { r#"live="true""#.into() } else { format!(r#"id="{}""#, delivery.id()) };
    let mut attributes = format!(r#"{id} from_peer="{}" sent="{sent}""#, delivery.from());
    if let Some(channel) = delivery.channel() {
        write!(attributes, r#" in="{channel}" mentions_you="{}""#, delivery.mentioned()).ok();
    }
    if is_repeat {
        attributes.push_str(r#" redelivered="true""#);
    }
    if delivery.was_sealed() {
        attributes.push_str(r#" sealed="true""#);
    }
    let mut content = str::from_utf8(delivery.body()).map(Cow::from).unwrap_or_else(|_| {
        attributes.push_str(r#" encoding="base64""#);
        STANDARD.encode(delivery.body()).into()
    });
    let mut headers = delivery.headers();
    headers.remove(TWIN);
    if !headers.is_empty() {
        attributes.push_str(r#" first_line="headers""#);
        content = format!("{}\n{content}", serde_json::json!(headers)).into();
    }
    (content, attributes)
}

impl Page {
    /// Whole messages while they fit. One that fits no page comes in parts; `part` is where the
    /// last page left off. `mail` says of each message whether the agent may have seen it.
    pub(super) fn of<'a>(
        mail: impl Iterator<Item = (&'a Delivery, bool)>,
        part: Option<(Seq, usize)>,
        size: usize,
    ) -> Self {
        let fence = Fence::new();
        let mut page = Self {
            text: fence.warning(),
            cursor: Cursor::default(),
            live_count: 0,
            live: Vec::new(),
            has_more: false,
        };
        for (index, (delivery, is_repeat)) in mail.enumerate() {
            let seq = delivery.seq();
            let resumed = part.filter(|(partial, _)| *partial == seq).map_or(0, |(_, offset)| offset);
            let (content, mut attributes) = content(delivery, is_repeat && resumed == 0);
            let start = if content.is_char_boundary(resumed) { resumed } else { 0 };
            let room = size.saturating_sub(page.text.len() + OVERHEAD);
            let (safe, taken) = defuse_within(&content[start..], room);
            let (end, total) = (start + taken, content.len());
            page.has_more = end < total || room == 0 || index == MAX_MESSAGES;
            if page.has_more && index > 0 {
                break;
            }
            if taken < total {
                write!(attributes, r#" part="bytes {start} to {end} of {total}""#).ok();
            }
            page.text += &fence.enclose(&attributes, &safe);
            if delivery.is_live() {
                // It is kept nowhere, so it has no further parts, and one that is cut settles no twin.
                page.live.extend((!page.has_more).then(|| delivery.clone()));
                page.live_count += 1;
            } else if page.has_more {
                page.cursor.part = Some((seq, end));
            } else {
                page.cursor.seqs.insert(seq..seq + 1);
            }
            if page.has_more {
                break;
            }
        }
        page
    }
}

/// The leading orders that fit `size`, one at least, and their places.
pub(super) fn orders<'a>(orders: impl Iterator<Item = &'a Delivery>, size: usize) -> (String, Seqs) {
    let (mut text, mut seqs) = (String::new(), Seqs::default());
    for delivery in orders {
        let order = Order::of(delivery);
        let meaning = match order {
            Order::Steer => "",
            Order::Interrupt => "Stop your present work now.\n",
            Order::Reset => "Drop your present task and context, and start afresh.\n",
        };
        let words = meaning.to_owned() + &defuse(&String::from_utf8_lossy(delivery.body()));
        let (from, words) = (delivery.from(), words.trim_end());
        let entry = format!("<operator order=\"{order}\" from=\"{from}\">\n{words}\n</operator>\n");
        if !text.is_empty() && text.len() + entry.len() > size {
            break;
        }
        text += &entry;
        seqs.insert(delivery.seq()..delivery.seq() + 1);
    }
    (text, seqs)
}

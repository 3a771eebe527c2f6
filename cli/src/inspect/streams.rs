//! `waypost peek`, `waypost watch` and `waypost events`.

use anyhow::Result;
use bytesize::ByteSize;
use serde_json::json;
use waypost_client::{
    Client, Name, Seq,
    inspect::{Excerpt, Follower, News, RelayEvent},
};

use crate::{
    context::Context,
    layout::with_body,
    signals::Signals,
    terminal::{self, Output, one_line},
};

#[derive(clap::Args)]
pub(crate) struct Peek {
    /// A peer, queue:NAME or channel:NAME
    name: Name,
    /// Show this many
    #[arg(long, value_name = "N", default_value = "10")]
    count: u64,
    /// Begin at this number in the outbox
    #[arg(long, value_name = "SEQ", default_value = "1")]
    from: Seq,
    /// Print bodies alone, with nothing between them
    #[arg(long, conflicts_with = "json")]
    raw: bool,
}

#[derive(clap::Args)]
pub(crate) struct Watch {
    /// The addresses to watch [default: all]
    #[arg(value_name = "ADDRESS", num_args = ..=200)]
    pub(super) addresses: Vec<Name>,
    /// End after this many
    #[arg(long, value_name = "N")]
    count: Option<usize>,
}

#[derive(clap::Args)]
pub(crate) struct Events {
    /// Begin with those that the nodes still keep
    #[arg(long)]
    past: bool,
    /// End after this many
    #[arg(long, value_name = "N")]
    count: Option<usize>,
}

/// One line for each, so that no body can pass for a further message.
fn message(excerpt: &Excerpt, as_json: bool) -> String {
    let Excerpt { to, seq, from, lane, sent_at, headers, size, body } = excerpt;
    let (id, sent_at) = (excerpt.id().to_string(), sent_at.to_string());
    if !as_json {
        let cut =
            if excerpt.is_whole() { String::new() } else { format!("... ({} in all)", ByteSize(*size)) };
        return format!("{sent_at} {id} from {from}: {}{cut}", terminal::bytes_in_one_line(body));
    }
    let object = json!({
        "id": id, "seq": seq, "from": from, "to": to, "lane": lane.to_string(), "sent_at": sent_at,
        "headers": headers, "size": size, "truncated": !excerpt.is_whole(),
    });
    with_body(object, body).to_string()
}

pub(super) async fn peek(
    Peek { name, mut count, mut from, raw }: Peek,
    client: &Client,
    context: &Context,
) -> Result<()> {
    let mut output = Output::new();
    loop {
        let page = client.peek(&name, from, count).await?;
        let Some(last) = page.last() else { return Ok(()) };
        (from, count) = (last.seq + 1, count.saturating_sub(page.len() as u64));
        for excerpt in &page {
            if raw {
                output.buffer.extend(&excerpt.body);
            } else {
                output.line(message(excerpt, context.json));
            }
        }
        output.flush().await?;
    }
}

pub(super) async fn watch(args: Watch, client: &Client, context: &Context) -> Result<()> {
    let follower = client.watch(args.addresses).await?;
    follow(follower, args.count, "messages", context, |_, excerpt| message(excerpt, context.json)).await
}

pub(super) async fn events(args: Events, client: &Client, context: &Context) -> Result<()> {
    let line = |node: &Name, RelayEvent { at, kind, subject, detail }: &RelayEvent| {
        match context.json {
        true => json!({ "at": at.to_string(), "node": node, "event": kind.to_string(), "subject": subject, "detail": detail }).to_string(),
        false => one_line(&format!("{} {node} {kind:12} {subject}  {detail}", at)),
    }
    };
    follow(client.relay_events(args.past).await?, args.count, "events", context, line).await
}

async fn follow<T: Send + 'static>(
    mut follower: Follower<T>,
    count: Option<usize>,
    what: &str,
    context: &Context,
    line: impl Fn(&Name, &T) -> String,
) -> Result<()> {
    let (mut signals, mut output, mut left) = (Signals::catch()?, Output::new(), count.unwrap_or(usize::MAX));
    terminal::note(format_args!("following {what}"));
    let printing = async {
        while left > 0 {
            let News { node, items, missed } = follower.next().await?;
            match missed {
                Some(0) => {}
                _ if context.json => output.line(json!({ "node": node, "gap": true, "missed": missed })),
                Some(missed) => {
                    terminal::note(format_args!("fell behind, and missed {missed} {what} on {node}"))
                }
                None => terminal::note(format_args!("{node} began anew, so some {what} may be missing")),
            }
            items.iter().take(left).for_each(|item| output.line(line(&node, item)));
            left = left.saturating_sub(items.len());
            output.flush().await?;
        }
        Ok(())
    };
    signals.unless_stopped(printing).await.unwrap_or(Ok(()))
}

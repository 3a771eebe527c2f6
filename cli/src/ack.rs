//! `waypost ack`.

use std::{collections::BTreeMap, ops::Range, str::FromStr};

use anyhow::Result;
use serde_json::json;
use waypost_client::{Client, MessageId, Name, Options, Seq};

use crate::{context::Context, exit::Exit};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Ids like bob:5, or ranges like bob:5-9
    #[arg(value_name = "ID", required = true)]
    spans: Vec<Span>,
}

/// Consecutive messages of one outbox.
#[derive(Clone)]
pub(crate) struct Span {
    pub(crate) to: Name,
    pub(crate) seqs: Range<Seq>,
}

impl FromStr for Span {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(to, seqs): (&str, &str)| {
            let (first, last) = seqs.split_once('-').unwrap_or((seqs, seqs));
            let [first, last] = [first, last].map(|seq| format!("{to}:{seq}").parse::<MessageId>().ok());
            let (first, last) = (first?, last?);
            (first.seq <= last.seq).then(|| Self { to: first.to, seqs: first.seq..last.seq + 1 })
        };
        text.trim().rsplit_once(':').and_then(parse).ok_or("an id looks like bob:5, and a range like bob:5-9")
    }
}

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
    let credentials = context.credentials()?;
    let caller = context.acting_as.as_ref().unwrap_or(&credentials.name);
    let mut outboxes = BTreeMap::<Name, Vec<Range<Seq>>>::new();
    for Span { to, seqs } in args.spans {
        if to != *caller && *caller != Name::admin() {
            return Err(Exit::Error.because(format!(
                "{to}:{} is in the outbox of {to}, and {caller} can acknowledge only its own messages",
                seqs.start
            )));
        }
        outboxes.entry(to).or_default().push(seqs);
    }
    for (to, ranges) in outboxes {
        let acting_as = if to == *caller { context.acting_as.clone() } else { Some(to.clone()) };
        let client =
            Client::connect_with(credentials.clone(), Options { acting_as, ..context.options() }).await?;
        ranges.iter().for_each(|seqs| client.ack(seqs.clone()));
        client.close().await?;
        let ids: Vec<_> = ranges.iter().map(|seqs| spell(&to, seqs.start, seqs.end - 1)).collect();
        context.report(json!({ "acknowledged": ids }), format!("acknowledged {}", ids.join(" "))).await?;
    }
    Ok(())
}

/// Messages `first` to `last` as this command takes them.
pub(crate) fn spell(to: &Name, first: Seq, last: Seq) -> String {
    if first == last { format!("{to}:{first}") } else { format!("{to}:{first}-{last}") }
}

//! What `spool ls` prints.

use anyhow::Result;
use bytesize::ByteSize;
use serde_json::{Value, json};
use waypost_client::{
    Load,
    spool::{Letter, Pile, Spool, Standing},
};

use crate::{
    layout::with_body,
    terminal::{self, Output},
};

fn reason(pile: &Pile) -> Option<String> {
    match pile.standing {
        Standing::Waiting => None,
        Standing::Dead(reason) => Some(reason.to_string()),
    }
}

fn describe(pile: &Pile) -> Value {
    let state = if pile.is_dead() { "dead" } else { "waiting" };
    json!({ "to": pile.to, "lane": pile.lane.to_string(), "state": state, "reason": reason(pile) })
}

pub(super) async fn piles(piles: &[(Pile, Load)], json: bool) -> Result<()> {
    let mut output = Output::new();
    let width = piles.iter().map(|(pile, _)| pile.to.as_str().len()).fold(2, usize::max);
    let row = |to: &str, lane: &str, count: &str, size: &str, state: &str| {
        format!("{to:width$}  {lane:7}  {count:>8}  {size:>10}  {state}")
    };
    if !json {
        output.line(row("TO", "LANE", "MESSAGES", "SIZE", "STATE"));
    }
    for (pile, load) in piles {
        if json {
            let mut object = describe(pile);
            (object["messages"], object["bytes"]) = (load.count.into(), load.bytes.into());
            output.line(object);
        } else {
            let state = reason(pile).map_or("waiting".into(), |reason| format!("dead: {reason}"));
            let (count, size) = (load.count.to_string(), ByteSize(load.bytes).to_string());
            output.line(row(pile.to.as_str(), &pile.lane.to_string(), &count, &size, &state));
        }
    }
    output.flush().await
}

pub(super) async fn letters(
    spool: &Spool,
    piles: impl Iterator<Item = &(Pile, Load)>,
    json: bool,
) -> Result<()> {
    let mut output = Output::new();
    for (pile, _) in piles {
        let (mut reader, why) = (spool.read(pile), reason(pile).unwrap_or_default());
        while let page = reader.next_page().await?
            && !page.is_empty()
        {
            for letter in page {
                if json {
                    output.line(in_full(pile, letter));
                } else {
                    let body = terminal::one_line(&String::from_utf8_lossy(&letter.body));
                    output.line(format_args!("{}  {why}  {body}", pile.to));
                }
            }
            output.flush().await?;
        }
    }
    Ok(())
}

fn in_full(pile: &Pile, Letter { body, headers, key, .. }: Letter) -> Value {
    let mut object = describe(pile);
    (object["key"], object["headers"]) = (json!(key), json!(headers));
    with_body(object, &body)
}

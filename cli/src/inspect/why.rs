//! `waypost why` and `waypost trace`.

use anyhow::Result;
use serde_json::{Value, json};
use waypost_client::{
    Client, MessageId, Name,
    inspect::{Diagnosis, Reason, Stage},
};

use super::values::{backlog_json, backlog_text, fact_lines, with_facts};
use crate::{context::Context, terminal::one_line};

pub(super) fn lines(name: &Name, Diagnosis { backlog, reasons }: &Diagnosis) -> Vec<String> {
    let mut lines = Vec::new();
    for Reason { text, help, .. } in reasons {
        lines.extend([one_line(text), format!("  try: {help}")]);
    }
    if reasons.is_empty() {
        lines.push(format!("Nothing keeps messages from {name}."));
    }
    lines.extend(backlog.map(|backlog| format!("Backlog: {}.", backlog_text(backlog))));
    lines
}

pub(super) async fn why(name: &Name, client: &Client, context: &Context) -> Result<()> {
    let diagnosis = client.why(name).await?;
    let reason = |Reason { cause, text, help }: &Reason| json!({ "cause": cause.to_string(), "text": text, "help": help });
    let json = json!({
        "name": name,
        "backlog": diagnosis.backlog.map(backlog_json),
        "causes": diagnosis.reasons.iter().map(reason).collect::<Value>(),
    });
    context.report(json, lines(name, &diagnosis).join("\n")).await
}

pub(super) async fn trace(id: &MessageId, client: &Client, context: &Context) -> Result<()> {
    let (trace, to) = (client.trace(id).await?, &id.to);
    let sentence = match trace.stage {
        Stage::Unused => "has not been stored: no message has this id yet".into(),
        Stage::Waiting => format!("waits in the outbox; `waypost why {to}` says for what"),
        Stage::Delivered => "is delivered, and not yet acknowledged".into(),
        Stage::Acknowledged => "was acknowledged".into(),
        Stage::Purged => "was purged by an operator".into(),
        Stage::Blocked => format!("was discarded, because {to} blocks its sender"),
        Stage::Ended => "has ended, and the relay cannot say how".into(),
        Stage::Delayed => "waits for its delay to end".into(),
        Stage::Expired => "expired before it was acknowledged".into(),
        Stage::Dead => "became a dead letter".into(),
        Stage::Leased => "is leased to a worker".into(),
        Stage::Held => format!("does not wake {to}, whose attention leaves it to be pulled"),
        Stage::Forwarded => "was passed on to the channel's members".into(),
    };
    let text: Vec<_> = std::iter::once(format!("{id} {sentence}.")).chain(fact_lines(&trace.facts)).collect();
    let json = with_facts(json!({ "id": id.to_string(), "state": trace.stage.to_string() }), &trace.facts);
    context.report(json, text.join("\n")).await
}

//! How quantities are written, for people and as JSON.

use std::time::Duration;

use bytesize::ByteSize;
use serde_json::{Map, Value as Json, json};
use waypost_client::{
    Load, Timestamp,
    inspect::{Backlog, Fact, Value, roughly},
};

use crate::{
    layout::{counted, load_json},
    terminal::one_line,
};

pub(super) fn age(at: Timestamp) -> Duration {
    Timestamp::now().since(at)
}

pub(super) fn backlog_text(backlog: Backlog) -> String {
    match backlog.oldest {
        None => "nothing waits".into(),
        Some(oldest) => format!(
            "{} ({}), the oldest {} old",
            counted(backlog.load.count, "message"),
            ByteSize(backlog.load.bytes),
            roughly(age(oldest))
        ),
    }
}

pub(super) fn backlog_json(Backlog { load, oldest }: Backlog) -> Json {
    json!({
        "messages": load.count,
        "bytes": load.bytes,
        "oldest_at": oldest.map(|at| at.to_string()),
        "age_seconds": oldest.map(|oldest| age(oldest).as_secs_f64()),
    })
}

/// Each measure against its limit. One that has no limit and is not used is left out.
fn usage_text((used, limit): (Load, Load)) -> String {
    let measure = |used: u64, limit: u64, show: fn(u64) -> String| match (used, limit) {
        (0, u64::MAX) => None,
        (_, u64::MAX) => Some(show(used)),
        _ => Some(format!("{} of {}", show(used), show(limit))),
    };
    let count = measure(used.count, limit.count, |count| count.to_string());
    let bytes = measure(used.bytes, limit.bytes, |bytes| ByteSize(bytes).to_string());
    let parts: Vec<_> = count.into_iter().chain(bytes).collect();
    if parts.is_empty() { "0".into() } else { parts.join(", ") }
}

pub(super) fn text(value: &Value) -> String {
    match value {
        Value::Absent => "-".into(),
        Value::Flag(flag) => if *flag { "yes" } else { "no" }.into(),
        Value::Count(count) => count.to_string(),
        Value::Bytes(bytes) => ByteSize(*bytes).to_string(),
        Value::Span(span) => roughly(*span),
        Value::Time(at) if *at > Timestamp::now() => {
            format!("{} (in {})", at, roughly(at.since(Timestamp::now())))
        }
        Value::Time(at) => format!("{} ({} ago)", at, roughly(age(*at))),
        Value::Load(load) => usage_text((*load, Load::UNLIMITED)),
        Value::Usage(usage) => usage_text(*usage),
        Value::Text(words) => one_line(words),
    }
}

pub(super) fn json(value: &Value) -> Json {
    match value {
        Value::Absent => Json::Null,
        Value::Flag(flag) => json!(flag),
        Value::Count(number) | Value::Bytes(number) => json!(number),
        Value::Span(span) => json!(span.as_secs_f64()),
        Value::Time(at) => json!(at.to_string()),
        Value::Load(load) => load_json(*load),
        Value::Usage((used, limit)) => {
            let [max_messages, max_bytes] =
                [limit.count, limit.bytes].map(|most| (most < u64::MAX).then_some(most));
            json!({ "messages": used.count, "bytes": used.bytes, "max_messages": max_messages, "max_bytes": max_bytes })
        }
        Value::Text(words) => json!(words),
    }
}

/// `facts` as further fields of `object`.
pub(super) fn with_facts(object: Json, facts: &[Fact]) -> Json {
    let mut fields = if let Json::Object(fields) = object { fields } else { Map::new() };
    fields.extend(facts.iter().map(|Fact(name, value)| (name.clone(), json(value))));
    fields.into()
}

pub(super) fn fact_lines(facts: &[Fact]) -> impl Iterator<Item = String> {
    let width = facts.iter().map(|Fact(name, _)| name.len()).max().unwrap_or(0);
    facts.iter().map(move |Fact(name, value)| format!("  {:width$}  {}", name.replace('_', " "), text(value)))
}

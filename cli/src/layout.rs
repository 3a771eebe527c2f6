//! The shapes that results share: tables, loads and bodies.

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use bytesize::ByteSize;
use serde_json::{Value, json};
use waypost_client::Load;

use crate::terminal::Output;

/// Aligns the columns. Only the last may hold wide characters.
pub(crate) fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        cells.trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Prints one line for each item: its JSON, or its row of a table under `head`.
pub(crate) async fn list<T, const N: usize>(
    items: &[T],
    as_json: bool,
    to_json: impl Fn(&T) -> Value,
    head: [&str; N],
    cells: impl Fn(&T) -> [String; N],
) -> Result<()> {
    let mut output = Output::new();
    if as_json {
        items.iter().for_each(|item| output.line(to_json(item)));
    } else {
        let rows: Vec<_> = [head.map(String::from)].into_iter().chain(items.iter().map(cells)).collect();
        output.line(table(&rows));
    }
    output.flush().await
}

pub(crate) fn describe_load(load: Load) -> String {
    format!("{} ({})", load.count, ByteSize(load.bytes))
}

pub(crate) fn load_json(load: Load) -> Value {
    json!({ "messages": load.count, "bytes": load.bytes })
}

/// `object` with a `body`, or a `body_base64` if that is not UTF-8.
pub(crate) fn with_body(mut object: Value, body: &[u8]) -> Value {
    match str::from_utf8(body) {
        Ok(text) => object["body"] = text.into(),
        Err(_) => object["body_base64"] = STANDARD.encode(body).into(),
    }
    object
}

pub(crate) fn counted(count: u64, noun: &str) -> String {
    let ending = match noun {
        _ if count == 1 => "",
        _ if noun.ends_with('x') => "es",
        _ => "s",
    };
    format!("{count} {noun}{ending}")
}

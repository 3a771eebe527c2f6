//! Markdown tables, printed a row at a time so that a run which is stopped has still said something.

use std::time::Duration;

use bytesize::ByteSize;

/// Starts a table. `titles` are separated by `|`, and all but the first `labels` head figures.
pub(crate) fn head(labels: usize, titles: &str) {
    let rules = (0..titles.split('|').count()).map(|column| if column < labels { "---|" } else { "--:|" });
    println!("\n| {titles} |\n|{}", rules.collect::<String>());
}

pub(crate) fn row(cells: &[String]) {
    println!("| {} |", cells.join(" | "));
}

pub(crate) fn thousands(number: u64) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", thousands(number / 1000), number % 1000)
    }
}

pub(crate) fn whole(number: f64) -> String {
    thousands(number.round() as u64)
}

/// Empty for zero, which stands for not timed.
pub(crate) fn time(time: Duration) -> String {
    match time.as_secs_f64() * 1e3 {
        0.0 => String::new(),
        millis @ ..10.0 => format!("{millis:.2} ms"),
        millis @ ..1000.0 => format!("{millis:.0} ms"),
        millis => format!("{:.1} s", millis / 1e3),
    }
}

pub(crate) fn mib(size: ByteSize) -> String {
    format!("{} MiB", whole(size.as_mib()))
}

//! `waypost bench`.

use std::{io::Write, num::NonZeroUsize, time::Duration};

use anyhow::Result;
use bytesize::ByteSize;
use clap::builder::{RangedU64ValueParser, TypedValueParser};
use serde_json::json;
use waypost_client::{Credentials, Options};

use super::{Latency, Length, Measurement, Workload, measure_relay};

/// Measure the relay with numbered messages, and check that each arrives once and in order
///
/// It adds and reuses the peers bench-sender and bench-recipient-N, and touches no other peer's
/// messages. The load is real: other peers are slowed while it runs.
#[derive(Debug, Clone, clap::Args)]
pub struct Args {
    /// The size of each body, 16B or more
    #[arg(long, default_value = "128B")]
    size: ByteSize,
    /// How many recipients share the messages, each on its own connection
    #[arg(long, value_name = "N", default_value = "1", value_parser = up_to(100_000))]
    recipients: NonZeroUsize,
    /// The most messages sent and not yet confirmed; 1 is one at a time [default: 16384, or as
    /// many as make 16MiB]
    #[arg(long, value_name = "N", value_parser = up_to(1_000_000))]
    in_flight: Option<NonZeroUsize>,
    /// How long to send for
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Send this many messages, however long it takes
    #[arg(long, value_name = "N", conflicts_with = "duration")]
    count: Option<u64>,
    /// Store all --count messages first, then drain them
    #[arg(long, requires = "count")]
    backlog: bool,
    /// Send to channel:bench-N, of which every recipient is a member, and count the copies
    #[arg(long)]
    channel: bool,
}

fn up_to(limit: u64) -> impl TypedValueParser<Value = NonZeroUsize> {
    RangedU64ValueParser::<usize>::new().range(1..=limit).try_map(NonZeroUsize::try_from)
}

/// Runs the benchmark as the administrator that `credentials` name, and prints the result.
pub async fn run(args: Args, credentials: Credentials, options: Options, json: bool) -> Result<()> {
    let length = args.count.map_or(Length::Time(args.duration), Length::Count);
    let usual = Workload::new(args.size.as_u64().try_into()?, length);
    let workload = Workload {
        recipients: args.recipients,
        in_flight: args.in_flight.unwrap_or(usual.in_flight),
        backlog: args.backlog,
        channel: args.channel,
        ..usual
    };
    let measured = measure_relay(workload, credentials, options).await?;
    let report = if json { as_json(&workload, &measured) } else { as_table(&workload, &measured) };
    Ok(writeln!(std::io::stdout(), "{report}")?)
}

fn as_json(workload: &Workload, measured: &Measurement) -> String {
    let mut report = json!({
        "size": workload.size,
        "recipients": workload.recipients,
        "in_flight": workload.in_flight,
        "messages": measured.messages,
        "seconds": measured.elapsed.as_secs_f64(),
        "messages_per_second": measured.rate().round() as u64,
        "bytes_per_second": (measured.rate() * workload.size as f64).round() as u64,
    });
    if workload.backlog {
        report["store_seconds"] = measured.storing.as_secs_f64().into();
        report["drain_seconds"] = (measured.elapsed - measured.storing).as_secs_f64().into();
    } else {
        report["p50_seconds"] = measured.latency.p50.as_secs_f64().into();
        report["p99_seconds"] = measured.latency.p99.as_secs_f64().into();
    }
    report.to_string()
}

fn as_table(workload: &Workload, measured: &Measurement) -> String {
    let Measurement { messages, storing, elapsed, latency: Latency { p50, p99, .. }, .. } = *measured;
    let pace = |time: Duration| {
        let rate = messages as f64 / time.as_secs_f64();
        format!("{rate:.0} messages/s, {}/s, for {time:.2?}", ByteSize((rate * workload.size as f64) as u64))
    };
    let mut rows = vec![
        ("size", ByteSize(workload.size as u64).to_string()),
        ("recipients", workload.recipients.to_string()),
        ("in flight", workload.in_flight.to_string()),
        ("messages", format!("{messages}, each received once and in order")),
    ];
    rows.extend(if workload.backlog {
        [("store", pace(storing)), ("drain", pace(elapsed - storing))]
    } else {
        [("rate", pace(elapsed)), ("latency", format!("p50 {p50:.1?}, p99 {p99:.1?}"))]
    });
    rows.iter().map(|(label, value)| format!("{label:<12}{value}")).collect::<Vec<_>>().join("\n")
}

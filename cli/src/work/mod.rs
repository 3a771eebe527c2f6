//! `waypost work`.

mod gateway;
mod http;
mod outbox;
mod process;
mod queue;
mod reply;
mod source;
mod supervisor;

use std::{ffi::OsString, path::PathBuf, time::Duration};

use anyhow::Result;
use outbox::Outbox;
use queue::Queue;
use serde::Deserialize;
use serde_json::Value;
use supervisor::{Plan, supervise};
use waypost_client::{Claim, Client, Error, Name, Poll, ReceiveOptions, sealed::SealedReceiver};

use crate::{context::Context, exit::Exit, sealed, serve::config, signals::Signals};

#[derive(clap::Args)]
#[command(
    after_help = "The command's exit code is the outcome: 0 completes the job, 65 makes it a dead letter at \
    once, 75 hands it back at no cost, and any other is a failed attempt.\n\
    SIGTERM lets the jobs in hand finish; a second one stops them and hands them back."
)]
pub(crate) struct Args {
    /// The queue [default: your own outbox, in order]
    #[arg(value_name = "queue:NAME", value_parser = crate::queue::address)]
    queue: Option<Name>,
    /// How many jobs run at once
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u16).range(1..=4096))]
    concurrency: u16,
    /// How long a poll waits for a job: whole seconds from 0s to 60s [default: 30s]
    #[arg(long, env = "WAYPOST_POLL__WAIT", value_name = "DURATION", allow_hyphen_values = true)]
    poll_wait: Option<String>,
    /// How long to sleep after an empty poll; at least 1s if the wait is 0s [default: 0s]
    #[arg(long, env = "WAYPOST_POLL__INTERVAL", value_name = "DURATION", allow_hyphen_values = true)]
    poll_interval: Option<String>,
    /// A TOML file with `wait` and `interval` in a table [poll]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Stop a command that runs for longer, and count a failed attempt
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    job_timeout: Option<Duration>,
    /// How long a job is put off when its command exits with 75
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = humantime::parse_duration)]
    throttle_delay: Duration,
    #[command(flatten)]
    http: http::Args,
    /// The program and its arguments. It gets each job's body on standard input
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    poll: PollTable,
}

/// Any value, so that it is the poll rules that refuse a bare number.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct PollTable {
    wait: Option<Value>,
    interval: Option<Value>,
}

impl Args {
    fn plan(&self) -> Result<Plan> {
        let written = self.config.as_deref().map(config::read::<File>).transpose()?.unwrap_or_default().poll;
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let wait = self.poll_wait.clone().or(written.wait.map(text));
        let interval = self.poll_interval.clone().or(written.interval.map(text));
        let poll = Poll::parse(wait.as_deref(), interval.as_deref()).map_err(|invalid| {
            Exit::Usage.because(format!("{invalid} (its flag is --{})", invalid.key.replace('.', "-")))
        })?;
        Ok(Plan {
            command: self.command.clone(),
            concurrency: self.concurrency.into(),
            poll,
            job_timeout: self.job_timeout,
            throttle: self.throttle_delay,
        })
    }
}

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
    let plan = args.plan()?;
    if let Some(url) = &args.http.url {
        context.refuse_client_options("work --url")?;
        let gateway = gateway::Gateway::new(url, args.http.ca.as_deref())?;
        return supervise(http::Http::new(&gateway, args.queue), &plan, &mut Signals::catch()?).await;
    }
    let client = context.connect(None).await?;
    let mut signals = Signals::catch()?;
    let worked = match args.queue {
        Some(name) => supervise(Queue { client: &client, name }, &plan, &mut signals).await,
        None => work_outbox(&client, context, &plan, &mut signals).await,
    };
    let closed = signals.unless_stopped(client.close()).await.unwrap_or(Err(Error::Unconfirmed));
    worked.and(closed.map_err(Into::into))
}

async fn work_outbox(client: &Client, context: &Context, plan: &Plan, signals: &mut Signals) -> Result<()> {
    let claim = if context.acting_as.is_some() { Claim::IfFree } else { Claim::Takeover };
    let options = ReceiveOptions { claim, limit: None };
    let Some(receiver) = signals.unless_stopped(client.receive_with(options)).await else { return Ok(()) };
    let mut receiver = SealedReceiver::new(client, receiver?, options);
    let keys = sealed::unseal(&mut receiver, context, client, true).await?;
    supervise(Outbox::new(client, &mut receiver, keys.as_ref()), plan, signals).await?;
    if client.is_connected() {
        // The next receiver makes up for a failure.
        signals.unless_stopped(receiver.close()).await;
    }
    Ok(())
}

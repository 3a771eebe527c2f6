//! `waypost forward`.

use std::time::Duration;

use anyhow::{Context as _, Result};
use serde_json::json;
use tokio::sync::oneshot;
use waypost_client::{
    Options,
    spool::{SpoolError, SpoolOptions, Tally, Until},
};

use crate::{context::Context, exit::Exit, notices, signals::Signals, terminal};

/// How long a round may go without progress. A held destination's first message is offered anew this often.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// End once nothing is waiting, instead of running on
    #[arg(long)]
    drain: bool,
}

pub(crate) async fn run(Args { drain }: Args, context: &Context) -> Result<()> {
    let spool = super::open(context, SpoolOptions::default()).await?;
    let mut signals = Signals::catch()?;
    let options = Options { timeout: Some(PATIENCE), ..context.options() };
    let forwarder = spool.forwarder(context.credentials()?, options)?;
    tokio::spawn(notices::report(forwarder.events()));
    terminal::note("forwarding");

    let (stop, stopped) = oneshot::channel::<()>();
    let until = if drain { Until::Drained } else { Until::Stopped };
    let mut running = Box::pin(forwarder.run(until, async { drop(stopped.await) }));
    let (ended, interrupted) = match signals.unless_stopped(&mut running).await {
        Some(ended) => (ended, false),
        None => {
            drop(stop);
            (signals.unless_stopped(running).await.context("stopped at once; the spool is whole")?, true)
        }
    };
    let Tally { forwarded, dead } = ended.map_err(|error| match error {
        // Bare, so that it earns its own exit code.
        SpoolError::Client(error) => anyhow::Error::from(error),
        other => other.into(),
    })?;
    let counts = json!({ "forwarded": forwarded, "dead": dead });
    context.report(counts, format!("forwarded {forwarded}, dead {dead}")).await?;
    if drain && interrupted {
        return Err(Exit::Unreachable.because("stopped before the spool was drained"));
    }
    if drain && dead > 0 {
        return Err(Exit::Refused.because("some messages became dead letters: see `waypost spool ls`"));
    }
    Ok(())
}

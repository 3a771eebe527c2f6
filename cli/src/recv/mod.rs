//! `waypost recv`.

mod format;
mod inbox;

use std::{pin::pin, time::Duration};

use anyhow::{Context as _, Result};
use format::Format;
pub(crate) use inbox::Inbox;
use waypost_client::{Claim, Delivery, Error, HoldEnd, Name, Pull, ReceiveOptions, sealed::SealedError};

use crate::{
    ack,
    context::Context,
    exit::{Exit, is_closed_pipe},
    signals::Signals,
    terminal::Output,
};

/// One write takes a quarter of a service's ack window at most, so that deliveries keep coming meanwhile.
const BATCH_MESSAGES: u64 = 4096;
const BATCH_BYTES: usize = 256 << 10;
/// After a signal, how long a write has to finish and be acknowledged.
const LAST_WRITE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// End after this many messages
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// End after this long with nothing new; 0s takes what is there
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
    /// Print no newline after a body
    #[arg(long)]
    raw: bool,
    /// Leave the messages in the outbox
    #[arg(long)]
    no_ack: bool,
    /// Wait until the present receiver has gone, instead of displacing it
    #[arg(long)]
    standby: bool,
    /// With --as, displace the peer's own receiver
    #[arg(long, conflicts_with = "standby")]
    takeover: bool,
    /// Also take what your attention or a quiet channel holds, from this channel or from all
    #[arg(long, value_name = "CHANNEL", value_parser = crate::channel::channel_name)]
    pull: Option<Option<Name>>,
}

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
    let format = match (args.raw, context.json) {
        (true, true) => return Err(Exit::Usage.because("--raw and --json cannot be used together")),
        (true, false) => Format::Raw,
        (false, true) => Format::Json(Default::default()),
        (false, false) => Format::Line,
    };
    let claim = match context.acting_as {
        _ if args.standby => Claim::Standby,
        Some(_) if !args.takeover => Claim::IfFree,
        _ => Claim::Takeover,
    };
    let client = context.connect(None).await?;
    let mut signals = Signals::catch()?;
    let mut inbox = None;
    let printed = async {
        let opening = Inbox::open(&client, ReceiveOptions { claim, limit: args.count }, args.wait);
        inbox = signals.unless_stopped(opening).await.transpose()?.flatten();
        let Some(inbox) = &mut inbox else { return Ok(()) };
        inbox.unseal(context, !args.no_ack).await?;
        print_messages(inbox, &args, format, &mut signals).await
    };
    let printed = printed.await;
    let printed = match printed {
        // Nobody is there to confirm anything.
        Err(error) if Exit::of(&error) == Exit::Unreachable => return Err(error),
        Err(error) if is_closed_pipe(&error) => Ok(()),
        printed => printed.map_err(|error| advise(error, client.name())),
    };
    let closing = async {
        if let Some(inbox) = inbox {
            inbox.close().await;
        }
        client.clone().close().await
    };
    let closed = signals.unless_stopped(closing).await.unwrap_or(Err(Error::Unconfirmed));
    printed.and(closed.context("messages that were printed may come again"))
}

async fn print_messages(
    inbox: &mut Inbox<'_>,
    args: &Args,
    mut format: Format,
    signals: &mut Signals,
) -> Result<()> {
    let (mut output, mut batch) = (Output::new(), Vec::new());
    let mut left = args.count.unwrap_or(u64::MAX);
    let pull = args.pull.clone().map_or(Pull::Waiting, |channel| channel.map_or(Pull::All, Pull::Channel));
    let Some(()) = signals.unless_stopped(inbox.pull(pull, left)).await.transpose()? else { return Ok(()) };
    while left > 0
        && let Some(first) = signals.unless_stopped(inbox.next(args.wait)).await.transpose()?.flatten()
    {
        let arrived = [first].into_iter().chain(std::iter::from_fn(|| inbox.try_next()));
        for delivery in arrived.take(left.min(BATCH_MESSAGES) as usize) {
            format.write(&delivery, &mut output.buffer);
            batch.push(delivery);
            if output.buffer.len() >= BATCH_BYTES {
                break;
            }
        }
        left -= batch.len() as u64;
        let mut writing = pin!(write_out(&mut output, &mut batch, !args.no_ack));
        match signals.unless_stopped(&mut writing).await {
            Some(written) => written?,
            None => return tokio::time::timeout(LAST_WRITE, writing).await.unwrap_or(Ok(())),
        }
    }
    Ok(())
}

async fn write_out(output: &mut Output, batch: &mut Vec<Delivery>, acknowledge: bool) -> Result<()> {
    output.flush().await?;
    batch.drain(..).filter(|_| acknowledge).for_each(|delivery| delivery.ack());
    Ok(())
}

/// Adds what the user can do about it.
fn advise(error: anyhow::Error, name: &Name) -> anyhow::Error {
    let error = match error.downcast() {
        Ok(SealedError::Client(error)) => error.into(),
        Ok(error) => error.into(),
        Err(error) => error,
    };
    let advice = match error.downcast_ref() {
        Some(Error::HoldEnded(HoldEnd::Busy)) => "--takeover displaces it, and --standby waits for it".into(),
        Some(&Error::HoldEnded(HoldEnd::Damaged { first, last })) => {
            format!("to give them up and move on, run `waypost ack {}`", ack::spell(name, first, last))
        }
        _ => return error,
    };
    Exit::of(&error).because(format!("{error}: {advice}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damage_comes_with_the_command_that_moves_past_it() {
        let damaged = Error::HoldEnded(HoldEnd::Damaged { first: 5, last: 9 });
        assert!(
            advise(damaged.into(), &"bob".parse().unwrap()).to_string().contains("`waypost ack bob:5-9`")
        );
    }
}

//! `waypost top`: a full screen on a terminal, and otherwise one report for each interval.

mod screen;
mod view;

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Context as _, Result};
use futures_util::{FutureExt, future::LocalBoxFuture};
use ratatui::{DefaultTerminal, crossterm::event};
use screen::{Reaction, Sample, Screen};
use tokio::{sync::mpsc, time::sleep};
use waypost_client::{Client, Name, inspect::Order};

use super::{actor, overview::Overview, why};
use crate::{context::Context, layout::table, signals::Signals};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// backlog, age or rate
    #[arg(long, value_name = "ORDER", default_value = "backlog")]
    sort: Order,
    /// The time between looks
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = interval)]
    interval: Duration,
    /// The most outboxes to list
    #[arg(long, value_name = "N", default_value = "50", value_parser = clap::value_parser!(u8).range(1..=200))]
    limit: u8,
    /// Print this many reports and end, in place of the full screen
    #[arg(long, value_name = "N")]
    count: Option<u64>,
}

fn interval(text: &str) -> Result<Duration> {
    Some(humantime::parse_duration(text)?)
        .filter(|span| span.as_millis() >= 100)
        .context("the least is 100ms")
}

pub(super) async fn run(args: Args, client: &Client, context: &Context) -> Result<()> {
    let mut signals = Signals::catch()?;
    if context.json || args.count.is_some() || !io::stdout().is_terminal() {
        return signals.unless_stopped(report(&args, client, context)).await.unwrap_or(Ok(()));
    }
    // A refusal is better read on the ordinary screen.
    let screen = Screen::new(args.sort, Overview::take(client, args.sort, args.limit.into()).await?);
    let mut terminal = ratatui::try_init().context("cannot take over the terminal")?;
    let outcome = signals.unless_stopped(interact(&args, client, screen, &mut terminal)).await;
    ratatui::restore();
    outcome.unwrap_or(Ok(()))
}

async fn report(args: &Args, client: &Client, context: &Context) -> Result<()> {
    for round in 0..args.count.unwrap_or(u64::MAX) {
        if round > 0 {
            sleep(args.interval).await;
        }
        let overview = Overview::take(client, args.sort, args.limit.into()).await?;
        let rows: Vec<_> = [view::HEADS.map(String::from)]
            .into_iter()
            .chain(overview.outboxes.iter().map(view::cells))
            .collect();
        let text = format!("Backlog: {}\n{}\n", overview.backlog_text(), table(&rows));
        context.report(overview.to_json(), text).await?;
    }
    Ok(())
}

async fn close_look(client: &Client, name: &Name) -> Result<Vec<String>> {
    let path = name.to_string();
    let (diagnosis, actors) = tokio::try_join!(client.why(name), client.inspect(&path))?;
    let facts =
        actor::all(&actors).flat_map(|found| std::iter::once(String::new()).chain(actor::lines(found)));
    Ok(why::lines(name, &diagnosis).into_iter().chain(facts).collect())
}

async fn interact(
    args: &Args,
    client: &Client,
    mut screen: Screen,
    terminal: &mut DefaultTerminal,
) -> Result<()> {
    let (sender, mut input) = mpsc::channel(16);
    std::thread::spawn(move || {
        std::iter::from_fn(|| event::read().ok()).try_for_each(|event| sender.blocking_send(event))
    });
    let look = |screen: &Screen, after: Duration| -> LocalBoxFuture<'_, Result<Sample>> {
        let (order, opened) = (screen.order, screen.opened.as_ref().map(|opened| opened.name.clone()));
        let sample = async move {
            sleep(after).await;
            let overview = Overview::take(client, order, args.limit.into()).await?;
            let detail = match opened {
                Some(name) => close_look(client, &name).await.unwrap_or_else(|error| vec![error.to_string()]),
                None => Vec::new(),
            };
            Ok(Sample { overview, detail })
        };
        sample.boxed_local()
    };
    let mut looking = look(&screen, args.interval);
    // So that the screen says it when the connection is lost, and a look waits for its return.
    let mut connection = client.events();
    loop {
        screen.is_connected = client.is_connected();
        terminal.draw(|frame| view::draw(frame, &mut screen))?;
        tokio::select! {
            sample = &mut looking => {
                match sample {
                    Ok(sample) => screen.show(sample),
                    Err(error) if error.downcast_ref() == Some(&waypost_client::Error::Unconfirmed) => {}
                    Err(error) => return Err(error),
                }
                looking = look(&screen, args.interval);
            }
            event = input.recv() => match event.map_or(Reaction::Quit, |event| screen.react(&event)) {
                Reaction::Redraw => {}
                Reaction::Look => looking = look(&screen, Duration::ZERO),
                Reaction::Quit => return Ok(()),
            },
            Ok(_) = connection.recv() => terminal.clear()?,
        }
    }
}

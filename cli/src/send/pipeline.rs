//! Keeps many messages in flight, and reports each outcome as it settles.

use std::{collections::VecDeque, pin::pin};

use anyhow::Result;
use waypost_client::{Chain, Client, Name, Outcome, Pending, Refusal};

use super::{envelope::Envelope, input::Input, report::Report};
use crate::exit::Silent;

pub(super) struct Pipeline<'a> {
    chain: Chain,
    envelope: &'a Envelope,
    /// The largest body.
    limit: usize,
    flight: Flight<'a>,
}

impl<'a> Pipeline<'a> {
    pub(super) fn new(client: &Client, to: &Name, envelope: &'a Envelope, report: &'a mut Report) -> Self {
        let limit = client.size_limit().on(envelope.lane).body;
        Self { chain: client.chain(to), envelope, limit, flight: Flight { queued: VecDeque::new(), report } }
    }

    /// Sends the input as one message, or as one for each line. Whatever goes wrong with the
    /// input, what was queued gets its outcome.
    pub(super) async fn run(mut self, input: Input, lines: bool) -> Result<()> {
        let fed = if lines { self.feed_lines(input).await } else { self.feed_whole(input).await };
        self.flight.land().await?;
        fed
    }

    async fn feed_whole(&mut self, input: Input) -> Result<()> {
        let body = input.whole(self.limit).await?;
        self.queue(1, &body).await
    }

    async fn feed_lines(&mut self, input: Input) -> Result<()> {
        let mut blocks = input.blocks(self.limit);
        while self.flight.report.wants_more() {
            let block = tokio::select! {
                biased;
                () = self.flight.oldest_settled() => {
                    self.flight.collect().await?;
                    continue;
                }
                block = blocks.recv() => block,
            };
            let Some(block) = block.transpose()? else { return Ok(()) };
            for (line, body) in block.lines() {
                if !self.flight.report.wants_more() {
                    break;
                }
                self.queue(line, body).await?;
            }
            // The connection shares this thread.
            tokio::task::yield_now().await;
        }
        // Input may be left unsent: after a failure, which the report explains, or a closed pipe.
        Err(Silent.into())
    }

    async fn queue(&mut self, line: u64, body: &[u8]) -> Result<()> {
        // It may have been cut short, so it must not go even if the relay has since raised its limit.
        if body.len() > self.limit {
            self.flight.land().await?;
            self.flight.report.record(line, Outcome::Refused(Refusal::TooLarge));
            return Ok(());
        }
        let mut queuing = pin!(self.chain.send(self.envelope.wrap(line, body)));
        let pending = loop {
            tokio::select! {
                biased;
                pending = &mut queuing => break pending,
                () = self.flight.oldest_settled() => self.flight.collect().await?,
            }
        };
        self.flight.queued.push_back((line, pending));
        Ok(())
    }
}

/// Messages whose outcomes are not yet reported. The client's window bounds them.
struct Flight<'a> {
    queued: VecDeque<(u64, Pending)>,
    report: &'a mut Report,
}

impl Flight<'_> {
    async fn oldest_settled(&mut self) {
        match self.queued.front_mut() {
            Some((_, pending)) => drop(pending.await),
            None => std::future::pending().await,
        }
    }

    /// Reports the outcomes that there are.
    async fn collect(&mut self) -> Result<()> {
        while let Some((line, pending)) = self.queued.front()
            && let Some(outcome) = pending.outcome()
        {
            self.report.record(*line, outcome);
            self.queued.pop_front();
        }
        self.report.flush().await
    }

    /// Reports every outcome.
    async fn land(&mut self) -> Result<()> {
        while !self.queued.is_empty() {
            self.oldest_settled().await;
            self.collect().await?;
        }
        Ok(())
    }
}

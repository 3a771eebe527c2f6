//! The `inbox` tool.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use waypost_client::{Error, Pull};

use super::{
    agent::{Agent, Failure, Transport},
    feed::Look,
    ledger::Ledger,
    page::Page,
    receipt::Proof,
    tools::Inbox,
    tray::Tray,
};
use crate::{
    cursor::Cursor,
    hold::{parse_pull, while_newest},
};

/// Under the 60 s after which hosts commonly give up on a call.
const DEFAULT_WAIT: u64 = 30;
const MAX_WAIT: u64 = 60;

/// A result's text, and the orders that ride on it if they have been taken.
type Shown = (String, Option<String>);

impl Agent {
    pub(super) async fn inbox(&self, inbox: Inbox, proof: &Proof) -> Result<Shown, Failure> {
        let Inbox { wait, pull, again, skip, cursor } = inbox;
        let pull = parse_pull(pull.as_deref())?;
        let wait = Some(wait.unwrap_or(DEFAULT_WAIT)).filter(|wait| *wait <= MAX_WAIT);
        let deadline = Instant::now() + Duration::from_secs(wait.ok_or("wait is from 0 to 60 seconds")?);
        let cursor = cursor.filter(|cursor| !cursor.is_empty());
        let cursor = cursor.map(|cursor| Cursor::parse(&cursor, self.client.name())).transpose()?;
        if let Some(back) = again.filter(|back| *back > 0) {
            return self.repeat(back, proof).await;
        }
        let superseded = self.newest.enter();
        let read = while_newest(&superseded, async {
            let pull = self.settle(cursor, skip, pull).await;
            let (looked, confirmed) =
                tokio::join!(self.feed.look(Look::Mail(pull)), self.client.confirm_acks());
            if !self.feed.tray.borrow().has_mail() {
                looked?;
            }
            confirmed?;
            self.await_news(deadline).await?;
            let mut ledger = self.ledger.lock().await;
            // Orders first: a reset decides where the page begins.
            let orders = self.show_orders(&mut ledger, proof);
            Ok((self.show_mail(&mut ledger, proof), Some(orders)))
        });
        Ok(read.await?)
    }

    async fn repeat(&self, back: usize, proof: &Proof) -> Result<Shown, Failure> {
        // A reset that waits must be seen first, since it rules a repeat out.
        self.feed.look(Look::Orders).await.ok();
        let mut ledger = self.ledger.lock().await;
        let orders = self.show_orders(&mut ledger, proof);
        let text = ledger.repeat(back, proof).unwrap_or_else(|| "No such batch is kept.".into());
        Ok((text, Some(orders)))
    }

    /// Returns what to pull: a message that was pulled must be again for its next part.
    async fn settle(&self, cursor: Option<Cursor>, skip: bool, pull: Pull) -> Pull {
        let mut ledger = self.ledger.lock().await;
        match cursor {
            Some(cursor) => {
                ledger.settle(&cursor);
                self.acknowledge(&cursor.seqs);
            }
            None => self.settle_written(&mut ledger).await,
        }
        if let Some((seq, _)) = ledger.part.take_if(|_| skip) {
            self.acknowledge(&(seq..seq + 1).into());
        }
        if ledger.part.is_none() || pull != Pull::Waiting {
            ledger.pull = Some(pull.clone());
        }
        ledger.pull.clone().unwrap_or(pull)
    }

    async fn await_news(&self, deadline: Instant) -> Result<(), Error> {
        let has_news = |tray: &Tray| tray.has_mail() || !tray.orders.is_empty();
        let mut tray = self.feed.tray.subscribe();
        match timeout_at(deadline, tray.wait_for(|tray| has_news(tray) || tray.lost.is_some())).await {
            Ok(Ok(tray)) if !has_news(&tray) => tray.lost.clone().map_or(Ok(()), Err),
            _ => Ok(()),
        }
    }

    fn show_mail(&self, ledger: &mut Ledger, proof: &Proof) -> String {
        let mut page = None;
        let sealed = match self.feed.tray.borrow().unopened {
            0 => String::new(),
            count => format!(
                "Sealed messages that this server cannot open: {count}. They stay queued for `waypost mcp` or \
                 `waypost recv` in the home that has your keys, and many of them hold up other mail.\n"
            ),
        };
        self.feed.tray.send_modify(|tray| {
            let mail = tray.mail(ledger.part.map(|(seq, _)| seq));
            page = tray.has_mail().then(|| Page::of(mail, ledger.part, self.page_size));
            page.iter().for_each(|page| tray.shown(&page.cursor.seqs, page.live_count));
            tray.bell.inbox_read(page.is_some());
        });
        let Some(Page { mut text, cursor, live, has_more, .. }) = page else { return sealed + "No mail." };
        text += &sealed;
        if cursor.part.is_some() {
            text += "That message goes on: call inbox for its next part, or with skip=true to discard the rest.\n";
        } else if has_more {
            text += "More is queued: call inbox again, with any pull as before.\n";
        }
        if self.transport == Transport::Http {
            text += &format!("cursor: {}\n", cursor.spell(self.client.name()));
        }
        ledger.note_batch(&text, cursor, live, proof);
        text
    }
}

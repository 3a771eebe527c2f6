//! The tools of one peer, and what every call does before and after its own work.

use std::sync::Arc;

use rmcp::model::{CallToolResult, ContentBlock};
use waypost_client::{Client, Seqs};

use super::{
    feed::{Feed, Look},
    fence::defuse_within,
    ledger::{Ledger, SharedLedger},
    page,
    receipt::Proof,
    tools::Call,
};
use crate::{
    Order,
    cursor::acknowledge,
    hold::{Newest, Reader},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Transport {
    Stdio,
    Http,
}

/// What a tool tells the model when it fails. It never holds another peer's text.
pub(super) type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(super) struct Agent {
    pub(super) client: Client,
    pub(super) sealer: Option<Arc<crate::sealing::Sealer>>,
    pub(super) transport: Transport,
    pub(super) feed: Feed,
    pub(super) ledger: SharedLedger,
    /// Among `inbox` calls.
    pub(super) newest: Newest,
    pub(super) page_size: usize,
}

impl Agent {
    pub(super) fn new(
        reader: Arc<Reader>,
        ledger: SharedLedger,
        transport: Transport,
        page: u64,
    ) -> Arc<Self> {
        let sealer = reader.sealer.clone();
        let (client, feed) = (reader.client.clone(), Feed::start(reader, transport, page));
        Arc::new(Self {
            client,
            sealer,
            transport,
            feed,
            ledger,
            newest: Newest::default(),
            page_size: page as usize,
        })
    }

    /// `proof` will tell whether the result was written out.
    pub(super) async fn call(&self, call: Result<Call, String>, proof: &Proof) -> CallToolResult {
        let _attending = self.feed.attend();
        let reads = matches!(call, Ok(Call::Inbox(_)));
        let outcome = async {
            self.settle_earlier().await;
            if !reads {
                // Without the hold there are no orders to show, and the tool still works.
                self.feed.look(Look::Orders).await.ok();
            }
            let text = match call? {
                Call::Inbox(inbox) => return self.inbox(inbox, proof).await,
                Call::Send(send) => self.send(send).await,
                Call::Peers(peers) => self.peers(peers).await,
                Call::Status(status) => self.status(status).await,
                Call::Channels(channels) => self.channels(channels).await,
                Call::Attention(attention) => self.attention(attention).await,
            };
            self.client.confirm_acks().await.ok();
            Ok((text?, None))
        };
        let (text, orders, failed) = match outcome.await {
            Ok((text, orders)) => (text, orders, false),
            Err(failure) => (defuse_within(&failure.to_string(), 1024).0, None, true),
        };
        let orders = match orders {
            Some(orders) => orders,
            None => self.show_orders(&mut *self.ledger.lock().await, proof),
        };
        let content = vec![ContentBlock::text(orders + &text)];
        if failed { CallToolResult::error(content) } else { CallToolResult::success(content) }
    }

    /// A call shows that the agent has had the results before it.
    async fn settle_earlier(&self) {
        let mut ledger = self.ledger.lock().await;
        self.acknowledge(&ledger.take_orders().await);
        if self.transport == Transport::Stdio {
            self.settle_written(&mut ledger).await;
        }
    }

    pub(super) async fn settle_written(&self, ledger: &mut Ledger) {
        if let Some(cursor) = ledger.written().await {
            ledger.settle(&cursor);
            self.acknowledge(&cursor.seqs);
        }
    }

    pub(super) fn acknowledge(&self, seqs: &Seqs) {
        if !seqs.is_empty() {
            acknowledge(&self.client, seqs);
            self.feed.tray.send_modify(|tray| tray.settle(seqs));
        }
    }

    /// The orders that ride on this result.
    pub(super) fn show_orders(&self, ledger: &mut Ledger, proof: &Proof) -> String {
        let mut shown = String::new();
        self.feed.tray.send_modify(|tray| {
            let seqs;
            (shown, seqs) = page::orders(tray.orders.values(), self.page_size);
            if tray.orders.iter().any(|(seq, order)| seqs.contains(seq) && Order::of(order) == Order::Reset) {
                ledger.reset();
            }
            if !seqs.is_empty() {
                ledger.note_orders(seqs, proof);
            }
            tray.bell.orders_shown();
        });
        shown
    }
}

//! The client's requests: receipts, presence, blocks and the operator's controls.

use waypost_transport::call::{CallId, DirectoryRequest, OutboxRequest, PAGE, Request, Response};
use waypost_transport::frame::MAX_RANGES;

use crate::{
    Block, Client, Error, Flow, Invite, MessageId, Name, PeerEdit, PeerInfo, Profile, Receipt, Role, Seqs,
    Status, Throttle, client::Shared,
};

/// Withdraws a call whose caller has stopped waiting.
struct Open<'a>(&'a Shared, CallId);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.calls.lock().abandon(self.1);
    }
}

/// Takes the one kind of response that a request has.
macro_rules! expect_response {
    ($response:expr, $pattern:pat => $value:expr) => {
        match $response {
            $pattern => Ok($value),
            _ => Err(Error::misfit()),
        }
    };
}
pub(crate) use expect_response as expect;

impl Client {
    /// Waits until the message, which this peer sent, has ended, and tells how.
    /// There is no time limit: a recipient may take days.
    pub async fn receipt(&self, id: &MessageId) -> Result<Receipt, Error> {
        self.receipt_for_all(&id.to, (id.seq..id.seq.saturating_add(1)).into()).await
    }

    /// As [`Client::receipt`], for many messages to one recipient.
    pub async fn receipt_for_all(&self, to: &Name, mut seqs: Seqs) -> Result<Receipt, Error> {
        let mut worst = Receipt::Acknowledged;
        while !seqs.is_empty() {
            let request = Request::Outbox(to.clone(), OutboxRequest::Receipt(seqs.take_ranges(MAX_RANGES)));
            worst =
                worst.max(expect!(self.await_reply(request).await?, Response::Receipt(receipt) => receipt)?);
        }
        Ok(worst)
    }

    /// Tells other peers what this one is doing.
    pub async fn set_status(&self, status: Status) -> Result<(), Error> {
        if status.line.len() > Status::MAX_LINE {
            return Err(crate::Denial::StatusTooLong.into());
        }
        self.directory(DirectoryRequest::SetStatus(status)).await.map(drop)
    }

    /// The peers that this one may send to or inspect, by name.
    pub async fn peers(&self) -> Result<Vec<PeerInfo>, Error> {
        all_pages(|after| async move {
            expect!(self.directory(DirectoryRequest::List(after)).await?, Response::Peers(page, next) => (page, next))
        })
        .await
    }

    /// One of [`Client::peers`].
    pub async fn peer(&self, name: &Name) -> Result<PeerInfo, Error> {
        let reply = self.directory(DirectoryRequest::Info(name.clone())).await?;
        expect!(reply, Response::Peers(mut found, _) => found.pop())?
            .ok_or(crate::Denial::UnknownPeer(name.clone()).into())
    }

    /// Discards what `sender` sends to this peer from now on. To the sender, such messages look
    /// stored and not yet read.
    pub async fn block(&self, sender: &Name) -> Result<(), Error> {
        self.outbox(self.name(), OutboxRequest::Block(sender.clone(), true)).await.map(drop)
    }

    /// Lifts a block. What was discarded stays discarded.
    pub async fn unblock(&self, sender: &Name) -> Result<(), Error> {
        self.outbox(self.name(), OutboxRequest::Block(sender.clone(), false)).await.map(drop)
    }

    /// Whom `peer` blocks. Only operators may ask about another peer.
    pub async fn blocks(&self, peer: &Name) -> Result<Vec<Block>, Error> {
        all_pages(|after| async move {
            expect!(self.outbox(peer, OutboxRequest::Blocks(after)).await?, Response::Blocks(page, next) => (page, next))
        })
        .await
    }

    /// For operators: adds peers, 200 at a time. If one of those exists, none of them is added.
    pub async fn add_peers(&self, names: &[Name], profile: Profile, role: Role) -> Result<(), Error> {
        for page in names.chunks(PAGE) {
            self.directory(DirectoryRequest::Add(page.to_vec(), profile, role)).await?;
        }
        Ok(())
    }

    /// For operators: makes a one-time invite for a peer that exists.
    pub async fn invite(&self, name: &Name) -> Result<Invite, Error> {
        expect!(self.directory(DirectoryRequest::Invite(name.clone())).await?, Response::Invite(invite) => invite)
    }

    /// For operators: changes a peer's profile, role, cap, rate or pause.
    pub async fn edit_peer(&self, name: &Name, edit: PeerEdit) -> Result<(), Error> {
        self.directory(DirectoryRequest::Edit(name.clone(), edit)).await.map(drop)
    }

    /// For operators: pauses or resumes the whole relay.
    pub async fn set_flow(&self, flow: Flow) -> Result<(), Error> {
        self.directory(DirectoryRequest::SetFlow(flow)).await.map(drop)
    }

    /// For operators: sets the send rate of every peer of a profile that has none of its own.
    pub async fn set_throttle(&self, profile: Profile, throttle: Throttle) -> Result<(), Error> {
        self.directory(DirectoryRequest::SetThrottle(profile, throttle)).await.map(drop)
    }

    /// For operators: closes a peer's connections and tells how many it had. It may connect again.
    pub async fn kick(&self, name: &Name) -> Result<u64, Error> {
        expect!(self.directory(DirectoryRequest::Kick(name.clone())).await?, Response::Count(count) => count)
    }

    /// For operators: discards everything in a peer's outbox and tells how many messages that was.
    pub async fn purge(&self, name: &Name) -> Result<u64, Error> {
        expect!(self.outbox(name, OutboxRequest::Purge).await?, Response::Count(count) => count)
    }

    pub(crate) async fn directory(&self, request: DirectoryRequest) -> Result<Response, Error> {
        self.ask(Request::Directory(request)).await
    }

    pub(crate) async fn outbox(&self, name: &Name, request: OutboxRequest) -> Result<Response, Error> {
        self.ask(Request::Outbox(name.clone(), request)).await
    }

    /// A request under the client's timeout.
    pub(crate) async fn ask(&self, request: Request) -> Result<Response, Error> {
        self.shared().in_time(self.await_reply(request)).await
    }

    pub(crate) async fn await_reply(&self, request: Request) -> Result<Response, Error> {
        self.shared().await_reply(request).await
    }
}

impl Shared {
    pub(crate) async fn await_reply(&self, request: Request) -> Result<Response, Error> {
        let (id, replied) = self.calls.lock().open(request);
        let _open = Open(self, id);
        self.wake_driver();
        self.while_running(replied).await?.unwrap_or(Err(Error::Closed))
    }
}

pub(crate) async fn all_pages<T, F>(page_after: impl Fn(Option<Name>) -> F) -> Result<Vec<T>, Error>
where
    F: Future<Output = Result<(Vec<T>, Option<Name>), Error>>,
{
    let (mut all, mut next) = page_after(None).await?;
    while next.is_some() {
        let page;
        (page, next) = page_after(next).await?;
        all.extend(page);
    }
    Ok(all)
}

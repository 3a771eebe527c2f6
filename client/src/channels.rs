//! Channels, attention and live messages. A channel is sent to like any peer.

use futures_util::{StreamExt, TryStreamExt, stream};
use waypost_transport::{
    attention::AttentionRequest,
    call::{DirectoryRequest, OutboxRequest, PAGE, Response},
    channel::{ChannelRequest, MAX_TOPIC, RegistryRequest},
    live::Live,
};

use crate::{
    Attention, ChannelInfo, ChannelMode, Client, Denial, Error, Focusing, Lane, Message, Name, Refusal,
    requests::{all_pages, expect},
};

/// Channels that a listing asks about at a time.
const ASKED_AT_ONCE: usize = 32;

impl Client {
    /// For operators: adds a channel, which has no members yet.
    pub async fn add_channel(&self, channel: &Name, topic: &str) -> Result<(), Error> {
        check(topic)?;
        self.directory(DirectoryRequest::Channels(RegistryRequest::Add(channel.clone()))).await?;
        if topic.is_empty() { Ok(()) } else { self.set_topic(channel, topic).await }
    }

    /// For operators: removes a channel, and the messages that it has yet to copy. Members keep
    /// the copies that they have.
    pub async fn remove_channel(&self, channel: &Name) -> Result<(), Error> {
        self.directory(DirectoryRequest::Channels(RegistryRequest::Remove(channel.clone()))).await.map(drop)
    }

    /// The channels that this peer may join or inspect, by name.
    pub async fn channels(&self) -> Result<Vec<ChannelInfo>, Error> {
        let names = all_pages(|after| async move {
            expect!(self.directory(DirectoryRequest::Channels(RegistryRequest::List(after))).await?, Response::Outboxes(page, next) => (page, next))
        });
        let visible = async |name: Name| match self.channel(&name).await {
            Err(Error::Denied(Denial::ChannelForbidden(_) | Denial::UnknownPeer(_))) => Ok(None),
            found => found.map(Some),
        };
        let found: Vec<_> =
            stream::iter(names.await?).map(visible).buffered(ASKED_AT_ONCE).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// One of [`Client::channels`], or one that this peer is a member of.
    pub async fn channel(&self, channel: &Name) -> Result<ChannelInfo, Error> {
        expect!(self.ask_channel(channel, ChannelRequest::Info).await?, Response::Channel(info) => info)
    }

    /// A channel's members, by name.
    pub async fn members(&self, channel: &Name) -> Result<Vec<Name>, Error> {
        all_pages(|after| async move {
            expect!(self.ask_channel(channel, ChannelRequest::Members(after)).await?, Response::Outboxes(page, next) => (page, next))
        })
        .await
    }

    /// Has this peer get a copy of each message that the channel stores from now on, but for its own.
    pub async fn join(&self, channel: &Name) -> Result<(), Error> {
        self.add_members(channel, std::slice::from_ref(self.name())).await
    }

    /// Ends this peer's membership. It keeps the copies that it has, and gets no more.
    pub async fn leave(&self, channel: &Name) -> Result<(), Error> {
        self.remove_members(channel, std::slice::from_ref(self.name())).await
    }

    /// For operators: [`Client::join`] for other peers, 200 at a time.
    pub async fn add_members(&self, channel: &Name, peers: &[Name]) -> Result<(), Error> {
        for page in peers.chunks(PAGE) {
            self.ask_channel(channel, ChannelRequest::Join(page.to_vec())).await?;
        }
        Ok(())
    }

    /// For operators: [`Client::leave`] for other peers.
    pub async fn remove_members(&self, channel: &Name, peers: &[Name]) -> Result<(), Error> {
        for page in peers.chunks(PAGE) {
            self.ask_channel(channel, ChannelRequest::Leave(page.to_vec())).await?;
        }
        Ok(())
    }

    /// For members and operators: says what the channel is about.
    pub async fn set_topic(&self, channel: &Name, topic: &str) -> Result<(), Error> {
        check(topic)?;
        self.ask_channel(channel, ChannelRequest::SetTopic(topic.into())).await.map(drop)
    }

    /// This peer's attention, and its channels' modes.
    pub async fn attention(&self) -> Result<Focusing, Error> {
        expect!(self.attend(AttentionRequest::Get).await?, Response::Focusing(focusing) => focusing)
    }

    /// Sets what becomes of channel traffic that does not mention this peer. It applies to all that
    /// is not yet delivered, and the relay keeps it until it is set again.
    pub async fn set_attention(&self, attention: Attention) -> Result<(), Error> {
        self.attend(AttentionRequest::Set(attention)).await.map(drop)
    }

    /// Sets how this peer treats one channel, whether or not it has joined yet.
    pub async fn set_channel_mode(&self, channel: &Name, mode: ChannelMode) -> Result<(), Error> {
        self.attend(AttentionRequest::Mode(channel.clone(), mode)).await.map(drop)
    }

    /// Hands a message to the peer, or to the channel's members, if they are receiving now, and
    /// tells how many that was. Nothing is stored and nothing is retried; a refusal, even one for
    /// now, is [`Denial::Refused`]. Body and headers take 16 KiB each at most; a lane, a delay
    /// and a time to live mean nothing to it.
    ///
    /// If it has a key, and this peer also stores a message with that key at the same address, a
    /// [`Receiver`](crate::Receiver) shows only the one that comes first.
    pub async fn send_live<'a>(&self, to: &Name, message: impl Into<Message<'a>>) -> Result<u64, Error> {
        let live: Live = message
            .into()
            .into_live(self.size_limit().on(Lane::Control))
            .ok_or(Denial::Refused(Refusal::TooLarge))?;
        match self.outbox(to, OutboxRequest::Live(live)).await {
            Err(Error::Denied(Denial::UnknownPeer(_))) => {
                Err(Denial::Refused(Refusal::UnknownRecipient).into())
            }
            response => expect!(response?, Response::Count(reached) => reached),
        }
    }

    async fn ask_channel(&self, channel: &Name, request: ChannelRequest) -> Result<Response, Error> {
        self.outbox(channel, OutboxRequest::Channel(request)).await
    }

    pub(crate) async fn attend(&self, request: AttentionRequest) -> Result<Response, Error> {
        self.outbox(self.name(), OutboxRequest::Attention(request)).await
    }
}

fn check(topic: &str) -> Result<(), Denial> {
    if topic.len() > MAX_TOPIC { Err(Denial::TopicTooLong) } else { Ok(()) }
}

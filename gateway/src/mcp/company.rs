//! The tools for who is there and whom to heed: peers, status, channels and attention.

use waypost_client::{Kind, Name, Status};

use super::{
    agent::{Agent, Failure},
    fence::{Fence, defuse},
    tools,
};

/// A name, what the relay says of it, and what peers wrote for it.
type Entry = (Name, String, String);

fn channel(name: Option<String>) -> Result<Option<Name>, Failure> {
    Ok(name.map(|name| Kind::Channel.name(&name)).transpose()?)
}

impl Agent {
    /// A page of a list that is in name order.
    fn listing(&self, entries: impl Iterator<Item = Entry>, after: Option<String>) -> String {
        let (fence, mut text, mut is_fenced) = (Fence::new(), String::new(), false);
        let mut entries = entries.filter(|(name, ..)| Some(name.as_str()) > after.as_deref()).peekable();
        while let Some((name, facts, words)) = entries.next() {
            text += &format!("{name}: {facts}\n");
            if !words.is_empty() {
                text += &fence.enclose(&format!("of=\"{name}\""), &defuse(&words));
                is_fenced = true;
            }
            if text.len() > self.page_size / 2 && entries.peek().is_some() {
                text += &format!("There are more: pass after=\"{name}\".\n");
                break;
            }
        }
        match text {
            text if is_fenced => fence.warning() + &text,
            text if text.is_empty() => "None.".into(),
            text => text,
        }
    }

    pub(super) async fn peers(&self, tools::Peers { after }: tools::Peers) -> Result<String, Failure> {
        let entries = self.client.peers().await?.into_iter().map(|peer| {
            let presence = if peer.online { peer.status.activity.to_string() } else { "offline".into() };
            let own = if peer.name == *self.client.name() { " (you)" } else { "" };
            (peer.name, format!("{}, {presence}{own}", peer.profile), peer.status.line)
        });
        Ok(self.listing(entries, after))
    }

    pub(super) async fn status(
        &self,
        tools::Status { activity, line }: tools::Status,
    ) -> Result<String, Failure> {
        let activity = activity.parse()?;
        self.client.set_status(Status { activity, line: line.unwrap_or_default() }).await?;
        Ok(format!("status: {activity}"))
    }

    pub(super) async fn channels(&self, asked: tools::Channels) -> Result<String, Failure> {
        let (join, leave) = (channel(asked.join)?, channel(asked.leave)?);
        if let Some(channel) = &join {
            self.client.join(channel).await?;
        }
        if let Some(channel) = &leave {
            self.client.leave(channel).await?;
        }
        let (channels, focusing) = tokio::try_join!(self.client.channels(), self.client.attention())?;
        let entries = channels.into_iter().map(|channel| {
            let joined = if channel.joined { "joined" } else { "not joined" };
            let facts = format!("{joined}, {}, members: {}", focusing.mode(&channel.name), channel.members);
            (channel.name, facts, channel.topic)
        });
        Ok(self.listing(entries, asked.after))
    }

    pub(super) async fn attention(&self, asked: tools::Attention) -> Result<String, Failure> {
        let level = asked.level.map(|level| level.parse()).transpose()?;
        let mut text = match (channel(asked.channel)?, asked.mode) {
            (Some(channel), Some(mode)) => {
                let mode = mode.parse()?;
                self.client.set_channel_mode(&channel, mode).await?;
                format!("{channel}: {mode}\n")
            }
            (None, None) => String::new(),
            _ => return Err("give both channel and mode, or neither".into()),
        };
        if let Some(level) = level {
            self.client.set_attention(level).await?;
        }
        text += &format!("attention: {}", self.client.attention().await?.attention);
        Ok(text)
    }
}

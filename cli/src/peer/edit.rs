//! `waypost peer edit`.

use std::str::FromStr;

use anyhow::Result;
use bytesize::ByteSize;
use clap::ArgGroup;
use waypost_client::{Name, PeerEdit, Profile, Role};

use super::view;
use crate::context::Context;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
pub(crate) struct Args {
    /// The peer
    name: Name,
    /// service, agent or device
    #[arg(long, group = "change")]
    profile: Option<Profile>,
    /// member, viewer or operator
    #[arg(long, group = "change")]
    role: Option<Role>,
    /// Cap its outbox at a size (64MiB) or a number of messages (1000); repeat to set both
    #[arg(long, group = "change", value_name = "SIZE|COUNT")]
    max_backlog: Vec<Cap>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Cap {
    Messages(u64),
    Bytes(u64),
}

impl FromStr for Cap {
    type Err = &'static str;

    /// `10k` could be either kind, so a size must end in B.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let cap = if text.ends_with(['b', 'B']) {
            text.parse::<ByteSize>().ok().map(|size| Self::Bytes(size.as_u64()))
        } else {
            text.parse().ok().map(Self::Messages)
        };
        cap.ok_or("give a size like 64MiB, or a plain number of messages like 1000")
    }
}

impl Cap {
    /// `edit` with these caps.
    pub(crate) fn edit(caps: Vec<Self>, edit: PeerEdit) -> PeerEdit {
        caps.into_iter().fold(edit, |edit, cap| match cap {
            Self::Messages(count) => PeerEdit { max_messages: Some(count), ..edit },
            Self::Bytes(bytes) => PeerEdit { max_bytes: Some(bytes), ..edit },
        })
    }
}

pub(super) async fn run(args: Args, context: &Context) -> Result<()> {
    let edit = Cap::edit(
        args.max_backlog,
        PeerEdit { profile: args.profile, role: args.role, ..PeerEdit::default() },
    );
    let edited = context.with_client(async |client| {
        client.edit_peer(&args.name, edit).await?;
        Ok(client.peer(&args.name).await?)
    });
    view::show(&edited.await?, None, None, context).await
}

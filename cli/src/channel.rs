//! `waypost channel` and `waypost attention`.

use anyhow::Result;
use serde_json::{Map, Value, json};
use waypost_client::{Attention, ChannelInfo, ChannelMode, Client, Focusing, InvalidName, Kind, Name};

use crate::{
    context::Context,
    layout::{self, describe_load, load_json, table},
    terminal::{self, one_line},
};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Named {
    /// The channel, with or without `channel:`
    #[arg(value_name = "CHANNEL", value_parser = channel_name)]
    name: Name,
}

pub(crate) fn channel_name(text: &str) -> Result<Name, InvalidName> {
    Kind::Channel.name(text)
}

#[derive(clap::Args)]
pub(crate) struct Members {
    #[command(flatten)]
    channel: Named,
    /// Other peers (for operators) [default: you]
    #[arg(value_name = "PEER", value_parser = Name::peer)]
    peers: Vec<Name>,
}

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Add a channel
    Add {
        #[command(flatten)]
        channel: Named,
        /// What it is about
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        topic: String,
    },
    /// List the channels that you may join or inspect
    Ls,
    /// Show one channel and its members
    Info(Named),
    /// Get a copy of each message from now on
    Join(Members),
    /// Get no more copies
    Leave(Members),
    /// Say what a channel is about
    Topic {
        #[command(flatten)]
        channel: Named,
        /// The topic; empty clears it
        text: String,
    },
    /// Set how you treat a channel
    Mode {
        #[command(flatten)]
        channel: Named,
        /// normal; quiet (only mentions are delivered, the rest waits for `recv --pull`); or muted (nothing is kept)
        mode: ChannelMode,
    },
    /// Remove a channel, and the messages that it has yet to copy
    Rm {
        #[command(flatten)]
        channel: Named,
        /// Do not ask first
        #[arg(long)]
        force: bool,
    },
}

pub(crate) async fn run(command: Command, context: &Context) -> Result<()> {
    let done = context.with_client(async |client| match command {
        Command::Add { channel: Named { name }, topic } => {
            client.add_channel(&name, &topic).await?;
            context.report(json!({ "name": name, "topic": topic }), format!("added {name}")).await
        }
        Command::Ls => list(client, context).await,
        Command::Info(Named { name }) => info(client, &name, context).await,
        Command::Join(members) => change_members(client, members, true, context).await,
        Command::Leave(members) => change_members(client, members, false, context).await,
        Command::Topic { channel: Named { name }, text } => {
            client.set_topic(&name, &text).await?;
            let line = format!("topic of {name}: {}", one_line(&text));
            context.report(json!({ "name": name, "topic": text }), line).await
        }
        Command::Mode { channel: Named { name }, mode } => {
            client.set_channel_mode(&name, mode).await?;
            context.report(json!({ "name": name, "mode": mode.to_string() }), format!("{name}: {mode}")).await
        }
        Command::Rm { channel: Named { name }, force } => {
            let ChannelInfo { members, backlog, .. } = client.channel(&name).await?;
            let question = format!("Remove {name} (members: {members}, not yet copied: {})?", backlog.count);
            if !force {
                terminal::confirm(question, "removed").await?;
            }
            client.remove_channel(&name).await?;
            context.report(json!({ "name": name, "removed": true }), format!("removed {name}")).await
        }
    });
    done.await
}

async fn change_members(client: &Client, members: Members, joins: bool, context: &Context) -> Result<()> {
    let Members { channel: Named { name }, mut peers } = members;
    if peers.is_empty() {
        peers.push(client.name().clone());
    }
    let verb = if joins {
        client.add_members(&name, &peers).await.map(|()| "joined")?
    } else {
        client.remove_members(&name, &peers).await.map(|()| "left")?
    };
    context.report(json!({ "name": name, verb: peers }), format!("{} {verb} {name}", spell(&peers))).await
}

fn spell(names: &[Name]) -> String {
    names.iter().map(Name::as_str).collect::<Vec<_>>().join(", ")
}

async fn list(client: &Client, context: &Context) -> Result<()> {
    let (channels, focusing) = tokio::try_join!(client.channels(), client.attention())?;
    let head = ["NAME", "MEMBERS", "JOINED", "MODE", "BACKLOG", "FULL", "TOPIC"];
    let to_json = |channel: &ChannelInfo| to_json(channel, &focusing);
    layout::list(&channels, context.json, to_json, head, |channel| cells(channel, &focusing)).await
}

async fn info(client: &Client, name: &Name, context: &Context) -> Result<()> {
    let (channel, members, focusing) =
        tokio::try_join!(client.channel(name), client.members(name), client.attention())?;
    let (mut json, mut cells) = (to_json(&channel, &focusing), cells(&channel, &focusing));
    (json["peers"], cells[1]) = (json!(members), spell(&members));
    let labels = ["name", "members", "joined", "mode", "backlog", "full members", "topic"];
    let rows: Vec<_> = labels.into_iter().zip(cells).map(|(label, cell)| [label.into(), cell]).collect();
    context.report(json, table(&rows)).await
}

fn cells(channel: &ChannelInfo, focusing: &Focusing) -> [String; 7] {
    [
        channel.name.to_string(),
        channel.members.to_string(),
        if channel.joined { "yes" } else { "no" }.into(),
        focusing.mode(&channel.name).to_string(),
        describe_load(channel.backlog),
        channel.full.to_string(),
        one_line(&channel.topic),
    ]
}

fn to_json(channel: &ChannelInfo, focusing: &Focusing) -> Value {
    json!({
        "name": channel.name,
        "topic": channel.topic,
        "members": channel.members,
        "joined": channel.joined,
        "mode": focusing.mode(&channel.name).to_string(),
        "backlog": load_json(channel.backlog),
        "full": channel.full,
    })
}

/// Sets the caller's attention if one is given, and shows it.
pub(crate) async fn attention(attention: Option<Attention>, context: &Context) -> Result<()> {
    let focusing = context.with_client(async |client| {
        if let Some(attention) = attention {
            client.set_attention(attention).await?;
        }
        Ok(client.attention().await?)
    });
    let Focusing { attention, modes } = focusing.await?;
    let lines: String = modes.iter().map(|(name, mode)| format!("\n{name}: {mode}")).collect();
    let modes: Map<_, _> =
        modes.iter().map(|(name, mode)| (name.to_string(), mode.to_string().into())).collect();
    let json = json!({ "attention": attention.to_string(), "modes": modes });
    context.report(json, format!("attention: {attention}{lines}")).await
}

//! Commands that steer the flow of messages: purge, pause, rate, block and presence.

use anyhow::Result;
use clap::ArgGroup;
use serde_json::json;
use waypost_client::{Activity, Flow, Name, PeerEdit, Profile, Rate, Status, Throttle};

use crate::{context::Context, exit::Exit, peer::describe_rate, terminal};

#[derive(clap::Args)]
pub(crate) struct Purge {
    /// The peer whose messages to discard
    name: Name,
    /// Do not ask first
    #[arg(long)]
    force: bool,
}

pub(crate) async fn purge(Purge { name, force }: Purge, context: &Context) -> Result<()> {
    let purged = context.with_client(async |client| {
        if !force {
            let backlog = client.peer(&name).await?.details.map(|details| details.backlog.count);
            let now = backlog.map(|count| format!(" ({count} now)")).unwrap_or_default();
            terminal::confirm(format!("Discard every message waiting for {name}{now}?"), "purged").await?;
        }
        Ok(client.purge(&name).await?)
    });
    let purged = purged.await?;
    context.report(json!({ "name": name, "purged": purged }), format!("purged {purged} from {name}")).await
}

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Pause {
    /// Refuse sends too, instead of storing them
    #[arg(long)]
    refuse: bool,
}

impl Pause {
    pub(crate) fn flow(&self) -> Flow {
        if self.refuse { Flow::Refusing } else { Flow::Held }
    }
}

/// Pauses or resumes one peer's outbox, or the whole relay.
pub(crate) async fn set_flow(peer: Option<Name>, flow: Flow, context: &Context) -> Result<()> {
    let set = context.with_client(async |client| match &peer {
        Some(name) => {
            Ok(client.edit_peer(name, PeerEdit { flow: Some(flow), ..PeerEdit::default() }).await?)
        }
        None => Ok(client.set_flow(flow).await?),
    });
    set.await?;
    let subject = peer.as_ref().map_or("the relay", Name::as_str);
    let text = match flow {
        Flow::Open => format!("resumed {subject}"),
        Flow::Held => format!("paused {subject}: messages are stored, and not delivered"),
        Flow::Refusing => format!("paused {subject}: sends are refused, and nothing is delivered"),
    };
    context.report(json!({ "name": peer, "flow": flow.to_string() }), text).await
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("throttle").required(true).args(["burst", "unlimited", "default"]))]
pub(crate) struct SetRate {
    /// A profile (service, agent or device) or a peer
    #[arg(value_name = "PROFILE|NAME")]
    target: Name,
    /// Mean the peer of that name, even if a profile has it too
    #[arg(long)]
    peer: bool,
    /// Messages that may be sent at once
    #[arg(long, value_name = "N", requires = "per_second")]
    burst: Option<u32>,
    /// Messages per second after the burst; may be a fraction
    #[arg(long, value_name = "N", conflicts_with_all = ["unlimited", "default"])]
    per_second: Option<f64>,
    /// Set no limit
    #[arg(long)]
    unlimited: bool,
    /// Return a peer to its profile's rate, or a profile to its built-in one
    #[arg(long)]
    default: bool,
}

pub(crate) async fn set_rate(args: SetRate, context: &Context) -> Result<()> {
    let rate = args.burst.zip(args.per_second).map(|(burst, per_second)| Rate::new(burst, per_second));
    let rate = rate.transpose().map_err(|error| Exit::Usage.because(error.to_string()))?;
    let (throttle, json, text) = match rate {
        Some(rate) => (Throttle::Limited(rate), json!(rate), describe_rate(Some(rate))),
        None if args.unlimited => (Throttle::Unlimited, json!("unlimited"), describe_rate(None)),
        None => (Throttle::Default, json!("default"), "the default".into()),
    };
    let target = args.target;
    let profile = target.as_str().parse::<Profile>().ok().filter(|_| !args.peer);
    let edit = PeerEdit { throttle: Some(throttle), ..PeerEdit::default() };
    let set = context.with_client(async |client| match profile {
        Some(profile) => Ok(client.set_throttle(profile, throttle).await?),
        None => Ok(client.edit_peer(&target, edit).await?),
    });
    set.await?;
    let (key, kind) = if profile.is_some() { ("profile", "profile") } else { ("name", "peer") };
    context.report(json!({ key: target, "rate": json }), format!("rate of {kind} {target}: {text}")).await
}

pub(crate) async fn set_block(sender: &Name, blocked: bool, context: &Context) -> Result<()> {
    let set = context.with_client(async |client| {
        Ok(if blocked { client.block(sender).await } else { client.unblock(sender).await }?)
    });
    set.await?;
    let verb = if blocked { "blocked" } else { "unblocked" };
    context.report(json!({ "name": sender, "blocked": blocked }), format!("{verb} {sender}")).await
}

#[derive(clap::Args)]
pub(crate) struct Presence {
    /// idle, working or waiting
    activity: Activity,
    /// A line for others to read
    line: Option<String>,
}

pub(crate) async fn set_presence(Presence { activity, line }: Presence, context: &Context) -> Result<()> {
    let status = Status { activity, line: line.unwrap_or_default() };
    let json = json!({ "presence": activity.to_string(), "status": status.line });
    context.with_client(async |client| Ok(client.set_status(status).await?)).await?;
    context.report(json, format!("presence: {activity}")).await
}

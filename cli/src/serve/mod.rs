//! `waypost serve`.

pub(crate) mod config;
mod deadline;
mod http;
pub(crate) mod review;

use std::{convert::Infallible, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use tokio::io;
use waypost_actors::Node;
use waypost_gateway::Gateway;

use crate::{context::Context, signals::Signals, terminal};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    identity: config::Identity,
    #[command(flatten)]
    http: http::Http,
    /// A TOML file of settings; WAYPOST_* variables and flags override it
    #[arg(long, env = "WAYPOST_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The cluster to join at the first start: an invite, @FILE, or - for standard input
    #[arg(long, env = "WAYPOST_JOIN", hide_env_values = true, value_name = "INVITE")]
    join: Option<String>,
    /// Stop when standard input ends, so that the node cannot outlive a parent that holds the pipe
    #[arg(long, hide = true)]
    tethered: bool,
}

/// The options of a node that is not to be started.
pub(crate) fn offline_options(
    home: PathBuf,
    file: Option<&std::path::Path>,
) -> Result<waypost_actors::NodeOptions> {
    config::node_options(home, file, Default::default(), Default::default()).map(|(options, _)| options)
}

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
    context.refuse_client_options("serve")?;
    let (mut options, gateway) =
        config::node_options(context.home()?, args.config.as_deref(), args.identity, args.http)?;
    http::allow_many_connections();
    // A member starts even if the invite's file has gone since.
    options.join = match args.join.as_deref().map(crate::login::invite) {
        Some(Err(_)) if options.has_node() => None,
        invite => invite.transpose()?,
    };
    let (mut signals, drain) = (Signals::catch()?, options.settings.drain);
    let starting = crate::progress::showing("recovering", options.progress.clone(), Node::start(options));
    let started = signals.unless_stopped(starting).await;
    let Some(node) = started.transpose().map_err(crate::backup::advise)?.map(Arc::new) else { return Ok(()) };
    let gateway = match Gateway::start(node.clone(), gateway) {
        Ok(gateway) => gateway,
        Err(error) => {
            signals.unless_stopped(node.shutdown()).await;
            return Err(error.into());
        }
    };
    tracing::info!("serving HTTP at {}", gateway.url());

    // A node is of use even if nobody reads its output.
    terminal::print(format_args!("ready {}", node.address())).await.ok();
    let serving = async {
        let (mut stdin, mut sink) = (io::stdin(), io::sink());
        tokio::select! {
            failure = node.failed() => Err(anyhow::Error::from(failure)),
            never = release_memory() => match never {},
            _ = io::copy(&mut stdin, &mut sink), if args.tethered => Ok(()),
        }
    };
    let served = signals.unless_stopped(serving).await.unwrap_or(Ok(()));
    deadline::exit_after(drain);
    tracing::info!("shutting down");
    let stopped = signals
        .unless_stopped(async {
            gateway.shutdown().await;
            node.shutdown().await
        })
        .await;
    served?;
    Ok(stopped.context("stopped at once by a second signal; the next start recovers")??)
}

/// The allocator gives freed pages back only in the course of other work, so an idle node would
/// stay as large as its last burst made it.
async fn release_memory() -> Infallible {
    // In KiB. By default only whole huge pages go back, and one live block keeps 2 MiB.
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_min_size, 64);
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        mimalloc::collect(false);
    }
}

//! `waypost mcp`.

use anyhow::Result;
use tokio::io;
use waypost_client::{Client, Name, Options};

use crate::{context::Context, exit::Exit, notices, signals::Signals};

pub(crate) async fn run(context: &Context) -> Result<()> {
    let credentials = context.credentials()?;
    if *context.acting_as.as_ref().unwrap_or(&credentials.name) == Name::admin() {
        return Err(Exit::Usage.because(
            "an agent never gets the administrator's rights: give it a home of its own \
             (`waypost peer add NAME --profile agent --into DIR`), or name it with --as",
        ));
    }
    let client =
        Client::connect_with(credentials, Options { wait_for_room: false, ..context.options() }).await?;
    tokio::spawn(notices::report(client.events()));
    let serving = async {
        tokio::select! {
            served = waypost_gateway::serve_stdio(client.clone(), io::stdin(), io::stdout()) => Ok(served?),
            error = client.stopped() => Err(anyhow::Error::from(error)),
        }
    };
    let mut signals = Signals::catch()?;
    signals.unless_stopped(serving).await.transpose()?;
    Ok(signals.unless_stopped(client.close()).await.unwrap_or(Ok(()))?)
}

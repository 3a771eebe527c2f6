//! `waypost mcp`.

use anyhow::Result;
use tokio::io;
use waypost_client::{Client, Name, Options};
use waypost_gateway::{Sealing, serve_stdio_sealing};

use crate::{context::Context, exit::Exit, notices, sealed, signals::Signals};

pub(crate) async fn run(always: bool, context: &Context) -> Result<()> {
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
    if always {
        sealed::open(context).await?.publish(&client).await?;
    }
    let sealing = Sealing { keys: sealed::for_receiving(context, &client).await?, always };
    let serving = async {
        tokio::select! {
            served = serve_stdio_sealing(client.clone(), sealing, io::stdin(), io::stdout()) => Ok(served?),
            error = client.stopped() => Err(anyhow::Error::from(error)),
        }
    };
    let mut signals = Signals::catch()?;
    signals.unless_stopped(serving).await.transpose()?;
    Ok(signals.unless_stopped(client.close()).await.unwrap_or(Ok(()))?)
}

//! The options that every command takes: who is calling, which relay, and how to answer.

use std::{fmt::Display, path::PathBuf, time::Duration};

use anyhow::{Context as _, Result};
use directories::ProjectDirs;
use tokio::time::{sleep, timeout};
use waypost_client::{Client, Credentials, Error, Invite, Name, Options};

use crate::{exit::Exit, notices, terminal};

/// Between attempts to connect that fail at once.
const RETRY_PAUSE: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Context {
    /// Where a node's data or a client's credentials are [default: the platform's data directory]
    #[arg(long, global = true, env = "WAYPOST_HOME", value_name = "DIR")]
    home: Option<PathBuf>,
    /// The only addresses to dial, separated by commas
    #[arg(long, global = true, value_name = "ADDR", value_delimiter = ',', value_parser = relay_address)]
    relay: Vec<String>,
    /// Act as this peer (for the administrator)
    #[arg(long = "as", global = true, value_name = "NAME", value_parser = Name::peer)]
    pub(crate) acting_as: Option<Name>,
    /// Print results as JSON, one object a line
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

fn relay_address(text: &str) -> Result<String, &'static str> {
    match text.trim().rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok_and(|port| port > 0) => {
            Ok(text.trim().into())
        }
        _ => Err("an address is HOST:PORT, like 127.0.0.1:7460"),
    }
}

impl Context {
    pub(crate) fn home(&self) -> Result<PathBuf> {
        let platform = || Some(ProjectDirs::from("", "", "waypost")?.data_dir().into());
        self.home.clone().or_else(platform).context("this user has no data directory: give --home")
    }

    /// For commands that dial nobody.
    pub(crate) fn refuse_client_options(&self, command: &str) -> Result<()> {
        if self.relay.is_empty() && self.acting_as.is_none() {
            return Ok(());
        }
        Err(Exit::Usage.because(format!("--relay and --as are for clients, and mean nothing to `{command}`")))
    }

    fn relays_or(&self, known: Vec<String>) -> Vec<String> {
        if self.relay.is_empty() { known } else { self.relay.clone() }
    }

    pub(crate) fn credentials(&self) -> Result<Credentials> {
        let credentials = Credentials::load(self.home()?)?;
        Ok(Credentials { relays: self.relays_or(credentials.relays), ..credentials })
    }

    /// The invite, with the addresses to dial.
    pub(crate) fn redirect(&self, invite: Invite) -> Invite {
        Invite { relays: self.relays_or(invite.relays), ..invite }
    }

    pub(crate) fn options(&self) -> Options {
        Options {
            acting_as: self.acting_as.clone(),
            learns_relays: self.relay.is_empty(),
            ..Options::default()
        }
    }

    /// Makes one attempt to connect or, given `patience`, keeps trying for that long. The client
    /// then has the same patience.
    pub(crate) async fn connect(&self, patience: Option<Duration>) -> Result<Client> {
        let (credentials, options) = (self.credentials()?, self.options());
        let client = match patience {
            Some(limit) => keep_dialling(credentials, Options { timeout: patience, ..options }, limit).await,
            None => Client::connect_with(credentials, options).await,
        }?;
        tokio::spawn(notices::report(client.events()));
        Ok(client)
    }

    /// Connects, does `work`, and hangs up.
    pub(crate) async fn with_client<T>(&self, work: impl AsyncFnOnce(&Client) -> Result<T>) -> Result<T> {
        let client = self.connect(None).await?;
        let outcome = work(&client).await;
        let closed = client.close().await;
        outcome.and_then(|value| Ok(closed.map(|()| value)?))
    }

    /// Prints a result in the form that was asked for.
    pub(crate) async fn report(&self, json: serde_json::Value, text: impl Display) -> Result<()> {
        if self.json { terminal::print(json).await } else { terminal::print(text).await }
    }
}

async fn keep_dialling(credentials: Credentials, options: Options, limit: Duration) -> Result<Client, Error> {
    let mut failure = Error::Unreachable { relays: credentials.relays.join(", "), waited: limit };
    let attempts = async {
        loop {
            match Client::connect_with(credentials.clone(), options.clone()).await {
                Err(Error::Unreachable { .. }) => {}
                Err(error @ Error::Link(_)) => failure = error,
                settled => return settled,
            }
            sleep(RETRY_PAUSE).await;
        }
    };
    timeout(limit, attempts).await.unwrap_or(Err(failure))
}

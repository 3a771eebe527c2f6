//! `waypost login`.

use std::path::Path;

use anyhow::{Context as _, Result, bail};
use serde_json::json;
use waypost_client::{Credentials, Invite};
use waypost_transport::text;

use crate::{context::Context, exit::Exit};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The invite, @FILE to read it from a file, or - to read it from standard input
    // Not parsed by clap, whose errors would quote the secret. A shell splits one that was wrapped.
    #[arg(required = true)]
    invite: Vec<String>,
}

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
    if context.acting_as.is_some() {
        return Err(Exit::Usage.because("--as means nothing to `login`: the invite names the peer"));
    }
    let (invite, home) = (context.redirect(invite(&args.invite.join(" "))?), context.home()?);
    let Credentials { name, .. } = waypost_client::login(&home, &invite, &context.options()).await?;
    crate::sealed::furnish(&home, &name, context.connect(None)).await;
    let home = home.display().to_string();
    context.report(json!({ "name": name, "home": home }), format!("logged in as {name}, in {home}")).await
}

/// Takes an invite, `@FILE` or `-`.
pub(crate) fn invite(given: &str) -> Result<Invite> {
    let text = match given.strip_prefix('@') {
        Some(path) => text::read_file(path.as_ref()).with_context(|| format!("cannot read {path}"))?,
        None if given == "-" => text::read(std::io::stdin()).context("cannot read standard input")?,
        None if Path::new(given).is_file() => {
            bail!("{given} is a file: to read the invite from it, write @{given}")
        }
        None => given.into(),
    };
    Ok(text.parse()?)
}

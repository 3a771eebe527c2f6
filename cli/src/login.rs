//! `waypost login`.

use std::{
    fs::File,
    io::{self, Read},
};

use anyhow::{Context as _, Result};
use serde_json::json;
use waypost_client::{Credentials, Invite};

use crate::{context::Context, exit::Exit};

/// Far more than any invite, so that a wrong file is not read to its end.
const MAX_INVITE: u64 = 64 << 10;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The invite, @FILE to read it from a file, or - to read it from standard input
    // Not parsed by clap, whose errors would quote the secret.
    invite: String,
}

pub(crate) async fn run(args: Args, context: &Context) -> Result<()> {
    if context.acting_as.is_some() {
        return Err(Exit::Usage.because("--as means nothing to `login`: the invite names the peer"));
    }
    let (invite, home) = (context.redirect(invite(&args.invite)?), context.home()?);
    let Credentials { name, .. } = waypost_client::login(&home, &invite, &context.options()).await?;
    crate::sealed::furnish(&home, &name, context.connect(None)).await;
    let home = home.display().to_string();
    context.report(json!({ "name": name, "home": home }), format!("logged in as {name}, in {home}")).await
}

/// Takes an invite, `@FILE` or `-`.
pub(crate) fn invite(given: &str) -> Result<Invite> {
    let text = match given.strip_prefix('@') {
        Some(path) => File::open(path).and_then(read).with_context(|| format!("cannot read {path}"))?,
        None if given == "-" => read(io::stdin()).context("cannot read standard input")?,
        None => given.into(),
    };
    Ok(text.parse()?)
}

fn read(source: impl Read) -> io::Result<String> {
    io::read_to_string(source.take(MAX_INVITE))
}

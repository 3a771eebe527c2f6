//! `waypost peer add`.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use serde_json::json;
use waypost_client::{Client, Credentials, Name, Options, Profile, Role};

use crate::{context::Context, exit::Exit, terminal::Output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// 1 to 64 of a-z 0-9 . _ -
    #[arg(value_name = "NAME", required = true, value_parser = Name::peer)]
    names: Vec<Name>,
    /// service, agent or device. A viewer is a device unless this says otherwise
    #[arg(long, default_value_t, default_value_if("role", "viewer", "device"))]
    profile: Profile,
    /// member, viewer or operator
    #[arg(long, default_value_t)]
    role: Role,
    /// Write a ready home: DIR for one peer, DIR/NAME for several
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
}

pub(super) async fn run(args: Args, context: &Context) -> Result<()> {
    let mut seen = HashSet::new();
    if let Some(name) = args.names.iter().find(|name| !seen.insert(*name)) {
        return Err(Exit::Usage.because(format!("{name} is named twice")));
    }
    let homes = args.names.iter().map(|name| args.home_of(name)).collect::<Result<Vec<_>>>()?;
    // Printed last, so that a closed pipe cannot leave a peer without its home.
    let mut output = Output::new();
    let added = context.with_client(async |client| {
        client.add_peers(&args.names, args.profile, args.role).await?;
        for (name, home) in args.names.iter().zip(homes) {
            if let Some(home) = &home {
                furnish(home, name, client, context).await.with_context(|| {
                    format!("the peers were added, but from {name} on they need `peer invite` and `login`")
                })?;
            }
            output.line(args.describe(name, home.as_deref(), context.json));
        }
        Ok(())
    });
    added.await.and(output.flush().await)
}

impl Args {
    /// Where the peer's home goes, if it gets one, having checked that it can.
    fn home_of(&self, name: &Name) -> Result<Option<PathBuf>> {
        let Some(dir) = &self.into else { return Ok(None) };
        let home = match name.as_str() {
            _ if self.names.len() == 1 => dir.clone(),
            "." | ".." => {
                return Err(
                    Exit::Usage.because(format!("no directory can be named `{name}`: add that peer alone"))
                );
            }
            name => dir.join(name),
        };
        check_vacant(&home).with_context(|| format!("cannot make a home in {}", home.display()))?;
        Ok(Some(home))
    }

    fn describe(&self, name: &Name, home: Option<&Path>, json: bool) -> String {
        let home = home.map(|home| home.display().to_string());
        let (profile, role) = (self.profile.to_string(), self.role.to_string());
        if json {
            return json!({ "name": name, "profile": profile, "role": role, "home": home }).to_string();
        }
        let place = home.map(|home| format!(", with its home in {home}")).unwrap_or_default();
        format!("added {name} ({profile}, {role}){place}")
    }
}

/// Leaves nothing behind, since the relay may yet refuse the peer.
fn check_vacant(home: &Path) -> Result<()> {
    ensure!(!home.join(Credentials::FILE).exists(), "it already holds credentials");
    let home = std::path::absolute(home)?;
    let existing = home.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(&home);
    tempfile::tempfile_in(existing)?;
    Ok(())
}

async fn furnish(home: &Path, name: &Name, client: &Client, context: &Context) -> Result<()> {
    let invite = context.redirect(client.invite(name).await?);
    waypost_client::login(home, &invite, &Options::default()).await?;
    crate::sealed::furnish(home, name, async { Ok(client.clone()) }).await;
    Ok(())
}

//! `waypost config`: the settings that `serve` would start with.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use toml::{Table, Value};
use waypost_actors::NodeOptions;

use super::{config, http::Http};
use crate::context::Context;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print every setting that `serve` would run with, as a config file
    Show(Sources),
    /// Check the settings as `serve` would, and start nothing
    Check(Sources),
}

#[derive(clap::Args)]
pub(crate) struct Sources {
    /// The same as --config
    file: Option<PathBuf>,
    /// A TOML file of settings; WAYPOST_* variables and flags override it
    #[arg(long, env = "WAYPOST_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    identity: config::Identity,
    #[command(flatten)]
    http: Http,
}

pub(crate) async fn run(command: Command, context: &Context) -> Result<()> {
    context.refuse_client_options("config")?;
    let shows = matches!(command, Command::Show(_));
    let (Command::Show(Sources { file, config, identity, http })
    | Command::Check(Sources { file, config, identity, http })) = command;
    let file = file.or(config);
    // The home is not looked at.
    let (options, gateway) = config::node_options(PathBuf::new(), file.as_deref(), identity, http)?;
    options.check()?;
    if shows {
        let mut table = to_table(&options)?;
        table.extend(Table::try_from(Http::from(gateway))?);
        return context.report(json!(table), table.to_string().trim_end()).await;
    }
    let file = file.map(|file| file.display().to_string());
    let text = format!("the settings are valid ({})", file.as_deref().unwrap_or("no config file is named"));
    context.report(json!({ "valid": true, "file": file }), text).await
}

/// What is unset is left out, as in a file.
fn to_table(options: &NodeOptions) -> Result<Table> {
    let mut table = Table::try_from(&options.settings)?;
    table.insert("listen".into(), options.listen.to_string().into());
    table.insert("advertise".into(), options.advertise.clone().into());
    table.extend(options.name.iter().map(|name| ("name".into(), Value::from(name.as_str()))));
    Ok(table)
}

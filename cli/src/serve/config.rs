//! A node's settings: a file, overridden by variables, overridden by flags.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use figment::{
    Figment,
    providers::{Env, Format, Serialized, Toml},
    value::{Dict, Value},
};
use serde::{Deserialize, de::DeserializeOwned};
use waypost_actors::NodeOptions;
use waypost_client::Name;
use waypost_gateway::GatewayOptions;

use super::http::Http;

const PREFIX: &str = "WAYPOST_";
/// Variables that are read elsewhere.
const NOT_SETTINGS: [&str; 11] = [
    "home",
    "log",
    "log_format",
    "config",
    "join",
    "token",
    "poll__wait",
    "poll__interval",
    "job_id",
    "job_from",
    "job_attempt",
];

/// The settings that are also flags. Their variables are read along with the flags.
#[derive(clap::Args, Default, Deserialize)]
pub(super) struct Identity {
    /// Where to take QUIC connections [default: 127.0.0.1:7460]
    #[arg(long, env = "WAYPOST_LISTEN", value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// The addresses that invites give, separated by commas; a wildcard --listen needs one
    #[arg(long, env = "WAYPOST_ADVERTISE", value_name = "ADDR", value_delimiter = ',')]
    advertise: Option<Vec<String>>,
    /// The node's name, which it remembers
    #[arg(long, env = "WAYPOST_NAME", value_name = "NODE")]
    name: Option<Name>,
}

impl Identity {
    const KEYS: [&str; 3] = ["listen", "advertise", "name"];
}

pub(super) fn node_options(
    home: PathBuf,
    file: Option<&Path>,
    flags: Identity,
    http: Http,
) -> Result<(NodeOptions, GatewayOptions)> {
    let mut options = NodeOptions::new(home);
    // The defaults are the lowest layer, so that a table may be given in part.
    let mut sources = Figment::from(Serialized::defaults(&options.settings));
    if let Some(path) = file {
        sources = sources.merge(Serialized::defaults(read::<Dict>(path)?));
    }
    let variables =
        Env::prefixed(PREFIX).ignore(&NOT_SETTINGS).ignore(&Identity::KEYS).ignore(&Http::KEYS).split("__");
    let variables = Figment::from(variables);
    let sources = Sources { all: sources.merge(&variables), variables, file };
    let all: Dict = sources.all.extract()?;
    let (written_http, all): (Dict, Dict) =
        all.into_iter().partition(|(key, _)| Http::KEYS.contains(&key.as_str()));
    let (identity, settings) = all.into_iter().partition(|(key, _)| Identity::KEYS.contains(&key.as_str()));
    let written: Identity = sources.decode(identity)?;
    options.settings = sources.decode(settings)?;
    options.listen = flags.listen.or(written.listen).unwrap_or(options.listen);
    options.advertise = flags.advertise.or(written.advertise).unwrap_or_default();
    options.name = flags.name.or(written.name);
    let gateway = http.options(sources.decode(written_http)?, &options)?;
    Ok((options, gateway))
}

/// Reads a TOML file of settings.
pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let parse = || {
        let text = waypost_transport::text::read_file(path)?;
        Figment::from(Toml::string(&text)).extract().map_err(|error| unreadable(&error.kind.to_string()))
    };
    parse().with_context(|| format!("cannot read the settings in {}", path.display()))
}

/// The parser's complaint quotes the line, where a no-break space or a lone CR looks like nothing wrong.
fn unreadable(complaint: &str) -> anyhow::Error {
    let complaint = complaint.replace("\r\n", "\n");
    let unseen = complaint.chars().find(|c| c.is_whitespace() && !matches!(c, ' ' | '\t' | '\n'));
    let hint = unseen.map(|c| {
        format!(
            "\nthe line holds U+{:04X}, which TOML takes for neither a space nor a line's end",
            u32::from(c)
        )
    });
    anyhow!("{}{}", complaint.trim_end(), hint.unwrap_or_default())
}

struct Sources<'a> {
    all: Figment,
    variables: Figment,
    file: Option<&'a Path>,
}

impl Sources<'_> {
    /// An error names the key, its value, where that was set, and the rule.
    fn decode<T: DeserializeOwned>(&self, values: Dict) -> Result<T> {
        Value::from(values).deserialize().map_err(|error| {
            let key = error.path.join(".");
            let value = self.all.find_value(&key).ok().and_then(|value| serde_json::to_string(&value).ok());
            let origin = match self.file.filter(|_| !self.variables.contains(&key)) {
                Some(file) => file.display().to_string(),
                None => format!("{PREFIX}{}", error.path.join("__").to_ascii_uppercase()),
            };
            anyhow!("bad setting {key} = {} in {origin}: {}", value.unwrap_or_default(), error.kind)
        })
    }
}

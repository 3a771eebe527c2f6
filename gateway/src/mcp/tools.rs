//! The tools as a model sees them. Every word here is in its context on every turn.

use rmcp::{
    ErrorData,
    handler::server::common::schema_for_input,
    model::{JsonObject, Tool},
    schemars::{self, JsonSchema},
};
use serde::Deserialize;
use waypost_client::Headers;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Send {
    /// A peer, channel:NAME, queue:NAME, or the waypost-reply-to header of a request
    pub(super) to: String,
    pub(super) body: String,
    /// Makes a retry safe: one message is stored per key
    pub(super) key: Option<String>,
    pub(super) headers: Option<Headers>,
    /// Encrypt end to end, as when answering sealed mail
    #[serde(default)]
    pub(super) sealed: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Inbox {
    /// Seconds to wait if nothing is queued: 0 to 60, default 30
    pub(super) wait: Option<u64>,
    /// "all" or a channel: also read what your attention holds back
    pub(super) pull: Option<String>,
    /// Repeat a batch instead: 1 the latest, 2 the one before
    pub(super) again: Option<usize>,
    /// Discard the rest of a message that comes in parts
    #[serde(default)]
    pub(super) skip: bool,
    /// Optional: acknowledges exactly that batch
    pub(super) cursor: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Peers {
    /// Go on after this name
    pub(super) after: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Status {
    #[schemars(extend("enum" = ["idle", "working", "waiting"]))]
    pub(super) activity: String,
    /// A few words on what you are doing
    pub(super) line: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Channels {
    pub(super) join: Option<String>,
    pub(super) leave: Option<String>,
    /// Go on after this name
    pub(super) after: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Attention {
    /// Channel traffic wakes you (open), waits for your next inbox (dnd) or for a pull (focus)
    pub(super) level: Option<String>,
    pub(super) channel: Option<String>,
    /// For that channel: normal, quiet (pull only, but for mentions) or muted (nothing)
    pub(super) mode: Option<String>,
}

macro_rules! tools {
    ($($name:literal: $arguments:ident, $about:literal;)+) => {
        pub(super) enum Call { $($arguments($arguments),)+ }

        pub(super) fn list() -> Vec<Tool> {
            vec![$(Tool::new($name, $about, schema_for_input::<$arguments>().expect("it is an object")),)+]
        }

        /// Bad arguments are the inner error: a tool result, which the model reads and can act on.
        pub(super) fn parse(name: &str, arguments: JsonObject) -> Result<Result<Call, String>, ErrorData> {
            let call = match name {
                $($name => serde_json::from_value(arguments.into()).map(Call::$arguments),)+
                _ => return Err(ErrorData::invalid_params(format!("no tool is named {name:?}"), None)),
            };
            Ok(call.map_err(|error| format!("bad arguments: {error}")))
        }
    };
}

tools! {
    "send": Send, "Send a message. It is stored until its recipient reads it.";
    "inbox": Inbox, "Read your queued messages as one batch, waiting only if there are none. Acknowledges the last batch.";
    "peers": Peers, "List the peers that you can reach, and what they are doing.";
    "status": Status, "Tell other peers what you are doing.";
    "channels": Channels, "List channels, after joining or leaving one.";
    "attention": Attention, "Show or set what wakes you. Direct messages and @mentions do at every level.";
}

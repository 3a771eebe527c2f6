//! The `to` of a send.

use waypost_client::{Headers, Name};
use waypost_transport::{
    name::InvalidName,
    reply::{IN_REPLY_TO, ReplyTo},
};

/// An address, or a request's `waypost-reply-to` header, which makes the message its reply.
pub(crate) fn resolve(to: &str, headers: &mut Headers) -> Result<Name, InvalidName> {
    let Ok(asker) = to.parse::<ReplyTo>() else { return to.parse() };
    headers.insert(IN_REPLY_TO.into(), asker.token().to_string());
    Ok(asker.outbox().clone())
}

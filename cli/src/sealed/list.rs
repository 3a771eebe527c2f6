//! `waypost sealed ls`.

use anyhow::Result;
use serde_json::json;
use waypost_client::sealed::Contact;

use crate::layout;

fn state(contact: &Contact) -> &'static str {
    match (contact.pinned, contact.offered) {
        (None, _) => "unpinned",
        (Some(_), None) => "pinned",
        (Some(_), Some(_)) => "changed",
    }
}

pub(super) async fn contacts(contacts: &[Contact], json: bool) -> Result<()> {
    let to_json = |contact: &Contact| {
        json!({
        "name": contact.name,
        "state": state(contact),
        "fingerprint": contact.pinned.map(|pinned| pinned.to_string()),
        "offered": contact.offered.map(|offered| offered.to_string()),
        "groups_made": contact.groups_made,
        "generation": contact.generation,
        "sealed": contact.sealed,
        "unconfirmed": contact.unconfirmed,
        "resealed": contact.resealed,
        "lost": contact.lost,
        "groups_joined": contact.groups_joined,
        "opened": contact.opened,
        "failed": contact.failed,
        })
    };
    let head = [
        "NAME",
        "STATE",
        "GROUPS OUT/IN",
        "SEALED",
        "UNCONFIRMED",
        "LOST",
        "OPENED",
        "FAILED",
        "FINGERPRINT",
    ];
    let cells = |contact: &Contact| {
        [
            contact.name.to_string(),
            state(contact).into(),
            format!("{}/{}", contact.groups_made, contact.groups_joined),
            contact.sealed.to_string(),
            contact.unconfirmed.to_string(),
            contact.lost.to_string(),
            contact.opened.to_string(),
            contact.failed.to_string(),
            contact.pinned.map_or("-".into(), |pinned| pinned.to_string()),
        ]
    };
    layout::list(contacts, json, to_json, head, cells).await
}

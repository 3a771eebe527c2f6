//! What a session shows to inspection.

use std::sync::{Arc, Weak};

use waypost_transport::{inspect::EventKind, quic::Link};

use super::window::Window;
use crate::{
    inspect::{Card, SessionCard},
    line::Line,
    site::Site,
};

pub(super) fn introduce(site: &Site, line: &Arc<Line>, link: &Link) {
    // A guest's connection is between nodes. The client's own session tells of its link.
    let link = (!line.is_guest).then(|| {
        let address = link.connection.remote_address();
        site.observer().note(EventKind::Connected, &line.name, format_args!("from {address}"));
        (link.connection.clone(), [&link.control, &link.data].map(|channel| channel.outlet.shared_stall()))
    });
    let card = SessionCard { line: line.clone(), link, window: Weak::new(), oldest_unacknowledged: None };
    *line.mailbox.vitals().card.lock() = Card::Session(card);
}

pub(super) fn window(line: &Line, window: Option<&Window>) {
    if let Card::Session(card) = &mut *line.mailbox.vitals().card.lock() {
        card.window = window.map(|window| Arc::downgrade(&window.budgets)).unwrap_or_default();
        card.oldest_unacknowledged = window.and_then(Window::oldest);
    }
}

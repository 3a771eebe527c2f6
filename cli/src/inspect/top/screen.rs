//! What `top` shows, and how keys change it.

use std::{collections::VecDeque, time::Duration};

use ratatui::{
    crossterm::event::{Event, KeyCode, KeyModifiers},
    widgets::TableState,
};
use waypost_client::{
    Name,
    inspect::{Order, Summary},
};

use crate::inspect::overview::Overview;

/// Wider than any graph.
const HISTORY: usize = 512;

/// Reads one of a node's counts.
type Counter = fn(&Summary) -> u64;

/// The counts whose rates are drawn.
pub(super) const GRAPHS: [(&str, Counter); 3] =
    [("stored", |node| node.stored), ("acked", |node| node.acknowledged), ("refused", |node| node.refusals)];

pub(super) struct Sample {
    pub(super) overview: Overview,
    /// About the outbox that is open.
    pub(super) detail: Vec<String>,
}

pub(super) struct Opened {
    pub(super) name: Name,
    pub(super) lines: Vec<String>,
    pub(super) scroll: u16,
}

pub(super) enum Reaction {
    Redraw,
    /// Ask the relay now.
    Look,
    Quit,
}

pub(super) struct Screen {
    pub(super) overview: Overview,
    pub(super) order: Order,
    /// Per second for each of [`GRAPHS`], the latest first.
    pub(super) rates: VecDeque<[f64; GRAPHS.len()]>,
    pub(super) table: TableState,
    pub(super) opened: Option<Opened>,
    pub(super) is_connected: bool,
}

impl Screen {
    pub(super) fn new(order: Order, overview: Overview) -> Self {
        let table = TableState::new().with_selected(0);
        Self { overview, order, rates: VecDeque::new(), table, opened: None, is_connected: true }
    }

    fn selected(&self) -> Option<&Name> {
        Some(&self.overview.outboxes.get(self.table.selected()?)?.name)
    }

    pub(super) fn show(&mut self, Sample { overview, detail }: Sample) {
        // Node by node and by each one's own clock, so that one that comes or goes makes no spike.
        let rate = |count: Counter| {
            let of_node = |(node, now): (&Name, &Summary)| {
                let (_, before) = self.overview.up().find(|(other, _)| *other == node)?;
                let span = now.uptime.checked_sub(before.uptime).filter(|span| *span > Duration::ZERO)?;
                Some(count(now).saturating_sub(count(before)) as f64 / span.as_secs_f64())
            };
            overview.up().filter_map(of_node).fold(0.0, |sum, rate| sum + rate)
        };
        self.rates.push_front(GRAPHS.map(|(_, count)| rate(count)));
        self.rates.truncate(HISTORY);
        // Once moved from the top, the selection stays with its outbox as rows change places.
        let followed = self.selected().filter(|_| self.table.selected() > Some(0));
        let place = overview.outboxes.iter().position(|row| Some(&row.name) == followed);
        self.table.select(place.or(Some(0)));
        self.overview = overview;
        if let Some(opened) = &mut self.opened {
            opened.lines = detail;
        }
    }

    pub(super) fn react(&mut self, event: &Event) -> Reaction {
        let Some(key) = event.as_key_press_event() else { return Reaction::Redraw };
        match (key.code, &mut self.opened) {
            (KeyCode::Char('c'), _) if key.modifiers.contains(KeyModifiers::CONTROL) => {
                return Reaction::Quit;
            }
            (KeyCode::Char('q'), _) => return Reaction::Quit,
            (KeyCode::Esc | KeyCode::Enter | KeyCode::Left, Some(_)) => self.opened = None,
            (KeyCode::Down | KeyCode::Char('j'), Some(opened)) => {
                opened.scroll = (opened.scroll + 1).min(opened.lines.len().saturating_sub(1) as u16);
            }
            (KeyCode::Up | KeyCode::Char('k'), Some(opened)) => {
                opened.scroll = opened.scroll.saturating_sub(1)
            }
            (KeyCode::Down | KeyCode::Char('j'), None) => self.table.select_next(),
            (KeyCode::Up | KeyCode::Char('k'), None) => self.table.select_previous(),
            (KeyCode::Enter | KeyCode::Right, None) => {
                self.opened =
                    self.selected().map(|name| Opened { name: name.clone(), lines: Vec::new(), scroll: 0 });
                return Reaction::Look;
            }
            (KeyCode::Char('b'), None) => return self.sort(Order::Backlog),
            (KeyCode::Char('a'), None) => return self.sort(Order::Age),
            (KeyCode::Char('r'), None) => return self.sort(Order::Rate),
            _ => {}
        }
        Reaction::Redraw
    }

    fn sort(&mut self, order: Order) -> Reaction {
        self.order = order;
        order.sort(&mut self.overview.outboxes);
        self.table.select_first();
        Reaction::Look
    }
}

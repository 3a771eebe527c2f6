//! Tells the user why a command is waiting, once for each change.

use tokio::sync::broadcast::{Receiver, error::RecvError};
use waypost_client::{Deferral, Event, Refusal};

use crate::terminal;

pub(crate) async fn report(mut events: Receiver<Event>) {
    let mut told = Told::default();
    loop {
        match events.recv().await {
            Ok(event) => told.news(event).into_iter().for_each(terminal::note),
            Err(RecvError::Lagged(_)) => {}
            Err(RecvError::Closed) => return,
        }
    }
}

#[derive(Default)]
struct Told {
    offline: bool,
    refusal: Option<Refusal>,
}

impl Told {
    /// Full windows are ordinary backpressure, and no news.
    fn news(&mut self, event: Event) -> Option<String> {
        match event {
            Event::Connected => std::mem::take(&mut self.offline).then(|| "connected again".into()),
            Event::Disconnected(error) => (!std::mem::replace(&mut self.offline, true))
                .then(|| format!("offline, and trying again: {error}")),
            Event::Deferred { to, reason: Deferral::Refused(refusal) } => (self.refusal.replace(refusal)
                != Some(refusal))
            .then(|| format!("messages to {to} are waiting: {refusal}")),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use waypost_client::{Error, Name};

    use super::*;

    #[test]
    fn only_changes_are_news() {
        let deferred = |reason| Event::Deferred { to: Name::admin(), reason };
        let limited = deferred(Deferral::Refused(Refusal::RateLimited));
        let lost = Event::Disconnected(Error::Link("reset".into()));
        let story = [
            (Event::Connected, false),
            (deferred(Deferral::PeerWindow), false),
            (limited.clone(), true),
            (limited, false),
            (deferred(Deferral::Refused(Refusal::Paused)), true),
            (lost.clone(), true),
            (deferred(Deferral::Offline), false),
            (lost.clone(), false),
            (Event::Connected, true),
            (lost, true),
        ];
        let mut told = Told::default();
        for (event, is_news) in story {
            assert_eq!(told.news(event.clone()).is_some(), is_news, "{event:?}");
        }
    }
}

//! The handle that applications hold, and the state it shares with its driver task.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce, broadcast};
use waypost_transport::{
    frame::{Hello, Incarnation, Welcome},
    reply, tls,
};

use crate::{
    Credentials, Error, Event, Name, Options, SizeLimit, Traffic,
    asking::Awaited,
    calls::Calls,
    dial::{CONNECT_TIMEOUT, Dialer, Greeted},
    driver,
    receiving::{Receiving, Twins},
    relays::Relays,
    sending::Sending,
};

/// A peer's connection to a relay. Clones share it.
///
/// Call [`Client::close`] before the program exits, or queued sends and acknowledgements may
/// never leave. Dropping the last clone does the same in the background.
#[derive(Clone)]
pub struct Client(Arc<Owner>);

struct Owner(Arc<Shared>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.begin_closing();
    }
}

pub(crate) struct Shared {
    pub(crate) name: Name,
    pub(crate) credentials: Mutex<Credentials>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) sending: Mutex<Sending>,
    pub(crate) receiving: Mutex<Receiving>,
    pub(crate) twins: Mutex<Twins>,
    pub(crate) calls: Mutex<Calls>,
    pub(crate) awaited: Mutex<Awaited>,
    /// Held while the lease on the reply outbox is renewed.
    pub(crate) renewal: tokio::sync::Mutex<()>,
    pub(crate) traffic: Mutex<Traffic>,
    /// Notified when sends are settled or acknowledgements confirmed.
    pub(crate) progress: Notify,
    pub(crate) events: broadcast::Sender<Event>,
    pub(crate) driver: AtomicWaker,
    closing: AtomicBool,
    /// Why the driver has stopped.
    pub(crate) stopped: SetOnce<Error>,
}

impl Shared {
    pub(crate) fn wake_driver(&self) {
        self.driver.wake();
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.closing.load(Ordering::Acquire)
    }

    /// Whether the relay has every acknowledgement, and every verdict on a job.
    pub(crate) fn is_confirmed(&self) -> bool {
        let has_acks = self.receiving.lock().acks.are_confirmed();
        has_acks && !self.calls.lock().has_verdicts()
    }

    fn begin_closing(&self) {
        self.closing.store(true, Ordering::Release);
        self.wake_driver();
    }

    /// Runs `work` unless the driver, which it depends on, stops first.
    pub(crate) async fn while_running<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        tokio::select! {
            biased;
            done = work => Ok(done),
            error = self.stopped.wait() => Err(error.clone()),
        }
    }

    /// Gives `work` the client's timeout.
    pub(crate) async fn in_time<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        match self.timeout {
            Some(limit) => tokio::time::timeout(limit, work).await.unwrap_or(Err(Error::Unconfirmed)),
            None => work.await,
        }
    }

    /// Tries `check` now and after each step of progress, until it yields.
    pub(crate) async fn until<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        loop {
            let progress = self.progress.notified();
            if let Some(done) = check() {
                return done;
            }
            progress.await;
        }
    }
}

impl Client {
    /// Connects with the default [`Options`].
    pub async fn connect(credentials: Credentials) -> Result<Self, Error> {
        Self::connect_with(credentials, Options::default()).await
    }

    /// Connects, and fails if this first attempt does. Later losses are mended unaided.
    pub async fn connect_with(credentials: Credentials, options: Options) -> Result<Self, Error> {
        let dialer = dialer(&credentials, &options)?;
        let greeted = dialer.dial(options.connect_timeout.unwrap_or(CONNECT_TIMEOUT)).await?;
        Ok(Self::spawn(credentials, options, dialer, Some(greeted)))
    }

    /// Returns at once and connects in the background, for a peer that may start offline.
    pub fn start(credentials: Credentials, options: Options) -> Result<Self, Error> {
        let dialer = dialer(&credentials, &options)?;
        Ok(Self::spawn(credentials, options, dialer, None))
    }

    fn spawn(
        credentials: Credentials,
        options: Options,
        dialer: Dialer,
        greeted: Option<Greeted<Welcome>>,
    ) -> Self {
        let Hello::Session { incarnation, .. } = dialer.hello else {
            unreachable!("a client opens a session")
        };
        let events = broadcast::Sender::new(64);
        let mut sending = Sending::new(&options, events.clone());
        if let Some(Greeted { answer: welcome, .. }) = &greeted {
            sending.connected(welcome.size_limit);
        }
        let name = options.acting_as.unwrap_or_else(|| credentials.name.clone());
        let shared = Arc::new(Shared {
            awaited: Mutex::new(Awaited::new(reply::outbox_of(&name, incarnation))),
            renewal: Default::default(),
            name,
            credentials: Mutex::new(credentials),
            timeout: options.timeout,
            sending: Mutex::new(sending),
            receiving: Mutex::default(),
            twins: Mutex::default(),
            calls: Mutex::default(),
            traffic: Mutex::default(),
            progress: Notify::new(),
            events,
            driver: AtomicWaker::new(),
            closing: AtomicBool::new(false),
            stopped: SetOnce::new(),
        });
        tokio::spawn(driver::run(shared.clone(), dialer, greeted, options.connect_timeout));
        Self(Arc::new(Owner(shared)))
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.0
    }

    /// The peer that this client sends and receives as.
    pub fn name(&self) -> &Name {
        &self.shared().name
    }

    /// The largest message that the relay takes, as it last said.
    pub fn size_limit(&self) -> SizeLimit {
        self.shared().sending.lock().size_limit()
    }

    /// Whether there is a session now.
    pub fn is_connected(&self) -> bool {
        self.shared().sending.lock().is_online()
    }

    /// The messages that have crossed its connections so far.
    pub fn traffic(&self) -> Traffic {
        *self.shared().traffic.lock()
    }

    /// Events from now on. A listener that falls 64 behind misses the oldest.
    pub fn events(&self) -> broadcast::Receiver<Event> {
        self.shared().events.subscribe()
    }

    /// Waits until the client has stopped for good, and tells why: it was closed, or the relay
    /// denied it access.
    pub async fn stopped(&self) -> Error {
        self.shared().stopped.wait().await.clone()
    }

    /// Lets queued sends settle and acknowledgements be confirmed, then ends the connection for
    /// every clone. It fails if an acknowledgement stays unconfirmed for the timeout.
    pub async fn close(self) -> Result<(), Error> {
        self.close_replies().await;
        self.shared().begin_closing();
        self.stopped().await;
        if self.shared().is_confirmed() { Ok(()) } else { Err(Error::Unconfirmed) }
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Client").field(self.name()).finish()
    }
}

fn dialer(credentials: &Credentials, options: &Options) -> Result<Dialer, Error> {
    Ok(Dialer {
        network: options.network.clone(),
        relays: Relays::of(credentials, options.learns_relays),
        tls: Arc::new(tls::client(credentials, tls::VERSIONS)?).into(),
        hello: Hello::Session { incarnation: Incarnation::random(), acting_as: options.acting_as.clone() },
    })
}

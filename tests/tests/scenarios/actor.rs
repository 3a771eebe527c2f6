//! ractor actors behind a name.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use waypost_actors::Settings;
use waypost_client::{
    Client, Deferral, Error, HoldEnd, PeerEdit, Receipt, Refusal, RequestError,
    actor::{
        self, Bound, Remote, RemoteError,
        ractor::{self, Actor, ActorProcessingErr as Fault, ActorRef, RpcReplyPort},
    },
};
use waypost_tests::{Relay, deferred, in_the_end, name, small_settings};

const LONG: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
enum Order {
    Note(u32),
    /// Panics, until it has done so this often.
    Panic(u32),
    Fail(#[serde(with = "actor::port")] RpcReplyPort<()>),
    /// Hangs, the first time.
    Hang,
    Notes(#[serde(with = "actor::port")] RpcReplyPort<Vec<u32>>),
    Sender(#[serde(with = "actor::port")] RpcReplyPort<Option<String>>),
    /// Answered with the next note.
    Next(#[serde(with = "actor::port")] RpcReplyPort<u32>),
    Stop,
}

/// What outlives the actor.
#[derive(Default)]
struct Desk {
    notes: Mutex<Vec<u32>>,
    starts: AtomicU32,
    panics: AtomicU32,
    has_hung: AtomicBool,
    hangs: Notify,
}

struct Clerk(Arc<Desk>);

impl Actor for Clerk {
    type Msg = Order;
    type State = Option<RpcReplyPort<u32>>;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Order>, (): ()) -> Result<Self::State, Fault> {
        self.0.starts.fetch_add(1, SeqCst);
        Ok(None)
    }

    async fn handle(
        &self,
        myself: ActorRef<Order>,
        order: Order,
        next: &mut Self::State,
    ) -> Result<(), Fault> {
        match order {
            Order::Note(note) => {
                self.0.notes.lock().push(note);
                next.take().map(|port| port.send(note));
            }
            Order::Panic(times) => {
                assert!(self.0.panics.fetch_add(1, SeqCst) >= times, "as ordered");
                self.0.notes.lock().push(times);
            }
            Order::Fail(_) => return Err("out of ink".into()),
            Order::Hang if self.0.has_hung.swap(true, SeqCst) => self.0.notes.lock().push(0),
            Order::Hang => {
                self.0.hangs.notify_one();
                std::future::pending().await
            }
            Order::Notes(port) => port.send(self.0.notes.lock().clone())?,
            Order::Sender(port) => {
                port.send(actor::delivery().map(|delivery| delivery.from().to_string()))?
            }
            Order::Next(port) => *next = Some(port),
            Order::Stop => myself.stop(None),
        }
        Ok(())
    }
}

struct Office {
    relay: Relay,
    alice: Client,
    host: Client,
    clerk: Remote<Order>,
    desk: Arc<Desk>,
}

impl Office {
    async fn open() -> Self {
        let relay =
            Relay::start_with(Settings { backoff: Duration::from_millis(10), ..small_settings() }).await;
        let (alice, host) = (relay.peer("alice").await, relay.peer("clerk").await);
        Self { clerk: alice.remote(name("clerk")), relay, alice, host, desk: Arc::default() }
    }

    async fn bind(&self) -> Bound<Order> {
        self.host.bind(Clerk(self.desk.clone()), ()).await.unwrap()
    }

    async fn notes(&self) -> Vec<u32> {
        self.clerk.call(Order::Notes, LONG).await.unwrap()
    }
}

#[tokio::test]
async fn an_actor_takes_casts_and_calls_from_afar_and_from_its_own_process() {
    let office = Office::open().await;
    office.clerk.cast(&Order::Note(1)).await.unwrap();
    let bound = office.bind().await;
    for _ in 0..2 {
        office.clerk.cast_once("two".parse().unwrap(), &Order::Note(2)).await.unwrap();
    }
    assert_eq!(office.notes().await, [1, 2]);
    assert_eq!(office.clerk.call(Order::Sender, LONG).await.unwrap(), Some("alice".into()));
    assert_eq!(ractor::call!(bound.actor(), Order::Sender).unwrap(), None);

    // The handler returns with the port still in hand.
    let (next, _) =
        tokio::join!(biased; office.clerk.call(Order::Next, LONG), office.clerk.cast(&Order::Note(3)));
    assert_eq!(next.unwrap(), 3);
    assert_eq!(
        office.alice.request(office.clerk.name(), r#"{"Note":4}"#, LONG).await.unwrap().body(),
        b"null"
    );
    bound.stop().await.unwrap();
    assert_eq!(office.relay.stored_for("clerk").await.count, 0);
}

#[tokio::test]
async fn a_panic_restarts_the_actor_and_brings_the_message_back_before_later_ones() {
    let office = Office::open().await;
    for order in [Order::Note(1), Order::Panic(2), Order::Note(3)] {
        office.clerk.cast(&order).await.unwrap();
    }
    let _bound = office.bind().await;
    assert_eq!(office.notes().await, [1, 2, 3]);
    assert_eq!(office.desk.starts.load(SeqCst), 3);
}

#[tokio::test]
async fn a_message_is_unacknowledged_while_it_is_handled_and_comes_back_after_a_kill() {
    let office = Office::open().await;
    let bound = office.bind().await;
    office.clerk.cast(&Order::Hang).await.unwrap();
    office.clerk.cast(&Order::Note(1)).await.unwrap();
    in_the_end("the handler", office.desk.hangs.notified()).await;
    office.host.confirm_acks().await.unwrap();
    assert_eq!(office.relay.stored_for("clerk").await.count, 2);
    bound.actor().kill();
    assert_eq!(office.notes().await, [0, 1]);
}

#[tokio::test]
async fn what_cannot_be_decoded_or_keeps_failing_becomes_a_dead_letter_and_the_caller_is_told() {
    let office = Office::open().await;
    let _bound = office.bind().await;
    let garbled = office.alice.send(office.clerk.name(), "{").await.await.into_result().unwrap();
    let fatal = office.clerk.cast(&Order::Panic(u32::MAX)).await.unwrap();
    let failed = office.clerk.call(Order::Fail, LONG).await;
    assert!(
        matches!(&failed, Err(RemoteError::Call(RequestError::Failed(why))) if why == "out of ink"),
        "{failed:?}"
    );
    let stranger = office.alice.remote::<()>(name("clerk")).call(|_: RpcReplyPort<()>| (), LONG).await;
    assert!(stranger.unwrap_err().to_string().contains("cannot be decoded"));

    for id in [garbled, fatal] {
        assert_eq!(office.alice.receipt(&id).await, Ok(Receipt::Dead));
    }
    assert_eq!(office.desk.panics.load(SeqCst), 5);
    assert!(office.notes().await.is_empty());
}

#[tokio::test]
async fn at_the_outboxs_cap_a_cast_waits() {
    let office = Office::open().await;
    let cap = PeerEdit { max_messages: Some(10), ..PeerEdit::default() };
    office.relay.admin.edit_peer(office.clerk.name(), cap).await.unwrap();
    let mut events = office.alice.events();
    let cast_all = async {
        for note in 0..30 {
            office.clerk.cast(&Order::Note(note)).await.unwrap();
        }
    };
    let bind_late = async {
        deferred(&mut events, office.clerk.name(), Deferral::Refused(Refusal::OutboxFull)).await;
        assert!(office.relay.stored_for("clerk").await.count <= 10);
        office.bind().await
    };
    let ((), _bound) = tokio::join!(cast_all, bind_late);
    assert_eq!(office.notes().await, Vec::from_iter(0..30));
}

#[tokio::test]
async fn an_actor_that_stops_leaves_its_backlog_and_one_that_is_displaced_stops() {
    let office = Office::open().await;
    for order in [Order::Note(1), Order::Stop, Order::Note(2)] {
        office.clerk.cast(&order).await.unwrap();
    }
    assert_eq!(in_the_end("the stop", office.bind().await.stopped()).await, Ok(()));
    assert_eq!(
        (office.relay.stored_for("clerk").await.count, office.desk.notes.lock().clone()),
        (1, vec![1])
    );

    let bound = office.bind().await;
    assert_eq!(office.notes().await, [1, 2]);
    let rival = office.relay.connect(&office.relay.enrol("clerk").await).await;
    let _receiver = rival.receive().await.unwrap();
    assert_eq!(in_the_end("the stop", bound.stopped()).await, Err(Error::HoldEnded(HoldEnd::Superseded)));
    assert!(bound.actor().cast(Order::Note(3)).is_err());
}

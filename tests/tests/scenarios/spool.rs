//! The spool: a device that queues while it has no relay, and loses power at any moment.

use std::{future::pending, ops::Range, sync::Arc, time::Duration};

use tempfile::TempDir;
use tokio::{sync::oneshot, task::JoinHandle};
use waypost_client::{
    Credentials, Deferral, Event, Flow, Lane, Load, Options, PeerEdit, Profile, Refusal, Role, Timestamp,
    spool::{Letter, Pile, Reason, Rejection, Spool, SpoolError, SpoolOptions, Standing, Tally, Until},
};
use waypost_storage::disk::{Access, Disk, MemoryDisk};
use waypost_tests::{Oracle, Relay, body, name};

const DAY: Duration = Duration::from_secs(24 * 3600);

/// Alice's home, with her spool on a disk in memory.
struct Device {
    home: TempDir,
    disk: MemoryDisk,
    options: SpoolOptions,
}

impl Device {
    fn new() -> Self {
        Self { home: TempDir::new().unwrap(), disk: MemoryDisk::default(), options: SpoolOptions::default() }
    }

    async fn try_open(&self) -> Result<Spool, SpoolError> {
        let options = SpoolOptions { disk: Some(Arc::new(self.disk.clone())), ..self.options.clone() };
        Spool::open(&self.home, &name("alice"), options).await
    }

    async fn open(&self) -> Spool {
        self.try_open().await.unwrap()
    }

    async fn after_power_cut(&mut self, seed: u64) -> Spool {
        self.disk = self.disk.cut_power(seed);
        self.open().await
    }

    async fn days_later(&mut self) -> Spool {
        self.options.clock = || Timestamp::now().plus(3 * DAY);
        self.after_power_cut(0).await
    }
}

fn letters(numbers: Range<u64>, len: usize) -> Vec<Letter> {
    numbers.map(|number| Letter::new(body(number, len))).collect()
}

async fn put(spool: &Spool, to: &str, letters: Vec<Letter>) {
    spool.send(&name(to), Lane::Normal, letters).await.unwrap().into_result().unwrap();
}

fn pile(to: &str, standing: Standing) -> Pile {
    Pile { to: name(to), lane: Lane::Normal, standing }
}

async fn counts(spool: &Spool) -> Vec<(Pile, u64)> {
    spool.piles().await.unwrap().into_iter().map(|(pile, load)| (pile, load.count)).collect()
}

async fn contents(spool: &Spool, pile: &Pile) -> Vec<Letter> {
    let (mut reader, mut all) = (spool.read(pile), Vec::new());
    while let page = reader.next_page().await.unwrap()
        && !page.is_empty()
    {
        all.extend(page);
    }
    all
}

async fn alice(relay: &Relay) -> Credentials {
    relay.add("alice", Profile::Service, Role::Member).await
}

async fn drain(spool: &Spool, credentials: &Credentials) -> Result<Tally, SpoolError> {
    spool.forwarder(credentials.clone(), Options::default())?.run(Until::Drained, pending()).await
}

struct Running {
    events: tokio::sync::broadcast::Receiver<Event>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<Tally, SpoolError>>,
}

impl Running {
    fn start(spool: &Spool, credentials: &Credentials) -> Self {
        let forwarder = spool.forwarder(credentials.clone(), Options::default()).unwrap();
        let (events, (stop, stopped)) = (forwarder.events(), oneshot::channel());
        Self {
            events,
            stop,
            task: tokio::spawn(forwarder.run(Until::Stopped, async { drop(stopped.await) })),
        }
    }

    async fn held(&mut self, refusal: Refusal) {
        let reason = Deferral::Refused(refusal);
        while !matches!(self.events.recv().await, Ok(Event::Deferred { reason: told, .. }) if told == reason)
        {
        }
    }

    async fn stop(self) -> Tally {
        drop(self.stop);
        self.task.await.unwrap().unwrap()
    }
}

async fn set_flow(relay: &Relay, peer: &str, flow: Flow) {
    relay.admin.edit_peer(&name(peer), PeerEdit { flow: Some(flow), ..PeerEdit::default() }).await.unwrap();
}

#[tokio::test]
async fn new_messages_of_a_spool_restored_from_a_backup_are_not_taken_for_old_ones() {
    let (relay, mut device) = (Relay::start().await, Device::new());
    let (alice, bob) = (alice(&relay).await, relay.peer("bob").await);
    put(&device.open().await, "bob", letters(0..5, 8)).await;
    let backup = device.disk.cut_power(0);
    let spool = device.after_power_cut(0).await;
    put(&spool, "bob", letters(5..10, 8)).await;
    drain(&spool, &alice).await.unwrap();

    device.disk = backup;
    let restored = device.open().await;
    put(&restored, "bob", letters(10..15, 8)).await;
    drain(&restored, &alice).await.unwrap();
    Oracle::default().take_all(&mut bob.receive().await.unwrap(), 15).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn seventy_two_thousand_queued_offline_arrive_in_order_after_a_restart_while_more_are_sent() {
    let (mut relay, mut device) = (Relay::start().await, Device::new());
    let (alice, bob) = (alice(&relay).await, relay.peer("bob").await);
    relay.stop().await;
    let spool = device.open().await;
    let offline = Running::start(&spool, &alice);
    for hour in 0..72 {
        put(&spool, "bob", letters(hour * 1000..(hour + 1) * 1000, 200)).await;
    }
    assert_eq!(offline.stop().await, Tally::default());

    let spool = device.days_later().await;
    assert_eq!(counts(&spool).await, [(pile("bob", Standing::Waiting), 72_000)]);
    let running = Running::start(&spool, &alice);
    relay.restart().await.unwrap();
    let (mut oracle, mut receiver) = (Oracle::default(), bob.receive().await.unwrap());
    oracle.take(&mut receiver, 1).await;
    let more = async {
        for first in (72_000..80_000).step_by(100) {
            put(&spool, "bob", letters(first..first + 100, 200)).await;
        }
    };
    tokio::join!(more, oracle.take_all(&mut receiver, 79_999));
    running.stop().await;
    drain(&spool, &alice).await.unwrap();
    oracle.take_all(&mut receiver, 0).await;
    assert_eq!(device.disk.list().unwrap(), ["catalogue"]);
}

#[tokio::test]
async fn a_power_cut_at_any_step_of_a_send_keeps_all_of_it_or_none() {
    let bob = pile("bob", Standing::Waiting);
    // The first makes the log, the second crosses a segment, and the third needs a larger one.
    let sends = [letters(0..3, 300_000), letters(3..5, 300_000), letters(5..6, 1_500_000)];
    for step in 0.. {
        let (mut device, mut kept, mut cut) = (Device::new(), Vec::new(), None);
        let spool = device.open().await;
        device.disk.fail_from(device.disk.changes() + step / 3);
        for send in &sends {
            match spool.send(&bob.to, bob.lane, send.clone()).await {
                Ok(_) => kept.extend(send.clone()),
                Err(_) => cut = cut.or(Some(send.clone())),
            }
        }
        let spool = device.after_power_cut(step).await;
        put(&spool, "bob", letters(99..100, 8)).await;
        let mut found = contents(&spool, &bob).await;
        assert_eq!(found.pop(), letters(99..100, 8).pop(), "step {step}");
        let Some(cut) = cut else { return assert!(found == kept && step > 90) };
        assert!(found == kept || found == [kept, cut].concat(), "step {step}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_power_cut_at_any_step_of_forwarding_loses_and_repeats_nothing() {
    let relay = Relay::start().await;
    let (alice, bob) = (alice(&relay).await, relay.peer("bob").await);
    let mut receiver = bob.receive().await.unwrap();
    // Each device is a wiped one: it numbers from the start, and the relay remembers the others.
    for step in 0.. {
        let mut device = Device::new();
        let spool = device.open().await;
        put(&spool, "bob", letters(0..20, 8)).await;
        put(&spool, "nobody", letters(0..5, 8)).await;
        device.disk.fail_from(device.disk.changes() + step);
        let survived = drain(&spool, &alice).await.is_ok();

        let spool = device.after_power_cut(step).await;
        drain(&spool, &alice).await.unwrap();
        Oracle::default().take_all(&mut receiver, 20).await;
        let mut dead = Vec::new();
        for (pile, _) in counts(&spool).await {
            dead.extend(contents(&spool, &pile).await);
        }
        dead.sort_by(|one, other| one.body.cmp(&other.body));
        assert_eq!(dead, letters(0..5, 8), "step {step}");
        if survived {
            return assert!(step > 40);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_power_cut_of_the_relay_loses_and_repeats_nothing() {
    let (mut relay, device) = (Relay::start().await, Device::new());
    let (alice, bob, spool) = (alice(&relay).await, relay.peer("bob").await, device.open().await);
    put(&spool, "bob", letters(0..30_000, 100)).await;
    let running = Running::start(&spool, &alice);
    let (mut oracle, mut receiver) = (Oracle::default(), bob.receive().await.unwrap());
    oracle.take(&mut receiver, 1).await;
    relay.cut_power(1).await;
    relay.restart().await.unwrap();
    oracle.take_all(&mut receiver, 29_999).await;
    assert_eq!(running.stop().await.dead, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_temporary_refusal_holds_only_its_destination_and_may_last_for_days() {
    let (relay, mut device) = (Relay::start().await, Device::new());
    let (alice, bob, carol) = (alice(&relay).await, relay.peer("bob").await, relay.peer("carol").await);
    set_flow(&relay, "bob", Flow::Refusing).await;
    let spool = device.open().await;
    put(&spool, "bob", letters(0..500, 8)).await;
    let mut running = Running::start(&spool, &alice);
    running.held(Refusal::Paused).await;
    put(&spool, "carol", letters(0..5000, 1000)).await;
    Oracle::default().take_all(&mut carol.receive().await.unwrap(), 5000).await;
    assert_eq!(running.stop().await.dead, 0);

    let spool = device.days_later().await;
    let mut running = Running::start(&spool, &alice);
    running.held(Refusal::Paused).await;
    set_flow(&relay, "bob", Flow::Open).await;
    Oracle::default().take_all(&mut bob.receive().await.unwrap(), 500).await;
    assert_eq!(running.stop().await.dead, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_may_have_been_stored_days_ago_becomes_a_dead_letter_and_the_rest_is_sent() {
    let (relay, mut device) = (Relay::start().await, Device::new());
    let (alice, bob, spool) = (alice(&relay).await, relay.peer("bob").await, device.open().await);
    set_flow(&relay, "bob", Flow::Refusing).await;
    put(&spool, "bob", letters(0..100, 8)).await;
    let mut running = Running::start(&spool, &alice);
    running.held(Refusal::Paused).await;
    // The first message is stored, and the device never gets to note it.
    device.disk.fail_from(0);
    set_flow(&relay, "bob", Flow::Open).await;
    running.task.await.unwrap().unwrap_err();

    let spool = device.days_later().await;
    assert_eq!(drain(&spool, &alice).await.unwrap(), Tally { forwarded: 99, dead: 1 });
    assert_eq!(contents(&spool, &pile("bob", Standing::Dead(Reason::Unknown))).await, letters(0..1, 8));
    Oracle::default().take_all(&mut bob.receive().await.unwrap(), 100).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn permanent_refusals_become_dead_letters_that_can_be_replayed_or_purged() {
    let (relay, mut device) = (Relay::start().await, Device::new());
    device.options.size_limit.body = 9 << 20;
    let (alice, bob, spool) = (alice(&relay).await, relay.peer("bob").await, device.open().await);
    put(&spool, "bob", [letters(0..30, 8), letters(0..1, 9 << 20), letters(30..60, 8)].concat()).await;
    put(&spool, "carol", letters(0..20_000, 8)).await;
    spool.send(bob.name(), Lane::Control, letters(0..2, 8)).await.unwrap().into_result().unwrap();
    assert_eq!(drain(&spool, &alice).await.unwrap(), Tally { forwarded: 60, dead: 20_003 });
    Oracle::default().take_all(&mut bob.receive().await.unwrap(), 60).await;
    let dead = [
        (Pile { lane: Lane::Control, ..pile("bob", Standing::Dead(Reason::Forbidden)) }, 2),
        (pile("bob", Standing::Dead(Reason::TooLarge)), 1),
        (pile("carol", Standing::Dead(Reason::UnknownRecipient)), 20_000),
    ];
    assert_eq!(counts(&spool).await, dead);

    let (carol, running) = (relay.peer("carol").await, Running::start(&spool, &alice));
    assert_eq!(spool.replay(&dead[2].0).await.unwrap(), 20_000);
    Oracle::default().take_all(&mut carol.receive().await.unwrap(), 20_000).await;
    running.stop().await;
    assert_eq!(spool.purge(&dead[1].0).await.unwrap(), 1);
    drain(&spool, &alice).await.unwrap();
    assert_eq!(counts(&spool).await, dead[..1]);
}

#[tokio::test]
async fn a_device_that_is_denied_access_keeps_its_messages() {
    let (relay, device) = (Relay::start().await, Device::new());
    // Only the administrator may act as alice.
    let (_, mallory) = (alice(&relay).await, relay.add("mallory", Profile::Service, Role::Member).await);
    let spool = device.open().await;
    put(&spool, "mallory", letters(0..3, 8)).await;
    assert!(matches!(drain(&spool, &mallory).await, Err(SpoolError::Client(_))));
    assert_eq!(counts(&spool).await, [(pile("mallory", Standing::Waiting), 3)]);
}

#[tokio::test]
async fn the_cap_and_the_floor_refuse_and_evict_nothing() {
    let mut device = Device::new();
    device.options.cap = Load::new(10_000, 1 << 30);
    let spool = device.open().await;
    let offer = async |to, letters| spool.send(&name(to), Lane::Normal, letters).await.unwrap();
    let flood = offer("bob", letters(0..10_000, 8)).await;
    assert_eq!((flood.count, flood.rejection), (7111, Some(Rejection::SpoolFull)));
    assert_eq!(offer("bob", letters(0..1, 8)).await.count, 0);
    put(&spool, "carol", letters(0..500, 8)).await;
    assert_eq!(offer("dave", letters(0..1, 9 << 20)).await.rejection, Some(Rejection::TooLarge));

    device.disk.set_capacity(device.disk.used() + device.options.min_free + (8 << 20));
    assert_eq!(offer("dave", letters(0..100, 100_000)).await.rejection, Some(Rejection::DiskFull));
    assert!(device.disk.free().unwrap() >= device.options.min_free);
    assert_eq!(contents(&spool, &pile("bob", Standing::Waiting)).await, letters(0..7111, 8));
}

#[tokio::test(flavor = "multi_thread")]
async fn damage_holds_its_pile_from_there_on_and_is_reported() {
    let (relay, device) = (Relay::start().await, Device::new());
    let (alice, bob, carol) = (alice(&relay).await, relay.peer("bob").await, relay.peer("carol").await);
    let spool = device.open().await;
    put(&spool, "bob", letters(0..10, 8)).await;
    put(&spool, "bob", letters(10..20, 8)).await;
    // After the header, each send has written a seal, its messages and a closing mark.
    let log = device.disk.list().unwrap().pop().unwrap();
    device.disk.open(&log, Access::Write).unwrap().write_at(b"rot", 5 * 4096 + 50).unwrap();
    put(&spool, "carol", letters(0..10, 8)).await;

    let error = drain(&spool, &alice).await.unwrap_err().to_string();
    assert!(error.contains(&format!("{log} is damaged at byte 20480")), "{error}");
    for peer in [bob, carol] {
        Oracle::default().take_all(&mut peer.receive().await.unwrap(), 10).await;
    }
    assert_eq!(counts(&spool).await, [(pile("bob", Standing::Waiting), 10)]);

    device.disk.remove("catalogue").unwrap();
    assert!(device.try_open().await.unwrap_err().to_string().contains("catalogue is damaged"));
}

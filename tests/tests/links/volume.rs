//! Two devices exchange 10,000 messages through outages, stalls and address changes.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tokio::time::{Instant, interval, sleep_until};
use waypost_actors::Settings;
use waypost_client::{Event, Name, Outcome, Pending, Profile, Role};
use waypost_tests::{
    Oracle, body, name,
    sim::{Direction, Host, Shape},
};

use crate::world::{Peer, World, seconds, within};

pub(crate) const MESSAGES: u64 = 5000;
pub(crate) const PACE: Duration = Duration::from_millis(200);

pub(crate) fn length(number: u64) -> usize {
    if number % 250 == 100 { 30_000 } else { 200 }
}

/// One device's account of its messages. It holds the client's counters to what the device has
/// offered and taken, so that a body that crosses one connection twice shows at once.
#[derive(Debug, Default)]
struct Account {
    offered: u64,
    stored: u64,
    taken: u64,
    /// Transmissions on lost connections that were never answered.
    sent_in_vain: u64,
    /// What new connections brought again, ahead of their first new message.
    redelivered: u64,
    may_redeliver: u64,
    lost_connections: u64,
}

/// Sends to each of `recipients` five times a second, and receives from the first.
async fn converse(peer: &mut Peer, recipients: &[Name]) -> Account {
    let client = peer.client.clone();
    let mut receiver = client.receive().await.unwrap();
    let (mut account, mut oracle, mut pace) = (Account::default(), Oracle::default(), interval(PACE));
    let mut unanswered: Vec<VecDeque<Pending>> = recipients.iter().map(|_| VecDeque::new()).collect();
    let (mut number, mut online) = (0, true);
    while account.taken < MESSAGES || account.stored < MESSAGES * recipients.len() as u64 {
        let (mut first, mut event) = (None, None);
        tokio::select! {
            biased;
            next = peer.next_event() => event = Some(next),
            next = receiver.next() => first = Some(next.unwrap()),
            _ = pace.tick() => if number < MESSAGES {
                for (to, queue) in recipients.iter().zip(&mut unanswered) {
                    queue.push_back(client.send(to, &body(number, length(number))).await);
                    account.offered += 1;
                }
                number += 1;
            },
        }
        for queue in &mut unanswered {
            while let Some(outcome) = queue.front().and_then(Pending::outcome) {
                assert!(matches!(outcome, Outcome::Stored(_)), "{outcome:?}");
                queue.pop_front();
                account.stored += 1;
            }
        }
        let taken_before = account.taken;
        for delivery in first.into_iter().chain(std::iter::from_fn(|| receiver.try_next())) {
            oracle.check(&delivery);
            assert_eq!(delivery.body().len(), length(account.taken));
            delivery.ack();
            account.taken += 1;
        }

        let traffic = client.traffic();
        account.redelivered = traffic.received.count - account.taken;
        assert!(account.redelivered <= account.may_redeliver, "the relay resent a body: {account:?}");
        if account.taken > taken_before {
            account.may_redeliver = account.redelivered;
        }
        assert!(
            traffic.sent.count <= account.offered + account.sent_in_vain,
            "a body was resent: {account:?}"
        );
        match event {
            Some(Event::Connected) => online = true,
            Some(Event::Disconnected(_)) if std::mem::take(&mut online) => {
                account.lost_connections += 1;
                account.sent_in_vain = traffic.sent.count - account.stored;
                account.may_redeliver = account.redelivered + Settings::default().device.window_messages;
            }
            _ => {}
        }
    }
    assert_eq!(client.traffic().sent.count, account.offered + account.sent_in_vain);
    client.confirm_acks().await.unwrap();
    assert!(receiver.next_ready().await.unwrap().is_none());
    account
}

enum Fault {
    Cut(&'static [Direction]),
    Mend,
    Move,
}

/// Both links go down for 10 minutes. Later the first carries nothing down for 17. Each address
/// change meets a live connection.
pub(crate) async fn disturb(world: &World, hosts: [Arc<Host>; 2]) {
    use Fault::{Cut, Mend, Move};
    let script = [
        (30, 0, Move),
        (60, 1, Move),
        (71, 0, Move),
        (121, 1, Move),
        (150, 0, Move),
        (200, 0, Cut(&Direction::BOTH)),
        (200, 1, Cut(&Direction::BOTH)),
        (800, 0, Mend),
        (800, 1, Mend),
        (860, 1, Move),
        (890, 0, Move),
        (920, 1, Move),
        (960, 0, Cut(&[Direction::Down])),
        (990, 1, Move),
        (1980, 0, Mend),
    ];
    let start = Instant::now();
    for (second, device, fault) in script {
        sleep_until(start + seconds(second)).await;
        match fault {
            Cut(directions) => hosts[device].cut(directions),
            Mend => hosts[device].mend(),
            Move => hosts[device].move_to(world.internet.unused_address()),
        }
    }
}

/// Ann and Bob also send every message to each of `others`.
async fn exchange(world: &World, others: &[Name]) {
    let mut ann = world.patient_device("ann", Shape::BAD).await;
    let mut bob = world.patient_device("bob", Shape::BAD).await;
    let [from_ann, from_bob] = ["bob", "ann"].map(|to| [&[name(to)], others].concat());
    let faults = disturb(world, [ann.host.clone(), bob.host.clone()]);
    let all = async { tokio::join!(converse(&mut ann, &from_ann), converse(&mut bob, &from_bob), faults) };
    let ((of_ann, of_bob, ()), took) = within(seconds(2600), "the exchange", all).await;
    println!("volume with {} dead: done after {took:.0?}\n  {of_ann:?}\n  {of_bob:?}", others.len());
    for peer in [&ann, &bob] {
        println!("  up and down: {:?}", Direction::BOTH.map(|direction| peer.host.counters(direction)));
    }
    assert_eq!([of_ann.lost_connections, of_bob.lost_connections], [2, 1], "only a cut ends a connection");
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_messages_arrive_once_and_in_order_and_none_crosses_a_connection_twice() {
    exchange(&World::start().await, &[]).await;
}

#[tokio::test(start_paused = true)]
async fn a_third_device_whose_link_is_dead_holds_up_nobody_and_loses_nothing() {
    let world = World::start().await;
    let credentials = world.relay.add("cat", Profile::Device, Role::Member).await;
    let cat = world.start_peer(credentials, Shape::BAD, None);
    cat.host.cut(&Direction::BOTH);
    exchange(&world, &[name("cat")]).await;
    assert!(!world.sees(&cat).await);

    cat.host.mend();
    let catch_up =
        async { Oracle::default().take_all(&mut cat.client.receive().await.unwrap(), 2 * MESSAGES).await };
    within(seconds(1500), "catching up", catch_up).await;
}

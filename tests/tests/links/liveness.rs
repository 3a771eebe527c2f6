//! A healthy session lives on, and a dead one is noticed by both sides.

use std::time::Duration;

use tokio::time::sleep;
use waypost_actors::{ProfileSettings, Settings};
use waypost_client::{Client, Event, Profile, Receiver};
use waypost_tests::{
    Oracle, body,
    sim::{Direction, Shape},
};

use crate::world::{Peer, World, seconds, within};

/// A fast link that loses nothing.
const GOOD: Shape = Shape { bits_per_second: 10_000_000, delay: Duration::from_millis(20), ..Shape::PERFECT };
/// For packets that are on their way when a link is cut, and for asking the relay once a second.
const SLACK: Duration = seconds(3);

/// Has `sender` send message `number` to the peer that `receiver` belongs to.
async fn pass(sender: &Client, to: &Peer, receiver: &mut Receiver, oracle: &mut Oracle, number: u64) {
    sender.send(to.client.name(), &body(number, 200)).await.await.into_result().expect("it is stored");
    oracle.take(receiver, 1).await;
}

#[tokio::test(start_paused = true)]
async fn an_idle_session_lives_for_a_day_on_few_bytes() {
    let world = World::start().await;
    let cases = [
        ("device", Profile::Device, GOOD, 500_000),
        ("device-on-a-bad-link", Profile::Device, Shape::BAD, 700_000),
        ("service", Profile::Service, GOOD, 13_000_000),
    ];
    let idle = cases.map(async |(name, profile, shape, most)| {
        let mut peer = world.peer(name, profile, shape).await;
        let mut receiver = peer.client.receive().await.unwrap();
        let bytes = || Direction::BOTH.map(|direction| peer.host.counters(direction).bytes);
        let before = bytes();
        sleep(seconds(24 * 3600)).await;
        let [up, down] = [0, 1].map(|direction| bytes()[direction] - before[direction]);
        println!("an idle {name}: {up} bytes up and {down} down in a day");
        assert!(up + down <= most, "an idle {name} costs {} bytes a day", up + down);

        let mut oracle = Oracle::default();
        within(seconds(30), "a message", pass(&world.relay.admin, &peer, &mut receiver, &mut oracle, 0))
            .await;
        peer.assert_unbroken();
    });
    futures_util::future::join_all(idle).await;
}

/// Cuts a link on which the relay has a message to deliver, or has none.
async fn notice(profile: Profile, limits: &ProfileSettings, cut: &[Direction], delivering: bool) {
    let world = World::start().await;
    let mut peer = world.peer("far", profile, GOOD).await;
    let (mut receiver, mut oracle) = (peer.client.receive().await.unwrap(), Oracle::default());
    sleep(seconds(1)).await;
    peer.host.cut(cut);
    if delivering {
        let sent = world.relay.admin.send(peer.client.name(), &body(0, 200)).await;
        sent.await.into_result().unwrap();
    }

    let client_bound = limits.heartbeat + limits.stall;
    let relay_bound = match (delivering, cut) {
        (true, _) => limits.stall,
        // The client's goodbye gets through.
        (false, [Direction::Down]) => client_bound,
        (false, _) => limits.silence,
    };
    let mut events = peer.client.events();
    let by_client = within(client_bound + SLACK, "the client's noticing", events.recv());
    let by_relay = within(relay_bound + SLACK, "the relay's noticing", async {
        while world.sees(&peer).await {
            sleep(seconds(1)).await;
        }
    });
    let ((event, by_client), ((), by_relay)) = tokio::join!(by_client, by_relay);
    println!("{profile}, cut {cut:?}, delivering {delivering}: client {by_client:.0?}, relay {by_relay:.0?}");
    assert!(matches!(event, Ok(Event::Disconnected(_))), "{event:?}");

    peer.host.mend();
    within(limits.connect + SLACK, "reconnecting", peer.next_session()).await;
    within(SLACK, "delivery", oracle.take_all(&mut receiver, delivering.into())).await;
}

#[tokio::test(start_paused = true)]
async fn both_sides_notice_a_link_that_is_dead_one_way_or_both() {
    let Settings { device, service, .. } = Settings::default();
    for (profile, limits) in [(Profile::Device, device), (Profile::Service, service)] {
        for cut in [&[Direction::Up][..], &[Direction::Down], &Direction::BOTH] {
            tokio::join!(notice(profile, &limits, cut, false), notice(profile, &limits, cut, true));
        }
    }
}

/// Changes a device's port or whole address 40 times, and gives a message `limit` after each.
async fn roam(world: &World, shape: Shape, limit: Duration) -> Peer {
    let peer = world.patient_device("far", shape).await;
    let (mut receiver, mut oracle) = (peer.client.receive().await.unwrap(), Oracle::default());
    for number in 0..40 {
        sleep(seconds(number % 7)).await;
        let mut address = world.internet.unused_address();
        if number % 2 == 0 {
            address.set_ip(peer.host.address().ip());
        }
        peer.host.move_to(address);
        // A peer that only receives is found again by its next heartbeat.
        let sender = if number % 4 < 2 { &peer.client } else { &world.relay.admin };
        let turn = number / 4 * 2 + number % 2;
        within(limit, "a message", pass(sender, &peer, &mut receiver, &mut oracle, turn)).await;
    }
    peer
}

#[tokio::test(start_paused = true)]
async fn a_changed_address_is_followed_without_a_new_session() {
    let limit = Settings::default().device.heartbeat + seconds(10);
    roam(&World::start().await, Shape { loss: 0.0, ..Shape::BAD }, limit).await.assert_unbroken();
}

/// When the client's answer to the relay's path challenge is lost, quinn may use up all that it can
/// send to an unproven address on MTU probes. The stall clock is then the way out.
#[tokio::test(start_paused = true)]
async fn a_changed_address_on_a_lossy_link_loses_no_message() {
    let ProfileSettings { heartbeat, stall, connect, .. } = Settings::default().device;
    roam(&World::start().await, Shape::BAD, heartbeat + stall + 2 * connect).await;
}

#[tokio::test(start_paused = true)]
async fn a_short_outage_costs_neither_the_session_nor_a_resend() {
    let world = World::start().await;
    let mut peer = world.patient_device("far", Shape::BAD).await;
    let mut receiver = peer.client.receive().await.unwrap();
    for number in 0..200 {
        drop(peer.client.send(peer.client.name(), &body(number, 1024)).await);
    }
    sleep(seconds(10)).await;
    peer.host.cut(&Direction::BOTH);
    sleep(seconds(15)).await;
    peer.host.mend();
    within(seconds(120), "delivery", Oracle::default().take_all(&mut receiver, 200)).await;
    let traffic = peer.client.traffic();
    assert_eq!([traffic.sent.count, traffic.received.count], [200, 200]);
    peer.assert_unbroken();
}

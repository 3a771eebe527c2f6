//! A reader that stops is ended, costs the others nothing, and leaves nothing behind.

use std::time::{Duration, Instant};

use waypost_actors::{Settings, Size, Usage};
use waypost_client::{Credentials, Lane, Profile, ReceiveOptions, Role};
use waypost_tests::{
    Oracle, Raw, Relay, assert_stayed_connected, frame, frame_prefix, in_the_end, ready, small_settings,
    store, until,
};
use waypost_transport::{
    ending::Ending,
    frame::{ClientFrame, Incarnation},
};

/// For devices. Services get a bound that no test reaches.
const STALL: Duration = Duration::from_secs(2);
/// Enough to fill what QUIC buffers at both ends, within any profile's window.
const BACKLOG: u64 = 12;
const LEN: usize = 512 << 10;

fn settings() -> Settings {
    let mut settings = small_settings();
    settings.device.stall = STALL;
    settings.service.stall = Duration::from_secs(600);
    settings.service.silence = Duration::from_secs(600);
    settings
}

async fn with_backlog(relay: &Relay, peer: &str, profile: Profile) -> Credentials {
    let credentials = relay.add(peer, profile, Role::Member).await;
    store(&relay.admin, &credentials.name, 0..BACKLOG, LEN).await;
    credentials
}

/// A session that holds all it can: ack slots, output that is not read, and half an arriving frame.
async fn burdened(relay: &Relay, credentials: &Credentials, incarnation: Incarnation) -> Raw {
    let mut reader = Raw::receiver(relay, credentials, incarnation).await;
    reader.write(Lane::Normal, &frame_prefix(100, 1 << 20)).await;
    until("the session to hold memory", || {
        let Usage { inbound, outbound, unacknowledged, .. } = relay.node().usage();
        [inbound, outbound, unacknowledged].iter().all(|load| load.count > 0)
            || reader.connection().close_reason().is_some()
    })
    .await;
    reader
}

async fn all_is_released(relay: &Relay, after: impl std::fmt::Debug) {
    until(&format!("no usage after {after:?}"), || relay.node().usage() == Usage::default()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_that_stops_is_ended_by_the_stall_bound_but_a_full_window_and_idleness_are_not() {
    let relay = Relay::start_with(settings()).await;
    let (idle, full) =
        (relay.member("idle", Profile::Device).await, relay.member("full", Profile::Device).await);
    let events = [idle.events(), full.events()];
    store(&relay.admin, full.name(), 0..100, 100).await;
    let (_waiting, mut receiver) = (idle.receive().await.unwrap(), full.receive().await.unwrap());
    ready(&mut receiver).await;

    let stopped = with_backlog(&relay, "stopped", Profile::Device).await;
    let start = Instant::now();
    let reader = Raw::receiver(&relay, &stopped, Incarnation::random()).await;
    reader.expect_end(Ending::Stalled, "has received nothing for 2s").await;
    assert!(start.elapsed() >= STALL);

    assert!(receiver.next_ready().await.unwrap().is_none());
    idle.peers().await.unwrap();
    events.into_iter().for_each(assert_stayed_connected);
    Oracle::default().take_all(&mut relay.connect(&stopped).await.receive().await.unwrap(), BACKLOG).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_reader_that_still_moves_outlives_the_stall_bound() {
    let relay = Relay::start_with(settings()).await;
    let slow = with_backlog(&relay, "slow", Profile::Device).await;
    let mut reader = Raw::receiver(&relay, &slow, Incarnation::random()).await;
    for _ in 0..BACKLOG {
        tokio::time::sleep(STALL / 6).await;
        reader.read(Lane::Normal).await;
    }
    assert_eq!(reader.connection().close_reason(), None);
}

#[derive(Debug, Clone, Copy)]
enum End {
    Disconnect,
    Kick,
    /// The same client connects again.
    Replace,
    /// Another receiver takes the hold, which leaves the connection to the stall bound.
    Takeover,
}

async fn end(relay: &Relay, credentials: &Credentials, ends: &[End]) {
    let incarnation = Incarnation::random();
    let mut reader = burdened(relay, credentials, incarnation).await;
    let successor = relay.connect(credentials).await;
    let apply = async |end: &End| match end {
        End::Disconnect => Ending::Done.close(reader.connection(), "done"),
        End::Kick => drop(relay.admin.kick(&credentials.name).await.unwrap()),
        End::Replace => drop(Raw::session(relay, credentials, incarnation).await),
        End::Takeover => {
            let nothing = ReceiveOptions { limit: Some(0), ..ReceiveOptions::default() };
            drop(successor.receive_with(nothing).await.unwrap());
        }
    };
    futures_util::future::join_all(ends.iter().map(apply)).await;
    all_is_released(relay, ends).await;
    // A close can be lost amid data. A client then learns of it from its next heartbeat.
    reader.write(Lane::Control, &frame(&ClientFrame::Ping, &[])).await;
    in_the_end("the session to end", reader.connection().closed()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_releases_everything_however_many_causes_end_it() {
    use End::{Disconnect, Kick, Replace, Takeover};
    let relay = Relay::start_with(settings()).await;
    let bob = with_backlog(&relay, "bob", Profile::Service).await;
    let cases: [&[End]; 7] = [
        &[Disconnect],
        &[Kick],
        &[Replace],
        &[Kick, Disconnect],
        &[Takeover, Kick],
        &[Replace, Takeover, Disconnect],
        &[Takeover, Kick, Disconnect],
    ];
    for ends in cases {
        end(&relay, &bob, ends).await;
    }
    Oracle::default().take_all(&mut relay.connect(&bob).await.receive().await.unwrap(), BACKLOG).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_session_releases_everything_with_its_hold_or_without() {
    let relay = Relay::start_with(settings()).await;
    let device = with_backlog(&relay, "device", Profile::Device).await;
    end(&relay, &device, &[]).await;
    end(&relay, &device, &[End::Takeover]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shutdown_releases_everything_alone_or_amid_other_endings() {
    for amid_others in [false, true] {
        let relay = Relay::start_with(settings()).await;
        let bob = with_backlog(&relay, "bob", Profile::Service).await;
        let reader = burdened(&relay, &bob, Incarnation::random()).await;
        let mut kick = Box::pin(relay.admin.kick(&bob.name));
        if amid_others {
            drop(futures_util::poll!(&mut kick));
            Ending::Done.close(reader.connection(), "done");
        }
        in_the_end("the shutdown", relay.node().shutdown()).await.unwrap();
        all_is_released(&relay, "a shutdown").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn stopped_readers_that_would_fill_the_nodes_memory_leave_enough_for_a_healthy_one() {
    const MEMORY: u64 = 64 << 20;
    let relay = Relay::start_with(Settings { memory: Size(MEMORY), ..settings() }).await;
    let mut readers = Vec::new();
    for index in 0..16 {
        let stopped = with_backlog(&relay, &format!("stopped-{index}"), Profile::Service).await;
        let mut reader = Raw::receiver(&relay, &stopped, Incarnation::random()).await;
        reader.read(Lane::Normal).await;
        readers.push(reader);
    }

    let bob = relay.peer("bob").await;
    let (mut oracle, mut receiver) = (Oracle::default(), bob.receive().await.unwrap());
    store(&relay.admin, bob.name(), 0..8, 1 << 20).await;
    in_the_end("the healthy reader", oracle.take_all(&mut receiver, 8)).await;
    assert!(relay.node().usage().outbound.bytes <= MEMORY / 8 * 3);
    assert!(readers.iter().all(|reader| reader.connection().close_reason().is_none()));
}

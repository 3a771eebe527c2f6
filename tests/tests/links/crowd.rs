//! 500 devices that reconnect at once.

use futures_util::future::join_all;
use tokio::time::sleep;
use waypost_client::{Client, Outcome, Profile, Receiver, Role};
use waypost_tests::{
    Oracle, body, name,
    sim::{Direction, Shape},
};

use crate::world::{Peer, World, seconds, within};

const DEVICES: usize = 500;
/// Messages each way between a device and the service, in one round.
const ROUND: u64 = 3;

struct Device {
    peer: Peer,
    receiver: Receiver,
    oracle: Oracle,
}

/// Queues a round of messages in both directions, and returns the wait for all to be stored.
async fn send_round(round: u64, hub: &Client, devices: &[Device]) -> impl Future<Output = ()> + use<> {
    let mut pending = Vec::new();
    for Device { peer, .. } in devices {
        for body in (round * ROUND..).take(ROUND as usize).map(|number| body(number, 200)) {
            pending.push(peer.client.send(hub.name(), &body).await);
            pending.push(hub.send(peer.client.name(), &body).await);
        }
    }
    async {
        for outcome in join_all(pending).await {
            assert!(matches!(outcome, Outcome::Stored(_)), "{outcome:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn five_hundred_devices_reconnect_at_once_after_an_outage_a_restart_and_a_power_cut() {
    let mut world = World::start().await;
    let names: Vec<_> = (0..DEVICES).map(|index| name(&format!("device-{index}"))).collect();
    world.relay.admin.add_peers(&names, Profile::Device, Role::Member).await.unwrap();
    let mut devices = join_all(names.iter().map(async |name| {
        let peer = world.start_peer(world.relay.enrol(name.as_str()).await, Shape::BAD, None);
        let (receiver, _) = within(seconds(120), "connecting", peer.client.receive()).await;
        Device { peer, receiver: receiver.unwrap(), oracle: Oracle::default() }
    }))
    .await;
    let credentials = world.relay.add("hub", Profile::Service, Role::Member).await;
    let hub = world.start_peer(credentials, Shape::PERFECT, None).client;
    let (mut receiver, mut oracle) = (hub.receive().await.unwrap(), Oracle::default());
    // The relay's own link is narrow enough for 500 handshakes to overflow its queue.
    for direction in Direction::BOTH {
        world.host.reshape(direction, Shape { bits_per_second: 5_000_000, ..Shape::PERFECT });
    }

    for (round, trouble) in (0..).zip(["an outage", "a restart", "a power cut"]) {
        // The trouble meets messages at every stage of their way.
        let stored = send_round(round, &hub, &devices).await;
        sleep(seconds(1) / 4).await;
        match round {
            0 => {
                world.host.cut(&Direction::BOTH);
                sleep(seconds(120)).await;
                assert!(devices.iter().all(|device| !device.peer.client.is_connected()));
            }
            1 => world.relay.stop().await,
            _ => {
                // A node without power says no goodbye.
                world.host.cut(&Direction::BOTH);
                world.relay.cut_power(round).await;
            }
        }
        if round > 0 {
            sleep(seconds(5)).await;
            world.relay.restart().await.unwrap();
        }
        devices.iter_mut().for_each(|device| device.peer.events = device.peer.client.events());
        world.host.mend();

        let sessions = join_all(devices.iter_mut().map(|device| device.peer.next_session()));
        let (_, took) = within(seconds(150), "reconnecting", sessions).await;
        println!("after {trouble}, the last of {DEVICES} devices is back in {took:.1?}");
        let down =
            join_all(devices.iter_mut().map(|device| device.oracle.take_all(&mut device.receiver, ROUND)));
        let up = oracle.take_all(&mut receiver, ROUND * DEVICES as u64);
        within(seconds(150), "delivery", async { tokio::join!(stored, down, up) }).await;
    }
}

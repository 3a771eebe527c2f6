//! Finding a relay when addresses are dead or UDP is blocked.

use tokio::time::sleep;
use waypost_client::{Client, Error, Event, Outcome, Profile, Role};
use waypost_tests::sim::{Direction, Shape};

use crate::world::{World, seconds, within};

#[tokio::test(start_paused = true)]
async fn dead_addresses_do_not_delay_the_one_that_answers_by_a_timeout_each() {
    let world = World::start().await;
    let mut credentials = world.relay.add("far", Profile::Device, Role::Member).await;
    let [dead, spare] = [(); 2].map(|()| world.internet.unused_address());
    credentials.relays = [dead, spare, world.host.address()].map(|address| address.to_string()).into();
    let mut peer = world.start_peer(credentials, Shape { loss: 0.0, ..Shape::BAD }, None);
    let (event, took) = within(seconds(5), "connecting", peer.next_event()).await;
    println!("the third address is reached in {took:.1?}");
    assert_eq!(event, Event::Connected);

    // Every attempt tries them all again.
    world.host.move_to(spare);
    let sent = peer.client.send(world.relay.admin.name(), "hello").await;
    let (outcome, _) = within(seconds(100), "finding the relay again", sent).await;
    assert!(matches!(outcome, Outcome::Stored(_)), "{outcome:?}");
}

#[tokio::test(start_paused = true)]
async fn blocked_udp_is_named_within_the_connect_timeout() {
    let world = World::start().await;
    let credentials = world.relay.add("far", Profile::Service, Role::Member).await;
    for direction in Direction::BOTH {
        let host = world.internet.host(Shape::PERFECT);
        host.cut(&[direction]);
        let connecting = Client::connect_with(credentials.clone(), host.options());
        let error = within(seconds(11), "failing", connecting).await.0.unwrap_err();
        assert_eq!(
            error,
            Error::Unreachable { relays: world.host.address().to_string(), waited: seconds(10) }
        );
        assert!(["UDP", "HTTP gateway"].iter().all(|words| error.to_string().contains(words)), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_starts_with_udp_blocked_says_so_and_recovers_unaided() {
    let world = World::start().await;
    let credentials = world.relay.add("far", Profile::Device, Role::Member).await;
    let mut peer = world.start_peer(credentials, Shape::BAD, None);
    peer.host.cut(&Direction::BOTH);
    let (event, _) = within(seconds(11), "failing", peer.next_event()).await;
    assert!(matches!(event, Event::Disconnected(Error::Unreachable { .. })), "{event:?}");

    let sent = peer.client.send(world.relay.admin.name(), "hello").await;
    sleep(seconds(3600)).await;
    println!("an hour of attempts: {:?}", peer.host.counters(Direction::Up));
    peer.host.mend();
    let (outcome, took) = within(seconds(60), "recovering", sent).await;
    println!("stored {took:.1?} after UDP was let through");
    assert!(matches!(outcome, Outcome::Stored(_)), "{outcome:?}");
}

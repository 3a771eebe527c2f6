//! The ordinary course of things.

use waypost_client::{Message, Outcome};
use waypost_tests::{Oracle, Relay, body};

#[tokio::test(flavor = "multi_thread")]
async fn messages_of_every_size_arrive_once_in_order_live_and_from_a_backlog() {
    let mut relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    let size = |number: u64| if number % 5000 == 7 { 8 << 20 } else { (number * 37 % 3000) as usize };
    let send = async |numbers: std::ops::Range<u64>| {
        let mut pending = Vec::new();
        for number in numbers {
            pending.push(alice.send(bob.name(), &body(number, size(number))).await);
        }
        for pending in pending {
            assert!(matches!(pending.await, Outcome::Stored(_)));
        }
    };
    send(0..10_000).await;
    relay.stop().await;
    relay.restart().await.unwrap();

    let (mut oracle, mut receiver) = (Oracle::default(), bob.receive().await.unwrap());
    tokio::join!(send(10_000..20_000), oracle.take_all(&mut receiver, 20_000));
    bob.confirm_acks().await.unwrap();
    assert_eq!(bob.peer(bob.name()).await.unwrap().details.unwrap().backlog.count, 0);
}

#[tokio::test]
async fn a_delivery_carries_its_sender_id_and_headers() {
    let relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    let headers = [("kind".to_owned(), "grüße".to_owned())].into();
    let id = alice.send(bob.name(), Message::new("").headers(&headers)).await.await.into_result().unwrap();

    let delivery = bob.receive().await.unwrap().next().await.unwrap();
    assert_eq!((delivery.id(), delivery.from(), delivery.headers()), (id, alice.name(), headers));
    assert_eq!((delivery.body(), delivery.redelivered()), (&b""[..], false));
}

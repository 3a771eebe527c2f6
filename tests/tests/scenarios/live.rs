//! A live message reaches those who are receiving, is never stored, and is not seen twice.

use waypost_client::{
    Attention, Client, Denial, Error, Load, Message, Name, Profile, Rate, Receiver, Refusal, Throttle,
};
use waypost_tests::{Relay, copied, heard, in_the_end, name};

fn keyed(text: &str) -> Message<'_> {
    Message::new(text).key(text.parse().unwrap())
}

fn refused(refusal: Refusal) -> Result<u64, Error> {
    Err(Denial::Refused(refusal).into())
}

/// What comes before a last live message to `to`, which shows that nothing else is on its way.
async fn all_heard(author: &Client, to: &Name, receiver: &mut Receiver) -> Vec<String> {
    let mut texts = heard(receiver).await;
    author.send_live(to, "end").await.unwrap();
    loop {
        let delivery = in_the_end("the last live message", receiver.next()).await.unwrap();
        delivery.ack();
        match str::from_utf8(delivery.body()).unwrap() {
            "end" => return texts,
            text => texts.push(text.into()),
        }
    }
}

#[tokio::test]
async fn it_reaches_only_those_who_are_receiving_and_attentive_and_nothing_is_kept() {
    let relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    let (busy, away) = (relay.peer("busy").await, relay.peer("away").await);
    let ops = relay.channel_of(&[&alice, &bob, &busy, &away]).await;
    busy.set_attention(Attention::Focus).await.unwrap();
    let mut receivers = Vec::new();
    for client in [&alice, &bob, &busy] {
        receivers.push(client.receive().await.unwrap());
    }
    assert_eq!(alice.send_live(&ops, "typing").await, Ok(1));
    assert_eq!(alice.send_live(&ops, "@busy @away").await, Ok(2));
    assert_eq!(alice.send_live(away.name(), "anyone?").await, Ok(0));
    bob.block(alice.name()).await.unwrap();
    assert_eq!(alice.send_live(bob.name(), "blocked").await, Ok(0));

    let mention = in_the_end("the mention", receivers[2].next()).await.unwrap();
    assert!(mention.is_live() && mention.mentioned());
    assert_eq!((mention.from(), mention.channel()), (alice.name(), Some(&ops)));
    assert_eq!(all_heard(&away, bob.name(), &mut receivers[1]).await, ["typing", "@busy @away"]);
    assert_eq!(all_heard(&away, alice.name(), &mut receivers[0]).await, [""; 0]);
    for peer in ["bob", "busy", "away"] {
        assert_eq!(relay.stored_for(peer).await, Load::ZERO);
    }
}

#[tokio::test]
async fn one_that_comes_both_ways_is_seen_once_in_either_order_and_who_missed_it_gets_the_stored_one() {
    let relay = Relay::start().await;
    let (alice, bob, away) = (relay.peer("alice").await, relay.peer("bob").await, relay.peer("away").await);
    let (ops, mut receiver) = (relay.channel_of(&[&bob, &away]).await, bob.receive().await.unwrap());
    for to in [bob.name(), &ops] {
        assert_eq!(alice.send_live(to, keyed("a")).await, Ok(1));
        alice.send(to, keyed("a")).await.await.into_result().unwrap();
        alice.send(to, keyed("b")).await.await.into_result().unwrap();
        assert_eq!(alice.send_live(to, keyed("b")).await, Ok(0));
        let racing = alice.send(to, keyed("c")).await;
        alice.send_live(to, keyed("c")).await.unwrap();
        let id = racing.await.into_result().unwrap();
        if *to == ops {
            copied(&alice, &id).await;
        }
        let mut texts = all_heard(&alice, to, &mut receiver).await;
        texts.sort();
        assert_eq!(texts, ["a", "b", "c"], "to {to}");
        bob.confirm_acks().await.unwrap();
        assert_eq!(relay.stored_for("bob").await, Load::ZERO);
    }
    assert_eq!(heard(&mut away.receive().await.unwrap()).await, ["a", "b", "c"]);
}

#[tokio::test]
async fn the_stored_twin_stays_until_the_live_one_is_acknowledged() {
    let relay = Relay::start().await;
    let bob = relay.peer("bob").await;
    let mut receiver = bob.receive().await.unwrap();
    relay.admin.send_live(bob.name(), keyed("a")).await.unwrap();
    let unhandled = in_the_end("the live one", receiver.next()).await.unwrap();
    relay.admin.send(bob.name(), keyed("a")).await.await.into_result().unwrap();
    assert_eq!(heard(&mut receiver).await, [""; 0]);
    drop((unhandled, receiver));
    assert_eq!(heard(&mut bob.receive().await.unwrap()).await, ["a"]);
}

#[tokio::test]
async fn it_is_refused_as_a_stored_message_would_be_and_a_stopped_reader_keeps_few() {
    let relay = Relay::start().await;
    let (agent, device) =
        (relay.member("agent", Profile::Agent).await, relay.member("dev", Profile::Device).await);
    let (ops, bob) = (relay.channel_of(&[]).await, relay.peer("bob").await);
    assert_eq!(agent.send_live(&ops, "x").await, refused(Refusal::Forbidden));
    assert_eq!(agent.send_live(device.name(), "x").await, refused(Refusal::Forbidden));
    assert_eq!(agent.send_live(&name("nobody"), "x").await, refused(Refusal::UnknownRecipient));
    assert_eq!(agent.send_live(bob.name(), &[0; (16 << 10) + 1]).await, refused(Refusal::TooLarge));
    relay.admin.set_throttle(Profile::Agent, Throttle::Limited(Rate::new(1, 0.001).unwrap())).await.unwrap();
    assert_eq!(agent.send_live(bob.name(), &[0; 16 << 10]).await, Ok(0));
    assert_eq!(agent.send_live(bob.name(), "x").await, refused(Refusal::RateLimited));

    let mut receiver = bob.receive().await.unwrap();
    futures_util::future::join_all((0..1500).map(|_| relay.admin.send_live(bob.name(), "noise"))).await;
    relay.admin.send(bob.name(), "stored").await.await.into_result().unwrap();
    waypost_tests::until("the stored one to arrive", || bob.traffic().received.count == 1).await;
    let texts = heard(&mut receiver).await;
    assert!(texts.len() <= 1025 && texts.last().unwrap() == "stored", "{} were kept", texts.len());
}

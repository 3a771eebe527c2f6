//! What reaches the relay during a block is never delivered, and the sender cannot tell.

use futures_util::FutureExt;
use waypost_client::{Block, Denial, Error, Load, Message, Outcome, Profile, Receipt, Role};
use waypost_tests::{Oracle, Relay, body, in_the_end, name, store};

#[tokio::test]
async fn a_block_discards_only_its_senders_messages_and_only_while_it_lasts() {
    let mut relay = Relay::start().await;
    let (pest, alice, bob) = (relay.peer("pest").await, relay.peer("alice").await, relay.peer("bob").await);
    store(&pest, bob.name(), 0..5, 100).await;
    bob.block(pest.name()).await.unwrap();
    store(&pest, bob.name(), 100..110, 100).await;
    relay.stop().await;
    relay.restart().await.unwrap();
    store(&pest, bob.name(), 110..120, 100).await;
    store(&alice, bob.name(), 0..5, 100).await;
    store(&pest, alice.name(), 0..5, 100).await;

    bob.unblock(pest.name()).await.unwrap();
    store(&pest, bob.name(), 5..10, 100).await;
    Oracle::default().take_all(&mut bob.receive().await.unwrap(), 15).await;
    Oracle::default().take_all(&mut alice.receive().await.unwrap(), 5).await;
}

#[tokio::test]
async fn a_retry_with_the_same_key_after_the_block_is_a_duplicate_and_is_not_delivered() {
    let mut relay = Relay::start().await;
    let (pest, bob) = (relay.peer("pest").await, relay.peer("bob").await);
    let text = body(99, 100);
    let message = || Message::new(&text).key("order-1".parse().unwrap());
    bob.block(pest.name()).await.unwrap();
    let Outcome::Stored(id) = pest.send(bob.name(), message()).await.await else { panic!("it looks stored") };
    bob.unblock(pest.name()).await.unwrap();
    relay.cut_power(1).await;
    relay.restart().await.unwrap();

    let rerun = relay.connect(&relay.enrol("pest").await).await;
    assert_eq!(rerun.send(bob.name(), message()).await.await, Outcome::Duplicate(id));
    Oracle::default().take_all(&mut bob.receive().await.unwrap(), 0).await;
}

#[tokio::test]
async fn to_its_sender_a_blocked_message_stays_unread_and_an_operator_sees_the_truth() {
    let relay = Relay::start().await;
    let (pest, bob) = (relay.peer("pest").await, relay.peer("bob").await);
    bob.block(pest.name()).await.unwrap();
    let blocked = store(&pest, bob.name(), 100..103, 100).await;
    assert_eq!(pest.blocks(bob.name()).await, Err(Error::Denied(Denial::Forbidden)));
    assert_eq!(pest.peer(bob.name()).await.unwrap().details, None);
    assert_eq!(relay.admin.blocks(bob.name()).await, Ok(vec![Block { sender: name("pest"), discarded: 3 }]));
    assert_eq!(relay.stored_for("bob").await, Load::ZERO);

    let mut receipt = Box::pin(pest.receipt(&blocked[0]));
    assert_eq!((&mut receipt).now_or_never(), None);
    bob.unblock(pest.name()).await.unwrap();
    let later = store(&pest, bob.name(), 0..1, 100).await;
    Oracle::default().take_all(&mut bob.receive().await.unwrap(), 1).await;
    // Replies keep their order, so any for the blocked message would have come by now.
    assert_eq!(in_the_end("the later receipt", pest.receipt(&later[0])).await, Ok(Receipt::Acknowledged));
    assert_eq!(receipt.now_or_never(), None);
}

#[tokio::test]
async fn operators_and_unknown_names_cannot_be_blocked() {
    let relay = Relay::start().await;
    let bob = relay.peer("bob").await;
    assert_eq!(bob.block(&name("admin")).await, Err(Denial::Unblockable(name("admin")).into()));
    assert_eq!(bob.block(&name("nobody")).await, Err(Denial::UnknownPeer(name("nobody")).into()));
}

#[tokio::test]
async fn a_blocked_sender_is_not_told_to_try_again_later() {
    let relay = Relay::start().await;
    let (pest, bob) = (relay.add("pest", Profile::Agent, Role::Member).await, relay.peer("bob").await);
    let pest = relay.connect(&pest).await;
    let mut events = pest.events();
    bob.block(pest.name()).await.unwrap();
    // Ten times an agent's burst.
    in_the_end("the sends", store(&pest, bob.name(), 0..100, 100)).await;
    while let Ok(event) = events.try_recv() {
        assert_eq!(event, waypost_client::Event::Connected);
    }
    bob.unblock(pest.name()).await.unwrap();
    Oracle::default().take_all(&mut bob.receive().await.unwrap(), 0).await;
}

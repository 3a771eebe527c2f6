//! A sender can learn how its messages ended.

use std::pin::pin;

use futures_util::FutureExt;
use waypost_client::{MessageId, Receipt};
use waypost_tests::{Oracle, Relay, in_the_end, store};

#[tokio::test]
async fn a_receipt_comes_with_the_last_acknowledgement_and_not_with_delivery() {
    let relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    let ids = store(&alice, bob.name(), 0..2, 100).await;
    let mut both = pin!(alice.receipt_for_all(bob.name(), (ids[0].seq..ids[1].seq + 1).into()));
    assert_eq!((&mut both).now_or_never(), None);

    let mut receiver = bob.receive().await.unwrap();
    let (first, second) = (receiver.next().await.unwrap(), receiver.next().await.unwrap());
    second.ack();
    assert_eq!(in_the_end("one receipt", alice.receipt(&ids[1])).await, Ok(Receipt::Acknowledged));
    assert_eq!((&mut both).now_or_never(), None);
    first.ack();
    assert_eq!(in_the_end("both receipts", both).await, Ok(Receipt::Acknowledged));
}

#[tokio::test]
async fn a_purge_is_told_apart_from_an_acknowledgement_then_and_after_a_power_cut() {
    let mut relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    let ids = store(&alice, bob.name(), 0..2, 100).await;
    Oracle::default().take(&mut bob.receive().await.unwrap(), 1).await;
    bob.confirm_acks().await.unwrap();
    let (receipt, purged) = tokio::join!(alice.receipt(&ids[1]), relay.admin.purge(bob.name()));
    assert_eq!((receipt, purged), (Ok(Receipt::Purged), Ok(1)));

    relay.cut_power(1).await;
    relay.restart().await.unwrap();
    assert_eq!(alice.receipt(&ids[0]).await, Ok(Receipt::Acknowledged));
    assert_eq!(alice.receipt(&ids[1]).await, Ok(Receipt::Purged));
}

#[tokio::test]
async fn a_wait_for_a_receipt_outlasts_a_reconnect_and_a_restart() {
    let mut relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    let ids = store(&alice, bob.name(), 0..1, 100).await;
    let mut receipt = pin!(alice.receipt(&ids[0]));
    assert_eq!((&mut receipt).now_or_never(), None);
    relay.bounce(&alice).await;
    relay.stop().await;
    relay.restart().await.unwrap();
    alice.peers().await.unwrap();
    assert_eq!((&mut receipt).now_or_never(), None);

    Oracle::default().take(&mut bob.receive().await.unwrap(), 1).await;
    assert_eq!(in_the_end("the receipt", receipt).await, Ok(Receipt::Acknowledged));
}

#[tokio::test]
async fn many_waits_for_receipts_hold_up_no_other_request() {
    let relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    let ids = store(&alice, bob.name(), 0..2000, 8).await;
    let mut receipts: Vec<_> = ids.iter().map(|id| Box::pin(alice.receipt(id))).collect();
    assert!(receipts.iter_mut().all(|receipt| receipt.now_or_never().is_none()));
    alice.peers().await.unwrap();

    Oracle::default().take(&mut bob.receive().await.unwrap(), 2000).await;
    for receipt in receipts {
        assert_eq!(in_the_end("a receipt", receipt).await, Ok(Receipt::Acknowledged));
    }
}

#[tokio::test]
async fn anothers_message_and_one_that_never_was_have_no_receipt() {
    let relay = Relay::start().await;
    let (alice, bob, carol) = (relay.peer("alice").await, relay.peer("bob").await, relay.peer("carol").await);
    let id = store(&alice, bob.name(), 0..1, 100).await.remove(0);
    assert_eq!(carol.receipt(&id).await, Ok(Receipt::Unknown));
    assert_eq!(alice.receipt(&MessageId { seq: id.seq + 1, ..id }).await, Ok(Receipt::Unknown));
}

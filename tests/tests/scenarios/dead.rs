//! Messages that fail, and the dead letters that they leave.

use std::time::Duration;

use waypost_actors::Settings;
use waypost_client::{Client, Denial, Fate, Headers, Message, PeerEdit, Reason, Receipt, Refusal};
use waypost_tests::{
    Oracle, Relay, body, dead_letters, held, in_the_end, name, number, numbers, ready, small_settings, store,
    store_one, stored,
};

/// Stores messages that are dead letters at once.
async fn stillborn(from: &Client, to: &str, numbers: std::ops::Range<u64>, len: usize) {
    let (to, mut pending) = (name(to), Vec::new());
    for number in numbers {
        pending.push(from.send(&to, Message::new(&body(number, len)).ttl(Duration::ZERO)).await);
    }
    let seqs = stored(pending).await.iter().map(|id| id.seq..id.seq + 1).collect();
    assert_eq!(in_the_end("expiry", from.receipt_for_all(&to, seqs)).await, Ok(Receipt::Expired));
}

#[tokio::test]
async fn a_failing_message_keeps_its_turn_and_its_count_until_the_fifth_attempt_buries_it() {
    let mut relay =
        Relay::start_with(Settings { backoff: Duration::from_millis(10), ..small_settings() }).await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    let ids = store(&alice, bob.name(), 0..2, 100).await;
    let mut receiver = bob.receive().await.unwrap();
    for attempt in 1..5 {
        let delivery = in_the_end("another attempt", receiver.next()).await.unwrap();
        assert_eq!(number(&delivery), 0);
        let Ok(Fate::Again { attempts, after }) = delivery.fail("not yet").await else { panic!() };
        assert_eq!(attempts, attempt);
        assert!(after <= Duration::from_millis(5 << attempt));
        receiver.put_back(delivery, after);
        if attempt == 2 {
            relay.cut_power(1).await;
            relay.restart().await.unwrap();
        }
    }
    assert_eq!(receiver.next().await.unwrap().fail("never").await, Ok(Fate::Dead));
    assert_eq!(numbers(&ready(&mut receiver).await), [1]);
    assert_eq!(alice.receipt(&ids[0]).await, Ok(Receipt::Dead));
    let [dead] = dead_letters(&bob, bob.name()).await.try_into().unwrap();
    assert_eq!(
        (dead.death.reason, dead.death.attempts, &dead.death.detail[..]),
        (Reason::Failed, 5, "never")
    );
    assert_eq!((dead.from, dead.body.unwrap()), (name("alice"), body(0, 100).into()));
}

#[tokio::test]
async fn a_rejected_message_is_replayed_once_with_its_sender_and_headers() {
    let relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    let headers = Headers::from([("k".into(), "v".into())]);
    let id = store_one(&alice, bob.name(), Message::new("odd").headers(&headers)).await;
    let mut receiver = bob.receive().await.unwrap();
    receiver.next().await.unwrap().reject("unreadable").await.unwrap();
    assert_eq!(dead_letters(&bob, bob.name()).await[0].death.reason, Reason::Rejected);

    let (first, second) = tokio::join!(
        bob.replay_dead(bob.name(), Client::ALL),
        relay.admin.replay_dead(bob.name(), Client::ALL)
    );
    assert_eq!(first.unwrap() + second.unwrap(), 1);
    let [again] = ready(&mut receiver).await.try_into().unwrap();
    assert_eq!((again.from(), again.body(), again.headers()), (alice.name(), &b"odd"[..], headers));
    assert!(again.seq() > id.seq);
    assert_eq!(dead_letters(&bob, bob.name()).await, []);
}

#[tokio::test]
async fn dead_letters_outlast_compaction_and_a_power_cut_and_are_replayed_or_purged_by_range() {
    let mut relay = Relay::start().await;
    let (alice, bob, carol) = (relay.peer("alice").await, relay.peer("bob").await, relay.peer("carol").await);
    for first in (0..600).step_by(60) {
        stillborn(&alice, "bob", first..first + 60, 500).await;
        store(&alice, carol.name(), 0..4, 100_000).await;
        relay.admin.purge(carol.name()).await.unwrap();
    }
    relay.cut_power(2).await;
    relay.restart().await.unwrap();
    assert_eq!(dead_letters(&bob, bob.name()).await.len(), 600);
    assert_eq!(bob.purge_dead(bob.name(), 591..601).await, Ok(10));
    assert_eq!(bob.replay_dead(bob.name(), 1..6).await, Ok(5));
    assert_eq!(bob.replay_dead(bob.name(), Client::ALL).await, Ok(585));
    Oracle::default().take_all(&mut bob.receive().await.unwrap(), 590).await;
    assert_eq!(relay.admin.outboxes_with_dead().await, Ok(Vec::new()));
}

#[tokio::test]
async fn dead_letters_fill_the_cap_until_they_are_purged() {
    let relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    relay
        .admin
        .edit_peer(bob.name(), PeerEdit { max_messages: Some(1), ..PeerEdit::default() })
        .await
        .unwrap();
    stillborn(&alice, "bob", 0..1, 8).await;
    let waiting = held(&alice, bob.name(), 0..1, 8, Refusal::OutboxFull).await;
    assert_eq!(bob.purge_dead(bob.name(), Client::ALL).await, Ok(1));
    stored(waiting).await;
}

#[tokio::test]
async fn others_can_neither_see_nor_touch_dead_letters_and_a_removed_peer_leaves_none() {
    let relay = Relay::start().await;
    let (alice, bob, carol) = (relay.peer("alice").await, relay.peer("bob").await, relay.peer("carol").await);
    let id = store_one(&alice, bob.name(), "second thoughts".into()).await;
    assert_eq!(carol.cancel(&id).await, Ok(false));
    assert_eq!([alice.cancel(&id).await, alice.cancel(&id).await], [Ok(true), Ok(false)]);
    assert_eq!(dead_letters(&bob, bob.name()).await[0].death.reason, Reason::Cancelled);

    let forbidden = Err(Denial::Forbidden.into());
    assert_eq!(alice.dead_letters(bob.name(), Client::ALL).next_page().await.map(|_| 0), forbidden);
    assert_eq!(alice.replay_dead(bob.name(), Client::ALL).await, forbidden);
    assert_eq!(alice.purge_dead(bob.name(), Client::ALL).await, forbidden);
    assert_eq!(alice.outboxes_with_dead().await.map(|_| 0), forbidden);

    assert_eq!(relay.admin.outboxes_with_dead().await, Ok(vec![name("bob")]));
    relay.admin.remove_peer(bob.name()).await.unwrap();
    let heir = relay.peer("bob").await;
    assert_eq!(dead_letters(&heir, heir.name()).await, []);
}

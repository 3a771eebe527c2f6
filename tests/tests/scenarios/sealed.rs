//! Sealed messages through gaps, lost state, changed identities and bad input.

use std::time::Duration;

use waypost_client::{
    Denial, Error, Flow, Headers, Message, Options, Outcome, Profile, Receipt, Refusal, Seqs,
    sealed::{Mended, Note, Sealed, SealedError, WINDOW},
};
use waypost_storage::disk::Disk;
use waypost_tests::{Party, Relay, body, in_the_end, name, notes, number, numbers, ready, store};
use waypost_transport::sealing::MARK;

async fn pair() -> (Relay, Party, Party) {
    let relay = Relay::start().await;
    let ann = Party::published(relay.peer("ann").await).await;
    let bob = Party::published(relay.peer("bob").await).await;
    (relay, ann, bob)
}

fn mark() -> Headers {
    [(MARK.0.into(), MARK.1.into())].into()
}

async fn mend(from: &Party, to: &Party) -> (u64, u64) {
    let Mended { resealed, lost } = from.sealed.mend(&from.client, to.client.name()).await.unwrap();
    (resealed, lost)
}

fn forget_groups(party: &Party) {
    party.disk.remove("peer+ann+inbound").unwrap();
}

/// Takes the ciphertexts out of an outbox, as a relay that is not honest could.
async fn intercept(party: &Party) -> Vec<Vec<u8>> {
    let deliveries = ready(&mut party.client.receive().await.unwrap()).await;
    deliveries.iter().inspect(|delivery| delivery.ack()).map(|delivery| delivery.body().to_vec()).collect()
}

async fn inject(from: &Party, body: &[u8]) {
    from.client.send(&name("bob"), Message::new(body).headers(&mark())).await.await.into_result().unwrap();
}

#[tokio::test]
async fn sealed_messages_keep_their_headers_and_their_place_and_leave_nothing_behind() {
    let (_relay, ann, bob) = pair().await;
    let headers = Headers::from([("kind".into(), "secret".into())]);
    ann.store(&bob, vec![Note { headers: headers.clone(), ..Note::new(body(0, 100_000)) }]).await;
    store(&ann.client, &name("bob"), 1..2, 8).await;
    ann.store(&bob, notes(2..4)).await;

    let first = bob.receive(false).await.unwrap();
    let again = bob.receive(true).await.unwrap();
    for deliveries in [first, again] {
        assert_eq!(numbers(&deliveries), [0, 1, 2, 3]);
        assert_eq!(
            deliveries.iter().map(|one| one.was_sealed()).collect::<Vec<_>>(),
            [true, false, true, true]
        );
        assert_eq!(deliveries[0].headers(), headers);
    }
    assert_eq!(mend(&ann, &bob).await, (0, 0));
    let (out, back) = (ann.contact(&bob).await, bob.contact(&ann).await);
    assert_eq!((out.pinned, out.generation, out.unconfirmed), (Some(bob.sealed.identity()), 3, 0));
    assert_eq!((back.pinned, back.opened, back.failed), (Some(ann.sealed.identity()), 3, 0));
    assert_eq!(ann.disk.list().unwrap(), ["identity", "packages", "peer+bob+pin", "to+bob+route"]);
    assert_eq!(bob.disk.list().unwrap(), ["identity", "packages", "peer+ann+inbound", "peer+ann+pin"]);
}

#[tokio::test]
async fn a_refused_message_that_is_tried_again_and_again_is_sealed_once() {
    let (relay, _, bob) = pair().await;
    let options = Options { timeout: Some(Duration::from_millis(50)), ..Options::default() };
    let ann = Party::new(relay.peer_with("impatient", options).await).await;
    let keyed =
        |number: u64| Note { key: format!("job:{number}").parse().ok(), ..Note::new(body(number, 8)) };
    let send =
        async || ann.sealed.send(&ann.client, &name("bob"), (0..3).map(keyed).collect()).await.outcomes;
    relay.admin.set_flow(Flow::Refusing).await.unwrap();
    for _ in 0..5 {
        in_the_end("a refusal", async { while send().await[0] != Outcome::Refused(Refusal::Paused) {} })
            .await;
    }
    relay.admin.set_flow(Flow::Open).await.unwrap();
    in_the_end("room", async { while send().await[2].clone().into_result().is_err() {} }).await;
    assert_eq!(bob.drain().await, [0, 1, 2]);
    assert_eq!(ann.contact(&bob).await.sealed, 3);
}

#[tokio::test]
async fn purged_and_blocked_messages_take_no_welcome_with_them() {
    let (relay, ann, bob) = pair().await;
    ann.store(&bob, notes(0..3)).await;
    relay.admin.purge(&name("bob")).await.unwrap();
    bob.client.block(&name("ann")).await.unwrap();
    ann.store(&bob, notes(3..6)).await;
    bob.client.unblock(&name("ann")).await.unwrap();
    ann.store(&bob, notes(6..7)).await;
    assert_eq!(bob.drain().await, [6]);
    assert_eq!(ann.contact(&bob).await.groups_made, 1);
}

#[tokio::test]
async fn after_twenty_thousand_expired_messages_the_next_one_opens() {
    let (_relay, ann, bob) = pair().await;
    ann.store(&bob, notes(0..1)).await;
    assert_eq!(bob.drain().await, [0]);
    let fleeting = vec![Note { ttl: Some(Duration::from_millis(1)), ..Note::new("gone") }; 1000];
    let mut seqs = Seqs::default();
    for _ in 0..20 {
        seqs.extend(ann.store(&bob, fleeting.clone()).await.into_iter().map(|id| id.seq..id.seq + 1));
    }
    let ended = in_the_end("the expiry", ann.client.receipt_for_all(bob.client.name(), seqs)).await;
    assert_eq!(ended, Ok(Receipt::Expired));
    ann.store(&bob, notes(1..2)).await;
    assert_eq!(bob.drain().await, [1]);
    let (out, back) = (ann.contact(&bob).await, bob.contact(&ann).await);
    assert_eq!((out.sealed, out.groups_made, back.opened, back.failed), (20_002, 10, 2, 0));
}

#[tokio::test]
async fn confirmations_keep_a_group_in_use_and_their_absence_ends_it_before_the_window() {
    let (_relay, ann, bob) = pair().await;
    ann.store(&bob, notes(0..10)).await;
    bob.drain().await;
    ann.store(&bob, notes(0..WINDOW / 2)).await;
    assert_eq!(ann.contact(&bob).await.groups_made, 1);
    ann.store(&bob, notes(0..1)).await;
    let contact = ann.contact(&bob).await;
    assert_eq!((contact.groups_made, contact.generation), (2, 1));
}

#[tokio::test]
async fn more_senders_than_key_packages_reach_an_offline_peer_who_then_restocks() {
    let (relay, _, bob) = pair().await;
    for sender in 0..20 {
        Party::new(relay.peer(&format!("s{sender}")).await)
            .await
            .store(&bob, notes(sender..sender + 1))
            .await;
    }
    assert_eq!(bob.drain().await, Vec::from_iter(0..20));

    // A package that is handed out once lets a group be joined once, unlike the last resort.
    let late = Party::new(relay.peer("late").await).await;
    late.store(&bob, notes(0..2)).await;
    let sealed = intercept(&bob).await;
    inject(&late, &sealed[0]).await;
    assert_eq!(bob.drain().await, [0]);
    bob.disk.remove("peer+late+inbound").unwrap();
    inject(&late, &sealed[1]).await;
    assert!(bob.drain().await.is_empty());

    let device = relay.member("device", Profile::Device).await;
    relay.member("other", Profile::Device).await;
    let denied = Sealed::published(&device, &name("other")).await;
    assert!(matches!(denied, Err(SealedError::Client(Error::Denied(Denial::Forbidden)))));
    let sent = late.sealed.send(&late.client, &name("device"), notes(0..1)).await;
    assert!(matches!(sent.fault, Some(SealedError::NoKeys(_))));
    let usurper = Party::new(device).await.sealed.publish(&late.client).await;
    assert!(matches!(usurper, Err(SealedError::Client(Error::Denied(Denial::Forbidden)))));
}

#[tokio::test]
async fn a_recipient_that_lost_its_groups_gets_the_messages_again_once() {
    let (_relay, ann, bob) = pair().await;
    ann.store(&bob, notes(0..1)).await;
    assert_eq!(bob.drain().await, [0]);
    let ids = ann.store(&bob, notes(1..4)).await;
    store(&ann.client, &name("bob"), 100..101, 8).await;
    forget_groups(&bob);

    let receive = async {
        let mut receiver = bob.sealed.receive(&bob.client).await.unwrap();
        let mut deliveries = Vec::new();
        while deliveries.len() < 4 {
            deliveries.push(receiver.next().await.inspect(|delivery| delivery.ack()).unwrap());
        }
        receiver.close().await.unwrap();
        numbers(&deliveries)
    };
    let receipt = ann.sealed.receipt(&ann.client, bob.client.name(), Seqs::from(ids[0].seq..ids[2].seq + 1));
    let (received, receipt) = in_the_end("the recovery", async { tokio::join!(receive, receipt) }).await;
    assert_eq!((received, receipt.unwrap()), (vec![100, 1, 2, 3], Receipt::Acknowledged));

    // A message whose second seal fails too is given up on, and its sender is told.
    ann.store(&bob, notes(4..5)).await;
    forget_groups(&bob);
    assert!(bob.drain().await.is_empty());
    let asked = std::time::Instant::now();
    assert_eq!(mend(&ann, &bob).await, (1, 0));
    let mut spoilt = intercept(&bob).await.remove(0);
    *spoilt.last_mut().unwrap() ^= 1;
    inject(&ann, &spoilt).await;
    assert!(bob.drain().await.is_empty());
    assert_eq!([mend(&ann, &bob).await, mend(&ann, &bob).await], [(0, 1), (0, 0)]);
    ann.store(&bob, notes(5..6)).await;
    assert!(asked.elapsed() >= Duration::from_millis(990), "a second apart, however often it is asked");
    assert_eq!(bob.drain().await, [5]);
    let contact = ann.contact(&bob).await;
    assert_eq!((contact.groups_made, contact.resealed, contact.lost), (4, 4, 1));
}

#[tokio::test]
async fn a_recipient_that_is_past_its_window_asks_for_a_new_group() {
    let (_relay, ann, mut bob) = pair().await;
    ann.store(&bob, notes(0..1)).await;
    assert_eq!(bob.drain().await, [0]);
    let early = bob.backup();
    for _ in 0..3 {
        // Bob confirms each stretch by opening only its last message.
        let ids = ann.store(&bob, notes(0..WINDOW / 3 + 1)).await;
        bob.client.ack(0..ids.last().unwrap().seq);
        assert_eq!(bob.drain().await, [WINDOW / 3]);
    }
    bob.restart_on(early).await;
    ann.store(&bob, notes(7..8)).await;
    assert!(bob.drain().await.is_empty());
    assert_eq!(ann.contact(&bob).await.groups_made, 1);
    assert_eq!(mend(&ann, &bob).await, (1, 0));
    assert_eq!((bob.drain().await, ann.contact(&bob).await.groups_made), (vec![7], 2));
}

#[tokio::test]
async fn a_revoked_peer_has_no_keys_to_seal_for() {
    let (relay, ann, _bob) = pair().await;
    relay.admin.revoke(&name("bob")).await.unwrap();
    let sent = ann.sealed.send(&ann.client, &name("bob"), notes(0..1)).await;
    assert!(matches!(sent.fault, Some(SealedError::NoKeys(_))), "{sent:?}");
}

#[tokio::test]
async fn a_displaced_receiver_leaves_what_it_has_opened_to_the_next() {
    let (relay, ann, bob) = pair().await;
    ann.store(&bob, notes(0..5)).await;
    let mut first = bob.sealed.receive(&bob.client).await.unwrap();
    first.next().await.unwrap();
    let client = relay.connect(&relay.enrol("bob").await).await;
    let mut second = bob.sealed.receive(&client).await.unwrap();
    for expected in 0..5 {
        assert_eq!(number(&second.next().await.unwrap()), expected);
    }
    // The outbox has told the first receiver of its end before it answers this.
    bob.client.blocks(&name("bob")).await.unwrap();
    assert!(matches!(first.next().await, Err(SealedError::Client(Error::HoldEnded(_)))));
}

#[tokio::test]
async fn homes_restored_from_backups_find_each_other_again() {
    let (_relay, mut ann, mut bob) = pair().await;
    ann.store(&bob, notes(0..1)).await;
    assert_eq!(bob.drain().await, [0]);
    let (old_ann, old_bob) = (ann.backup(), bob.backup());
    ann.store(&bob, notes(1..3)).await;
    assert_eq!(bob.drain().await, [1, 2]);
    ann.restart_on(old_ann).await;
    ann.store(&bob, notes(3..4)).await;
    assert_eq!(bob.drain().await, [3]);

    bob.restart_on(old_bob).await;
    ann.store(&bob, notes(4..5)).await;
    assert!(bob.drain().await.is_empty());
    ann.store(&bob, notes(5..6)).await;
    assert_eq!(bob.drain().await, [4, 5]);
}

#[tokio::test]
async fn a_changed_recipient_stops_the_sender_until_it_is_trusted() {
    let (_relay, ann, bob) = pair().await;
    ann.store(&bob, notes(0..2)).await;
    let bob = Party::new(bob.client).await;
    assert!(bob.drain().await.is_empty());
    let sent = ann.sealed.send(&ann.client, &name("bob"), notes(2..3)).await;
    assert_eq!(sent.outcomes, [Outcome::Refused(Refusal::Forbidden)]);
    assert!(
        matches!(sent.fault, Some(SealedError::IdentityChanged { offered, .. }) if offered == bob.sealed.identity())
    );
    assert_eq!(ann.sealed.trust(&ann.client, &name("bob"), None).await.unwrap(), bob.sealed.identity());
    ann.store(&bob, notes(2..3)).await;
    assert_eq!(bob.drain().await, [0, 1, 2]);
}

#[tokio::test]
async fn a_changed_sender_is_held_back_without_filling_a_small_window() {
    let relay = Relay::start().await;
    let ann = Party::new(relay.peer("ann").await).await;
    let bob = Party::published(relay.member("bob", Profile::Device).await).await;
    ann.store(&bob, notes(0..1)).await;
    assert_eq!(bob.drain().await, [0]);
    let ann = Party::new(ann.client).await;
    ann.store(&bob, notes(1..41)).await;
    store(&ann.client, &name("bob"), 100..101, 8).await;
    assert_eq!(bob.drain().await, [100]);
    let sent = ann.sealed.send(&ann.client, &name("bob"), notes(41..42)).await;
    assert!(matches!(sent.fault, Some(SealedError::Distrusted(_))));

    bob.sealed.trust(&bob.client, &name("ann"), None).await.unwrap();
    ann.store(&bob, notes(41..42)).await;
    assert_eq!(bob.drain().await, Vec::from_iter(1..42));
}

#[tokio::test]
async fn copies_forgeries_and_rubbish_block_nothing_and_arrive_as_nothing() {
    let (relay, ann, bob) = pair().await;
    let cat = Party::new(relay.peer("cat").await).await;
    ann.store(&bob, notes(0..3)).await;
    let sealed = intercept(&bob).await;
    inject(&cat, &sealed[0]).await;
    let mut renumbered = sealed[1].clone();
    renumbered[9] = 1;
    for body in
        [&renumbered[..], b"", &[0xff; 64], &[0; 64], &sealed[0][..100], &sealed[0], &sealed[0], &sealed[2]]
    {
        inject(&ann, body).await;
    }
    assert_eq!(bob.drain().await, [0, 2]);
    assert_eq!(relay.stored_for("bob").await.count, 0);
    assert_eq!(bob.contact(&cat).await.pinned, None);

    // Out of order, it cannot be opened any more. Its sender still has it.
    inject(&ann, &sealed[1]).await;
    assert!(bob.drain().await.is_empty());
    assert_eq!(mend(&ann, &bob).await, (1, 0));
    assert_eq!(bob.drain().await, [1]);
}

#[tokio::test]
async fn a_peer_that_requires_sealing_gets_no_plain_message() {
    let (_relay, ann, bob) = pair().await;
    store(&ann.client, &name("bob"), 100..101, 8).await;
    bob.sealed.require(&bob.client, true).await.unwrap();
    assert_eq!(ann.client.send(&name("bob"), "plain").await.await, Outcome::Refused(Refusal::Forbidden));
    ann.store(&bob, notes(0..1)).await;
    assert_eq!(bob.drain().await, [0]);
    bob.sealed.require(&bob.client, false).await.unwrap();
    store(&ann.client, &name("bob"), 1..2, 8).await;
    assert_eq!(bob.drain().await, [1]);
}

#[tokio::test]
async fn a_message_that_is_too_large_takes_no_generation() {
    let (_relay, ann, bob) = pair().await;
    let largest = ann.client.size_limit().body - 2048;
    let sizes = [largest, largest + 1, 8].map(|size| Note::new(body(0, size)));
    let sent = ann.sealed.send(&ann.client, &name("bob"), sizes.into()).await;
    assert!(matches!(
        sent.outcomes[..],
        [Outcome::Stored(_), Outcome::Refused(Refusal::TooLarge), Outcome::Refused(_)]
    ));
    assert_eq!(ann.contact(&bob).await.sealed, 1);
}

#[tokio::test]
async fn a_home_that_lost_only_its_identity_publishes_the_new_one_and_starts_a_new_group() {
    let (_relay, mut ann, bob) = pair().await;
    ann.store(&bob, notes(0..1)).await;
    assert_eq!(bob.drain().await, [0]);
    ann.disk.remove("identity").unwrap();
    ann.restart_on(ann.disk.clone()).await;
    ann.sealed.publish(&ann.client).await.unwrap();
    assert_eq!(bob.sealed.trust(&bob.client, &name("ann"), None).await.unwrap(), ann.sealed.identity());
    ann.store(&bob, notes(1..2)).await;
    assert_eq!((bob.drain().await, ann.contact(&bob).await.groups_made), (vec![1], 2));
}

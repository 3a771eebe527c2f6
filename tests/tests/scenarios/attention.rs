//! Attention decides what is delivered and what waits at the relay, and a reminder repeats no body.

use std::time::Duration;

use tokio::sync::broadcast;
use waypost_actors::Settings;
use waypost_client::{Attention, ChannelMode, Denial, Event, Focusing, Profile, Pull, Reminder};
use waypost_tests::{Relay, heard, in_the_end, name, numbers, ready, say, small_settings, spread, store};

const NOTHING: [&str; 0] = [];

#[tokio::test]
async fn each_attention_and_mode_wakes_for_reads_or_leaves_what_it_should() {
    use {Attention::*, ChannelMode::*};
    let relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    let (ops, mut receiver) = (relay.channel_of(&[&bob]).await, bob.receive().await.unwrap());
    // What wakes, what the next read brings, and what an explicit pull brings.
    let table: [(_, _, [&[&str]; 3]); 6] = [
        (Open, Normal, [&["chat", "@bob", "direct"], &[], &[]]),
        (Dnd, Normal, [&["@bob", "direct"], &["chat"], &[]]),
        (Focus, Normal, [&["@bob", "direct"], &[], &["chat"]]),
        (Open, Quiet, [&["@bob", "direct"], &[], &["chat"]]),
        (Dnd, Quiet, [&["@bob", "direct"], &[], &["chat"]]),
        (Open, Muted, [&["direct"], &[], &[]]),
    ];
    for (attention, mode, expected) in table {
        bob.set_attention(attention).await.unwrap();
        bob.set_channel_mode(&ops, mode).await.unwrap();
        say(&alice, &ops, &["chat", "@bob"]).await;
        alice.send(bob.name(), "direct").await.await.into_result().unwrap();
        for (pull, expected) in [None, Some(Pull::Waiting), Some(Pull::All)].into_iter().zip(expected) {
            if let Some(pull) = &pull {
                receiver.pull(pull.clone(), 10).await.unwrap();
            }
            let got = ready(&mut receiver).await;
            let texts: Vec<_> = got.iter().map(|one| str::from_utf8(one.body()).unwrap()).collect();
            assert_eq!(texts, expected, "{attention}, {mode}, {pull:?}");
            assert!(got.iter().all(|one| one.wakes() == pull.is_none()));
            got.iter().for_each(|one| one.ack());
        }
    }
    bob.set_channel_mode(&ops, Normal).await.unwrap();
    assert_eq!(heard(&mut receiver).await, NOTHING);
}

#[tokio::test]
async fn held_mail_takes_no_slot_comes_in_bounded_pulls_and_flows_in_order_once_attention_is_open() {
    let relay = Relay::start().await;
    let (alice, agent) = (relay.peer("alice").await, relay.member("agent", Profile::Agent).await);
    let ops = relay.channel_of(&[&agent]).await;
    agent.set_attention(Attention::Focus).await.unwrap();
    let mut receiver = agent.receive().await.unwrap();
    // More than twice its window.
    spread(&alice, &ops, 0..500, 100).await;
    assert_eq!(relay.node().usage().unacknowledged.count, 0);
    store(&alice, agent.name(), 900..901, 100).await;
    assert_eq!(numbers(&ready(&mut receiver).await), [900]);

    receiver.pull(Pull::Channel(name("channel:other")), 10).await.unwrap();
    assert_eq!(heard(&mut receiver).await, NOTHING);
    receiver.pull(Pull::Channel(ops.clone()), 3).await.unwrap();
    assert_eq!(numbers(&ready(&mut receiver).await), [0, 1, 2]);

    // What was stepped over on one connection comes on the next, and what was shown does not.
    relay.bounce(&agent).await;
    agent.set_attention(Attention::Open).await.unwrap();
    for number in 3..500 {
        let delivery = in_the_end("held mail", receiver.next()).await.unwrap();
        assert_eq!((waypost_tests::number(&delivery), delivery.wakes()), (number, true));
        delivery.ack();
    }
    assert_eq!(heard(&mut receiver).await, NOTHING);
}

#[tokio::test]
async fn attention_and_held_mail_outlast_a_power_cut() {
    let mut relay = Relay::start().await;
    let bob = relay.peer("bob").await;
    let (ops, nowhere) = (relay.channel_of(&[&bob]).await, name("channel:nowhere"));
    bob.set_attention(Attention::Dnd).await.unwrap();
    bob.set_channel_mode(&ops, ChannelMode::Quiet).await.unwrap();
    assert_eq!(
        bob.set_channel_mode(&nowhere, ChannelMode::Muted).await,
        Err(Denial::UnknownPeer(nowhere).into())
    );
    say(&relay.admin, &ops, &["chat"]).await;
    let mut receiver = bob.receive().await.unwrap();
    relay.cut_power(1).await;
    relay.restart().await.unwrap();

    let kept = Focusing { attention: Attention::Dnd, modes: [(ops, ChannelMode::Quiet)].into() };
    assert_eq!(bob.attention().await, Ok(kept));
    assert_eq!(heard(&mut receiver).await, NOTHING);
    receiver.pull(Pull::All, u64::MAX).await.unwrap();
    assert_eq!(heard(&mut receiver).await, ["chat"]);
}

async fn reminded(events: &mut broadcast::Receiver<Event>, unacknowledged: u64, wakes: bool) {
    let wanted = Event::Reminder(Reminder { unacknowledged, wakes });
    in_the_end(&format!("{wanted:?}"), async { while events.recv().await.as_ref() != Ok(&wanted) {} }).await;
}

#[tokio::test]
async fn a_reminder_comes_each_period_obeys_attention_and_repeats_no_message() {
    let period = Duration::from_millis(50);
    let relay = Relay::start_with(Settings { reminder: period, ..small_settings() }).await;
    let bob = relay.peer("bob").await;
    let (ops, mut events) = (relay.channel_of(&[&bob]).await, bob.events());
    let mut receiver = bob.receive().await.unwrap();
    let before = std::time::Instant::now();
    say(&relay.admin, &ops, &["chat", "@bob"]).await;
    reminded(&mut events, 2, true).await;
    reminded(&mut events, 2, true).await;
    assert!(before.elapsed() >= 2 * period);

    let [chat, mention] = ready(&mut receiver).await.try_into().unwrap();
    mention.ack();
    reminded(&mut events, 1, true).await;
    bob.set_attention(Attention::Dnd).await.unwrap();
    reminded(&mut events, 1, false).await;

    // Held mail is no cause for one.
    chat.ack();
    bob.confirm_acks().await.unwrap();
    say(&relay.admin, &ops, &["held"]).await;
    let mut events = bob.events();
    tokio::time::sleep(4 * period).await;
    assert_eq!(heard(&mut receiver).await, NOTHING);
    assert!(events.try_recv().is_err());
    assert_eq!(bob.traffic().received.count, 2);
}

//! Each member but the author gets one copy, whatever fails, and a full member delays nobody.

use std::{ops::Range, time::Duration};

use futures_util::future::join_all;
use waypost_actors::Usage;
use waypost_client::{
    Action, Client, DeadLetter, Denial, Error, Flow, Grant, Lane, Load, Message, Name, Outcome, PeerEdit,
    Profile, Reason, Receipt, Refusal, Role, Seq,
};
use waypost_storage::disk::{Access, Disk};
use waypost_tests::{
    Oracle, Relay, copied, heard, in_the_end, name, numbers, queue, ready, say, spread, store, stored, until,
};

async fn cap(relay: &Relay, address: &Name, messages: u64) {
    let edit = PeerEdit { max_messages: Some(messages), ..PeerEdit::default() };
    relay.admin.edit_peer(address, edit).await.unwrap();
}

async fn members(relay: &Relay, count: usize) -> Vec<Client> {
    join_all((0..count).map(async |number| relay.peer(&format!("member-{number}")).await)).await
}

/// Receives and checks `count` messages, and then that there are no more.
async fn follow(member: &Client, count: u64) {
    let mut receiver = member.receive().await.unwrap();
    in_the_end("a member's copies", Oracle::default().take_all(&mut receiver, count)).await;
    member.confirm_acks().await.unwrap();
}

#[tokio::test]
async fn each_member_but_the_author_gets_what_is_stored_while_it_is_a_member() {
    let relay = Relay::start().await;
    let (alice, bob, carol) = (relay.peer("alice").await, relay.peer("bob").await, relay.peer("carol").await);
    let ops = relay.channel_of(&[]).await;
    say(&alice, &ops, &["to nobody"]).await;
    relay.admin.add_members(&ops, &[name("alice"), name("bob")]).await.unwrap();
    say(&alice, &ops, &["one"]).await;
    carol.join(&ops).await.unwrap();
    bob.join(&ops).await.unwrap();
    say(&bob, &ops, &["two"]).await;
    bob.leave(&ops).await.unwrap();
    say(&alice, &ops, &["three"]).await;

    let copies = ready(&mut carol.receive().await.unwrap()).await;
    let told: Vec<_> =
        copies.iter().map(|copy| (copy.from().as_str(), copy.channel(), copy.body())).collect();
    assert_eq!(told, [("bob", Some(&ops), &b"two"[..]), ("alice", Some(&ops), b"three")]);
    assert_eq!(heard(&mut alice.receive().await.unwrap()).await, ["two"]);
    assert_eq!(heard(&mut bob.receive().await.unwrap()).await, ["one"]);
    assert_eq!(bob.members(&ops).await, Ok(vec![name("alice"), name("carol")]));
    assert_eq!(bob.channel(&ops).await.unwrap().backlog, Load::ZERO);
}

#[tokio::test]
async fn a_mention_marks_one_message_of_a_batch_for_one_member() {
    let relay = Relay::start().await;
    let (bob, carol) = (relay.peer("bob").await, relay.peer("carol").await);
    let ops = relay.channel_of(&[&bob, &carol]).await;
    let texts = ["hello", "@Bob, look.", "@bob and @carol", "mail ann@bob or @bobby", "@carol."];
    say(&relay.admin, &ops, &texts).await;
    let by_header = Message::new("quietly").headers(&[("mentions".into(), "dan, bob".into())].into());
    copied(&relay.admin, &relay.admin.send(&ops, by_header).await.await.into_result().unwrap()).await;

    for (member, expected) in [(bob, [0, 1, 1, 0, 0, 1]), (carol, [0, 0, 1, 0, 1, 0])] {
        let copies = ready(&mut member.receive().await.unwrap()).await;
        assert_eq!(copies.iter().map(|copy| u8::from(copy.mentioned())).collect::<Vec<_>>(), expected);
        assert!(copies.iter().zip(texts).all(|(copy, text)| copy.body() == text.as_bytes()));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn power_cuts_and_killed_actors_in_mid_copy_leave_each_member_one_copy() {
    const ROUND: u64 = 300;
    let mut relay = Relay::start().await;
    let (alice, members) = (relay.peer("alice").await, members(&relay, 10).await);
    let ops = relay.channel_of(&members.iter().collect::<Vec<_>>()).await;
    // It keeps everything in the channel, so that each restart offers the others all of it again.
    cap(&relay, members[0].name(), 100).await;
    let mut witness = members[1].receive().await.unwrap();
    let (mut oracle, mut outcomes) = (Oracle::default(), Vec::new());
    let victims = [None, Some("outbox/channel:ops"), None, Some("outbox/member-2"), None, Some("directory")];
    for (victim, round) in victims.into_iter().zip(0..) {
        outcomes.extend(queue(&alice, &ops, round * ROUND..(round + 1) * ROUND, 200).await);
        in_the_end("the round to begin", oracle.take(&mut witness, 1)).await;
        if let Some(path) = victim {
            let find = || relay.node().actors().into_iter().find(|actor| actor.path() == path);
            until(path, || find().is_some()).await;
            find().unwrap().kill().await;
        } else {
            let seed = rand::random();
            println!("cutting the power with seed {seed}");
            relay.cut_power(seed).await;
            relay.restart().await.unwrap();
        }
        in_the_end("the round to end", oracle.take(&mut witness, ROUND - 1)).await;
    }
    let ids = stored(outcomes).await;
    follow(&members[0], 6 * ROUND).await;
    copied(&alice, ids.last().unwrap()).await;
    oracle.take_all(&mut witness, 0).await;
    join_all(members[2..].iter().map(|member| follow(member, 6 * ROUND))).await;
    until("every permit to return", || relay.node().usage() == Usage::default()).await;
}

#[tokio::test]
async fn copying_resumes_unprompted_after_a_power_cut_and_after_its_actor_is_killed() {
    let mut relay = Relay::start().await;
    let bob = relay.peer("bob").await;
    let ops = relay.channel_of(&[&bob]).await;
    cap(&relay, bob.name(), 10).await;
    store(&relay.admin, &ops, 0..100, 100).await;
    relay.cut_power(1).await;
    relay.restart().await.unwrap();
    let (mut oracle, mut receiver) = (Oracle::default(), bob.receive().await.unwrap());
    in_the_end("copies after the restart", oracle.take(&mut receiver, 50)).await;
    let actors = relay.node().actors();
    actors.into_iter().find(|actor| actor.path() == "outbox/channel:ops").unwrap().kill().await;
    in_the_end("copies after the kill", oracle.take_all(&mut receiver, 50)).await;
}

#[tokio::test]
async fn a_full_or_refusing_member_delays_nobody_keeps_room_for_direct_mail_and_catches_up() {
    let relay = Relay::start().await;
    let [full, paused, quick] = members(&relay, 3).await.try_into().unwrap();
    let ops = relay.channel_of(&[&full, &paused, &quick]).await;
    let flow =
        |flow| relay.admin.edit_peer(paused.name(), PeerEdit { flow: Some(flow), ..PeerEdit::default() });
    cap(&relay, full.name(), 100).await;
    flow(Flow::Refusing).await.unwrap();
    let ids = store(&relay.admin, &ops, 0..2000, 100).await;
    follow(&quick, 2000).await;
    store(&quick, full.name(), 0..1, 100).await;
    assert!(relay.stored_for("member-0").await.count <= 100);
    assert_eq!(relay.stored_for("member-1").await, Load::ZERO);
    assert_eq!(quick.channel(&ops).await.unwrap().backlog.count, 2000);

    flow(Flow::Open).await.unwrap();
    tokio::join!(follow(&full, 2001), follow(&paused, 2000));
    copied(&relay.admin, &ids[1999]).await;
}

#[tokio::test]
async fn senders_that_outrun_the_copying_wait_and_nothing_is_given_up() {
    let relay = Relay::start().await;
    let bob = relay.peer("bob").await;
    let ops = relay.channel_of(&[&bob]).await;
    cap(&relay, &ops, 20).await;
    spread(&relay.admin, &ops, 0..500, 100).await;
    follow(&bob, 500).await;
}

#[tokio::test]
async fn a_key_and_a_block_hold_in_a_channel_and_large_messages_pass() {
    let relay = Relay::start().await;
    let (pest, bob, carol) = (relay.peer("pest").await, relay.peer("bob").await, relay.peer("carol").await);
    let ops = relay.channel_of(&[&bob, &carol]).await;
    bob.block(pest.name()).await.unwrap();
    let keyed = async || pest.send(&ops, Message::new("once").key("k".parse().unwrap())).await.await;
    let Outcome::Stored(id) = keyed().await else { panic!("it is new") };
    assert_eq!(keyed().await, Outcome::Duplicate(id.clone()));
    copied(&pest, &id).await;
    assert_eq!(heard(&mut carol.receive().await.unwrap()).await, ["once"]);
    assert_eq!(bob.blocks(bob.name()).await.unwrap()[0].discarded, 1);

    spread(&carol, &ops, 0..3, 700_000).await;
    assert_eq!(numbers(&ready(&mut bob.receive().await.unwrap()).await), [0, 1, 2]);
}

#[tokio::test]
async fn who_may_join_send_and_manage() {
    let relay = Relay::start().await;
    let (agent, device) =
        (relay.member("agent", Profile::Agent).await, relay.member("dev", Profile::Device).await);
    let (ops, nowhere) = (relay.channel_of(&[]).await, name("channel:nowhere"));
    let (forbidden, refused) = (Err(Denial::ChannelForbidden(ops.clone()).into()), Outcome::Refused);

    assert_eq!(agent.add_channel(&nowhere, "").await, Err(Denial::Forbidden.into()));
    assert_eq!(agent.remove_channel(&ops).await, Err(Denial::Forbidden.into()));
    assert_eq!(agent.join(&nowhere).await, Err(Denial::UnknownPeer(nowhere.clone()).into()));
    assert_eq!(agent.join(device.name()).await, Err(Denial::NotAChannel(name("dev")).into()));
    assert_eq!(agent.send(&nowhere, "x").await.await, refused(Refusal::UnknownRecipient));
    assert_eq!(agent.send(&ops, "x").await.await, refused(Refusal::Forbidden));
    assert_eq!(agent.set_topic(&ops, "mine").await, forbidden);
    assert_eq!(agent.add_members(&ops, &[name("dev")]).await, forbidden);
    assert_eq!(device.join(&ops).await, forbidden);
    assert_eq!(device.channels().await, Ok(Vec::new()));
    let urgent = Message::new("x").lane(Lane::Control);
    assert_eq!(relay.admin.send(&ops, urgent).await.await, refused(Refusal::Forbidden));
    for stranger in [name("nobody"), ops.clone()] {
        let added = relay.admin.add_members(&ops, std::slice::from_ref(&stranger)).await;
        assert!(matches!(added, Err(Error::Denied(_))), "{stranger} joined");
    }

    agent.join(&ops).await.unwrap();
    relay.admin.add_members(&ops, &[name("dev")]).await.unwrap();
    assert_eq!(agent.remove_members(&ops, &[name("dev")]).await, forbidden);
    assert_eq!(agent.set_topic(&ops, &"é".repeat(513)).await, Err(Denial::TopicTooLong.into()));
    agent.set_topic(&ops, "deploys").await.unwrap();
    say(&agent, &ops, &["hello"]).await;
    assert_eq!(heard(&mut device.receive().await.unwrap()).await, ["hello"]);
    assert_eq!(device.send(&ops, "x").await.await, refused(Refusal::Forbidden));
    assert_eq!(device.channel(&ops).await.map(|seen| seen.joined), Ok(true));
    let [seen] = agent.channels().await.unwrap().try_into().unwrap();
    assert_eq!((seen.topic.as_str(), seen.members, seen.joined), ("deploys", 2, true));
}

#[tokio::test]
async fn a_membership_outlasts_a_revocation_and_ends_with_the_peer_the_right_to_read_or_the_channel() {
    let relay = Relay::start().await;
    let (admin, members) = (&relay.admin, members(&relay, 3).await);
    let ops = relay.channel_of(&members.iter().collect::<Vec<_>>()).await;
    let [revoked, removed, barred] = [0, 1, 2].map(|index| members[index].name());
    admin.revoke(revoked).await.unwrap();
    admin.remove_peer(removed).await.unwrap();
    admin.add_peers(std::slice::from_ref(removed), Profile::Service, Role::Member).await.unwrap();
    admin
        .ungrant(barred, Grant { action: Action::Read, addresses: "channel:*".parse().unwrap() })
        .await
        .unwrap();
    say(admin, &ops, &["secret"]).await;
    let backlogs = join_all([revoked, removed, barred].map(|peer| relay.stored_for(peer.as_str()))).await;
    assert_eq!(backlogs.iter().map(|load| load.count).collect::<Vec<_>>(), [1, 0, 0]);
    assert_eq!(admin.members(&ops).await, Ok(vec![revoked.clone()]));

    admin.set_topic(&ops, "old").await.unwrap();
    admin.remove_channel(&ops).await.unwrap();
    assert_eq!(admin.send(&ops, "x").await.await, Outcome::Refused(Refusal::UnknownRecipient));
    admin.add_channel(&ops, "").await.unwrap();
    let fresh = admin.channel(&ops).await.unwrap();
    assert_eq!((fresh.members, fresh.topic.as_str()), (0, ""));
    let back = relay.connect(&relay.enrol(revoked.as_str()).await).await;
    back.join(&ops).await.unwrap();
    say(admin, &ops, &["anew"]).await;
    assert_eq!(heard(&mut back.receive().await.unwrap()).await, ["secret", "anew"]);
}

/// The ranges of the channel that a member's dead letters name.
async fn missed(member: &Client) -> Vec<Range<Seq>> {
    let letters = member.dead_letters(member.name(), Client::ALL).next_page().await.unwrap();
    let range = |letter: DeadLetter| match letter.death.reason {
        Reason::Missed(channel, seqs) if channel == name("channel:ops") => seqs,
        other => panic!("{other:?}"),
    };
    letters.into_iter().map(range).collect()
}

#[tokio::test]
async fn when_the_channel_fills_what_a_dead_member_missed_is_one_dead_letter_and_nobody_else_loses_any() {
    let mut relay = Relay::start().await;
    let [dead, quick] = members(&relay, 2).await.try_into().unwrap();
    let ops = relay.channel_of(&[&dead, &quick]).await;
    cap(&relay, dead.name(), 20).await;
    cap(&relay, &ops, 100).await;
    let mut ids = store(&relay.admin, &ops, 0..300, 100).await;
    relay.cut_power(1).await;
    relay.restart().await.unwrap();
    ids.extend(store(&relay.admin, &ops, 300..600, 100).await);
    follow(&quick, 600).await;
    assert_eq!(missed(&quick).await, []);

    let (mut receiver, mut got) = (dead.receive().await.unwrap(), Vec::new());
    while got.last() != Some(&ids[599].seq) {
        let copy = in_the_end("the dead member's copies", receiver.next()).await.unwrap();
        got.push(ids[waypost_tests::number(&copy) as usize].seq);
        copy.ack();
    }
    let [lost] = missed(&dead).await.try_into().unwrap();
    assert_eq!(got, ids.iter().map(|id| id.seq).filter(|seq| !lost.contains(seq)).collect::<Vec<_>>());
    // Only as much was given up as the senders needed room for.
    assert!(ids[599].seq - lost.end >= 50, "{lost:?}");
}

#[tokio::test]
async fn a_message_larger_than_a_members_whole_outbox_is_its_dead_letter_at_once() {
    let relay = Relay::start().await;
    let bob = relay.peer("bob").await;
    let ops = relay.channel_of(&[&bob]).await;
    relay
        .admin
        .edit_peer(bob.name(), PeerEdit { max_bytes: Some(1000), ..PeerEdit::default() })
        .await
        .unwrap();
    let (mut receiver, large) = (bob.receive().await.unwrap(), "x".repeat(1000));
    for text in ["before", &large, "after"] {
        relay.admin.send(&ops, text).await;
    }
    for text in ["before", "after"] {
        let copy = in_the_end(text, receiver.next()).await.unwrap();
        assert_eq!(copy.body(), text.as_bytes());
        copy.ack();
    }
    assert_eq!(missed(&bob).await.as_slice(), std::slice::from_ref(&(2..3)));
}

#[tokio::test]
async fn a_delay_and_a_time_to_live_run_in_each_members_outbox() {
    let relay = Relay::start().await;
    let bob = relay.peer("bob").await;
    let (ops, admin) = (relay.channel_of(&[&bob]).await, &relay.admin);
    admin.send(&ops, Message::new("tomorrow").delay(Duration::from_secs(86_400))).await;
    admin.send(&ops, Message::new("stale").ttl(Duration::from_millis(1))).await;
    say(admin, &ops, &["now"]).await;
    assert_eq!(in_the_end("expiry", admin.receipt(&"bob:2".parse().unwrap())).await, Ok(Receipt::Expired));
    assert_eq!(heard(&mut bob.receive().await.unwrap()).await, ["now"]);
    assert_eq!(admin.outboxes_with_dead().await, Ok(vec![name("bob")]));
}

#[tokio::test]
async fn a_message_that_is_damaged_in_the_channel_is_missed_and_those_after_it_flow() {
    let mut relay = Relay::start().await;
    let bob = relay.peer("bob").await;
    let ops = relay.channel_of(&[&bob]).await;
    let flow = |flow| PeerEdit { flow: Some(flow), ..PeerEdit::default() };
    relay.admin.edit_peer(&ops, flow(Flow::Held)).await.unwrap();
    for text in ["before", "soon to be damaged", "after"] {
        relay.admin.send(&ops, text).await.await.into_result().unwrap();
    }
    relay.stop().await;
    let (file, offset) = crate::durability::find(&relay.disk, b"soon to be damaged");
    relay.disk.open(&file, Access::Write).unwrap().write_at(b"!", offset).unwrap();
    relay.restart().await.unwrap();
    relay.admin.edit_peer(&ops, flow(Flow::Open)).await.unwrap();
    say(&relay.admin, &ops, &["last"]).await;
    assert_eq!(heard(&mut bob.receive().await.unwrap()).await, ["before", "after", "last"]);
    assert_eq!(missed(&bob).await.as_slice(), std::slice::from_ref(&(2..3)));
}

#[tokio::test]
async fn a_device_that_joined_by_a_grant_leaves_with_it_and_one_that_an_operator_added_stays() {
    let relay = Relay::start().await;
    let device = async |name| relay.connect(&relay.add(name, Profile::Device, Role::Member).await).await;
    let (admin, added, joined) = (&relay.admin, device("added").await, device("joined").await);
    let ops = relay.channel_of(&[]).await;
    let reading = || Grant { action: Action::Read, addresses: "channel:*".parse().unwrap() };
    admin.add_members(&ops, std::slice::from_ref(added.name())).await.unwrap();
    admin.grant(joined.name(), reading()).await.unwrap();
    joined.join(&ops).await.unwrap();
    admin.ungrant(joined.name(), reading()).await.unwrap();
    assert_eq!(admin.members(&ops).await, Ok(vec![added.name().clone()]));
}

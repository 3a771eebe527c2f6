//! A channel whose members' outboxes are led by every node.

use std::{collections::BTreeSet, time::Duration};

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use waypost_client::{Attention, Client, Event, Name, PeerEdit, Pull, Reminder};
use waypost_tests::{Cluster, Oracle, copied, heard, in_the_end, name, queue, say, stored};

use crate::{cluster, peer_at};

/// `channel:ops`, with members connected to each node in turn.
async fn channel(cluster: &Cluster) -> (Name, Vec<Client>) {
    let (ops, mut members, mut leaders) = (name("channel:ops"), Vec::new(), BTreeSet::new());
    cluster.admin.add_channel(&ops, "").await.unwrap();
    while leaders.len() < 3 || members.len() < 4 {
        let member = peer_at(cluster, members.len() % 3, &format!("member-{}", members.len())).await;
        member.join(&ops).await.unwrap();
        leaders.insert(cluster.leader_of(member.name()).await);
        members.push(member);
    }
    (ops, members)
}

#[tokio::test(start_paused = true)]
async fn each_member_gets_one_copy_while_nodes_fail_in_mid_copy() {
    const ROUND: u64 = 200;
    let mut cluster = cluster(3).await;
    let (alice, (ops, members)) = (cluster.peer("alice").await, channel(&cluster).await);
    // It stays full, so each new leader of the channel offers the others everything again.
    let small = PeerEdit { max_messages: Some(100), ..PeerEdit::default() };
    cluster.admin.edit_peer(members[0].name(), small).await.unwrap();
    let (mut witness, mut oracle, mut outcomes) =
        (members[1].receive().await.unwrap(), Oracle::default(), Vec::new());
    for round in 0..3 {
        let victim = cluster.leader_of(if round == 1 { members[0].name() } else { &ops }).await;
        outcomes.extend(queue(&alice, &ops, round * ROUND..(round + 1) * ROUND, 200).await);
        sleep(Duration::from_millis(2 + 3 * round)).await;
        match round {
            0 => cluster.nodes[victim].kill().await,
            1 => cluster.nodes[victim].cut_power(round).await,
            _ => cluster.isolate(victim),
        }
        in_the_end("the round", oracle.take(&mut witness, ROUND)).await;
        cluster.heal();
        if !cluster.nodes[victim].is_running() {
            cluster.nodes[victim].restart().await.unwrap();
        }
        cluster.settled().await;
    }
    let ids = stored(outcomes).await;
    let follow = async |member: &Client| {
        let mut receiver = member.receive().await.unwrap();
        in_the_end("a member's copies", Oracle::default().take(&mut receiver, 3 * ROUND)).await;
        copied(&alice, ids.last().unwrap()).await;
        assert_eq!(heard(&mut receiver).await, [""; 0]);
    };
    join_all(members[2..].iter().chain(&members[..1]).map(follow)).await;
    oracle.take_all(&mut witness, 0).await;
}

#[tokio::test(start_paused = true)]
async fn live_messages_attention_pulls_and_reminders_cross_nodes() {
    let cluster = cluster(3).await;
    let (ops, members) = channel(&cluster).await;
    let mut receivers = Vec::new();
    for member in &members {
        member.set_attention(Attention::Focus).await.unwrap();
        receivers.push(member.receive().await.unwrap());
    }
    say(&cluster.admin, &ops, &["chat"]).await;
    let everyone: String = members.iter().map(|member| format!("@{} ", member.name())).collect();
    assert_eq!(cluster.admin.send_live(&ops, &everyone).await, Ok(members.len() as u64));
    let mut listeners: Vec<_> = members.iter().map(Client::events).collect();
    for receiver in &mut receivers {
        assert!(in_the_end("the live message", receiver.next()).await.unwrap().is_live());
        receiver.pull(Pull::All, 1).await.unwrap();
        assert_eq!(receiver.next_ready().await.unwrap().unwrap().body(), b"chat");
    }
    assert!(timeout(Duration::from_secs(55), listeners[0].recv()).await.is_err());
    for events in &mut listeners {
        let reminder = Reminder { unacknowledged: 1, wakes: false };
        assert_eq!(in_the_end("a reminder", events.recv()).await, Ok(Event::Reminder(reminder)));
    }
}

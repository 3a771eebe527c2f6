//! Frames that decode, and then meet the actors of a relay of the target's own. No actor may fail.

use std::time::Duration;

use waypost_client::{Credentials, Profile, Role, inspect::Order};
use waypost_transport::{
    Lane, Seqs,
    access::{AccessRequest, Grant, Rule},
    attention::{AttentionRequest, Pull},
    bucket::Rate,
    call::{DirectoryRequest, OutboxRequest, Request},
    channel::ChannelRequest,
    codec::{decode, encode},
    dead::DeadRequest,
    frame::{Attempt, Batch, Claim, ClientFrame, Incarnation, MAX_BATCH, Receive, Turn},
    inspect::{Inquiry, Span},
    message::push_record,
    peer::{Action, PeerEdit, Throttle},
    queue::{LeaseOptions, WorkRequest},
    timing::Timing,
    verdict::Verdict,
};

use super::Target;
use crate::{Raw, Relay, frame, name};

const SECOND: Duration = Duration::from_secs(1);

fn send(to: &str) -> ClientFrame {
    let (lane, attempt, keys) = (Lane::Normal, Attempt::Fresh, vec!["k:1".parse().expect("a key"); 2]);
    let timing = Timing { delay: Some(Duration::ZERO), ttl: Some(SECOND) };
    ClientFrame::Send(Batch { to: name(to), lane, first: 0, count: 2, oldest: 0, attempt, keys, timing })
}

pub(super) fn client_frames() -> Vec<ClientFrame> {
    let (bob, seqs) = (name("bob"), || Seqs::from(1..3));
    let call = |request| ClientFrame::Call(1, request);
    let outbox = |to, request| call(Request::Outbox(name(to), request));
    let work = |request| outbox("queue:q", OutboxRequest::Work(request));
    let throttle = Rate::new(9, 2.0).ok().map(Throttle::Limited);
    let edit = PeerEdit { max_messages: Some(99), throttle, ..Default::default() };
    let grant = Grant { action: Action::Control, addresses: "b*".parse().expect("a pattern") };
    let rule = AccessRequest::Rule(Rule { grant, allows: true });
    vec![
        send("bob"),
        send("queue:q"),
        send("channel:c"),
        ClientFrame::AwaitRoom(bob.clone(), Lane::Normal, 9),
        ClientFrame::Receive(Receive { turn: Turn(2), claim: Claim::Standby, limit: 9 }),
        ClientFrame::Poll(Turn(1), 0),
        ClientFrame::Ack(seqs()),
        outbox("bob", OutboxRequest::Receipt(seqs())),
        outbox("bob", OutboxRequest::Cancel(1)),
        outbox("bob", OutboxRequest::Judge { seq: 1, mark: 1, verdict: Verdict::HandBack { delay: SECOND } }),
        outbox("bob", OutboxRequest::Dead(DeadRequest::Replay(1..9))),
        outbox("bob", OutboxRequest::Attention(AttentionRequest::Pull(Turn(1), Pull::All, 9))),
        outbox("channel:c", OutboxRequest::Channel(ChannelRequest::Join(vec![bob.clone()]))),
        work(WorkRequest::Lease(LeaseOptions { max: 2, wait: SECOND, detached: false })),
        work(WorkRequest::Heartbeat { token: 1, seq: 1, lingers: true }),
        work(WorkRequest::Settle { token: 1, seqs: seqs(), verdict: Verdict::fail("x"), again: false }),
        call(Request::Directory(DirectoryRequest::Edit(bob.clone(), edit))),
        call(Request::Directory(DirectoryRequest::Access(bob.clone(), rule))),
        call(Request::Inspect(Inquiry::Trace(bob.clone(), 1))),
        call(Request::Inspect(Inquiry::Peek(bob, Span { from: 1, offset: 0, most: 9 }))),
    ]
}

/// An input is whether the administrator speaks or bob, and the frames.
pub(super) fn session() -> Target {
    let runtime = super::runtime();
    let mut rig = runtime.block_on(async {
        let relay = Relay::start().await;
        relay.admin.add_queue(&name("queue:q"), Default::default()).await.expect("it is new");
        relay.admin.add_channel(&name("channel:c"), "").await.expect("it is new");
        (relay.add("bob", Profile::Service, Role::Member).await, relay)
    });
    let samples = client_frames().into_iter().flat_map(|frame| {
        let frames = vec![send("bob"), frame];
        [false, true].map(|is_admin| encode(&(is_admin, &frames)))
    });
    Target::new(samples, move |input| {
        let Ok((is_admin, frames)) = decode::<(bool, Vec<ClientFrame>)>(input) else { return false };
        runtime.block_on(speak(&mut rig, is_admin, frames));
        true
    })
}

async fn speak((bob, relay): &mut (Credentials, Relay), is_admin: bool, frames: Vec<ClientFrame>) {
    let mut raw = Raw::dial_as(relay, if is_admin { relay.node().admin() } else { bob }).await;
    let hello =
        waypost_transport::frame::Hello::Session { incarnation: Incarnation::random(), acting_as: None };
    let receive = ClientFrame::Receive(Receive { turn: Turn(1), claim: Claim::Takeover, limit: 9 });
    raw.write(Lane::Control, &[frame(&hello, &[]), frame(&receive, &[])].concat()).await;
    for head in frames.iter().take(8) {
        let (mut lane, mut payload) = (Lane::Control, Vec::new());
        if let ClientFrame::Send(batch) = head {
            lane = batch.lane;
            (0..MAX_BATCH.count.min(batch.count.into())).for_each(|_| push_record(&mut payload, &[], b"x"));
        }
        raw.write(lane, &frame(head, &payload)).await;
        // A round trip, in which the frame is acted on.
        let summaries = relay.admin.summaries(Order::Backlog, 1).await.expect("the relay answers");
        summaries.into_iter().flat_map(|(_, summary)| summary).for_each(|node| assert_eq!(node.failed, None));
    }
    if raw.connection().close_reason().is_some() && !is_admin {
        // An earlier input may have revoked or removed bob.
        relay.admin.add_peers(&[name("bob")], Profile::Service, Role::Member).await.ok();
        *bob = relay.enrol("bob").await;
    }
    raw.connection().close(0_u8.into(), &[]);
}

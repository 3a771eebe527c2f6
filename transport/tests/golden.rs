//! The bytes of protocol 1. The encoding has no field names, so reordering a type's fields or
//! variants changes them; that needs a new protocol version, never new bytes here.
#![allow(clippy::unwrap_used)]

use std::{fmt::Debug, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use waypost_transport::{
    Lane, Load, Name, Refusal, Seqs, Timestamp,
    access::{AccessRequest, Grant, Rule},
    bucket::Rate,
    call::{Denial, DirectoryRequest, OutboxRequest, Receipt, Request, Response},
    codec,
    dead::{DeadPage, DeadRun, Death, Reason},
    frame::*,
    invite::Invite,
    message::SizeLimit,
    peer::{Action, Activity, Block, Flow, PeerDetails, PeerEdit, PeerInfo, Profile, Role, Status, Throttle},
    queue::{JobRun, Jobs, LeaseOptions, Terms, WorkRequest},
    secret::{Fingerprint, Secret},
    timing::Timing,
    verdict::{Retry, Verdict},
};

#[track_caller]
fn golden<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T, hex: &str) {
    let bytes = codec::encode(&value);
    let found: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(found, hex, "{value:?}");
    assert_eq!(codec::decode::<T>(&bytes).unwrap(), value);
}

fn bob() -> Name {
    "bob".parse().unwrap()
}

fn secret() -> Secret {
    codec::decode(&[9; 20]).unwrap()
}

fn seqs() -> Seqs {
    [1..3, 300..301].into_iter().collect()
}

fn status() -> Status {
    Status { activity: Activity::Working, line: "hi".into() }
}

#[test]
fn greetings() {
    let hello = Hello::Session { incarnation: Incarnation([7; 16]), acting_as: Some(bob()) };
    golden(hello, "00070707070707070707070707070707070103626f62");
    let hello = Hello::Enrol { secret: secret(), request: vec![1, 255] };
    golden(hello, "0109090909090909090909090909090909090909090201ff");
    let [heartbeat, stall, connect] = [2500, 15_000, 10_000].map(Duration::from_millis);
    let (size_limit, window) = (SizeLimit { body: 1 << 20, headers: 300 }, Load::new(16, 1 << 32));
    let welcome = Welcome { size_limit, window, heartbeat, stall, connect };
    golden(welcome, "fc00001000fb2c0110fd000000000100000002fc0065cd1d0f000a00");
    golden(Enrolled { name: bob(), certificate: "c".into(), authority: "a".into() }, "03626f6201630161");
}

#[test]
fn client_frames() {
    let (lane, attempt, keys) = (Lane::Normal, Attempt::Stale, vec!["k".parse().unwrap()]);
    let timing = Timing { delay: None, ttl: Some(Duration::from_secs(9)) };
    let batch = Batch { to: bob(), lane, first: 5, count: 3, oldest: 4, attempt, keys, timing };
    golden(ClientFrame::Send(batch), "0003626f62010503040201016b00010900");
    golden(ClientFrame::AwaitRoom(bob(), Lane::Control, 9), "0103626f620009");
    golden(ClientFrame::Receive(Receive { turn: Turn(4), claim: Claim::Resume, limit: 9 }), "02040309");
    golden(ClientFrame::Release(Turn(4)), "0304");
    golden(ClientFrame::Poll(Turn(4), 9), "040409");
    golden(ClientFrame::Ack(seqs()), "05020102fb2c0101");
    golden(ClientFrame::Ping, "07");
    golden(ClientFrame::Collect(bob()), "0803626f62");
    golden(ClientFrame::Collected(bob(), seqs()), "0903626f62020102fb2c0101");
}

#[test]
fn relay_frames() {
    let kept = vec![Kept { count: 2, seq: 7, duplicate: true }];
    let rest = Some(Rest::Refused(Refusal::OutboxFull));
    let answer = Answer { to: bob(), lane: Lane::Normal, first: 5, kept, rest };
    golden(RelayFrame::Answer(answer), "0003626f62010501020701010003");
    golden(RelayFrame::Room(bob(), Lane::Normal, Load::new(2, 3)), "0103626f62010203");
    golden(RelayFrame::Holding(Turn(4)), "0204");
    golden(RelayFrame::HoldEnded(Turn(4), HoldEnd::Damaged { first: 5, last: 6 }), "0304020506");
    let (lane, sent_at) = (Lane::Normal, Timestamp(9));
    let run =
        Run { from: bob(), lane, first: 5, count: 2, sent_at, redelivered: false, via: None, wakes: true };
    golden(RelayFrame::Deliver(Turn(4), run), "040403626f6201050209000001");
    golden(RelayFrame::Drained(Turn(4), 9), "050409");
    golden(RelayFrame::Acked, "06");
    golden(RelayFrame::Certificate("pem".into()), "0b0370656d");
}

#[test]
fn jobs_and_dead_letters() {
    let [second, two, three] = [1, 2, 3].map(Duration::from_secs);
    golden(WorkRequest::Lease(LeaseOptions { max: 2, wait: three, detached: true }), "0102030001");
    golden(WorkRequest::Heartbeat { token: 7, seq: 5, lingers: true }, "03070501");
    let settle = WorkRequest::Settle { token: 7, seqs: seqs(), verdict: Verdict::fail("x"), again: false };
    golden(settle, "0407020102fb2c01010101780000");
    let terms = Terms { lease: two, retry: Retry { attempts: 5, backoff: second }, max_leased: 9 };
    let (lane, sent_at) = (Lane::Normal, Timestamp(9));
    let runs = vec![JobRun { seqs: 5..7, from: bob(), sent_at, failures: Some(1) }];
    golden(
        Jobs { token: 7, terms, lane, runs, payload: Default::default() },
        "070200050100090101050703626f62090101",
    );
    let death = Death { reason: Reason::Failed, detail: "x".into(), attempts: 5, at: Timestamp(10) };
    let runs = vec![DeadRun { seqs: 5..7, from: bob(), lane, sent_at, death, has_records: true }];
    golden(DeadPage { runs, rest: 7..8, payload: Default::default() }, "01050703626f620109010178050a010708");
}

#[test]
fn calls() {
    use DirectoryRequest::*;
    let directory = |request| ClientFrame::Call(9, Request::Directory(request));
    golden(directory(Add(vec![bob()], Profile::Device, Role::Viewer)), "060900000103626f620201");
    golden(directory(Invite(bob())), "0609000103626f62");
    golden(directory(List(Some(bob()))), "060900020103626f62");
    golden(directory(Info(bob())), "0609000303626f62");
    let edit = PeerEdit {
        profile: Some(Profile::Service),
        role: Some(Role::Operator),
        max_messages: Some(5),
        max_bytes: Some(6),
        flow: Some(Flow::Held),
        throttle: Some(Throttle::Limited(Rate::new(10, 2.0).unwrap())),
    };
    golden(directory(Edit(bob(), edit)), "0609000403626f620100010201050106010101020a0000000000000040");
    golden(directory(SetFlow(Flow::Refusing)), "0609000502");
    golden(directory(SetThrottle(Profile::Device, Throttle::Unlimited)), "060900060201");
    golden(directory(Kick(bob())), "0609000703626f62");
    golden(directory(SetStatus(status())), "0609000801026869");
    let grant = Grant { action: Action::Control, addresses: "a*".parse().unwrap() };
    let rule = AccessRequest::Rule(Rule { grant, allows: true });
    golden(directory(Access(bob(), rule)), "0609000903626f62010202612a01");
    golden(
        [AccessRequest::Rules, AccessRequest::Token, AccessRequest::Revoke, AccessRequest::Remove],
        "00020304",
    );

    let outbox = |request| ClientFrame::Call(9, Request::Outbox(bob(), request));
    golden(outbox(OutboxRequest::Block(bob(), true)), "06090103626f620003626f6201");
    golden(outbox(OutboxRequest::Blocks(None)), "06090103626f620100");
    golden(outbox(OutboxRequest::Purge), "06090103626f6202");
    golden(outbox(OutboxRequest::Receipt(seqs())), "06090103626f6203020102fb2c0101");
}

#[test]
fn replies() {
    let reply = |response| RelayFrame::Reply(9, Ok(response));
    golden(reply(Response::Done), "07090000");
    golden(reply(Response::Count(5)), "0709000105");
    golden(
        reply(Response::Invite(Invite {
            relays: vec!["r:1".into()],
            authority: Fingerprint([8; 32]),
            secret: secret(),
        })),
        "070900020103723a3108080808080808080808080808080808080808080808080808080808080808\
         080909090909090909090909090909090909090909",
    );
    let (backlog, max_backlog) = (Load::new(3, 4), Load::new(5, 6));
    let peer = PeerInfo {
        name: bob(),
        profile: Profile::Device,
        role: Role::Member,
        online: true,
        status: status(),
        last_seen: Some(Timestamp(7)),
        details: Some(PeerDetails { backlog, max_backlog, flow: Flow::Held, rate: None }),
    };
    let peers = Response::Peers(vec![peer], None);
    golden(reply(peers), "070900030103626f620200010102686901070103040506010000");
    let blocks = Response::Blocks(vec![Block { sender: bob(), discarded: 5 }], Some(bob()));
    golden(reply(blocks), "070900040103626f62050103626f62");
    golden(reply(Response::Receipt(Receipt::Purged)), "0709000501");
    golden(RelayFrame::Reply(9, Err(Denial::UnknownPeer(bob()))), "0709010103626f62");
}

#[test]
fn every_word_keeps_its_number() {
    golden([Lane::Control, Lane::Normal], "0001");
    golden([Attempt::Fresh, Attempt::Unanswered, Attempt::Stale], "000102");
    golden([Claim::Takeover, Claim::IfFree, Claim::Standby, Claim::Resume], "00010203");
    golden([Rest::Gap, Rest::Forgotten], "0102");
    golden([HoldEnd::Superseded, HoldEnd::Busy], "0001");
    golden(
        [Receipt::Acknowledged, Receipt::Purged, Receipt::Expired, Receipt::Dead, Receipt::Unknown],
        "0001020304",
    );
    golden([Profile::Service, Profile::Agent, Profile::Device], "000102");
    golden([Role::Member, Role::Viewer, Role::Operator], "000102");
    golden([Flow::Open, Flow::Held, Flow::Refusing], "000102");
    golden([Activity::Idle, Activity::Working, Activity::Waiting], "000102");
    golden([Throttle::Default, Throttle::Unlimited], "0001");
    golden(
        [Refusal::UnknownRecipient, Refusal::TooLarge, Refusal::Forbidden, Refusal::OutboxFull],
        "00010203",
    );
    golden([Refusal::RelayFull, Refusal::RateLimited, Refusal::Paused, Refusal::Unavailable], "04050607");
    golden([Denial::Forbidden, Denial::PeerExists(bob()), Denial::Administrator], "000203626f6203");
    golden([Denial::Unblockable(bob()), Denial::StatusTooLong], "0403626f6205");
    golden([Denial::RateLimited, Denial::TooManyWaits], "0607");
}

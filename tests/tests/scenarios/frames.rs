//! A bad frame ends its own connection, with a reason, and nothing else.

use waypost_client::{Lane, Load, Profile, Role};
use waypost_tests::{Oracle, Raw, Relay, frame, frame_prefix, name, store, until};
use waypost_transport::{
    ending::Ending,
    frame::{Attempt, Batch, Claim, ClientFrame, Hello, Incarnation, MAX_HEAD, Receive, Turn},
    secret::Secret,
};

/// One message of one byte.
const RECORD: &[u8] = b"\x01\0\0\0x";

fn send(change: impl FnOnce(&mut Batch), payload: &[u8]) -> Vec<u8> {
    let (to, lane, attempt) = (name("bob"), Lane::Normal, Attempt::Fresh);
    let mut batch = Batch {
        to,
        lane,
        first: 0,
        count: 1,
        oldest: 0,
        attempt,
        keys: Vec::new(),
        timing: Default::default(),
    };
    change(&mut batch);
    frame(&ClientFrame::Send(batch), payload)
}

fn hello() -> Vec<u8> {
    frame(&Hello::Session { incarnation: Incarnation([0xff; 16]), acting_as: None }, &[])
}

/// What to write in a session, to which stream, and the words that the relay must answer with.
fn in_a_session() -> Vec<(Lane, Vec<u8>, &'static str)> {
    use Lane::{Control, Normal};
    let receive = ClientFrame::Receive(Receive { turn: Turn(1), claim: Claim::Takeover, limit: 1 });
    let whole = send(|_| {}, RECORD);
    vec![
        (Control, frame(&200_u8, &[]), "bad frame"),
        (Control, frame_prefix(0, 0), "bad frame"),
        (Control, frame(&(ClientFrame::Ping, 0_u8), &[]), "1 trailing bytes"),
        (Control, frame(&(1_u8, "No Name!", Normal, 0_u8), &[]), "name"),
        (Control, frame(&(1_u8, 1_u64 << 40), &[]), "LimitExceeded"),
        (Control, frame(&(5_u8, vec![(u64::MAX, 2_u64)]), &[]), "overflows"),
        (Control, frame(&ClientFrame::Ping, b"x"), "only a batch has a payload"),
        (Normal, send(|_| {}, &RECORD[..4]), "not the 1 messages"),
        (Normal, send(|batch| batch.count = 2, RECORD), "not the 2 messages"),
        (Normal, send(|batch| batch.count = 0, &[]), "not the 0 messages"),
        (Normal, send(|_| {}, b"\0\0\0\x80\x01\0\0\0\x09"), "bad frame"),
        (Normal, send(|batch| batch.first = u64::MAX, RECORD), "out of range"),
        (Normal, send(|batch| batch.oldest = 1, RECORD), "out of range"),
        (Normal, send(|batch| batch.keys = vec!["key".parse().unwrap(); 2], RECORD), "keys"),
        (Control, frame(&ClientFrame::AwaitRoom(name("bob"), Normal, u64::MAX), &[]), "no message needs"),
        // Truncated: in the prefix, the head and the payload.
        (Normal, whole[..3].into(), "cut short"),
        (Normal, whole[..10].into(), "cut short"),
        (Normal, whole[..whole.len() - 1].into(), "cut short"),
        // Oversized.
        (Control, frame_prefix(MAX_HEAD + 1, 0), "a head of 131073 bytes is past the limit"),
        (Control, frame_prefix(1, 1 << 20), "a payload of 1048576 bytes is past the limit"),
        (Normal, frame_prefix(1, 9 << 20), "a payload of 9437184 bytes is past the limit"),
        // Misplaced.
        (Control, whole, "wrong stream"),
        (Normal, frame(&ClientFrame::Ack((1..2).into()), &[]), "wrong stream"),
        (Control, hello(), "bad frame"),
        (Control, frame(&receive, &[]).repeat(2), "twice"),
    ]
}

fn for_a_greeting() -> Vec<(Vec<u8>, &'static str)> {
    vec![
        (frame(&ClientFrame::Ping, &[]), "bad frame"),
        (b"GET / HTTP/1.1\r\n\r\n".into(), "past the limit"),
        (frame_prefix(1, 1), "past the limit of 0"),
        (hello()[..12].into(), "cut short"),
        (frame(&Hello::Enrol { secret: Secret::random(), request: vec![1, 2, 3] }, &[]), "request"),
    ]
}

#[tokio::test]
async fn a_malformed_truncated_oversized_or_misplaced_frame_ends_that_connection_alone() {
    let relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    // The same name as the healthy sender, whose own connection must not suffer.
    let faulty = relay.enrol("alice").await;
    let (mut oracle, mut receiver) = (Oracle::default(), bob.receive().await.unwrap());
    let disturbances = [alice.events(), bob.events()];

    let greetings = for_a_greeting().into_iter().map(|(bytes, words)| (None, bytes, words));
    let later = in_a_session().into_iter().map(|(lane, bytes, words)| (Some(lane), bytes, words));
    for ((lane, bytes, words), number) in greetings.chain(later).zip(0..) {
        println!("{lane:?}: {}", bytes.escape_ascii());
        let (mut raw, lane) = match lane {
            Some(lane) => (Raw::session(&relay, &faulty, Incarnation::random()).await, lane),
            None => (Raw::dial_as(&relay, &faulty).await, Lane::Control),
        };
        raw.write(lane, &bytes).await;
        if words == "cut short" {
            raw.finish(lane);
        }
        raw.expect_end(Ending::Protocol, words).await;
        store(&alice, bob.name(), number..number + 1, 8).await;
        oracle.take_all(&mut receiver, 1).await;
    }
    assert!(disturbances.iter().all(|events| events.is_empty()));
    until("every permit to return", || relay.node().usage() == Default::default()).await;
}

#[tokio::test]
async fn an_oversized_claim_takes_no_memory_and_an_abandoned_frame_gives_its_own_back() {
    let relay = Relay::start().await;
    let credentials = relay.add("alice", Profile::Service, Role::Member).await;
    let inbound = || relay.node().usage().inbound;
    let mut halfway = Raw::session(&relay, &credentials, Incarnation::random()).await;
    halfway.write(Lane::Normal, &frame_prefix(10, 990)).await;
    until("a sound claim to take its permit", || inbound() == Load::one(1000)).await;

    // With the pool in use, a permit of this size could only be waited for.
    let mut greedy = Raw::session(&relay, &credentials, Incarnation::random()).await;
    greedy.write(Lane::Normal, &frame_prefix(10, u32::MAX as usize)).await;
    greedy.expect_end(Ending::Protocol, "past the limit").await;
    assert_eq!(inbound(), Load::one(1000));

    drop(halfway);
    until("the permit to return", || inbound() == Load::ZERO).await;
}

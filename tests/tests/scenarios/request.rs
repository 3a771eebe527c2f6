//! Request and reply.

use std::time::Duration;

use tokio::task::JoinHandle;
use waypost_actors::Settings;
use waypost_client::{
    Client, Delivery, Name, NotStored, Outcome, Profile, Receiver, Refusal, Reply, ReplyTo, RequestError,
    Role,
};
use waypost_tests::{Raw, Relay, frame, in_the_end, name, numbers, ready, small_settings, store, until};
use waypost_transport::{
    Lane,
    call::{Denial, OutboxRequest, Request},
    ending::Ending,
    frame::{ClientFrame, Incarnation, RelayFrame},
    reply::Token,
};

const LONG: Duration = Duration::from_secs(60);
const GONE: Outcome = Outcome::Refused(Refusal::UnknownRecipient);

fn ask(
    client: &Client,
    to: &Name,
    body: String,
    within: Duration,
) -> JoinHandle<Result<Reply, RequestError>> {
    let (client, to) = (client.clone(), to.clone());
    tokio::spawn(async move { client.request(&to, &body, within).await })
}

async fn next_request(receiver: &mut Receiver) -> (Delivery, ReplyTo) {
    let request = in_the_end("a request", receiver.next()).await.unwrap();
    let to = request.reply_to().unwrap();
    request.ack();
    (request, to)
}

async fn answer(client: &Client, to: &ReplyTo, body: &[u8]) {
    client.reply(to, body).await.await.into_result().unwrap();
}

#[tokio::test]
async fn each_reply_finds_its_request_and_passes_the_full_window_of_the_peers_own_receiver() {
    let relay = Relay::start().await;
    let (sensor, bob) = (relay.member("sensor", Profile::Device).await, relay.peer("bob").await);
    store(&bob, sensor.name(), 0..20, 8).await;
    let mut own = sensor.receive().await.unwrap();
    let unacknowledged = ready(&mut own).await;
    assert_eq!(unacknowledged.len(), 16);

    // More than a device's window holds, so the replies must be acknowledged too.
    let asked: Vec<_> = (0..50).map(|n| ask(&sensor, bob.name(), n.to_string(), LONG)).collect();
    let (mut receiver, mut requests) = (bob.receive().await.unwrap(), Vec::new());
    for _ in &asked {
        requests.push(next_request(&mut receiver).await);
    }
    for (request, to) in requests.iter().rev() {
        answer(&bob, to, &[b"re ", request.body()].concat()).await;
    }
    for (n, asked) in asked.into_iter().enumerate() {
        let reply = asked.await.unwrap().unwrap();
        assert_eq!((reply.from(), reply.body()), (bob.name(), format!("re {n}").as_bytes()));
    }

    // Replies 1 to 16 were acknowledged, and the peer's own messages with those places were not.
    assert!(ready(&mut own).await.is_empty());
    assert_eq!(relay.stored_for("sensor").await.count, 20);
    unacknowledged.iter().for_each(Delivery::ack);
    assert_eq!(numbers(&ready(&mut own).await), [16, 17, 18, 19]);
}

#[tokio::test]
async fn one_who_may_not_send_to_the_asker_may_still_reply() {
    let relay = Relay::start().await;
    let (agent, sensor) = (
        relay.connect(&relay.add("agent", Profile::Agent, Role::Operator).await).await,
        relay.member("sensor", Profile::Device).await,
    );
    assert_eq!(sensor.send(agent.name(), "hi").await.await, Outcome::Refused(Refusal::Forbidden));
    let asked = ask(&agent, sensor.name(), "how warm?".into(), LONG);
    let (_, to) = next_request(&mut sensor.receive().await.unwrap()).await;
    sensor.reply_failure(&to, "no thermometer").await.await.into_result().unwrap();
    assert_eq!(asked.await.unwrap(), Err(RequestError::Failed("no thermometer".into())));

    let refused = sensor.request(agent.name(), "hi", LONG).await;
    assert_eq!(refused, Err(NotStored::Refused(Refusal::Forbidden).into()));
}

#[tokio::test]
async fn only_the_one_who_was_asked_can_answer_and_only_the_asker_can_read_or_close() {
    let relay = Relay::start().await;
    let carols = relay.add("carol", Profile::Service, Role::Member).await;
    let (alice, bob, carol) =
        (relay.peer("alice").await, relay.peer("bob").await, relay.connect(&carols).await);
    let asked = ask(&alice, bob.name(), "?".into(), LONG);
    let (_, to) = next_request(&mut bob.receive().await.unwrap()).await;
    let outbox = to.outbox().clone();

    answer(&carol, &to, b"carol, who was shown the request").await;
    answer(&bob, &ReplyTo::new(outbox.clone(), Token::random()).unwrap(), b"bob, to another request").await;
    let mut raw = Raw::session(&relay, &carols, Incarnation::random()).await;
    let close = ClientFrame::Call(1, Request::Outbox(outbox.clone(), OutboxRequest::CloseReplies));
    raw.write(Lane::Control, &frame(&close, &[])).await;
    assert_eq!(raw.hear().await, RelayFrame::Reply(1, Err(Denial::Forbidden)));
    raw.write(Lane::Control, &frame(&ClientFrame::Collect(outbox), &[])).await;
    raw.expect_end(Ending::Protocol, "not its own").await;

    answer(&bob, &to, b"bob").await;
    assert_eq!(asked.await.unwrap().unwrap().body(), b"bob");
    assert_eq!(carol.send(&name("reply:made-up"), "x").await.await, GONE);
}

#[tokio::test]
async fn a_wait_outlasts_a_reconnect_and_a_power_cut() {
    let mut relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    let asked = ask(&alice, bob.name(), "?".into(), LONG);
    let (_, to) = next_request(&mut bob.receive().await.unwrap()).await;
    relay.bounce(&alice).await;
    relay.cut_power(1).await;
    relay.restart().await.unwrap();
    let large = vec![7; 1 << 20];
    answer(&bob, &to, &large).await;
    assert_eq!(asked.await.unwrap().unwrap().body(), large);
}

#[tokio::test]
async fn a_client_that_closes_takes_its_reply_outbox_along() {
    let relay = Relay::start().await;
    let (alice, bob) = (relay.peer("alice").await, relay.peer("bob").await);
    let asked = ask(&alice, bob.name(), "?".into(), LONG);
    let (_, to) = next_request(&mut bob.receive().await.unwrap()).await;
    alice.close().await.unwrap();
    assert_eq!(asked.await.unwrap(), Err(waypost_client::Error::Closed.into()));
    in_the_end("a refusal", async { while bob.reply(&to, "late").await.await != GONE {} }).await;
}

#[tokio::test]
async fn an_abandoned_reply_outbox_expires_unasked_also_after_a_restart() {
    let mut relay =
        Relay::start_with(Settings { outbox_idle: Duration::from_millis(50), ..small_settings() }).await;
    let (alices, bob) = (relay.add("alice", Profile::Service, Role::Member).await, relay.peer("bob").await);
    let incarnation = Incarnation::random();
    let outbox = waypost_transport::reply::outbox_of(&alices.name, incarnation);
    let mut raw = Raw::session(&relay, &alices, incarnation).await;
    let keep = Request::Outbox(outbox.clone(), OutboxRequest::KeepReplies(Duration::from_secs(1)));
    raw.write(Lane::Control, &frame(&ClientFrame::Call(1, keep), &[])).await;
    assert!(matches!(raw.hear().await, RelayFrame::Reply(1, Ok(_))));
    // While it is read it does not expire, however slow this test is.
    raw.write(Lane::Control, &frame(&ClientFrame::Collect(outbox.clone()), &[])).await;
    assert!(matches!(raw.hear().await, RelayFrame::Holding(_)));
    relay.cut_power(1).await;
    relay.restart().await.unwrap();

    // Any message to it would start its actor, so none is sent until that has come and gone.
    let path = format!("outbox/{outbox}");
    let is_running = || relay.node().actors().iter().any(|actor| actor.path() == path);
    until("its actor to start", is_running).await;
    until("its actor to stop", || !is_running()).await;
    assert_eq!(bob.send(&outbox, "late").await.await, GONE);
}

//! An operator's steer, interrupt and reset.

use std::{cell::Cell, time::Instant};

use serde_json::json;
use waypost_client::{PeerEdit, Profile, Rate, Throttle};
use waypost_gateway::Order;
use waypost_tests::{name, until};

use crate::{
    agents::on_each,
    host::{ALL, Host, fenced, text},
    hub::Hub,
};

async fn give(hub: &Hub, agent: &str, order: Order, words: &str) {
    hub.relay.admin.send(&name(agent), order.message(words)).await.await.into_result().unwrap();
}

#[tokio::test]
async fn an_order_ends_a_waiting_inbox_and_rides_on_the_next_result_of_any_tool_outside_the_fence() {
    on_each(&ALL, async |hub, via| {
        let mut ada = Host::agent(&hub, "ada", via).await;
        let parked = ada.begin("inbox", json!({ "wait": 60 })).await;
        give(&hub, "ada", Order::Steer, "be brief").await;
        let expected = "<operator order=\"steer\" from=\"admin\">\nbe brief\n</operator>\nNo mail.";
        assert_eq!(text(&ada.response(parked).await), expected);

        hub.mail("ada", "mail").await;
        for (tool, arguments) in [
            ("send", json!({ "to": "nobody", "body": "x" })),
            ("peers", json!({})),
            ("status", json!({ "activity": "working" })),
            ("inbox", json!({})),
        ] {
            give(&hub, "ada", Order::Interrupt, tool).await;
            let result = ada.call(tool, arguments).await;
            let order = format!(
                "<operator order=\"interrupt\" from=\"admin\">\nStop your present work now.\n{tool}\n"
            );
            assert!(
                result.starts_with(&order) && result.matches("<operator").count() == 1,
                "{via:?}: {result}"
            );
        }
        assert_eq!(ada.inbox().await, "No mail.");
        assert_eq!(hub.backlog("ada").await, 0);
    })
    .await;
}

#[tokio::test]
async fn a_reset_never_brings_back_acknowledged_mail_and_loses_none_that_is_unread() {
    on_each(&ALL, async |hub, via| {
        let mut ada = Host::agent(&hub, "ada", via).await;
        hub.mail("ada", "old").await;
        ada.inbox().await;
        ada.inbox().await;
        hub.mail("ada", "unread").await;
        give(&hub, "ada", Order::Reset, "").await;
        let result = ada.call("inbox", json!({ "again": 1 })).await;
        assert!(result.contains(r#"order="reset""#) && fenced(&result).is_empty(), "{result}");
        assert_eq!(fenced(&ada.inbox().await), ["unread"]);
    })
    .await;
}

#[tokio::test]
async fn an_interrupt_ends_a_send_that_waits_for_its_rate_and_nothing_is_sent() {
    on_each(&ALL, async |hub, via| {
        let mut ada = Host::agent(&hub, "ada", via).await;
        let throttle = Some(Throttle::Limited(Rate::new(1, 0.06).unwrap()));
        hub.relay.admin.edit_peer(&name("ada"), PeerEdit { throttle, ..PeerEdit::default() }).await.unwrap();
        ada.call("send", json!({ "to": "admin", "body": "1" })).await;
        for _ in 0..30 {
            hub.mail("ada", "noise").await;
        }
        let paced = ada.begin("send", json!({ "to": "admin", "body": "2" })).await;
        // The outcome is the same if the order comes first; this makes it likely to come second.
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        give(&hub, "ada", Order::Interrupt, "").await;
        let result = text(&ada.response(paced).await);
        assert!(result.contains(r#"order="interrupt""#) && result.contains("rate_limited"), "{result}");
        assert_eq!(hub.backlog("admin").await, 1);
    })
    .await;
}

#[tokio::test]
async fn two_agents_that_answer_each_other_forever_settle_at_the_rate_limit_until_interrupted() {
    on_each(&ALL, async |hub, via| {
        let rate = Rate::new(3, 10.0).unwrap();
        hub.relay.admin.set_throttle(Profile::Agent, Throttle::Limited(rate)).await.unwrap();
        let (ada, bo) = (Host::agent(&hub, "ada", via).await, Host::agent(&hub, "bo", via).await);
        let (sent, start) = (Cell::new(0_u32), Instant::now());
        let chatter = async |mut host: Host, other: &str| loop {
            let result = host.call("send", json!({ "to": other, "body": "and you?" })).await;
            if result.contains("<operator") || host.call("inbox", json!({})).await.contains("<operator") {
                return;
            }
            assert!(result.starts_with("stored"), "{result}");
            sent.set(sent.get() + 1);
        };
        let operator = async {
            until("the conversation to outlast the burst", || sent.get() >= 24).await;
            let allowed = 2.0 * (f64::from(rate.burst()) + rate.per_second() * start.elapsed().as_secs_f64());
            assert!(f64::from(sent.get()) <= allowed, "{} in {:?}", sent.get(), start.elapsed());
            for agent in ["ada", "bo"] {
                give(&hub, agent, Order::Interrupt, "").await;
            }
        };
        tokio::join!(chatter(ada, "bo"), chatter(bo, "ada"), operator);
    })
    .await;
}

#[tokio::test]
async fn a_reset_that_rides_on_another_tool_does_not_bring_back_the_batch_in_hand() {
    on_each(&ALL, async |hub, via| {
        let mut ada = Host::agent(&hub, "ada", via).await;
        hub.mail("ada", "task").await;
        assert_eq!(fenced(&ada.inbox().await), ["task"]);
        give(&hub, "ada", Order::Reset, "").await;
        let result = ada.call("send", json!({ "to": "admin", "body": "x" })).await;
        assert!(result.contains(r#"order="reset""#), "{result}");
        hub.mail("ada", "next").await;
        assert_eq!(fenced(&ada.inbox().await), ["next"]);
    })
    .await;
}

//! Waking an agent on stdio.

use std::time::{Duration, Instant};

use serde_json::json;
use tokio::time::sleep;
use waypost_client::{Message, Profile};
use waypost_gateway::Order;
use waypost_tests::name;

use crate::{
    attention::{announce, member},
    host::{Host, Via, fenced},
    hub::Hub,
};

#[tokio::test]
async fn waiting_mail_wakes_once_after_the_handshake_and_a_busy_agent_only_for_its_operator() {
    let hub = Hub::start().await;
    let web = hub.add("ada", Profile::Agent).await;
    hub.mail("ada", "secret 1").await;
    hub.mail("ada", "secret 2").await;
    let mut ada = Host::connect(&hub, "ada", web, Via::Stdio).await;
    assert_eq!(ada.greeting["capabilities"]["experimental"], json!({ "claude/channel": {} }));
    let wake = ada.wake().await;
    assert_eq!(wake["meta"], json!({ "cause": "mail" }));
    assert!(!wake["content"].as_str().unwrap().contains("secret"));

    hub.mail("ada", "secret 3").await;
    hub.relay.admin.send(&name("ada"), Order::Steer.message("hurry")).await.await.into_result().unwrap();
    assert_eq!(ada.wake().await["meta"]["cause"], "operator");
    assert_eq!(fenced(&ada.inbox().await).len(), 3);
    assert!(ada.unasked().await.is_empty());

    hub.mail("ada", "after the read").await;
    assert_eq!(ada.wake().await["meta"]["cause"], "mail");
}

#[tokio::test]
async fn an_agent_that_was_displaced_is_woken_again_once_the_other_receiver_has_gone() {
    let hub = Hub::start().await;
    let mut ada = Host::agent(&hub, "ada", Via::Stdio).await;
    ada.inbox().await;
    let other = hub.own_client("ada").await.receive().await.unwrap();
    hub.mail("ada", "left unread").await;
    drop(other);
    ada.wake().await;
    assert_eq!(fenced(&ada.inbox().await), ["left unread"]);
}

const PERIOD: Duration = Duration::from_millis(150);

#[tokio::test]
async fn a_host_that_drops_the_first_wakes_still_gets_its_mail_once() {
    let hub = Hub::start_with(|settings| settings.reminder = PERIOD).await;
    let web = hub.add("ada", Profile::Agent).await;
    hub.mail("ada", "only once").await;
    let start = Instant::now();
    let mut ada = Host::connect(&hub, "ada", web, Via::Stdio).await;
    for cause in ["mail", "reminder", "reminder"] {
        assert_eq!(ada.wake().await["meta"]["cause"], cause);
    }
    assert!(start.elapsed() >= 2 * PERIOD);
    assert_eq!(fenced(&ada.inbox().await), ["only once"]);
    assert_eq!(ada.inbox().await, "No mail.");
    ada.unasked().await;
    sleep(3 * PERIOD).await;
    assert!(ada.unasked().await.is_empty());
}

#[tokio::test]
async fn neither_the_first_wake_nor_a_reminder_comes_for_mail_that_attention_holds() {
    for level in ["dnd", "focus"] {
        let hub = Hub::start_with(|settings| settings.reminder = PERIOD).await;
        let mut first = member(&hub, Via::Streamable).await;
        first.call("attention", json!({ "level": level })).await;
        announce(&hub, "before the start").await;
        let mut ada = Host::connect(&hub, "ada", first.web.clone(), Via::Stdio).await;
        announce(&hub, "after it").await;
        sleep(2 * PERIOD).await;
        // What was pulled and is still unacknowledged does not wake either.
        assert_eq!(fenced(&ada.call("inbox", json!({ "pull": "all" })).await).len(), 2);
        sleep(2 * PERIOD).await;
        assert!(ada.unasked().await.is_empty(), "{level}");
        announce(&hub, "@ada now").await;
        assert_eq!(ada.wake().await["meta"]["cause"], "mail");
    }
}

#[tokio::test]
async fn a_live_duplicate_stays_silent_whichever_comes_first() {
    let hub = Hub::start().await;
    let (mut ada, admin, to) = (Host::agent(&hub, "ada", Via::Stdio).await, &hub.relay.admin, name("ada"));
    ada.inbox().await;
    let message = |key: &'static str| Message::new(key).key(key.parse().unwrap());
    assert_eq!(admin.send_live(&to, message("live first")).await.unwrap(), 1);
    ada.wake().await;
    admin.send(&to, message("live first")).await.await.into_result().unwrap();
    assert_eq!(fenced(&ada.inbox().await), ["live first"]);

    admin.send_live(&to, message("read between")).await.unwrap();
    ada.wake().await;
    assert_eq!(fenced(&ada.inbox().await), ["read between"]);
    admin.send(&to, message("read between")).await.await.into_result().unwrap();
    sleep(PERIOD).await;
    assert!(ada.unasked().await.is_empty());

    admin.send(&to, message("stored first")).await.await.into_result().unwrap();
    ada.wake().await;
    assert_eq!(fenced(&ada.inbox().await), ["stored first"]);
    admin.send_live(&to, message("stored first")).await.unwrap();
    ada.call("peers", json!({})).await;
    assert!(ada.unasked().await.is_empty());
    assert_eq!((ada.inbox().await, hub.backlog("ada").await), ("No mail.".into(), 0));
}

//! Waking an agent on stdio.

use serde_json::json;
use waypost_client::Profile;
use waypost_gateway::Order;
use waypost_tests::name;

use crate::{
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

//! Gateways in front of a cluster.

use serde_json::json;
use waypost_client::{Profile, Role};
use waypost_gateway::{Gateway, GatewayOptions};
use waypost_tests::{Cluster, name};

use crate::hub::{Web, column, http_client};

#[tokio::test]
async fn a_token_and_a_cursor_work_on_every_node_and_a_parked_poll_outlasts_its_outboxs_leader() {
    let mut cluster = Cluster::start(3).await;
    cluster.admin.add_peers(&[name("bob")], Profile::Service, Role::Member).await.unwrap();
    let token = cluster.admin.token(&name("bob")).await.unwrap().to_string();
    let leader = cluster.leader_of(&name("bob")).await;
    let options = GatewayOptions { listen: ([127, 0, 0, 1], 0).into(), ..GatewayOptions::default() };
    let gateways = [1, 2].map(|step| {
        Gateway::start(cluster.nodes[(leader + step) % 3].node().clone(), options.clone()).unwrap()
    });
    let http = http_client().build().unwrap();
    let [here, there] =
        gateways.each_ref().map(|to| Web { http: http.clone(), url: to.url(), token: token.clone() });
    for web in [&here, &there] {
        // A follower learns of a new token a moment after its leader.
        while web.poll("").await.0 == 401 {}
    }

    here.send(json!({ "to": "bob", "body": "first" })).await;
    let (_, first) = there.poll("wait=60s").await;
    assert_eq!(column(&first["messages"], "body"), json!(["first"]));
    assert_eq!(here.poll_after(&first).await.0, 204);

    let parked = async {
        loop {
            match there.poll("wait=60s").await {
                (503, _) => {}
                answered => break answered,
            }
        }
    };
    let failing = async {
        cluster.nodes[leader].kill().await;
        while here.send(json!({ "to": "bob", "body": "second", "key": "k" })).await.0 != 200 {}
    };
    let ((_, second), ()) = tokio::join!(parked, failing);
    assert_eq!(column(&second["messages"], "body"), json!(["second"]));
}

//! Request and reply across nodes.

use std::time::Duration;

use waypost_tests::in_the_end;

use crate::{cluster, peer_at};

#[tokio::test(start_paused = true)]
async fn a_reply_arrives_whichever_node_is_lost_while_it_is_awaited() {
    let mut cluster = cluster(3).await;
    let (alice, bob) = (peer_at(&cluster, 0, "alice").await, peer_at(&cluster, 1, "bob").await);
    let mut receiver = bob.receive().await.unwrap();
    for node in 0..3 {
        let body = [node as u8];
        let answer = async {
            let request = in_the_end("the request", receiver.next()).await.unwrap();
            cluster.nodes[node].kill().await;
            bob.reply(&request.reply_to().unwrap(), request.body()).await.await.into_result().unwrap();
            request.ack();
        };
        let (reply, ()) = tokio::join!(alice.request(bob.name(), &body, Duration::from_secs(60)), answer);
        assert_eq!(reply.unwrap().body(), body);
        cluster.nodes[node].restart().await.unwrap();
        cluster.settled().await;
    }
}

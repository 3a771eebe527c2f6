//! A node and two clients in one process: `cargo run -p waypost-actors --example embedded`.

use std::error::Error;

use waypost_actors::{Node, NodeOptions};
use waypost_client::{Client, Options, Profile, Role, enrol};

async fn new_peer(admin: &Client, name: &str) -> Result<Client, Box<dyn Error>> {
    let names = [name.parse()?];
    admin.add_peers(&names, Profile::Service, Role::Member).await?;
    let credentials = enrol(&admin.invite(&names[0]).await?, &Options::default()).await?;
    Ok(Client::connect(credentials).await?)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let home = tempfile::tempdir()?;
    let listen = "127.0.0.1:0".parse()?;
    let node = Node::start(NodeOptions { listen, ..NodeOptions::new(home.path()) }).await?;
    let admin = Client::connect(node.admin().clone()).await?;
    let (alice, bob) = (new_peer(&admin, "alice").await?, new_peer(&admin, "bob").await?);

    let id = alice.send(bob.name(), "hello").await.await.into_result()?;
    println!("the node at {} stored {id}", node.address());

    let delivery = bob.receive().await?.next().await?;
    println!("bob got {:?} from {}", String::from_utf8_lossy(delivery.body()), delivery.from());
    delivery.ack();
    println!("alice's receipt: {:?}", alice.receipt(&id).await?);

    for client in [alice, bob, admin] {
        client.close().await?;
    }
    Ok(node.shutdown().await?)
}

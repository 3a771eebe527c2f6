//! Prints and acknowledges what waits for a peer: `cargo run -p waypost-client --example receive -- HOME`.
//!
//! `waypost peer add bob --into HOME` makes such a home.

use waypost_client::{Client, Credentials};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let home = std::env::args_os().nth(1).ok_or("usage: receive HOME")?;

    let client = Client::connect(Credentials::load(home)?).await?;
    let mut receiver = client.receive().await?;
    // A service would call `next`, which waits for more.
    while let Some(delivery) = receiver.next_ready().await? {
        println!(
            "{} from {}: {:?}",
            delivery.id(),
            delivery.from(),
            String::from_utf8_lossy(delivery.body())
        );
        // Only after the work is done: what is not acknowledged comes again.
        delivery.ack();
    }
    // This waits until the relay has the acknowledgements on disk.
    Ok(client.close().await?)
}

//! Sends one message: `cargo run -p waypost-client --example send -- HOME TO TEXT`.
//!
//! `waypost peer add alice --into HOME` makes such a home.

use waypost_client::{Client, Credentials};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [home, to, text] = arguments.as_slice() else { return Err("usage: send HOME TO TEXT".into()) };

    let client = Client::connect(Credentials::load(home)?).await?;
    // Queue any number of messages before awaiting their outcomes, and they travel in batches.
    let pending = client.send(&to.parse()?, text).await;
    println!("stored as {}", pending.await.into_result()?);
    Ok(client.close().await?)
}

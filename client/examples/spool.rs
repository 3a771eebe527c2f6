//! Spools ten readings, which needs no relay, and forwards them once one can be reached.
//!
//! `cargo run --features spool --example spool -- HOME RECIPIENT`

use waypost_client::{
    Credentials, Lane, Options,
    spool::{Letter, Spool, SpoolOptions, Until},
};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [home, to] =
        Vec::from_iter(std::env::args().skip(1)).try_into().map_err(|_| "give HOME RECIPIENT")?;
    let credentials = Credentials::load(&home)?;
    let spool = Spool::open(&home, &credentials.name, SpoolOptions::default()).await?;

    let readings = (1..=10).map(|number| Letter::new(format!("reading {number}"))).collect();
    spool.send(&to.parse()?, Lane::Normal, readings).await?.into_result()?;
    println!("spooled: a power cut now would lose nothing");

    let interrupted = async { drop(tokio::signal::ctrl_c().await) };
    let tally = spool.forwarder(credentials, Options::default())?.run(Until::Drained, interrupted).await?;
    println!("forwarded {}, dead {}", tally.forwarded, tally.dead);
    Ok(())
}

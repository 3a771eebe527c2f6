//! Two actors in processes of their own sum squares on a cluster of three nodes, while every node
//! and every actor is killed in turn: `cargo run -p waypost --example tally`.
//!
//! It fails unless the total is exact. The nodes and the actors are this program again.

mod actors;

use std::{
    env::{args, current_exe},
    path::Path,
    process::{ExitCode, Stdio},
    time::Duration,
};

use actors::{Squarer, Tally, ToSquarer, ToTally};
use anyhow::{Result, ensure};
use tokio::process::{Child, Command};
use waypost::local::Processes;
use waypost_client::{Client, Credentials, Options, Profile, Role, actor::Remote, login};

const PATIENCE: Duration = Duration::from_secs(120);
/// How many numbers are cast at a time.
const WAVE: u64 = 15;

fn main() -> ExitCode {
    let outcome = match args().collect::<Vec<_>>().as_slice() {
        [_, word, ..] if word == "serve" => return waypost::run(),
        [_, word, home] if word == "--actor-at" => be_actor(home.as_ref()),
        _ => show(),
    };
    outcome
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Serves the name whose credentials are in `home`, for as long as the parent lives.
#[tokio::main(flavor = "current_thread")]
async fn be_actor(home: &Path) -> Result<()> {
    let client = Client::start(Credentials::load(home)?, Options { timeout: None, ..Options::default() })?;
    let serve = async {
        match client.name().as_str() {
            "tally" => client.bind(Tally(home.join("count")), ()).await?.stopped().await?,
            _ => client.bind(Squarer(client.remote("tally".parse()?)), ()).await?.stopped().await?,
        }
        Ok(())
    };
    std::thread::spawn(|| {
        std::io::stdin().lines().count();
        std::process::exit(0)
    });
    serve.await
}

fn start_actor(home: &Path) -> Result<Child> {
    Ok(Command::new(current_exe()?)
        .arg("--actor-at")
        .arg(home)
        .stdin(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?)
}

/// Casts the numbers from 1 on.
struct Numbers {
    squarer: Remote<ToSquarer>,
    last: u64,
}

impl Numbers {
    async fn cast_wave(&mut self) -> Result<()> {
        let mut queued = Vec::new();
        for _ in 0..WAVE {
            self.last += 1;
            queued.push(self.squarer.queue(&ToSquarer::Square(self.last)).await?);
        }
        for pending in queued {
            pending.await.into_result()?;
        }
        Ok(())
    }

    async fn flush(&self) -> Result<()> {
        Ok(self.squarer.call(ToSquarer::Flush, PATIENCE).await?)
    }

    /// Returns when the actors are in the middle of their work.
    async fn set_busy(&mut self, tally: &Remote<ToTally>) -> Result<()> {
        self.flush().await?;
        let before = tally.call(ToTally::Total, PATIENCE).await?;
        self.cast_wave().await?;
        while tally.call(ToTally::Total, PATIENCE).await? == before {}
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn show() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let mut cluster = Processes::start(&current_exe()?, dir.path(), 3).await?;
    let (admin, names) = (cluster.admin().await?, ["squarer".parse()?, "tally".parse()?]);
    admin.add_peers(&names, Profile::Service, Role::Member).await?;
    let mut actors = Vec::new();
    for name in &names {
        let home = dir.path().join(name.as_str());
        login(&home, &admin.invite(name).await?, &Options::default()).await?;
        actors.push((name, start_actor(&home)?, home));
    }
    let mut numbers = Numbers { squarer: admin.remote(names[0].clone()), last: 0 };
    let tally = admin.remote(names[1].clone());

    for (name, process, home) in &mut actors {
        numbers.set_busy(&tally).await?;
        process.kill().await?;
        println!("killed the actor {name} after {} numbers", numbers.last);
        numbers.cast_wave().await?;
        *process = start_actor(home)?;
    }
    for node in 0..cluster.nodes.len() {
        numbers.set_busy(&tally).await?;
        cluster.nodes[node].kill().await?;
        println!("killed the node {} after {} numbers", cluster.nodes[node].name, numbers.last);
        numbers.cast_wave().await?;
        cluster.nodes[node].start(None).await?;
        cluster.settled().await?;
    }

    numbers.flush().await?;
    let (total, right) =
        (tally.call(ToTally::Total, PATIENCE).await?, (1..=numbers.last).map(|n| n * n).sum::<u64>());
    println!("the squares of 1 to {} add up to {total}", numbers.last);
    ensure!(total == right, "they should add up to {right}");
    for (_, process, _) in &mut actors {
        process.kill().await?;
    }
    admin.close().await?;
    cluster.kill().await
}

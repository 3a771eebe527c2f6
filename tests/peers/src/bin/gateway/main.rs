//! Measures the gateway of a real node with default settings.

mod agents;
mod http;
#[expect(dead_code, reason = "this benchmark does not measure memory")]
#[path = "../../server.rs"]
mod server;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use clap::Parser;
use tokio::process::Command;
use waypost_client::{Client, Credentials, Name, Profile, Role};

use crate::{
    http::Web,
    server::{Server, free_address},
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measure a Waypost node's gateway: waking a poll, batches over HTTP, and interrupts
#[derive(Parser)]
struct Args {
    /// The waypost binary
    waypost: PathBuf,
    /// Where the node keeps its data, on the disk to measure [default: the binary's folder]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// How long each row runs
    #[arg(long, default_value = "10")]
    seconds: u64,
}

struct Bench {
    waypost: PathBuf,
    home: PathBuf,
    url: String,
    admin: Client,
    span: Duration,
}

impl Bench {
    async fn add(&self, name: &str, profile: Profile) -> Result<Web> {
        let name: Name = name.parse()?;
        self.admin.add_peers(std::slice::from_ref(&name), profile, Role::Member).await?;
        let token = self.admin.token(&name).await?.to_string();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
        Ok(Web { http, url: self.url.clone(), name, token })
    }
}

fn spread(mut times: Vec<Duration>) -> String {
    times.sort();
    let at = |percent: usize| {
        times.get(times.len().saturating_sub(1) * percent / 100).copied().unwrap_or_default()
    };
    format!("median {:.2?}, 99% {:.2?}, worst {:.2?} of {}", at(50), at(99), at(100), times.len())
}

async fn measure(bench: &Bench) -> Result<()> {
    println!("| Workload | Result |\n|---|---|");
    println!("| `POST` to the answer of a parked poll, synced | {} |", spread(http::wakes(bench).await?));
    for size in [128, 1024] {
        let rate = http::batches(bench, size).await?.rate();
        println!(
            "| Lists of 1,000 bodies of {size} B, sent, polled and acknowledged | {rate:.0} messages/s |"
        );
    }
    let (rate, times) = agents::interrupts(bench).await?;
    println!("| Two agents answering each other, on stdio and `/mcp` | {rate:.1} messages/s each |");
    println!("| An interrupt, from its send to their tool result | {} |", spread(times));
    Ok(())
}

async fn start(waypost: &Path, data: &Path) -> Result<(Server, String)> {
    let (mut command, http) = (Command::new(waypost), free_address()?);
    // A cleared environment holds no WAYPOST_* setting.
    command
        .env_clear()
        .args(["serve", "--listen", "127.0.0.1:0", "--home", "home"])
        .arg(format!("--http={http}"));
    Ok((Server::start(command, data, |line| line.starts_with("ready")).await?, format!("http://{http}")))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Args { waypost, dir, seconds } = Args::parse();
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let waypost = waypost.canonicalize().with_context(|| format!("cannot find {}", waypost.display()))?;
    let dir = dir.as_deref().or(waypost.parent()).context("the binary is in no folder")?;
    let data = tempfile::Builder::new().prefix("gateway-data-").tempdir_in(dir)?;
    let (server, url) = start(&waypost, data.path()).await?;
    let home = data.path().join("home");
    let admin = Client::connect(Credentials::load(&home)?).await?;
    let bench = Bench { waypost, home, url, admin, span: Duration::from_secs(seconds) };
    // Leaving through here ends the children and removes their data.
    tokio::select! {
        measured = measure(&bench) => measured.with_context(|| server.last_words()),
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
    }
}

//! Two agents that answer each other forever, and an operator who interrupts them.

use std::{
    cell::Cell,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    sync::mpsc,
    time::sleep,
};
use waypost_client::Profile;
use waypost_gateway::Order;

use crate::{Bench, http::Web};

/// Long enough to use up an agent's burst.
const SETTLING: Duration = Duration::from_secs(2);

enum Agent {
    Stdio(Box<Child>, Lines<BufReader<ChildStdout>>),
    Http(Web),
}

impl Agent {
    async fn call(&mut self, tool: &str, arguments: Value) -> Result<String> {
        let params = json!({ "name": tool, "arguments": arguments });
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
        let response: Value = match self {
            Self::Http(web) => web.post("/mcp", &request).await?.json().await?,
            Self::Stdio(server, lines) => {
                server
                    .stdin
                    .as_mut()
                    .context("no pipe")?
                    .write_all(format!("{request}\n").as_bytes())
                    .await?;
                loop {
                    let heard: Value =
                        serde_json::from_str(&lines.next_line().await?.context("mcp has ended")?)?;
                    if heard["id"] == 1 {
                        break heard;
                    }
                }
            }
        };
        Ok(response["result"]["content"][0]["text"].as_str().with_context(|| response.to_string())?.into())
    }

    /// It reports each interrupt, and carries on.
    async fn chatter(
        mut self,
        other: &str,
        stored: &Cell<u32>,
        interrupted: &mpsc::Sender<Instant>,
    ) -> Result<()> {
        loop {
            for (tool, arguments) in
                [("send", json!({ "to": other, "body": "and you?" })), ("inbox", json!({}))]
            {
                let result = self.call(tool, arguments).await?;
                if result.starts_with("<operator") {
                    interrupted.send(Instant::now()).await?;
                }
                stored.set(stored.get() + u32::from(result.lines().any(|line| line.starts_with("stored"))));
            }
        }
    }
}

/// Each agent's settled rate, and how long interrupts took to reach them.
pub(crate) async fn interrupts(bench: &Bench) -> Result<(f64, Vec<Duration>)> {
    let (ada, bo) = (bench.add("ada", Profile::Agent).await?, bench.add("bo", Profile::Agent).await?);
    let mut command = Command::new(&bench.waypost);
    command.env_clear().args(["mcp", "--as", "ada", "--home"]).arg(&bench.home);
    let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let lines = BufReader::new(server.stdout.take().context("no pipe")?).lines();
    let (names, stored) = ([ada.name, bo.name.clone()], Cell::new(0));
    let (interrupted, mut reports) = mpsc::channel(1);
    let operator = async {
        sleep(SETTLING).await;
        let before = stored.get();
        sleep(bench.span).await;
        let rate = f64::from(stored.get() - before) / 2.0 / bench.span.as_secs_f64();
        let (mut times, start) = (Vec::new(), Instant::now());
        for name in names.iter().cycle().take_while(|_| start.elapsed() < bench.span) {
            sleep(Duration::from_millis(rand::random_range(20..200))).await;
            let sent = Instant::now();
            bench.admin.send(name, Order::Interrupt.message("")).await.await.into_result()?;
            times.push(reports.recv().await.context("the agents have ended")? - sent);
        }
        Ok((rate, times))
    };
    let chatter = async {
        let ada = Agent::Stdio(server.into(), lines).chatter("bo", &stored, &interrupted);
        tokio::try_join!(ada, Agent::Http(bo).chatter("ada", &stored, &interrupted))
    };
    tokio::select! {
        measured = operator => measured,
        Err(error) = chatter => Err(error),
    }
}

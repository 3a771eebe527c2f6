//! Sending and polling over HTTP.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use base64::{
    Engine,
    engine::{Simd, general_purpose::PAD},
};
use futures_util::future::try_join_all;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;
use waypost::bench::{Burst, Length, Recipient, Sender, Tally, Workload, measure};
use waypost_client::{Name, Profile};

use super::Figures;
use crate::{
    node::Node,
    traffic::Shape,
    web::{Received, Web},
};

/// Ample for a poll to be parked.
const PARKING: Duration = Duration::from_millis(10);

impl Recipient for Web {
    async fn receive(&mut self, tally: &mut Tally) -> Result<()> {
        let base64 = Simd::standard(PAD);
        for Received { body, body_base64 } in self.poll().await? {
            let binary = body_base64.map(|text| base64.decode(text)).transpose()?;
            tally.record(&binary.or(body.map(String::into_bytes)).unwrap_or_default())?;
        }
        Ok(())
    }

    async fn confirm_acks(&mut self) -> Result<()> {
        self.ack().await
    }
}

/// It has one list under way at a time, since separate requests keep no order.
struct Poster {
    web: Web,
    to: Name,
}

impl Sender for Poster {
    async fn send(&mut self, burst: &mut Burst) -> Result<()> {
        #[derive(Deserialize)]
        struct Sent {
            status: String,
        }
        // Written by hand, so that this program leaves more of the two cores to the node.
        let (count, base64) = (burst.remaining(), Simd::standard(PAD));
        let (opening, mut list) = (format!(r#"{{"to":"{}","body_base64":""#, self.to), String::from("["));
        while let Some((_, body)) = burst.next_message() {
            list.push_str(&opening);
            base64.encode_string(body, &mut list);
            list.push_str(if burst.remaining() > 0 { r#""},"# } else { r#""}]"# });
        }
        let response = self.web.request(Method::POST, "/v1/messages").body(list).send().await?;
        let outcomes: Vec<Sent> = response.error_for_status()?.json().await?;
        let stored = outcomes.iter().filter(|sent| sent.status == "stored").count();
        ensure!(stored == count, "{stored} of {count} were stored");
        Ok(())
    }

    async fn confirm(&mut self, _: usize) -> Result<()> {
        Ok(())
    }
}

async fn pair(node: &Node, label: &str) -> Result<(Poster, Web)> {
    let recipient = Web::add(node, &format!("{label}-recipient"), Profile::Service).await?;
    let web = Web::add(node, &format!("{label}-sender"), Profile::Service).await?;
    Ok((Poster { web, to: recipient.name.clone() }, recipient))
}

pub(super) async fn rows(node: &Node, span: Duration) -> Result<()> {
    for (size, list) in [(128, 1000), (1 << 10, 1000), (64 << 10, 64)] {
        // A burst is a quarter of what is in flight.
        let workload =
            Workload { in_flight: (4 * list).try_into()?, ..Workload::new(size, Length::Time(span)) };
        for (pairs, interface) in [(1, "HTTP, one sender and poller"), (4, "HTTP, four of each")] {
            let runs = (0..pairs).map(async |number| {
                let (poster, poller) = pair(node, &format!("lists-{size}-{pairs}-{number}")).await?;
                measure(workload, poster, vec![poller]).await
            });
            let runs = try_join_all(runs).await?;
            let elapsed = runs.iter().map(|run| run.elapsed).max().unwrap_or_default();
            let figures = Figures::counted(runs.iter().map(|run| run.messages).sum(), size, elapsed);
            Figures { note: format!("lists of {list}"), ..figures }.print(interface, Shape::Plain(size));
        }
    }
    Figures::default().timed(wakes(node, span).await?).print("HTTP, to a parked poll", Shape::Plain(128));
    Ok(())
}

/// From the start of a send until the poll's answer has been read.
async fn wakes(node: &Node, span: Duration) -> Result<Vec<Duration>> {
    let (poster, mut poller) = pair(node, "wakes").await?;
    let (mut times, start) = (Vec::new(), Instant::now());
    while start.elapsed() < span {
        let body = format!("{:0128}", times.len());
        let sending = async {
            tokio::time::sleep(PARKING).await;
            let sent = Instant::now();
            poster.web.post("/v1/messages", &json!({ "to": poster.to, "body": body })).await?.bytes().await?;
            anyhow::Ok(sent)
        };
        let polling = async { poller.poll_for(&body).await.map(|()| Instant::now()) };
        let (sent, woken) = tokio::try_join!(sending, polling)?;
        times.push(woken - sent);
    }
    Ok(times)
}

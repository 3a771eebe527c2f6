//! Sending and polling over HTTP.

use std::{
    num::NonZeroUsize,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::{Response, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;
use waypost::bench::{Burst, Length, Measurement, Recipient, Sender, Tally, Workload, measure};
use waypost_client::{Name, Profile};

use crate::Bench;

/// Ample for a poll to be parked.
const PARKING: Duration = Duration::from_millis(10);

pub(crate) struct Web {
    pub(crate) http: reqwest::Client,
    pub(crate) url: String,
    pub(crate) name: Name,
    pub(crate) token: String,
}

impl Web {
    pub(crate) async fn post(&self, path: &str, json: &impl Serialize) -> Result<Response> {
        let request = self.http.post(format!("{}{path}", self.url)).bearer_auth(&self.token).json(json);
        Ok(request.send().await?.error_for_status()?)
    }
}

#[derive(Deserialize)]
struct Batch {
    messages: Vec<Received>,
    cursor: String,
}

#[derive(Deserialize)]
struct Received {
    body: Option<String>,
    body_base64: Option<String>,
}

struct Poller {
    web: Web,
    cursor: String,
}

impl Poller {
    async fn poll(&mut self) -> Result<Vec<Received>> {
        let url = format!("{}/v1/messages?wait=30s&max=10000&ack={}", self.web.url, self.cursor);
        let response = self.web.http.get(url).bearer_auth(&self.web.token).send().await?;
        ensure!(response.status() == StatusCode::OK, "a poll was answered {}", response.status());
        let Batch { messages, cursor } = response.json().await?;
        self.cursor = cursor;
        Ok(messages)
    }
}

impl Recipient for Poller {
    async fn receive(&mut self, tally: &mut Tally) -> Result<()> {
        for Received { body, body_base64 } in self.poll().await? {
            let binary = body_base64.map(|text| STANDARD.decode(text)).transpose()?;
            tally.record(&binary.or(body.map(String::into_bytes)).unwrap_or_default())?;
        }
        Ok(())
    }

    async fn confirm_acks(&mut self) -> Result<()> {
        self.web.post("/v1/ack", &json!({ "cursor": self.cursor })).await.map(drop)
    }
}

/// It has one list under way at a time, since separate requests keep no order.
struct Poster {
    web: Web,
    to: Name,
}

impl Sender for Poster {
    async fn send(&mut self, burst: &mut Burst) -> Result<()> {
        #[derive(Serialize)]
        struct Outgoing<'a> {
            to: &'a Name,
            body_base64: String,
        }
        #[derive(Deserialize)]
        struct Sent {
            status: String,
        }
        let mut list = Vec::with_capacity(burst.remaining());
        while let Some((_, body)) = burst.next_message() {
            list.push(Outgoing { to: &self.to, body_base64: STANDARD.encode(body) });
        }
        let outcomes: Vec<Sent> = self.web.post("/v1/messages", &list).await?.json().await?;
        let stored = outcomes.iter().filter(|sent| sent.status == "stored").count();
        ensure!(stored == list.len(), "{stored} of {} were stored", list.len());
        Ok(())
    }

    async fn confirm(&mut self, _: usize) -> Result<()> {
        Ok(())
    }
}

async fn pair(bench: &Bench, label: &str) -> Result<(Poster, Poller)> {
    let recipient = bench.add(&format!("{label}-recipient"), Profile::Service).await?;
    let web = bench.add(&format!("{label}-sender"), Profile::Service).await?;
    Ok((Poster { web, to: recipient.name.clone() }, Poller { web: recipient, cursor: String::new() }))
}

pub(crate) async fn batches(bench: &Bench, size: usize) -> Result<Measurement> {
    let (poster, poller) = pair(bench, &format!("batches-{size}")).await?;
    // A burst is a quarter of this.
    let in_flight = NonZeroUsize::new(4000).expect("not zero");
    measure(Workload { in_flight, ..Workload::new(size, Length::Time(bench.span)) }, poster, vec![poller])
        .await
}

/// From the start of a send until the poll's answer has been read.
pub(crate) async fn wakes(bench: &Bench) -> Result<Vec<Duration>> {
    let (poster, mut poller) = pair(bench, "wakes").await?;
    let (mut times, start) = (Vec::new(), Instant::now());
    while start.elapsed() < bench.span {
        let body = format!("{:0128}", times.len());
        let sending = async {
            tokio::time::sleep(PARKING).await;
            let sent = Instant::now();
            poster.web.post("/v1/messages", &json!({ "to": poster.to, "body": body })).await?.bytes().await?;
            anyhow::Ok(sent)
        };
        let polling = async { Ok((poller.poll().await?, Instant::now())) };
        let (sent, (messages, woken)) = tokio::try_join!(sending, polling)?;
        ensure!(matches!(&*messages, [only] if only.body.as_ref() == Some(&body)), "the wrong message came");
        times.push(woken - sent);
    }
    Ok(times)
}

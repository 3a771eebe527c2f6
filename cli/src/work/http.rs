//! Jobs through the HTTP gateway, for networks that block UDP.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    time::{Instant, sleep, sleep_until, timeout_at},
};
use waypost_client::{FAILED, Headers, Name, ReplyTo, SizeLimit, Verdict, sealed};

use super::{
    gateway::{Gateway, is_passing},
    source::{Facts, Source, Task},
};
use crate::terminal::note;

/// Between attempts at a gateway that does not answer.
const PAUSE: Duration = Duration::from_secs(1);
/// How long an outcome is offered to such a gateway.
const REPORTING: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[group(id = "gateway")]
pub(super) struct Args {
    /// Work through this HTTP gateway, with the bearer token in WAYPOST_TOKEN
    #[arg(long, value_name = "URL")]
    pub(super) url: Option<reqwest::Url>,
    /// The only certificate authority to trust for it, as PEM [default: the system's]
    #[arg(long, value_name = "FILE", requires = "url")]
    pub(super) ca: Option<PathBuf>,
}

/// A lease, or a message of the peer's own outbox.
#[derive(Deserialize)]
struct Taken {
    /// A live message has none.
    id: Option<String>,
    job: Option<String>,
    term_ms: Option<u64>,
    attempt: Option<u32>,
    #[serde(default)]
    last_attempt: bool,
    from: String,
    headers: Headers,
    body: Option<String>,
    body_base64: Option<String>,
}

/// A message of the peer's own outbox that is to be tried again: its id, when, and as which attempt.
type Retry = Option<(String, Instant, u32)>;

pub(super) struct Http<'a> {
    gateway: &'a Gateway,
    queue: Option<Name>,
    /// Locked by the job in hand, since a poll brings the same message until it is settled.
    retry: Arc<Mutex<Retry>>,
    has_answered: bool,
}

pub(super) struct Fetched<'a> {
    gateway: &'a Gateway,
    taken: Taken,
    id: String,
    body: Vec<u8>,
    /// `None` for a lease.
    retry: Option<OwnedMutexGuard<Retry>>,
}

impl<'a> Http<'a> {
    pub(super) fn new(gateway: &'a Gateway, queue: Option<Name>) -> Self {
        Self { gateway, queue, retry: Arc::default(), has_answered: false }
    }

    async fn poll(&self, wait: Duration) -> Result<Value> {
        let query = format!("wait={}s", wait.as_secs());
        match &self.queue {
            Some(queue) => {
                self.gateway.call(&format!("queues/{queue}/lease?{query}"), Some(Value::Null), wait).await
            }
            None => {
                let batch = self.gateway.call(&format!("messages?max=1&{query}"), None, wait).await?;
                Ok(batch["messages"][0].clone())
            }
        }
    }
}

impl<'a> Source for Http<'a> {
    type Job = Fetched<'a>;

    async fn take(&mut self, _: usize, wait: Duration) -> Result<Vec<Fetched<'a>>> {
        let retry = self.retry.clone().lock_owned().await;
        if let Some((_, due, _)) = *retry {
            sleep_until(due).await;
        }
        // Until the gateway has answered once, a failure is more likely a wrong address.
        let wait = if self.has_answered { wait } else { Duration::ZERO };
        let polled = match self.poll(wait).await {
            Err(error) if self.has_answered && is_passing(&error) => {
                note(format_args!("{error:#}; trying again"));
                sleep(PAUSE).await;
                Value::Null
            }
            polled => polled?,
        };
        self.has_answered = true;
        let taken: Option<Taken> =
            serde_json::from_value(polled).context("the gateway's answer is no job")?;
        let Some((id, mut taken)) = taken.and_then(|taken| Some((taken.id.clone()?, taken))) else {
            return Ok(Vec::new());
        };
        anyhow::ensure!(
            self.queue.is_some() || !taken.headers.contains_key(sealed::MARK.0),
            "{id} is sealed, and HTTP cannot open it: it stays for a receiver that has this peer's keys"
        );
        let binary = taken.body_base64.take().map(|text| STANDARD.decode(text)).transpose()?;
        let body = binary.or(taken.body.take().map(String::into_bytes)).unwrap_or_default();
        taken.attempt = taken.attempt.or(retry.as_ref().filter(|retry| retry.0 == id).map(|retry| retry.2));
        let retry = self.queue.is_none().then_some(retry);
        Ok(vec![Fetched { gateway: self.gateway, taken, id, body, retry }])
    }
}

impl Fetched<'_> {
    /// Keeps trying until `deadline` while the gateway cannot be reached or refuses for now.
    async fn insist(&self, path: &str, json: Value, deadline: Instant) -> Result<Value> {
        loop {
            match self.gateway.call(path, Some(json.clone()), Duration::ZERO).await {
                Err(error) if is_passing(&error) && Instant::now() + PAUSE < deadline => sleep(PAUSE).await,
                answered => return answered,
            }
        }
    }

    async fn report(&self, path: &str, json: Value) -> Result<Value> {
        self.insist(path, json, Instant::now() + REPORTING).await
    }

    /// Does nothing unless the job is a request. If the asker has gone, the work is done all the same.
    async fn reply(&self, body: &[u8], headers: Value) -> Result<()> {
        let Some(to) = ReplyTo::of(&self.taken.headers).map(|to| to.to_string()) else { return Ok(()) };
        // In a list, a refusal is an outcome and not an error.
        let reply =
            json!([{ "to": to, "key": to, "body_base64": STANDARD.encode(body), "headers": headers }]);
        let outcome = self.report("messages", reply).await?[0].take();
        let is_done = outcome["id"].is_string() || outcome["reason"] == "unknown_recipient";
        anyhow::ensure!(is_done, "{}", outcome["reason"].as_str().unwrap_or("the outcome is unknown"));
        Ok(())
    }

    /// Returns whether the job is now a dead letter.
    async fn settle(&mut self, verdict: &Verdict) -> Result<bool> {
        let (id, attempt) = (self.id.clone(), self.facts().attempt);
        let abandonment = match verdict {
            Verdict::Complete => Value::Null,
            Verdict::Fail { why, .. } => json!({ "verdict": "fail", "why": why }),
            Verdict::Reject { why } => json!({ "verdict": "reject", "why": why }),
            Verdict::HandBack { delay } => {
                json!({ "verdict": "hand_back", "delay": format!("{}ms", delay.as_millis()) })
            }
        };
        let Some(mut retry) = self.retry.take() else {
            let action = if *verdict == Verdict::Complete { "complete" } else { "abandon" };
            self.report(&format!("leases/{id}/{action}"), abandonment).await?;
            let has_failed = matches!(verdict, Verdict::Fail { .. });
            return Ok(matches!(verdict, Verdict::Reject { .. }) || (has_failed && self.taken.last_attempt));
        };
        let after = |pause, attempt| Some((id.clone(), Instant::now() + pause, attempt));
        // What holds if the report fails.
        *retry = after(PAUSE, attempt);
        let judged = match verdict {
            Verdict::Complete => self.report("ack", json!({ "ids": [id] })).await?,
            Verdict::HandBack { delay } => {
                json!({ "backoff_ms": delay.as_millis() as u64, "attempts": attempt - 1 })
            }
            // Not insisted on: each request that arrives would count.
            _ => self.insist(&format!("messages/{id}/fail"), abandonment, Instant::now()).await?,
        };
        let again = judged["backoff_ms"].as_u64().zip(judged["attempts"].as_u64());
        *retry = again.and_then(|(pause, failed)| after(Duration::from_millis(pause), failed as u32 + 1));
        Ok(judged["fate"] == "dead")
    }
}

impl Task for Fetched<'_> {
    fn facts(&self) -> Facts {
        let Taken { job, from, attempt, headers, .. } = &self.taken;
        Facts {
            id: job.as_ref().unwrap_or(&self.id).clone(),
            from: from.clone(),
            attempt: attempt.unwrap_or(1),
            reply_limit: ReplyTo::of(headers).map(|_| SizeLimit::DEFAULT.body),
        }
    }

    fn body(&self) -> &[u8] {
        &self.body
    }

    async fn keep_alive(&self) {
        let Some(term) = self.taken.term_ms.map(Duration::from_millis) else {
            return std::future::pending().await;
        };
        let (path, mut ends) = (format!("leases/{}/heartbeat", self.id), Instant::now() + term);
        loop {
            let sent = Instant::now();
            let Ok(Ok(renewed)) = timeout_at(ends, self.insist(&path, Value::Null, ends)).await else {
                return;
            };
            let term = renewed["term_ms"].as_u64().map_or(term, Duration::from_millis);
            ends = sent + term;
            sleep_until(sent + term / 3).await;
        }
    }

    async fn finish(mut self, mut verdict: Verdict, stdout: Vec<u8>) -> Result<()> {
        // The reply is stored first, so that a crash between the two loses neither.
        if verdict == Verdict::Complete
            && let Err(error) = self.reply(&stdout, json!({})).await
        {
            verdict = Verdict::fail(format!("its reply was not stored: {error}"));
        }
        if self.settle(&verdict).await?
            && let Verdict::Fail { why, .. } | Verdict::Reject { why } = &verdict
        {
            self.reply(why.as_bytes(), json!({ FAILED: "" })).await?;
        }
        Ok(())
    }
}

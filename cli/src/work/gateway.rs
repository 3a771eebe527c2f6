//! Calls to a relay's HTTP gateway.

use std::{net::IpAddr, path::Path, time::Duration};

use anyhow::{Context as _, Result};
use reqwest::{Certificate, StatusCode, Url, redirect::Policy};
use serde_json::Value;
use waypost_client::Token;
use waypost_transport::text;

use crate::{exit::Exit, terminal::one_line};

const TOKEN: &str = "WAYPOST_TOKEN";
const CONNECT_TIME: Duration = Duration::from_secs(10);
/// How long an answer may take, beyond the wait that was asked for.
const ANSWER_TIME: Duration = Duration::from_secs(120);

pub(super) struct Gateway {
    http: reqwest::Client,
    base: String,
    token: Token,
}

/// Whether trying again may help.
pub(super) fn is_passing(error: &anyhow::Error) -> bool {
    Exit::of(error) == Exit::Unreachable
}

fn roots(path: &Path) -> Result<Vec<Certificate>> {
    let roots = Certificate::from_pem_bundle(text::read_pem(path)?.as_bytes())?;
    anyhow::ensure!(!roots.is_empty(), "it holds no certificate");
    Ok(roots)
}

impl Gateway {
    pub(super) fn new(url: &Url, authority: Option<&Path>) -> Result<Self> {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
        if url.scheme() != "https" && !(url.scheme() == "http" && is_local) {
            return Err(
                Exit::Usage.because("--url must be https, unless it is on loopback: it gets the token")
            );
        }
        let token = std::env::var(TOKEN).map_err(|_| {
            Exit::Usage
                .because(format!("--url needs a token in {TOKEN}; `waypost peer token NAME` makes one"))
        })?;
        let token = token.parse().map_err(|error| Exit::Usage.because(format!("{TOKEN}: {error}")))?;
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        let mut http = reqwest::Client::builder().redirect(Policy::none()).connect_timeout(CONNECT_TIME);
        if is_local {
            http = http.no_proxy();
        }
        if let Some(path) = authority {
            http =
                http.tls_certs_only(roots(path).with_context(|| format!("cannot use {}", path.display()))?);
        } else if url.scheme() == "http" {
            // A system without roots must not stop plain HTTP.
            http = http.tls_certs_only([]);
        }
        let base = format!("{}/v1", url.as_str().trim_end_matches('/'));
        Ok(Self { http: http.build()?, base, token })
    }

    /// A POST if there is `json`, with no body if that is null. Returns null for an empty answer.
    pub(super) async fn call(&self, path: &str, json: Option<Value>, wait: Duration) -> Result<Value> {
        let url = format!("{}/{path}", self.base);
        let request = match json {
            None => self.http.get(url),
            Some(Value::Null) => self.http.post(url).body(""),
            Some(json) => self.http.post(url).json(&json),
        };
        let unreachable = |error: reqwest::Error| {
            Exit::Unreachable.because(format!("cannot reach the gateway: {:#}", anyhow::Error::from(error)))
        };
        let response =
            request.bearer_auth(&self.token).timeout(wait + ANSWER_TIME).send().await.map_err(unreachable)?;
        let status = response.status();
        let answer: Value =
            serde_json::from_slice(&response.bytes().await.map_err(unreachable)?).unwrap_or_default();
        let exit = match status {
            StatusCode::NO_CONTENT => return Ok(Value::Null),
            StatusCode::OK if !answer.is_null() => return Ok(answer),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => Exit::Refused,
            _ if matches!(status.as_u16(), 408 | 429 | 502..=504) => Exit::Unreachable,
            _ => Exit::Error,
        };
        let detail =
            one_line(answer["detail"].as_str().unwrap_or("that is not the answer of a Waypost gateway"));
        Err(exit.because(format!("the gateway answered {status}: {detail}")))
    }
}

//! A peer that speaks HTTP.

use anyhow::{Result, ensure};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;
use waypost_client::{Name, Profile};

use crate::node::Node;

pub(crate) fn client() -> Result<reqwest::Client> {
    Ok(reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?)
}

#[derive(Clone)]
pub(crate) struct Web {
    pub(crate) name: Name,
    http: reqwest::Client,
    url: String,
    token: String,
    /// That of the last poll.
    cursor: String,
}

#[derive(Deserialize)]
struct Batch {
    messages: Vec<Received>,
    cursor: String,
}

#[derive(Deserialize)]
pub(crate) struct Received {
    pub(crate) body: Option<String>,
    pub(crate) body_base64: Option<String>,
}

impl Web {
    /// Adds the peer, and gets its token.
    pub(crate) async fn add(node: &Node, name: &str, profile: Profile) -> Result<Self> {
        let name = node.add(name, profile).await?;
        let token = node.admin.token(&name).await?.to_string();
        Ok(Self { name, http: client()?, url: node.url.clone(), token, cursor: String::new() })
    }

    /// The same peer on new connections.
    pub(crate) fn anew(&self) -> Result<Self> {
        Ok(Self { http: client()?, ..self.clone() })
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    pub(crate) async fn post(&self, path: &str, json: &impl Serialize) -> Result<Response> {
        Ok(self.request(Method::POST, path).json(json).send().await?.error_for_status()?)
    }

    /// Acknowledges the last batch, and waits for the next.
    pub(crate) async fn poll(&mut self) -> Result<Vec<Received>> {
        let path = format!("/v1/messages?wait=30s&max=10000&ack={}", self.cursor);
        let response = self.request(Method::GET, &path).send().await?;
        ensure!(response.status() == StatusCode::OK, "a poll was answered {}", response.status());
        let Batch { messages, cursor } = response.json().await?;
        self.cursor = cursor;
        Ok(messages)
    }

    /// Polls, and expects just this.
    pub(crate) async fn poll_for(&mut self, body: &str) -> Result<()> {
        let bodies: Vec<_> = self.poll().await?.into_iter().filter_map(|message| message.body).collect();
        ensure!(bodies == [body], "{body:?} was due, and {bodies:?} came");
        Ok(())
    }

    /// Acknowledges the last batch.
    pub(crate) async fn ack(&self) -> Result<()> {
        self.post("/v1/ack", &json!({ "cursor": self.cursor })).await.map(drop)
    }
}

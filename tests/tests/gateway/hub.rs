//! A relay with a gateway, and a peer's calls to it.

use reqwest::{Method, RequestBuilder, Response};
use serde_json::Value;
use waypost_actors::Settings;
use waypost_client::{Client, Load, Options, Profile, Role};
use waypost_gateway::{Gateway, GatewayOptions};
use waypost_tests::{Relay, name, small_settings, until};

pub(crate) struct Hub {
    pub(crate) relay: Relay,
    pub(crate) gateway: Gateway,
}

pub(crate) fn http_client() -> reqwest::ClientBuilder {
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    reqwest::Client::builder().no_proxy().tls_certs_only([])
}

pub(crate) fn options(relay: &Relay) -> GatewayOptions {
    let (listen, settings) = (([127, 0, 0, 1], 0).into(), relay.settings.gateway.clone());
    GatewayOptions { listen, settings, ..GatewayOptions::default() }
}

impl Hub {
    pub(crate) async fn start() -> Self {
        Self::start_with(|_| {}).await
    }

    pub(crate) async fn start_with(adjust: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = small_settings();
        adjust(&mut settings);
        let relay = Relay::start_with(settings).await;
        Self { gateway: Gateway::start(relay.node().clone(), options(&relay)).unwrap(), relay }
    }

    pub(crate) async fn add(&self, peer: &str, profile: Profile) -> Web {
        self.relay.admin.add_peers(&[name(peer)], profile, Role::Member).await.unwrap();
        let token = self.relay.admin.token(&name(peer)).await.unwrap().to_string();
        Web { http: http_client().build().unwrap(), url: self.gateway.url(), token }
    }

    pub(crate) async fn service(&self, peer: &str) -> Web {
        self.add(peer, Profile::Service).await
    }

    /// The client that `waypost mcp` would have.
    pub(crate) async fn own_client(&self, peer: &str) -> Client {
        let options = Options { wait_for_room: false, ..Options::default() };
        Client::connect_with(self.relay.enrol(peer).await, options).await.unwrap()
    }

    /// Stores a message from the administrator.
    pub(crate) async fn mail(&self, to: &str, body: impl AsRef<[u8]>) {
        self.relay.admin.send(&name(to), &body).await.await.into_result().unwrap();
    }

    pub(crate) async fn backlog(&self, peer: &str) -> u64 {
        self.relay.admin.peer(&name(peer)).await.unwrap().details.unwrap().backlog.count
    }

    pub(crate) async fn until_requests(&self, count: usize) {
        until("the number of open requests", || self.gateway.usage().requests == count).await;
    }

    pub(crate) async fn until_all_is_given_back(&self) {
        until("every budget to be at zero", || {
            let usage = self.gateway.usage();
            (usage.requests, usage.inbound, usage.outbound) == (0, Load::ZERO, Load::ZERO)
        })
        .await;
    }
}

#[derive(Clone)]
pub(crate) struct Web {
    pub(crate) http: reqwest::Client,
    pub(crate) url: String,
    pub(crate) token: String,
}

/// The status, and the body or null.
pub(crate) async fn answer(response: Response) -> (u16, Value) {
    (response.status().as_u16(), response.json().await.unwrap_or_default())
}

/// The status, and the problem's reason.
pub(crate) async fn problem(request: RequestBuilder) -> (u16, String) {
    let response = request.send().await.unwrap();
    assert_eq!(response.headers()["content-type"], "application/problem+json");
    let (status, body) = answer(response).await;
    (status, body["reason"].as_str().unwrap().into())
}

pub(crate) fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

impl Web {
    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    pub(crate) fn get(&self, path: &str) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    pub(crate) fn post(&self, path: &str, json: Value) -> RequestBuilder {
        self.request(Method::POST, path).json(&json)
    }

    pub(crate) async fn send(&self, json: Value) -> (u16, Value) {
        answer(self.post("/v1/messages", json).send().await.unwrap()).await
    }

    pub(crate) fn poll(&self, query: &str) -> impl Future<Output = (u16, Value)> + use<> {
        let request = self.get(&format!("/v1/messages?{query}"));
        async { answer(request.send().await.unwrap()).await }
    }

    /// Polls, acknowledging `earlier`.
    pub(crate) async fn poll_after(&self, earlier: &Value) -> (u16, Value) {
        self.poll(&format!("ack={}", earlier["cursor"].as_str().unwrap())).await
    }
}

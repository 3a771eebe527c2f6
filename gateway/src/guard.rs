//! `Host` and `Origin` checks, which keep web pages from reaching the gateway through a browser.

use std::{net::IpAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{HeaderValue, Method, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use waypost_actors::GatewaySettings;

use crate::problem::Problem;

pub(crate) struct Guard {
    /// `None` allows any.
    hosts: Option<Vec<String>>,
    origins: Vec<String>,
}

fn lists(list: &[String], item: &str) -> bool {
    list.iter().any(|listed| listed.eq_ignore_ascii_case(item))
}

impl Guard {
    /// Where TLS is spoken, a name that was rebound to this address fails the certificate check.
    pub(crate) fn new(settings: &GatewaySettings, is_certified: bool) -> Self {
        let hosts = Some(settings.hosts.clone()).filter(|hosts| !(is_certified && hosts.is_empty()));
        Self { hosts, origins: settings.origins.clone() }
    }

    fn allows_host(&self, authority: &str) -> bool {
        let Ok(authority) = authority.parse::<Authority>() else { return false };
        let host = authority.host();
        host.eq_ignore_ascii_case("localhost")
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || self.hosts.as_ref().is_none_or(|hosts| lists(hosts, host))
    }

    fn allows_origin(&self, origin: &str, host: &str) -> bool {
        lists(&self.origins, origin) || origin.split_once("://").is_some_and(|(_, own)| own == host)
    }
}

pub(crate) async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    if !guard.allows_host(host) {
        return Problem::forbidden("this Host is not in the setting gateway.hosts").into_response();
    }
    let Some(origin) = request.headers().get(header::ORIGIN).cloned() else { return next.run(request).await };
    if !origin.to_str().is_ok_and(|origin| guard.allows_origin(origin, host)) {
        return Problem::forbidden("this Origin is not in the setting gateway.origins").into_response();
    }
    let is_preflight = request.method() == Method::OPTIONS;
    let mut response =
        if is_preflight { StatusCode::NO_CONTENT.into_response() } else { next.run(request).await };
    let fixed = [
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE"),
        (header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization, *"),
        (header::ACCESS_CONTROL_EXPOSE_HEADERS, "*"),
        (header::VARY, "origin"),
    ];
    response.headers_mut().extend(fixed.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    response
}

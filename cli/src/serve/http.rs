//! Where and how a node serves HTTP.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use waypost_actors::NodeOptions;
use waypost_gateway::{CertificateFiles, GatewayOptions};

use crate::exit::Exit;

/// Settings that are also flags.
#[derive(clap::Args, Default, Serialize, Deserialize)]
pub(super) struct Http {
    /// Where to serve HTTP, MCP and metrics [default: 127.0.0.1:7461, or a free port if --listen's is not 7460]
    #[arg(long, env = "WAYPOST_HTTP", value_name = "ADDR")]
    http: Option<SocketAddr>,
    /// The certificate chain for HTTPS, as PEM; it is read again when it changes
    #[arg(long, env = "WAYPOST_HTTP_CERT", value_name = "FILE")]
    http_cert: Option<PathBuf>,
    /// Its private key, as PEM
    #[arg(long, env = "WAYPOST_HTTP_KEY", value_name = "FILE")]
    http_key: Option<PathBuf>,
    /// A proxy in front ends TLS, so plain HTTP may be served off loopback
    #[arg(long, env = "WAYPOST_BEHIND_PROXY", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    behind_proxy: Option<bool>,
}

impl Http {
    pub(super) const KEYS: [&str; 4] = ["http", "http_cert", "http_key", "behind_proxy"];

    /// These flags over what was `written` in a file.
    pub(super) fn options(self, written: Self, node: &NodeOptions) -> Result<GatewayOptions> {
        let certificate = match (self.http_cert.or(written.http_cert), self.http_key.or(written.http_key)) {
            (Some(chain), Some(key)) => Some(CertificateFiles { chain, key }),
            (None, None) => None,
            _ => return Err(Exit::Usage.because("give both --http-cert and --http-key, or neither")),
        };
        let options = GatewayOptions {
            listen: self.http.or(written.http).unwrap_or_else(|| beside(node.listen)),
            certificate,
            behind_proxy: self.behind_proxy.or(written.behind_proxy).unwrap_or_default(),
            settings: node.settings.gateway.clone(),
        };
        options.check()?;
        Ok(options)
    }
}

impl From<GatewayOptions> for Http {
    fn from(options: GatewayOptions) -> Self {
        let (http_cert, http_key) = options.certificate.map(|files| (files.chain, files.key)).unzip();
        Self { http: Some(options.listen), http_cert, http_key, behind_proxy: Some(options.behind_proxy) }
    }
}

/// A loopback address that no other node on this machine has by default.
fn beside(quic: SocketAddr) -> SocketAddr {
    let usual = GatewayOptions::default().listen;
    let ip = if quic.ip().is_loopback() { quic.ip() } else { usual.ip() };
    SocketAddr::new(ip, if quic.port() == NodeOptions::new("").listen.port() { usual.port() } else { 0 })
}

/// Each connection takes a file descriptor, and the usual soft limit is 1,024.
pub(super) fn allow_many_connections() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_node_on_the_usual_port_gets_the_usual_http_port() {
        for (quic, http) in [
            ("127.0.0.1:7460", "127.0.0.1:7461"),
            ("0.0.0.0:7460", "127.0.0.1:7461"),
            ("127.0.0.2:7460", "127.0.0.2:7461"),
            ("127.0.0.1:7461", "127.0.0.1:0"),
        ] {
            assert_eq!(beside(quic.parse().unwrap()).to_string(), http);
        }
    }
}

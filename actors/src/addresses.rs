//! Where others reach a node that is bound to an address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::StartError;

/// Where a program on the same machine reaches a socket that is bound to `address`.
pub(crate) fn reachable(address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, address.port()).into(),
        _ => address,
    }
}

/// What invites carry: each of `given` with a port, or else the bound address.
pub(crate) fn advertised(bound: SocketAddr, given: Vec<String>) -> Result<Vec<String>, StartError> {
    if given.is_empty() {
        return if bound.ip().is_unspecified() {
            Err(StartError::Wildcard(bound))
        } else {
            Ok(vec![bound.to_string()])
        };
    }
    let complete = |text: &str| {
        if let Ok(address) =
            text.parse().or_else(|_| text.parse().map(|ip| SocketAddr::new(ip, bound.port())))
        {
            return (!address.ip().is_unspecified() && address.port() != 0).then(|| address.to_string());
        }
        let (host, port) =
            text.split_once(':').map_or((text, Some(bound.port())), |(host, port)| (host, port.parse().ok()));
        rustls::pki_types::DnsName::try_from(host)
            .ok()
            .and(port.filter(|port| *port != 0))
            .map(|port| format!("{host}:{port}"))
    };
    given.into_iter().map(|text| complete(&text).ok_or(StartError::Advertise(text))).collect()
}

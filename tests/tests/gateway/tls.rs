//! HTTPS, and replacing its certificate.

use std::{cell::Cell, fs};

use rcgen::{CertificateParams, KeyPair, date_time_ymd};
use serde_json::json;
use waypost_gateway::{CertificateFiles, Gateway, GatewayOptions};
use waypost_tests::until;

use crate::hub::{Hub, Web, http_client, options};

/// A certificate for 127.0.0.1 and its key, as PEM.
fn certified(until_year: i32) -> (String, String) {
    let (mut params, key) =
        (CertificateParams::new(["127.0.0.1".into()]).unwrap(), KeyPair::generate().unwrap());
    params.not_after = date_time_ymd(until_year, 1, 1);
    (params.self_signed(&key).unwrap().pem(), key.serialize_pem())
}

#[tokio::test]
async fn a_certificate_is_replaced_under_load_and_a_broken_one_is_refused() {
    let (hub, dir) = (Hub::start().await, tempfile::tempdir().unwrap());
    let files = CertificateFiles { chain: dir.path().join("chain.pem"), key: dir.path().join("key.pem") };
    let install = |chain: &str, key: &str| {
        for (path, pem) in [(&files.chain, chain), (&files.key, key)] {
            fs::write(path.with_extension("new"), pem).unwrap();
            fs::rename(path.with_extension("new"), path).unwrap();
        }
    };
    let (old, new, other, expired) = (certified(4000), certified(4000), certified(4000), certified(2001));
    install(&old.0, &old.1);
    let options = GatewayOptions { certificate: Some(files.clone()), ..options(&hub.relay) };
    let gateway = Gateway::start(hub.relay.node().clone(), options.clone()).unwrap();
    let bob = Web { url: gateway.url(), ..hub.service("bob").await };
    let trusting = |chain: &str| {
        let root = reqwest::Certificate::from_pem(chain.as_bytes()).unwrap();
        Web { http: http_client().tls_certs_only([root]).build().unwrap(), ..bob.clone() }
    };
    let is_served = async |chain: &str| trusting(chain).get("/readyz").send().await.is_ok();

    let (sent, done) = (Cell::new(0), Cell::new(false));
    let load = async {
        let sender = trusting(&old.0);
        while !done.get() {
            assert_eq!(sender.send(json!({ "to": "bob", "body": "x" })).await.0, 200);
            sent.set(sent.get() + 1);
        }
    };
    let replacing = async {
        until("load", || sent.get() > 0).await;
        install(&new.0, &new.1);
        assert!(is_served(&new.0).await && !is_served(&old.0).await);
        for (chain, key) in
            [(&*expired.0, &*expired.1), (&other.0, &new.1), (&new.0[..200], &new.1), (&other.0, "")]
        {
            install(chain, key);
            assert!(is_served(&new.0).await);
        }
        assert!(options.check().unwrap_err().to_string().contains("key.pem"));
        let before = sent.get();
        until("more load", || sent.get() > before).await;
        done.set(true);
    };
    tokio::join!(load, replacing);
    assert_eq!(hub.backlog("bob").await, sent.get());
}

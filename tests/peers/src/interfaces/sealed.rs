//! The rate of sealed messages through a node, beside OpenMLS with nothing around it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use openmls::prelude::{tls_codec::Deserialize, *};
use openmls_basic_credential::SignatureKeyPair;
use openmls_rust_crypto::OpenMlsRustCrypto;
use waypost_client::sealed::{Note, Sealed, SealedOptions};

use super::Figures;
use crate::{node::Node, rig::Rig, traffic::Shape};

const SUITE: Ciphersuite = Ciphersuite::MLS_128_DHKEMX25519_AES128GCM_SHA256_Ed25519;
const NOTES_AT_ONCE: usize = 1024;

pub(super) async fn rows(rig: &Rig, span: Duration) -> Result<()> {
    let rival = format!("OpenMLS alone (cores: {})", std::thread::available_parallelism()?);
    for size in [128, 4 << 10] {
        let (count, time) = alone(span, size)?;
        let times = [time, relayed(rig, count, size).await?];
        let [alone, relayed] = times.map(|time| Figures::counted(count as u64, size, time));
        relayed.beside(&alone, &rival).print("Sealed", Shape::Plain(size));
    }
    Ok(())
}

fn body(number: usize, size: usize) -> Vec<u8> {
    number.to_le_bytes().into_iter().cycle().take(size).collect()
}

/// Seals, encodes, decodes and opens each message on one thread, with default settings and storage in memory.
/// Returns how many that were, and how long it took.
fn alone(span: Duration, size: usize) -> Result<(usize, Duration)> {
    let member = |name: &str| {
        let keys = SignatureKeyPair::new(SUITE.signature_algorithm())?;
        let (credential, signature_key) = (BasicCredential::new(name.into()).into(), keys.public().into());
        anyhow::Ok((OpenMlsRustCrypto::default(), keys, CredentialWithKey { credential, signature_key }))
    };
    let ((ann, ann_keys, ann_name), (bob, bob_keys, bob_name)) = (member("ann")?, member("bob")?);
    let package = KeyPackage::builder().build(SUITE, &bob, &bob_keys, bob_name)?.into_key_package();
    let mut sending = MlsGroup::builder().ciphersuite(SUITE).build(&ann, &ann_keys, ann_name)?;
    let (_, welcome, _) = sending.add_members(&ann, &ann_keys, &[package])?;
    sending.merge_pending_commit(&ann)?;
    let MlsMessageBodyIn::Welcome(welcome) =
        MlsMessageIn::tls_deserialize_exact(welcome.to_bytes()?)?.extract()
    else {
        bail!("OpenMLS made no Welcome");
    };
    let (config, tree) = (MlsGroupJoinConfig::default(), sending.export_ratchet_tree().into());
    let mut receiving =
        StagedWelcome::new_from_welcome(&bob, &config, welcome, Some(tree))?.into_group(&bob)?;

    let (start, mut number) = (Instant::now(), 0);
    while start.elapsed() < span {
        let sealed = sending.create_message(&ann, &ann_keys, &body(number, size))?.to_bytes()?;
        let message = MlsMessageIn::tls_deserialize_exact(sealed)?.try_into_protocol_message()?;
        let ProcessedMessageContent::ApplicationMessage(opened) =
            receiving.process_message(&bob, message)?.into_content()
        else {
            bail!("message {number} did not open");
        };
        ensure!(opened.into_bytes() == body(number, size), "message {number} is not what was sent");
        number += 1;
    }
    Ok((number, start.elapsed()))
}

/// From the first seal to the last confirmed acknowledgement, with both homes on the node's disk.
async fn relayed(rig: &Rig, count: usize, size: usize) -> Result<Duration> {
    let node = Node::start(rig).await?;
    let party = async |name| {
        let client = node.service(name).await?;
        let sealed = Sealed::open(node.home(), client.name(), SealedOptions::default()).await?;
        sealed.publish(&client).await?;
        anyhow::Ok((client, sealed))
    };
    let ((ann, ann_keys), (bob, bob_keys)) = (party("ann").await?, party("bob").await?);
    let mut receiver = bob_keys.receive(&bob).await?;

    let start = Instant::now();
    let send = async {
        for first in (0..count).step_by(NOTES_AT_ONCE) {
            let notes =
                (first..count).take(NOTES_AT_ONCE).map(|number| Note::new(body(number, size))).collect();
            let sent = ann_keys.send(&ann, bob.name(), notes).await;
            sent.fault.map_or(Ok(()), Err)?;
            sent.outcomes.into_iter().try_for_each(|outcome| outcome.into_result().map(drop))?;
        }
        anyhow::Ok(())
    };
    let receive = async {
        for number in 0..count {
            let delivery = receiver.next().await?;
            ensure!(
                delivery.was_sealed() && delivery.body() == body(number, size),
                "message {number} is not what was sent"
            );
            delivery.ack();
        }
        Ok(receiver.close().await?)
    };
    tokio::try_join!(send, receive).with_context(|| node.server.last_words())?;
    Ok(start.elapsed())
}

//! The rate of sealed messages through a node, beside OpenMLS with nothing around it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use openmls::prelude::{tls_codec::Deserialize, *};
use openmls_basic_credential::SignatureKeyPair;
use openmls_rust_crypto::OpenMlsRustCrypto;
use waypost_client::{
    Name,
    sealed::{Note, Sealed, SealedOptions},
};

use crate::{
    Args,
    node::{Node, connect},
};

const SUITE: Ciphersuite = Ciphersuite::MLS_128_DHKEMX25519_AES128GCM_SHA256_Ed25519;
const NOTES_AT_ONCE: usize = 1024;

pub(crate) async fn table(args: &Args) -> Result<Vec<String>> {
    let (count, cores) = (args.sealed_messages.get(), std::thread::available_parallelism()?);
    let mut rows = vec![
        "| Message | Cores | OpenMLS alone, messages/s | Sealed through a node, messages/s | Ratio |".into(),
        "|---|---:|---:|---:|---:|".into(),
    ];
    for size in &args.sealed_sizes {
        eprintln!("sealed, {size}");
        let times = [alone(count, size.0 as usize)?, relayed(args, count, size.0 as usize).await?];
        let [alone, relayed] = times.map(|time| count as f64 / time.as_secs_f64());
        rows.push(format!("| {size} | {cores} | {alone:.0} | {relayed:.0} | {:.2} |", relayed / alone));
    }
    Ok(rows)
}

fn body(number: usize, size: usize) -> Vec<u8> {
    number.to_le_bytes().into_iter().cycle().take(size).collect()
}

/// Seals, encodes, decodes and opens each message on one thread, with default settings and storage in memory.
fn alone(count: usize, size: usize) -> Result<Duration> {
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

    let start = Instant::now();
    for number in 0..count {
        let sealed = sending.create_message(&ann, &ann_keys, &body(number, size))?.to_bytes()?;
        let message = MlsMessageIn::tls_deserialize_exact(sealed)?.try_into_protocol_message()?;
        let ProcessedMessageContent::ApplicationMessage(opened) =
            receiving.process_message(&bob, message)?.into_content()
        else {
            bail!("message {number} did not open");
        };
        ensure!(opened.into_bytes() == body(number, size), "message {number} is not what was sent");
    }
    Ok(start.elapsed())
}

/// From the first seal to the last confirmed acknowledgement, with both homes on the node's disk.
async fn relayed(args: &Args, count: usize, size: usize) -> Result<Duration> {
    let (node, names): (_, [Name; 2]) = (Node::start(args).await?, ["ann".parse()?, "bob".parse()?]);
    node.add(&names).await?;
    let party = async |name: &Name| {
        let client = connect(&node.home(), Some(name.clone())).await?;
        let sealed = Sealed::open(node.home(), name, SealedOptions::default()).await?;
        sealed.publish(&client).await?;
        anyhow::Ok((client, sealed))
    };
    let ((ann, ann_keys), (bob, bob_keys)) = (party(&names[0]).await?, party(&names[1]).await?);
    let mut receiver = bob_keys.receive(&bob).await?;

    let start = Instant::now();
    let send = async {
        for first in (0..count).step_by(NOTES_AT_ONCE) {
            let notes =
                (first..count).take(NOTES_AT_ONCE).map(|number| Note::new(body(number, size))).collect();
            let sent = ann_keys.send(&ann, &names[1], notes).await;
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

//! Trading an invite for credentials. The key is made here and never leaves.

use std::{io, path::Path, sync::Arc};

use rcgen::{CertificateParams, KeyPair, PKCS_ECDSA_P256_SHA256};
use serde::{Deserialize, Serialize};
use waypost_transport::{
    credentials::Credentials,
    frame::{Enrolled, Hello},
    invite::Invite,
    secret::{PrivateKey, create_private_dir, load_private, save_private},
    tls,
};

use crate::{
    Error, Options,
    dial::{CONNECT_TIMEOUT, Dialer, Greeted, hang_up},
    relays::Relays,
};

/// Holds the key of a login that has not finished. A used invite works again only with that key.
const UNFINISHED: &str = "login.toml";

#[derive(Serialize, Deserialize)]
struct Unfinished {
    key: PrivateKey,
}

/// Redeems `invite` and stores the credentials in `home`, which must not hold any yet.
///
/// If the relay's answer is lost, calling this again with the same invite and home is safe.
pub async fn login(home: impl AsRef<Path>, invite: &Invite, options: &Options) -> Result<Credentials, Error> {
    let home = home.as_ref();
    let unusable = |error: io::Error| Error::Home(format!("cannot use {}: {error}", home.display()));
    create_private_dir(home).map_err(unusable)?;
    let lock = std::fs::File::open(home).map_err(unusable)?;
    if home.join(Credentials::FILE).exists() || lock.try_lock().is_err() {
        let advice =
            format!("name another home or, to log the same peer in anew, remove its {}", Credentials::FILE);
        return Err(Error::Home(format!("{} already holds credentials: {advice}", home.display())));
    }
    let unfinished = match load_private(&home.join(UNFINISHED)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let fresh = Unfinished { key: new_key() };
            save_private(home, UNFINISHED, &fresh).map(|()| fresh)
        }
        loaded => loaded,
    };
    let credentials = redeem(invite, unfinished.map_err(unusable)?.key, options).await?;
    credentials.save(home).map_err(|error| Error::Home(error.to_string()))?;
    std::fs::remove_file(home.join(UNFINISHED)).map_err(unusable)?;
    Ok(Credentials { home: Some(home.into()), ..credentials })
}

/// Redeems `invite` and keeps nothing on disk.
pub async fn enrol(invite: &Invite, options: &Options) -> Result<Credentials, Error> {
    redeem(invite, new_key(), options).await
}

fn new_key() -> PrivateKey {
    PrivateKey(
        KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).expect("the system has randomness").serialize_pem(),
    )
}

async fn redeem(invite: &Invite, key: PrivateKey, options: &Options) -> Result<Credentials, Error> {
    let request = KeyPair::from_pem(&key.0)
        .and_then(|pair| CertificateParams::default().serialize_request(&pair))
        .map_err(|_| Error::Home(format!("the key in {UNFINISHED} is damaged: remove that file")))?;
    let dialer = Dialer {
        network: options.network.clone(),
        relays: Relays::only(invite.relays.clone()),
        tls: Arc::new(tls::newcomer(invite.authority)?).into(),
        hello: Hello::Enrol { secret: invite.secret.clone(), request: request.der().to_vec() },
    };
    let Greeted { link, answer: Enrolled { name, certificate, authority }, .. } =
        dialer.dial(options.connect_timeout.unwrap_or(CONNECT_TIMEOUT)).await?;
    hang_up(&link.connection).await;
    Ok(Credentials { name, relays: invite.relays.clone(), authority, certificate, key, home: None })
}

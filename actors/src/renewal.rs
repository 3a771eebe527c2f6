//! When a peer's certificate is renewed, and when it is too old for that. Only the node's clock counts.

use std::time::{Duration, SystemTime};

use rcgen::SubjectPublicKeyInfo;
use rustls::pki_types::CertificateDer;
use tokio::time::Instant;
use waypost_transport::ending::Hangup;

use crate::{Settings, line::Line, site::Site};

/// The certificate that a session was opened with.
pub(crate) struct Renewal {
    key: SubjectPublicKeyInfo,
    due: Instant,
}

/// How long until a certificate is renewed. `None` if it has expired for good.
fn wait(expires: SystemTime, now: SystemTime, settings: &Settings) -> Option<Duration> {
    match expires.duration_since(now) {
        Ok(left) => Some(left.saturating_sub(settings.certificate_lifetime / 2)),
        Err(past) => (past.duration() <= settings.certificate_grace).then_some(Duration::ZERO),
    }
}

impl Renewal {
    /// TLS has checked all of `certificate` but its dates.
    pub(crate) fn of(certificate: &CertificateDer, settings: &Settings) -> Result<Self, Hangup> {
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate).map_err(Hangup::protocol)?;
        let key = SubjectPublicKeyInfo::from_der(parsed.public_key().raw).map_err(Hangup::protocol)?;
        let expires = parsed.validity().not_after;
        let wait = wait(expires.to_datetime().into(), SystemTime::now(), settings).ok_or_else(|| {
            let detail =
                format!("the certificate expired on {expires}, too long ago to renew: ask for a new invite");
            Hangup::denied(detail)
        })?;
        Ok(Self { key, due: Instant::now() + wait })
    }

    /// A new certificate, if one is due. It needs no timer: a live session hears heartbeats.
    pub(crate) fn poll(
        &mut self,
        site: &Site,
        line: &Line,
        now: Instant,
    ) -> Result<Option<String>, rcgen::Error> {
        if now < self.due {
            return Ok(None);
        }
        let lifetime = site.settings().certificate_lifetime;
        self.due = now + lifetime / 2;
        tracing::debug!(peer = %line.name, "renewed a certificate");
        // Under the session's own epoch, so that a revocation meanwhile voids this one too.
        site.grounds.authority.certify(&line.name, line.rights().epoch, &self.key, lifetime).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_renewed_from_half_its_life_until_two_years_after_its_end() {
        let day = |day: u64| SystemTime::UNIX_EPOCH + Duration::from_hours(24 * day);
        let days_to_wait = |today| Some(wait(day(90), day(today), &Settings::default())?.as_secs() / 86_400);
        assert_eq!(
            [0, 44, 45, 91, 820, 821].map(days_to_wait),
            [Some(45), Some(1), Some(0), Some(0), Some(0), None]
        );
    }
}

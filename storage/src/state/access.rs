//! The directory's record of who may get in, and do what: epochs, tokens and rules.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use waypost_transport::{
    Name,
    access::{Epoch, Rule},
    call::Denial,
    secret::Fingerprint,
    token::Token,
};

use super::{
    Applied, Peer, State,
    rows::{Key, Row, Table},
};
use crate::Error;

/// A change to one peer's access.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum AccessCommand {
    /// Adds a rule.
    Rule(Rule),
    /// Records a token by the fingerprint of its secret.
    Token(Fingerprint),
    /// Gives it a new epoch.
    Revoke,
    /// Removes it, and bars its name until its outbox is wiped.
    Remove,
}

/// The last that was given out.
impl Row for Epoch {
    const TABLE: Table = Table::Epoch;
}

/// A token, keyed by its peer and the fingerprint of its secret.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Issued;

impl Row for Issued {
    const TABLE: Table = Table::Tokens;
}

impl State {
    /// The epoch of the token's peer, if the token is good.
    pub fn bearer(&self, token: &Token) -> Result<Option<Epoch>, Error> {
        let issued = self.rows.get(&Key::<Issued>::of(&token.name).bytes(&token.secret.fingerprint().0))?;
        Ok(issued.and(self.peer(&token.name)?).map(|peer| peer.epoch))
    }

    /// The newest epoch that this copy of the directory knows of.
    pub fn last_epoch(&self) -> Result<Epoch, Error> {
        Ok(self.rows.get(&Key::<Epoch>::table())?.as_deref().copied().unwrap_or_default())
    }

    pub(super) fn next_epoch(&mut self) -> Result<Epoch, Error> {
        let last: &mut Epoch = self.rows.entry(&Key::table())?;
        last.0 += 1;
        Ok(*last)
    }

    /// Passes every epoch that a lost end of the history may have given out. The clock sets the
    /// stride, so that two restores of one backup share none either.
    pub(crate) fn skip_epochs(&mut self, now: SystemTime) -> Result<(), Error> {
        let micros = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        self.rows.entry(&Key::<Epoch>::table())?.0 += micros + (1 << 32);
        Ok(())
    }

    pub(super) fn void_tokens(&mut self, name: &Name) -> Result<(), Error> {
        self.rows.remove_all(&Key::<Issued>::of(name))
    }

    pub(super) fn change_access(&mut self, name: &Name, command: &AccessCommand) -> Result<Applied, Error> {
        let Some(peer) = self.peer(name)? else {
            return Ok(Applied::Denied(Denial::UnknownPeer(name.clone())));
        };
        match command {
            AccessCommand::Rule(rule) => {
                let Some(rules) = peer.rules.with(rule) else {
                    return Ok(Applied::Denied(Denial::TooManyRules));
                };
                self.rows.entry(&Key::<Peer>::of(name))?.rules = rules;
            }
            AccessCommand::Token(secret) => self.rows.put(Key::of(name).bytes(&secret.0), Issued),
            AccessCommand::Revoke => {
                self.rows.entry(&Key::<Peer>::of(name))?.epoch = self.next_epoch()?;
                self.withdraw_stock(name);
                self.void_tokens(name)?;
            }
            AccessCommand::Remove => self.remove_record(name)?,
        }
        Ok(Applied::Done)
    }
}

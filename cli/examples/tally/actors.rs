//! The two actors. Either may be killed between handling a message and acknowledging it, and then
//! gets that message again; each shows one way to make that harmless.

use std::{io::ErrorKind, path::PathBuf};

use serde::{Deserialize, Serialize};
use waypost_client::actor::{
    Remote, delivery,
    ractor::{Actor, ActorProcessingErr as Fault, ActorRef, RpcReplyPort},
};

#[derive(Serialize, Deserialize)]
pub(crate) enum ToSquarer {
    Square(u64),
    /// Answered once all before it are passed on.
    Flush(#[serde(with = "waypost_client::actor::port")] RpcReplyPort<()>),
}

/// Has no state. It passes each square on under the id of its own message as the key, so the relay
/// stores one copy however often that is handled.
pub(crate) struct Squarer(pub(crate) Remote<ToTally>);

impl Actor for Squarer {
    type Msg = ToSquarer;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<ToSquarer>, (): ()) -> Result<(), Fault> {
        Ok(())
    }

    async fn handle(&self, _: ActorRef<ToSquarer>, message: ToSquarer, (): &mut ()) -> Result<(), Fault> {
        match message {
            ToSquarer::Square(number) => {
                let key = delivery().ok_or("a local message")?.id().to_string().try_into()?;
                self.0.cast_once(key, &ToTally::Add(number * number)).await?;
            }
            ToSquarer::Flush(port) => port.send(())?,
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum ToTally {
    Add(u64),
    Total(#[serde(with = "waypost_client::actor::port")] RpcReplyPort<u64>),
}

/// Saves its total to this file together with the place of the last message in it, and skips those
/// that it has counted.
pub(crate) struct Tally(pub(crate) PathBuf);

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Count {
    total: u64,
    up_to: u64,
}

impl Actor for Tally {
    type Msg = ToTally;
    type State = Count;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<ToTally>, (): ()) -> Result<Count, Fault> {
        match std::fs::read_to_string(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Count::default()),
            saved => Ok(serde_json::from_str(&saved?)?),
        }
    }

    async fn handle(&self, _: ActorRef<ToTally>, message: ToTally, count: &mut Count) -> Result<(), Fault> {
        let place = delivery().ok_or("a local message")?.seq();
        match message {
            ToTally::Add(_) if place <= count.up_to => {}
            ToTally::Add(amount) => {
                *count = Count { total: count.total + amount, up_to: place };
                // Enough for a killed process. A power cut would need a sync as well.
                let next = self.0.with_extension("next");
                std::fs::write(&next, serde_json::to_string(count)?)?;
                std::fs::rename(next, &self.0)?;
            }
            ToTally::Total(port) => port.send(count.total)?,
        }
        Ok(())
    }
}

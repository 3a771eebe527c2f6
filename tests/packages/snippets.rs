//! What the manual's snippets take for granted. `run` adds each snippet as a function.
#![allow(unused)]

use std::{future, io, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};
use waypost_actors::{Node, NodeOptions};
use waypost_client::{
    actor::ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort},
    sealed::{Note, Sealed, SealedOptions},
    spool::{Letter, Spool, SpoolOptions, Until},
    *,
};

type Done = Result<(), Box<dyn std::error::Error>>;

struct Given {
    client: Client,
    alice: Client,
    receiver: Receiver,
    queue: Name,
    to: Name,
    home: PathBuf,
    credentials: Credentials,
    shutdown: future::Pending<()>,
}

struct Counter;

impl Actor for Counter {
    type Msg = u64;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<u64>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }
}

fn handle(_: &Delivery) -> io::Result<()> {
    Ok(())
}

fn is_permanent(_: &io::Error) -> bool {
    false
}

async fn build(_: &[u8]) -> io::Result<()> {
    Ok(())
}

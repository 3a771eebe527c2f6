//! The decoders of what nodes say to each other, laid open for fuzzing.

use waypost_storage::{state::Command, store::GroupId};
use waypost_transport::{
    Load, Name,
    codec::{decode, decode_stored, encode},
};

use crate::{
    cluster::{Opening, Pulse},
    errand::{Answer, Errand, Finding},
    fanout::Order,
    inspect::Question,
};

/// Whether the bytes are anything that one node says to another.
pub fn hear(bytes: &[u8]) -> bool {
    decode::<Opening>(bytes).is_ok()
        | decode::<Pulse>(bytes).is_ok()
        | decode::<(Option<GroupId>, Errand)>(bytes).is_ok()
        | decode::<Answer>(bytes).is_ok()
        | decode_stored::<Order>(bytes).is_ok()
        | decode_stored::<Command>(bytes).is_ok()
}

/// Some of what [`hear`] takes.
pub fn samples() -> Vec<Vec<u8>> {
    let (name, group) = (Name::admin(), Some(GroupId::DIRECTORY));
    let answer: Answer = Some(Ok(Finding::Backlogs(vec![Load::one(9)])));
    vec![
        encode(&Opening::GuestData(7)),
        encode(&Pulse::default()),
        encode(&(group, Errand::Inspect(Question::Trace(name.clone(), 7)))),
        encode(&answer),
        encode(&Order::Miss(vec![(name, 3)], 7)),
    ]
}

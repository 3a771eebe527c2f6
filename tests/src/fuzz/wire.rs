//! What arrives from clients, relays and other nodes, and what people paste.

use std::{fmt::Debug, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Serialize, de::DeserializeOwned};
use waypost_transport::{
    Lane, Load, Timestamp,
    call::{Denial, Response},
    cluster::Joined,
    codec::{decode, encode},
    frame::{Answer, ClientFrame, Enrolled, Hello, Incarnation, Kept, RelayFrame, Run, Turn, Welcome},
    invite::Invite,
    message,
    secret::{Fingerprint, Secret},
    token::Token,
};

use super::{Target, files, session};
use crate::name;

/// What decodes can be logged, and reads back as itself.
fn is_a<T: Serialize + DeserializeOwned + Debug>(input: &[u8]) -> bool {
    let Ok(value) = decode::<T>(input) else { return false };
    let again: T = decode(&encode(&value)).expect("what was encoded decodes");
    assert_eq!(format!("{again:?}"), format!("{value:?}"));
    true
}

/// All that a node and a client do with a payload once it has passed their check.
fn is_a_payload(payload: &[u8]) -> bool {
    let count = message::records(payload).count() as u32;
    if message::check(payload, count).is_err() {
        return false;
    }
    assert_eq!(message::prefix(payload, Load::UNLIMITED), Load::new(count.into(), payload.len() as u64));
    for record in message::records(payload) {
        record.decode_headers(payload).expect("it was checked");
        waypost_transport::sealing::is_marked(payload, &record);
        waypost_transport::channel::mentions(payload, &record).for_each(drop);
    }
    true
}

fn secret() -> Secret {
    decode(&[9; 20]).expect("a secret is 20 bytes")
}

fn an_invite() -> Invite {
    Invite { relays: vec!["127.0.0.1:7460".into()], authority: Fingerprint([7; 32]), secret: secret() }
}

/// The heads of frames in both directions, and payloads.
pub(super) fn frames() -> Target {
    let (bob, lane, turn, second) = (name("bob"), Lane::Normal, Turn(1), Duration::from_secs(1));
    let (from, sent_at) = (bob.clone(), Timestamp(9));
    let run = Run { from, lane, first: 5, count: 2, sent_at, redelivered: false, via: None, wakes: true };
    let kept = vec![Kept { count: 2, seq: 7, duplicate: true }];
    let from_relays = [
        RelayFrame::Answer(Answer { to: bob.clone(), lane, first: 5, kept, rest: None }),
        RelayFrame::Deliver(turn, run),
        RelayFrame::Withdrawn(turn, [1..3, 7..9].into_iter().collect()),
        RelayFrame::Reply(1, Ok(Response::Invite(an_invite()))),
        RelayFrame::Reply(1, Ok(Response::Term(second))),
        RelayFrame::Reply(1, Err(Denial::UnknownPeer(bob.clone()))),
    ];
    let hellos = [
        Hello::Session { incarnation: Incarnation([1; 16]), acting_as: Some(bob) },
        Hello::Enrol { secret: secret(), request: vec![1, 2, 3] },
    ];
    let mut payload = Vec::new();
    let headers = [(waypost_transport::channel::MENTIONS.into(), "ada,bo".into())].into();
    message::push_record(&mut payload, &message::encode_headers(&headers), "é @bob".as_bytes());
    message::push_record(&mut payload, &[], b"plain");

    let mut samples = vec![payload];
    samples.extend(session::client_frames().iter().map(encode));
    samples.extend(from_relays.iter().map(encode).chain(hellos.iter().map(encode)));
    let decoders = [
        is_a::<Hello>,
        is_a::<ClientFrame>,
        is_a::<Welcome>,
        is_a::<Enrolled>,
        is_a::<Joined>,
        is_a::<RelayFrame>,
        is_a_payload,
    ];
    Target::new(samples, move |input| decoders.iter().filter(|decode| decode(input)).count() > 0)
}

/// Raft's calls and entries, pulses, errands, and the answers to those.
pub(super) fn calls() -> Target {
    use waypost_actors::decoders as errands;
    use waypost_storage::store::decoders as raft;
    let parcels = files::records().into_iter().filter_map(|record| raft::parcel_of(&record));
    let samples = raft::sample_calls().into_iter().chain(errands::samples()).chain(parcels);
    Target::new(samples, |input| raft::hear(input) | errands::hear(input))
}

/// Invites and tokens as text, and an invite's contents under a checksum that holds.
pub(super) fn invite() -> Target {
    let token = Token { name: name("bob"), secret: secret() };
    let samples = [encode(&an_invite()), an_invite().to_string().into(), token.to_string().into()];
    Target::new(samples, |input| {
        let checked = [input, &Fingerprint::of(input).0[..4]].concat();
        let texts =
            [format!("wp1.{}", URL_SAFE_NO_PAD.encode(checked)), String::from_utf8_lossy(input).into()];
        let invites = texts.iter().filter_map(|text| text.parse::<Invite>().ok());
        let invites = invites.inspect(|invite| assert_eq!(invite.to_string().parse().as_ref(), Ok(invite)));
        invites.count() > 0 || texts[1].parse::<Token>().is_ok()
    })
}

//! Entries on the wire. The head is the length of the encoded request, with which the payload
//! starts; the entries' bodies follow it.

use bytes::Bytes;
use openraft::{EntryPayload, raft::AppendEntriesRequest};
use waypost_transport::{codec, ending::Hangup, outlet::Outlet};

use super::{Core, GroupId, raft::Types};
use crate::{
    log::{Body, Location, Shape, Unreadable},
    state::Bodies,
};

type Request = AppendEntriesRequest<Types>;

impl Core {
    pub(super) async fn send_entries(
        &self,
        id: GroupId,
        outlet: &mut Outlet,
        request: Request,
    ) -> Result<(), Hangup> {
        let (mut shapes, mut parts, mut missed) = (Vec::new(), vec![Bytes::new()], Vec::new());
        for entry in &request.entries {
            let EntryPayload::Normal(proposal) = &entry.payload else { continue };
            shapes.push(proposal.locations().iter().map(|location| location.shape()).collect::<Vec<_>>());
            for &location in proposal.locations() {
                let body = self.log.recall(location);
                missed.extend(body.is_none().then_some((parts.len(), entry.log_id.index, location)));
                parts.push(body.unwrap_or_default());
            }
        }
        if !missed.is_empty() {
            let locations: Vec<Location> = missed.iter().map(|(.., location)| *location).collect();
            let read = self.log.read(locations).await.map_err(Hangup::restart)?;
            for ((place, index, location), body) in missed.into_iter().zip(read) {
                parts[place] = match body {
                    Ok(body) => body,
                    // No node has it. It fails its checksum on the follower too, and the log goes on.
                    Err(Unreadable::Damaged(_)) if self.has_applied(id, index) => location.shape().blank(),
                    Err(unreadable) => return Err(Hangup::restart(unreadable)),
                };
            }
        }
        parts[0] = codec::encode(&(&request, shapes)).into();
        outlet.push_parts(&parts[0].len(), parts);
        outlet.flushed().await
    }

    pub(super) fn has_applied(&self, id: GroupId, index: u64) -> bool {
        self.replica(id).applied.lock().reached.log_id.is_some_and(|applied| applied.index >= index)
    }
}

pub(super) fn unpack(head: usize, mut payload: Bytes) -> Result<Request, Hangup> {
    let encoded = payload.split_to(head.min(payload.len()));
    let (mut request, shapes): (Request, Vec<Vec<Shape>>) =
        codec::decode_stored(&encoded).map_err(Hangup::protocol)?;
    let mut shapes = shapes.into_iter();
    for entry in &mut request.entries {
        if let EntryPayload::Normal(proposal) = &mut entry.payload {
            let bodies = shapes.next().and_then(|shapes| Body::cut(&mut payload, shapes));
            proposal.bodies =
                Bodies::Copied(bodies.ok_or_else(|| Hangup::protocol("an entry lacks a body"))?);
        }
    }
    Ok(request)
}

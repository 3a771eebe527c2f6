//! Takes each frame to the node that leads its outbox. On another node a guest session stands in for
//! this one, so windows and admission are the same code wherever the client is connected.

use std::{
    collections::{HashMap, VecDeque},
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use tokio::time::Instant;
use waypost_storage::store::GroupId;
use waypost_transport::{
    Lane, Refusal,
    budget::Budget,
    cluster::NodeId,
    ending::{Ending, Hangup},
    frame::{Answer, ClientFrame, RelayFrame, Rest, max_payload},
    inlet::Arrival,
    message::SizeLimit,
    quic::Link,
};

use super::{CONTROL, FRAMES_PER_TURN, Session, inbound::Accepted};
use crate::cluster::{Guest, Reign};

type Frame = (Lane, Arrival<ClientFrame>);

enum Passage {
    /// The frames keep their permits, so a client is held back meanwhile.
    Opening(BoxFuture<'static, Result<Link, Hangup>>, Vec<Frame>),
    Open(Box<Link>),
}

#[derive(Default)]
pub(super) struct Passages {
    by_node: HashMap<NodeId, Passage>,
    /// Where frames went whose answers are known by their order. Those must not reach two leaders.
    pins: HashMap<GroupId, Reign>,
    /// Frames that wait for a leader, and since when.
    parked: VecDeque<(GroupId, Instant, Frame)>,
    change: Option<BoxFuture<'static, ()>>,
}

impl Passages {
    /// Tells each guest how the client's session ended.
    pub(super) fn close(&mut self, hangup: &Hangup) {
        for passage in self.by_node.values_mut() {
            if let Passage::Open(link) = passage {
                link.close(hangup);
            }
        }
    }
}

fn moved() -> Hangup {
    Hangup::restart("an outbox has moved to another node")
}

impl Session {
    /// The leader that can take a frame now. One that does not know the recipient cannot, unless it
    /// knows that its directory is current.
    fn leader_for(&self, id: GroupId, frame: &ClientFrame) -> Result<Option<Reign>, waypost_storage::Error> {
        let leader = self.site.cluster.picture().leader(id);
        let is_here = leader.is_some_and(|reign| reign.node == self.site.cluster.own.id);
        match frame.outbox(&self.line.name).filter(|_| is_here && !self.site.is_current()) {
            Some(name) if self.site.peer(name)?.is_none() => Ok(None),
            _ => Ok(leader),
        }
    }

    pub(super) fn route(&mut self, now: Instant, lane: Lane, mut arrival: Arrival<ClientFrame>) -> Accepted {
        let Some(id) = arrival.head.outbox(&self.line.name).map(GroupId::of) else {
            return self.accept(arrival);
        };
        let is_behind = self.passages.parked.iter().any(|(parked, ..)| *parked == id);
        match self.leader_for(id, &arrival.head)?.filter(|_| !is_behind) {
            Some(leader) => return self.pass_to(leader, id, (lane, arrival)),
            None if self.line.is_guest => return Ok(Err(moved())),
            None => {}
        }
        // A batch is turned back, so that it holds no credit that other shards could use.
        if let ClientFrame::Send(batch) = arrival.head {
            let rest = Some(Rest::Refused(Refusal::Unavailable));
            let answer = Answer { to: batch.to, lane, first: batch.first, kept: Vec::new(), rest };
            arrival.permit.release_bytes();
            self.link.control.outlet.push(&RelayFrame::Answer(answer), Bytes::new(), Some(arrival.permit));
        } else {
            arrival.permit = self.waits.try_take(arrival.permit.load()).unwrap_or(arrival.permit);
            self.passages.parked.push_back((id, now, (lane, arrival)));
            self.passages.change = None;
        }
        Ok(Ok(()))
    }

    fn pass_to(&mut self, leader: Reign, id: GroupId, (lane, arrival): Frame) -> Accepted {
        let is_ordered = !matches!(
            arrival.head,
            ClientFrame::Send(_) | ClientFrame::AwaitRoom(..) | ClientFrame::Call(..)
        );
        if is_ordered && *self.passages.pins.entry(id).or_insert(leader) != leader {
            return Ok(Err(moved()));
        }
        let (cluster, line) = (&self.site.cluster, &self.line);
        if leader.node == cluster.own.id {
            return self.accept(arrival);
        }
        if line.is_guest {
            return Ok(Err(moved()));
        }
        let open = || {
            let guest =
                Guest { name: line.name.clone(), incarnation: line.incarnation, epoch: line.rights().epoch };
            Passage::Opening(cluster.open_guest(leader.node, guest), Vec::new())
        };
        match self.passages.by_node.entry(leader.node).or_insert_with(open) {
            Passage::Opening(_, frames) => frames.push((lane, arrival)),
            Passage::Open(link) => {
                link.lane(lane).outlet.push(&arrival.head, arrival.payload, Some(arrival.permit))
            }
        }
        Ok(Ok(()))
    }

    /// Passes on the parked frames that have a leader by now.
    pub(super) fn unpark(&mut self, cx: &mut Context) -> Accepted {
        while !self.passages.parked.is_empty()
            && self.passages.change.as_mut().is_none_or(|change| change.poll_unpin(cx).is_ready())
        {
            let (mut picture, mut editions) = (self.site.cluster.watch(), self.site.directory().editions());
            self.passages.change = Some(Box::pin(async move {
                tokio::select! {
                    _ = picture.changed() => {}
                    _ = editions.changed() => {}
                }
            }));
            let mut stuck = Vec::new();
            for (id, since, frame) in std::mem::take(&mut self.passages.parked) {
                match self.leader_for(id, &frame.1.head)?.filter(|_| !stuck.contains(&id)) {
                    Some(leader) => {
                        if let Err(hangup) = self.pass_to(leader, id, frame)? {
                            return Ok(Err(hangup));
                        }
                    }
                    None => {
                        stuck.extend((!stuck.contains(&id)).then_some(id));
                        self.passages.parked.push_back((id, since, frame));
                    }
                }
            }
        }
        Ok(Ok(()))
    }

    /// When a client that waits in vain is sent to try another node.
    pub(super) fn stranding(&self, now: Instant) -> Result<Option<Instant>, Hangup> {
        let cluster = &self.site.cluster;
        let Some((id, since, _)) = self.passages.parked.front() else { return Ok(None) };
        let due = *since + 2 * cluster.timeout;
        if now >= due && cluster.picture().is_cut_off_from(*id) {
            return Err(Hangup::Local(Ending::Stranded, format!("this node cannot reach a leader of {id}")));
        }
        Ok(Some(due).filter(|due| *due > now))
    }

    /// Moves frames to and from the guests.
    pub(super) fn relay(&mut self, cx: &mut Context, now: Instant) -> Result<(), Hangup> {
        if self.passages.by_node.is_empty() {
            return Ok(());
        }
        let mut by_node = std::mem::take(&mut self.passages.by_node);
        let outcome = by_node.values_mut().try_for_each(|passage| self.relay_one(cx, now, passage));
        self.passages.by_node = by_node;
        outcome.map_err(|hangup| Hangup::restart(format!("the way to another node has closed: {hangup}")))
    }

    fn relay_one(&mut self, cx: &mut Context, now: Instant, passage: &mut Passage) -> Result<(), Hangup> {
        if let Passage::Opening(opening, frames) = passage {
            let Poll::Ready(mut link) = opening.poll_unpin(cx)? else { return Ok(()) };
            // Reading stops while the client has not taken what was read, and QUIC holds the guest back.
            let largest = max_payload(SizeLimit::CEILING, Lane::Normal);
            link.data.inlet.set_limits(self.line.outbound[Lane::Normal as usize].clone(), largest);
            link.control.inlet.set_limits(Budget::new(CONTROL), largest);
            for (lane, Arrival { head, payload, permit }) in frames.drain(..) {
                link.lane(lane).outlet.push(&head, payload, Some(permit));
            }
            *passage = Passage::Open(Box::new(link));
        }
        let Passage::Open(link) = passage else { return Ok(()) };
        for lane in Lane::BOTH {
            link.lane(lane).outlet.flush(cx)?;
            for frames in 1..=FRAMES_PER_TURN {
                let Poll::Ready(Arrival { head, payload, permit }) =
                    link.lane(lane).inlet.poll_next(cx, now)?
                else {
                    break;
                };
                match head {
                    RelayFrame::Deliver(turn, run) => self.deliver(turn, run, payload, permit),
                    frame => self.link.lane(lane).outlet.push(&frame, payload, Some(permit)),
                }
                if frames == FRAMES_PER_TURN {
                    cx.waker().wake_by_ref();
                }
            }
        }
        Ok(())
    }
}

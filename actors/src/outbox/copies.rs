//! A member's side of its channels: copies on their way in, and channels that wait for room.

use std::{collections::HashMap, ops::Range, sync::Arc, task::Context};

use serde::{Deserialize, Serialize};
use tokio::{sync::oneshot, time::Instant};
use waypost_storage::{
    Error,
    log::Body,
    state::{Copied, OutboxCommand, Piece},
};
use waypost_transport::{
    Load, Name, Seq, Timestamp,
    attention::ChannelMode,
    budget::Permit,
    channel::Via,
    message::{Record, length_of, prefix},
};

use super::{Flash, Outbox, Sequel, admission::Admission, desk::Desk};

/// What a channel asks of a member's outbox.
pub(crate) enum Feeding {
    /// Stores what these hold from this place on.
    Copy(Seq, Arc<[Part]>, oneshot::Sender<Progress>),
    /// Records what it lacks of these places as a dead letter.
    Miss(Range<Seq>, oneshot::Sender<Progress>),
    /// Answered when the message would get in, or something else keeps it out.
    AwaitRoom(Lack, oneshot::Sender<()>),
    /// Answered with whether a receiver was given it.
    Live(Flash, oneshot::Sender<bool>),
}

/// A piece of a channel as one member gets it.
#[derive(Clone)]
pub(crate) struct Part {
    pub(crate) piece: Piece,
    pub(crate) mentioned: bool,
    /// Whether a block applies to its author.
    pub(crate) blockable: bool,
    pub(crate) body: Body,
}

impl Part {
    fn load(&self) -> Load {
        Load::new(self.piece.seqs.end - self.piece.seqs.start, self.body.bytes().len() as u64)
    }

    /// Nearly always all of it, which then keeps its checksum.
    fn cut(&self, seqs: Range<Seq>) -> Self {
        if seqs == self.piece.seqs {
            return self.clone();
        }
        let [start, end] =
            [seqs.start, seqs.end].map(|seq| length_of(self.body.bytes(), seq - self.piece.seqs.start));
        let body = self.body.bytes().slice(start..end).into();
        Self { piece: Piece { seqs, ..self.piece.clone() }, body, ..*self }
    }
}

/// How far a member has come in a channel.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(crate) next: Seq,
    pub(crate) lacks: Option<Lack>,
}

/// There is no room for a member's next message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Lack {
    pub(crate) bytes: u64,
    /// Whether its own outbox is full, and not just its node.
    pub(crate) is_own: bool,
}

/// A copy or a miss that was proposed. The last of a letter's answers for them all.
#[derive(Default)]
pub(crate) struct Fed {
    reply: Option<(oneshot::Sender<Progress>, Option<Lack>)>,
    _charge: [Option<Permit>; 2],
}

impl Fed {
    pub(super) fn answer(self, next: Seq) {
        if let Some((reply, lacks)) = self.reply {
            reply.send(Progress { next, lacks }).ok();
        }
    }
}

impl Outbox {
    pub(super) fn feed(&mut self, channel: Name, feeding: Feeding, permit: Permit) -> Result<(), Error> {
        match feeding {
            Feeding::Copy(cursor, parts, reply) => {
                take_in(&mut self.desk, &self.intakes.admission, channel, (cursor, parts, reply), permit)?
            }
            Feeding::Miss(seqs, reply) => miss(&mut self.desk, channel, seqs, reply, permit),
            Feeding::AwaitRoom(lack, reply) => self.stalled.add(channel, lack, reply),
            Feeding::Live(flash, reply) => drop(reply.send(self.flash(flash)?)),
        }
        Ok(())
    }
}

fn miss(desk: &mut Desk, channel: Name, seqs: Range<Seq>, reply: oneshot::Sender<Progress>, permit: Permit) {
    let fed = Fed { reply: Some((reply, None)), ..Fed::default() };
    desk.submit(OutboxCommand::Miss(channel, seqs, Timestamp::now()), None, Sequel::Fed(fed), permit);
}

/// Proposes the leading copies that there is room for.
fn take_in(
    desk: &mut Desk,
    admission: &Admission,
    channel: Name,
    (cursor, parts, reply): (Seq, Arc<[Part]>, oneshot::Sender<Progress>),
    mut permit: Permit,
) -> Result<(), Error> {
    let (fed, mode) =
        desk.read(|state, name| Ok((state.fed(name, &channel)?, state.focusing(name)?.mode(&channel))))?;
    let (start, now) = (cursor.max(fed), Instant::now());
    let (mut taken, mut lacks) = (Vec::<(Copied, Option<Body>, Fed)>::new(), None);
    for part in parts.iter().filter(|part| part.piece.seqs.end > start) {
        let mut part = part.cut(part.piece.seqs.start.max(start)..part.piece.seqs.end);
        let is_own = part.piece.from == desk.name;
        let blockable = !is_own && part.blockable;
        let wanted =
            !(is_own || mode == ChannelMode::Muted || (blockable && desk.blocks(&part.piece.from)?));
        let mut fed = Fed::default();
        if wanted {
            let (body, first) = (part.body.bytes(), part.piece.seqs.start);
            let size_at = |at| Record::at(body, at as usize).map(|record| record.size() as u64);
            let first_bytes = size_at(0).unwrap_or(0);
            // Where no wait can help, one would only hold up what follows.
            if desk.peer.sealed_only || first_bytes > desk.cap().bytes {
                let end = if desk.peer.sealed_only { part.piece.seqs.end } else { first + 1 };
                if taken.is_empty() {
                    miss(desk, channel, start..end, reply, permit);
                    return Ok(());
                }
                break;
            }
            let [outbox, node] = admission.room_for_copies(desk, now, first_bytes)?;
            let room = outbox.min(node);
            let load = if part.load().fits(room) { part.load() } else { prefix(body, room) };
            let lack = |bytes| Lack { bytes, is_own: !(load + Load::new(1, bytes)).fits(outbox) };
            lacks = size_at(load.bytes).map(lack);
            if load.count == 0 {
                break;
            }
            part = part.cut(first..first + load.count);
            fed._charge = admission.charge_copies(desk, load);
        }
        let via = Via { channel: channel.clone(), mentioned: part.mentioned };
        let after = taken.last().map(|(before, ..)| before.piece.seqs.end);
        let copy = Copied { via, piece: part.piece, after, wanted, blockable };
        taken.push((copy, wanted.then_some(part.body), fed));
        if lacks.is_some() {
            break;
        }
    }
    match taken.last_mut() {
        Some((.., fed)) => fed.reply = Some((reply, lacks)),
        None => drop(reply.send(Progress { next: start, lacks })),
    }
    let share = permit.load().part(parts.len().max(1) as u64);
    for (copy, body, fed) in taken {
        desk.submit(OutboxCommand::Copy(copy), body, Sequel::Fed(fed), permit.split(share));
    }
    Ok(())
}

/// Channels that wait for room, each with what it lacks. A newer wait replaces an older.
#[derive(Default)]
pub(super) struct Stalled(HashMap<Name, (Lack, oneshot::Sender<()>)>);

impl Stalled {
    fn add(&mut self, channel: Name, lack: Lack, reply: oneshot::Sender<()>) {
        self.0.insert(channel, (lack, reply));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn advance(
        &mut self,
        desk: &Desk,
        admission: &Admission,
        cx: &mut Context,
        now: Instant,
    ) -> Result<(), Error> {
        for (channel, (lack @ Lack { bytes, is_own }, mut reply)) in std::mem::take(&mut self.0) {
            let [in_outbox, in_node] =
                admission.room_for_copies(desk, now, bytes)?.map(|room| Load::new(1, bytes).fits(room));
            // The channel learns by trying that the other limit now holds, or that there will never be room.
            if (in_outbox && in_node) || in_outbox == is_own || bytes > desk.cap().bytes {
                reply.send(()).ok();
            } else if reply.poll_closed(cx).is_pending() {
                if in_outbox {
                    desk.site.await_relief(cx.waker());
                }
                self.add(channel, lack, reply);
            }
        }
        Ok(())
    }
}

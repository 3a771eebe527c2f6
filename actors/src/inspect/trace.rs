//! Where one message is, or how it ended.

use waypost_storage::{Error, state::Whereabouts};
use waypost_transport::{
    Kind, Name, Seq, Timestamp,
    dead::{Death, Reason},
    inspect::{Fact, Stage, Trace},
};

use crate::site::Site;

const DETAIL: &str = "detail";

pub(super) fn trace(site: &Site, name: &Name, seq: Seq) -> Result<Trace, Error> {
    let unsettled = site.router.outbox_vitals(name).and_then(|vitals| vitals.unsettled.lock().upgrade());
    let is_delivered = unsettled.is_some_and(|unsettled| unsettled.lock().contains(&seq));
    site.shard_of(name).read(|state| {
        let mut facts = Vec::new();
        let stage = match state.whereabouts(name, seq)? {
            Whereabouts::Live(lane, run, setback) => {
                facts.extend([
                    Fact::new("from", run.from.to_string()),
                    Fact::new("lane", lane.to_string()),
                    Fact::new("sent_at", run.sent_at),
                ]);
                facts.extend(run.via.iter().map(|via| Fact::new("channel", via.channel.to_string())));
                facts.extend(run.schedule.due.map(|due| Fact::new("due_at", due)));
                facts.extend(run.schedule.expires.map(|expires| Fact::new("expires_at", expires)));
                facts.extend(setback.map(|setback| Fact::new("attempts", u64::from(setback.attempts))));
                let (leases, now) = (state.leases(name)?, Timestamp::now());
                let retry_at = setback.map(|setback| setback.not_before).filter(|at| *at > now);
                facts.extend(retry_at.map(|at| Fact::new("retry_at", at)));
                if let Some((_, lease)) = leases.iter().find(|(_, lease)| lease.seqs.contains(&seq)) {
                    facts.push(Fact::new("worker", lease.worker.to_string()));
                    Stage::Leased
                } else if run.schedule.due > Some(now) || (retry_at.is_some() && name.kind() == Kind::Queue) {
                    Stage::Delayed
                } else if state.focusing(name)?.holds(run.via.as_ref()).is_some() {
                    Stage::Held
                } else if is_delivered {
                    Stage::Delivered
                } else {
                    Stage::Waiting
                }
            }
            Whereabouts::Dead(Death { reason, detail, attempts, at }) => {
                facts.extend([
                    Fact::new("ended_at", at),
                    Fact::new("reason", reason.to_string()),
                    Fact::new("attempts", u64::from(attempts)),
                    Fact::new(DETAIL, detail),
                    Fact::new("kept", true),
                ]);
                if reason == Reason::Expired { Stage::Expired } else { Stage::Dead }
            }
            Whereabouts::Gone => {
                let (stage, at) = state.ending_of(name, seq)?;
                facts.extend(at.map(|at| Fact::new("ended_at", at)));
                facts.extend(matches!(stage, Stage::Dead | Stage::Expired).then(|| Fact::new("kept", false)));
                stage
            }
        };
        Ok(Trace { stage, facts })
    })
}

/// For one who is no operator. Whom a peer blocks is not for it to know, and why a message failed
/// may quote its body.
pub(super) fn discreet(mut trace: Trace) -> Trace {
    trace.facts.retain(|Fact(name, _)| name != DETAIL);
    if trace.stage == Stage::Blocked { Trace { stage: Stage::Ended, facts: Vec::new() } } else { trace }
}

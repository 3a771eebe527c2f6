//! Shows waiting messages without delivering them.

use std::ops::ControlFlow;

use bytes::Bytes;
use waypost_storage::{
    Error,
    log::{Location, Unreadable},
    state::Slice,
};
use waypost_transport::{
    Lane, Name,
    inspect::{Insight, Span},
};

use super::{feed::REPLY_BYTES, tap::Stretch};
use crate::site::Site;

/// The most slices of each lane that one reply looks at.
const SLICES: usize = 128;

pub(super) async fn body(site: &Site, location: Location) -> Result<Result<Bytes, Unreadable>, Error> {
    let log = site.store.log();
    if let Some(body) = log.recall(location) {
        return Ok(Ok(body));
    }
    let body = log.read(vec![location]).await?.pop().expect("an answer for each location");
    // A large one is asked for in many parts.
    Ok(body.inspect(|body| log.remember(location, body.clone())))
}

/// The first slices of both lanes, in order.
fn slices(site: &Site, name: &Name, from: u64) -> Result<Vec<(Lane, Slice)>, Error> {
    let mut found = Vec::new();
    site.shard_of(name).read(|state| {
        Lane::BOTH.into_iter().try_for_each(|lane| {
            let enough = found.len() + SLICES;
            state.visit_live(name, lane, from, |slice| {
                found.push((lane, slice));
                if found.len() < enough { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })
        })
    })?;
    found.sort_by_key(|(_, slice)| slice.seqs.start);
    found.truncate(SLICES);
    Ok(found)
}

pub(super) async fn peek(
    site: &Site,
    name: &Name,
    Span { from, offset, most }: Span,
) -> Result<Insight, Error> {
    let (mut found, mut bytes, mut is_second_look) = (Vec::new(), 0, false);
    let mut slices_left = slices(site, name, from)?.into_iter();
    while let Some((lane, Slice { run, seqs })) =
        slices_left.next().filter(|_| bytes < REPLY_BYTES && (found.len() as u64) < most)
    {
        let payload = match body(site, run.body).await? {
            Ok(payload) => payload,
            Err(_) if !found.is_empty() => break,
            // Compaction has moved it.
            Err(Unreadable::Gone) if !std::mem::replace(&mut is_second_look, true) => {
                slices_left = slices(site, name, from)?.into_iter();
                continue;
            }
            Err(_) => return Ok(Insight::Unreadable(seqs.start)),
        };
        let (first, passed) = (seqs.start, (seqs.start - run.first) as usize);
        let count = (seqs.end - first).min(most - found.len() as u64);
        let stretch = Stretch {
            to: name.clone(),
            from: run.from,
            lane,
            sent_at: run.sent_at,
            first,
            count,
            payload,
            passed,
        };
        // An offset comes with a question for one message.
        for (excerpt, size) in stretch.excerpts(0, if first == from { offset as usize } else { 0 }) {
            bytes += size;
            found.push(excerpt);
            if bytes >= REPLY_BYTES {
                break;
            }
        }
    }
    Ok(Insight::Excerpts(found))
}

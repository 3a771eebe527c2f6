//! The reports that an outbox's owner leaves for those who seal messages to it.

use waypost_storage::{Error, state::OutboxCommand};
use waypost_transport::{
    Seqs,
    call::{Denial, PAGE, Response},
    sealing::{MAX_REPORT, Reply, ReportRequest},
};

use super::{desk::Desk, served::Served};
use crate::line::Line;

pub(super) fn serve(desk: &Desk, line: &Line, request: ReportRequest) -> Result<Served, Error> {
    let answer = |reply| Served::Answer(Response::Sealing(reply));
    Ok(match request {
        ReportRequest::Fetch => {
            answer(Reply::Bytes(desk.read(|state, name| state.report(name, &line.name))?))
        }
        _ if line.name != desk.name => Served::Deny(Denial::Forbidden),
        ReportRequest::File(_, report) if report.len() > MAX_REPORT => Served::Deny(Denial::SealingTooLarge),
        ReportRequest::File(sender, _) if desk.site.peer(&sender)?.is_none() => {
            Served::Deny(Denial::UnknownPeer(sender))
        }
        ReportRequest::File(sender, report) => Served::Propose(OutboxCommand::Report(sender, report)),
        ReportRequest::Settled(ranges) if ranges.len() > PAGE => Served::Deny(Denial::SealingTooLarge),
        ReportRequest::Settled(ranges) => {
            let mut settled = Seqs::default();
            for seqs in ranges {
                if desk.read(|state, name| state.is_settled(name, &seqs))? {
                    settled.add(&seqs.into());
                }
            }
            answer(Reply::Settled(settled))
        }
    })
}

//! The reports that an outbox's owner leaves for those who seal messages to it.

use waypost_storage::state::OutboxCommand;
use waypost_transport::{
    Seqs,
    budget::Permit,
    call::{CallId, Denial, PAGE, Response},
    frame::RelayFrame,
    sealing::{MAX_REPORT, Reply, ReportRequest},
};

use super::{Sequel, desk::Desk};
use crate::{line::Caller, mailbox::Fault};

pub(super) fn call(
    desk: &mut Desk,
    caller: Caller,
    id: CallId,
    request: ReportRequest,
    permit: Permit,
) -> Result<(), Fault> {
    let outcome = match request {
        ReportRequest::Fetch => {
            Ok(Reply::Bytes(desk.read(|state, name| state.report(name, &caller.line.name))?))
        }
        _ if caller.line.name != desk.name => Err(Denial::Forbidden),
        ReportRequest::File(_, report) if report.len() > MAX_REPORT => Err(Denial::SealingTooLarge),
        ReportRequest::File(sender, _) if desk.site.peer(&sender)?.is_none() => {
            Err(Denial::UnknownPeer(sender))
        }
        ReportRequest::File(sender, report) => {
            desk.submit(OutboxCommand::Report(sender, report), None, Sequel::Call(caller, id), permit);
            return Ok(());
        }
        ReportRequest::Settled(ranges) if ranges.len() > PAGE => Err(Denial::SealingTooLarge),
        ReportRequest::Settled(ranges) => {
            let mut settled = Seqs::default();
            for seqs in ranges {
                if desk.read(|state, name| state.is_settled(name, &seqs))? {
                    settled.add(&seqs.into());
                }
            }
            Ok(Reply::Settled(settled))
        }
    };
    caller.answer(RelayFrame::Reply(id, outcome.map(Response::Sealing)), permit);
    Ok(())
}

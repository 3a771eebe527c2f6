//! Exit codes, and which error earns which.

use std::{io, process::ExitCode};

use waypost_client::{Denial, Error, HoldEnd, NotStored, Refusal};

use crate::terminal;

pub(crate) const HELP: &str = "Exit codes: 0 done, 1 error, 2 usage, 3 refused, \
    4 unreachable or outcome unknown, 5 stored but not acknowledged or answered in time";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    Error = 1,
    Usage = 2,
    Refused = 3,
    Unreachable = 4,
    Unacknowledged = 5,
}

/// An error that names its own exit code.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
struct Failure(Exit, String);

/// An error that only the exit code tells of.
#[derive(Debug, thiserror::Error)]
#[error("the command did not finish")]
pub(crate) struct Silent;

impl Exit {
    pub(crate) fn because(self, message: impl Into<String>) -> anyhow::Error {
        Failure(self, message.into()).into()
    }

    pub(crate) fn of_send(failure: NotStored) -> Self {
        match failure {
            NotStored::Unknown | NotStored::Refused(Refusal::Unavailable) => Self::Unreachable,
            NotStored::Refused(_) => Self::Refused,
        }
    }

    pub(crate) fn of(error: &anyhow::Error) -> Self {
        if let Some(Failure(exit, _)) = error.downcast_ref() {
            return *exit;
        }
        if let Some(error) = error.downcast_ref() {
            return crate::sealed::exit_of(error);
        }
        match error.downcast_ref() {
            Some(
                Error::Unreachable { .. }
                | Error::Link(_)
                | Error::Unconfirmed
                | Error::Denied(Denial::Unavailable | Denial::BackupBroken(_)),
            ) => Self::Unreachable,
            Some(Error::AccessDenied(_) | Error::Denied(_) | Error::HoldEnded(HoldEnd::Busy)) => {
                Self::Refused
            }
            _ => Self::Error,
        }
    }
}

/// Whether whoever read standard output has gone, which is not worth a message.
pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Reports how a command ended.
pub(crate) fn conclude(outcome: anyhow::Result<()>) -> ExitCode {
    let Some(error) = outcome.err().filter(|error| !is_closed_pipe(error)) else { return ExitCode::SUCCESS };
    if !error.is::<Silent>() {
        terminal::note(format_args!("error: {error:#}"));
    }
    ExitCode::from(Exit::of(&error) as u8)
}

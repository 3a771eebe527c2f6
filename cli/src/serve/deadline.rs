//! The bound on a drain.

use std::{process, thread, time::Duration};

use crate::{exit::Exit, terminal};

/// Ends the process after `limit`. On a thread of its own, since what hangs may be the runtime's.
pub(super) fn exit_after(limit: Duration) {
    thread::spawn(move || {
        thread::sleep(limit);
        terminal::note(format_args!(
            "error: the node did not drain within {limit:?}; the next start recovers"
        ));
        process::exit(Exit::Error as i32);
    });
}

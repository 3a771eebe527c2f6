//! One timer for a whole state machine.

use std::{pin::Pin, task::Context};

use tokio::time::{Instant, Sleep, sleep_until};

/// Wakes a task no later than the deadline it was last given, and sometimes earlier: deadlines
/// mostly move back, and leaving the timer alone then is far cheaper than resetting it.
#[derive(Debug, Default)]
pub struct Alarm(Option<Pin<Box<Sleep>>>);

impl Alarm {
    /// Has `cx` woken by `deadline`.
    pub fn set(&mut self, cx: &mut Context, deadline: Option<Instant>) {
        let Some(deadline) = deadline else { return };
        let sleep = self.0.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if deadline < sleep.deadline() || sleep.is_elapsed() {
            sleep.as_mut().reset(deadline);
        }
        if sleep.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }
}

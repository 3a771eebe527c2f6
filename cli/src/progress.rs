//! Shows how far slow work has come.

use std::{
    convert::Infallible,
    io::{self, IsTerminal},
    time::Duration,
};

use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::{task::JoinSet, time::sleep};
use waypost_actors::Progress;

/// Work that is quicker than this shows nothing.
const QUIET: Duration = Duration::from_millis(500);
const REDRAW: Duration = Duration::from_millis(100);
const RELOG: Duration = Duration::from_secs(2);

/// Runs `work`, which `doing` names, and shows its progress meanwhile.
pub(crate) async fn showing<T>(doing: &'static str, progress: Progress, work: impl Future<Output = T>) -> T {
    // A task of its own, so that progress is shown even while the work keeps its thread busy.
    let mut shown = JoinSet::new();
    shown.spawn(show(doing, progress));
    let done = work.await;
    shown.shutdown().await;
    done
}

async fn show(doing: &'static str, progress: Progress) -> Infallible {
    sleep(QUIET).await;
    while progress.total() == 0 {
        sleep(REDRAW).await;
    }
    if io::stderr().is_terminal() { draw(doing, progress).await } else { log(doing, progress).await }
}

async fn draw(doing: &'static str, progress: Progress) -> Infallible {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes} of {total_bytes}, {eta} left");
    let bar = ProgressBar::new(progress.total())
        .with_style(style.expect("the template is sound"))
        .with_message(doing)
        .with_finish(ProgressFinish::AndClear);
    loop {
        bar.set_length(progress.total());
        bar.set_position(progress.done());
        sleep(REDRAW).await;
    }
}

async fn log(doing: &str, progress: Progress) -> Infallible {
    loop {
        tracing::info!("{doing}: {} of {}", ByteSize(progress.done()), ByteSize(progress.total()));
        sleep(RELOG).await;
    }
}

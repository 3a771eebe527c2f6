//! Shows how far a slow start has come.

use std::{
    convert::Infallible,
    io::{self, IsTerminal},
    time::Duration,
};

use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::time::sleep;
use waypost_actors::Progress;

/// A start that is quicker than this shows nothing.
const QUIET: Duration = Duration::from_millis(500);
const REDRAW: Duration = Duration::from_millis(100);
const RELOG: Duration = Duration::from_secs(2);

/// Runs until it is dropped.
pub(super) async fn show(progress: Progress) -> Infallible {
    sleep(QUIET).await;
    while progress.total() == 0 {
        sleep(REDRAW).await;
    }
    if io::stderr().is_terminal() { draw(progress).await } else { log(progress).await }
}

async fn draw(progress: Progress) -> Infallible {
    let style = ProgressStyle::with_template("recovering {wide_bar} {bytes} of {total_bytes}, {eta} left");
    let bar = ProgressBar::new(progress.total())
        .with_style(style.expect("the template is sound"))
        .with_finish(ProgressFinish::AndClear);
    loop {
        bar.set_length(progress.total());
        bar.set_position(progress.done());
        sleep(REDRAW).await;
    }
}

async fn log(progress: Progress) -> Infallible {
    loop {
        tracing::info!("recovering: {} of {}", ByteSize(progress.done()), ByteSize(progress.total()));
        sleep(RELOG).await;
    }
}

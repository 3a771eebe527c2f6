//! `waypost completions`.

use anyhow::Result;
use clap_complete::Shell;

use crate::terminal::Output;

pub(crate) async fn run(shell: Shell, mut command: clap::Command) -> Result<()> {
    // Buffered, because the generator panics on a closed pipe.
    let mut output = Output::new();
    clap_complete::generate(shell, &mut command, "waypost", &mut output.buffer);
    output.flush().await
}

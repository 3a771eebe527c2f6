//! The input as letters, for sends that commit on this device first: spooled and sealed ones.

use anyhow::Result;
use tokio::{sync::mpsc, task::JoinHandle};
use waypost_client::spool::Letter;

use crate::{
    exit::Silent,
    send::{envelope::Envelope, input::Input},
};

/// One commit takes what has gathered during the one before: so many chunks of about this size at most.
pub(crate) const CHUNKS: usize = 8;
const CHUNK_BYTES: usize = 512 << 10;

/// Letters, each with its line.
pub(crate) type Chunk = Vec<(u64, Letter)>;

/// Reads the input in the background.
pub(crate) fn read(
    input: Input,
    lines: bool,
    limit: usize,
    envelope: Envelope,
) -> (mpsc::Receiver<Chunk>, JoinHandle<Result<()>>) {
    let (sender, chunks) = mpsc::channel(CHUNKS);
    let reading = tokio::spawn(async move {
        if lines {
            return read_lines(input, limit, &envelope, &sender).await;
        }
        let letter = envelope.letter(1, input.whole(limit).await?);
        sender.send(vec![(1, letter)]).await.map_err(|_| Silent.into())
    });
    (chunks, reading)
}

async fn read_lines(
    input: Input,
    limit: usize,
    envelope: &Envelope,
    sender: &mpsc::Sender<Chunk>,
) -> Result<()> {
    let headers = envelope.letter(0, Vec::new()).headers;
    let overhead =
        size_of::<Letter>() + headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>();
    let mut blocks = input.blocks(limit);
    while let Some(block) = blocks.recv().await.transpose()? {
        let mut lines = block.lines().peekable();
        while lines.peek().is_some() {
            let (mut chunk, mut bytes) = (Chunk::new(), 0);
            while let Some((line, body)) = lines.next_if(|_| bytes < CHUNK_BYTES) {
                bytes += overhead + body.len();
                chunk.push((line, envelope.letter(line, body.into())));
            }
            sender.send(chunk).await.map_err(|_| Silent)?;
        }
    }
    Ok(())
}

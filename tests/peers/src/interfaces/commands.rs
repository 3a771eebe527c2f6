//! The command line.

use std::{
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rand::distr::{Alphanumeric, SampleString};
use rustix::process::Signal;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::Semaphore,
};
use waypost_client::{Load, Profile};

use super::{Figures, library};
use crate::{node::Node, process::Process, rig::Rig, traffic::Shape};

/// Lines are written as one block of about this size, over and over, so that making and checking
/// them takes next to nothing from the commands.
const BLOCK: usize = 1 << 20;
/// The most blocks that are written and not yet read back.
const UNREAD: usize = 32;
/// The first byte of the last block.
const LAST: u8 = b'!';

pub(super) async fn pipes(rig: &Rig, span: Duration) -> Result<()> {
    for shape in [Shape::Plain(128), Shape::Mixed, Shape::Keyed] {
        let library = library::flow(rig, 1, shape, span).await?;
        let piped = lines(&Node::start(rig).await?, "", shape, span).await?;
        piped.beside(&library, "the library").print("`send --lines` into `recv`", shape);
    }
    Ok(())
}

pub(super) async fn spool(rig: &Rig, span: Duration) -> Result<()> {
    for shape in [Shape::Plain(128), Shape::Mixed] {
        let node = Node::start(rig).await?;
        let _forwarder = node.command("forward").stdout(Stdio::null()).spawn()?;
        lines(&node, "--spool", shape, span).await?.print("`send --spool --lines`, `forward`, `recv`", shape);
    }
    Ok(())
}

/// From the start of both commands until `recv` has had its acknowledgements confirmed.
async fn lines(node: &Node, flags: &str, shape: Shape, span: Duration) -> Result<Figures> {
    let to = node.add("reader", Profile::Service).await?;
    let (mut block, mut each) = (Vec::new(), Load::ZERO);
    while block.len() < BLOCK {
        let line = Alphanumeric.sample_string(&mut rand::rng(), shape.size(each.count));
        block.extend(line.bytes().chain(*b"\n"));
        each += Load::one(line.len());
    }
    let mut send = node.command(&format!("send {to} --lines {flags}"));
    if let Shape::Keyed = shape {
        send.arg("--key=run").args(Shape::HEADERS.map(|(name, value)| format!("--header={name}={value}")));
    }

    let (start, room) = (Instant::now(), Semaphore::new(UNREAD));
    let mut recv = node.command(&format!("recv --as {to}")).stdout(Stdio::piped()).spawn()?;
    let mut send = send.stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
    let (mut input, mut output) = send.stdin.take().zip(recv.stdout.take()).expect("they are piped");
    let write = async {
        let (mut block, mut written) = (block.clone(), 0);
        while block[0] != LAST {
            room.acquire().await?.forget();
            if start.elapsed() >= span {
                block[0] = LAST;
            }
            input.write_all(&block).await.context("send has ended")?;
            written += 1;
        }
        drop(input);
        ensure!(send.wait().await?.success(), "send failed");
        Ok(written)
    };
    let read = async {
        let (mut came, mut read) = (vec![0; block.len()], 0);
        while came[0] != LAST {
            output.read_exact(&mut came).await.context("recv has ended")?;
            ensure!(came[1..] == block[1..], "recv printed other lines than were sent");
            room.add_permits(1);
            read += 1;
        }
        Ok(read)
    };
    let (written, read) = tokio::try_join!(write, read)?;
    ensure!(written == read, "{written} blocks of lines were sent, and {read} came");
    Process::of(recv.id())?.signal(Signal::TERM)?;
    ensure!(recv.wait().await?.success(), "recv failed");
    Ok(Figures::moved(Load::new(each.count * read, each.bytes * read), start.elapsed()))
}

pub(super) async fn single(node: &Node, span: Duration) -> Result<()> {
    for size in [128, 1 << 20] {
        let to = node.add(&format!("reader-{size}"), Profile::Service).await?;
        std::fs::write(node.home().with_file_name("body"), vec![b'x'; size])?;
        let (mut times, start) = (Vec::new(), Instant::now());
        while start.elapsed() < span {
            times.push(node.time(&format!("send {to} --file body")).await?);
        }
        let (sent, time) = (times.len() as u64, start.elapsed());
        let held = node.admin.purge(&to).await?;
        ensure!(held == sent, "{sent} messages were sent, and {held} stored");
        Figures::counted(sent, size, time)
            .timed(times)
            .print("One `send`, start to exit", Shape::Plain(size));
    }
    Ok(())
}

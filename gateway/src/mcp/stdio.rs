//! MCP on standard input and output, and waking the agent behind it.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use futures_util::StreamExt;
use rmcp::model::{ClientRequest, CustomNotification, ErrorData, JsonRpcMessage, ServerNotification};
use serde_json::json;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    sync::{Notify, mpsc},
    time::{Instant, timeout},
};
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead};
use waypost_actors::GatewaySettings;
use waypost_client::Client;
use waypost_transport::{Load, budget::Budget};

use super::{
    agent::{Agent, Transport},
    bell::Wake,
    conversation::{Conversation, Incoming},
    feed::Look,
    output::{Event, Framing, Output, Stream},
};
use crate::hold::Reader;
use crate::sealing::{Sealer, Sealing};

/// How long calls may go on once the input has ended, and then how long their answers may take.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// Serves MCP as `client`'s peer until `input` ends or `output` fails.
///
/// The client should not wait for room ([`waypost_client::Options::wait_for_room`]): the `send`
/// tool paces itself, so that an operator's order can end the wait.
pub async fn serve_stdio(
    client: Client,
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    serve_stdio_sealing(client, Sealing::default(), input, output).await
}

/// As [`serve_stdio`], and seals and opens messages for the agent.
pub async fn serve_stdio_sealing(
    client: Client,
    sealing: Sealing,
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let (settings, sealer) = (GatewaySettings::default(), Arc::new(Sealer::new(sealing)));
    let agent = Agent::new(
        Reader::with(client, Some(sealer.clone())),
        Default::default(),
        Transport::Stdio,
        settings.page.0,
    );
    let conversation =
        Conversation::new(agent.clone(), Output::new(&Budget::new(Load::UNLIMITED), &settings));
    let (stream, events) = Stream::new(Framing::Line);
    let host = Host { agent, conversation: conversation.clone(), stream, greeted: Notify::new() };
    let listening = async move {
        tokio::select! {
            read = host.read(input, settings.max_request.0) => read,
            never = host.wake() => match never {},
        }
    };
    let mut writing = std::pin::pin!(write(events, output));
    let read = tokio::select! {
        biased;
        read = listening => read,
        written = &mut writing => return written,
    };
    if timeout(LAST_WORDS, &mut writing).await.is_err() {
        conversation.closed.cancel();
        timeout(LAST_WORDS, writing).await.ok();
    }
    timeout(LAST_WORDS, sealer.close()).await.ok();
    read
}

async fn write(mut events: mpsc::Receiver<Event>, mut output: impl AsyncWrite + Unpin) -> io::Result<()> {
    while let Some(event) = events.recv().await {
        output.write_all(&event.bytes).await?;
        output.flush().await?;
        event.written();
    }
    Ok(())
}

struct Host {
    agent: Arc<Agent>,
    conversation: Arc<Conversation>,
    stream: Stream,
    /// The handshake has ended.
    greeted: Notify,
}

impl Host {
    async fn read(&self, input: impl AsyncRead + Unpin, most: u64) -> io::Result<()> {
        let codec = AnyDelimiterCodec::new_with_max_length(vec![b'\n'], Vec::new(), most as usize);
        let (mut lines, output) = (FramedRead::new(input, codec), &self.conversation.output);
        let memory = Budget::new(Load::new(u64::MAX, most));
        loop {
            let (incoming, size) = match lines.next().await {
                None => return Ok(()),
                Some(Ok(line)) if line.trim_ascii().is_empty() => continue,
                Some(Ok(line)) => (Incoming::parse(&line), line.len()),
                Some(Err(AnyDelimiterCodecError::Io(error))) => return Err(error),
                Some(Err(AnyDelimiterCodecError::MaxChunkLengthExceeded)) => {
                    // After an error the stream yields one end, and then goes on at the next line.
                    lines.next().await;
                    (
                        Err(ErrorData::invalid_request(
                            format!("too_large: a line takes {most} bytes at most"),
                            None,
                        )),
                        0,
                    )
                }
            };
            match incoming {
                Ok(Incoming::Request(request)) => {
                    // Revisions without a handshake begin with their first real request.
                    use ClientRequest::{DiscoverRequest, InitializeRequest, PingRequest};
                    if !matches!(request.request, InitializeRequest(_) | DiscoverRequest(_) | PingRequest(_))
                    {
                        self.greeted.notify_one();
                    }
                    let (slot, held) = (output.slot().await, memory.take(Load::one(size)).await);
                    self.conversation.call(request, slot, self.stream.clone(), held);
                }
                Ok(Incoming::Cancel(id)) => self.conversation.cancel(&id),
                Ok(Incoming::Initialized) => self.greeted.notify_one(),
                Ok(Incoming::Other) => {}
                Err(error) => {
                    output
                        .emit(&self.stream, output.slot().await, JsonRpcMessage::error(error, None), None)
                        .await;
                }
            }
        }
    }

    /// The hold is taken only after the handshake, so that reminders count from the first wake.
    async fn wake(&self) -> Infallible {
        let (feed, output) = (&self.agent.feed, &self.conversation.output);
        self.greeted.notified().await;
        if let Err(error) = feed.look(Look::Start).await {
            tracing::warn!(%error, "cannot receive yet");
        }
        let mut tray = feed.tray.subscribe();
        loop {
            // A call in progress may be about to show the agent what it would be woken for.
            tray.wait_for(|tray| tray.calls == 0 && tray.bell.due().is_some()).await.ok();
            let mut wake = None;
            feed.tray.send_modify(|tray| wake = tray.bell.ring(Instant::now()));
            if let Some(wake) = wake {
                output
                    .emit(&self.stream, output.slot().await, JsonRpcMessage::notification(hint(wake)), None)
                    .await;
            }
        }
    }
}

/// A host puts this straight into the model's context, so it holds nothing that a peer wrote.
fn hint(wake: Wake) -> ServerNotification {
    let (cause, content) = match wake {
        Wake::Operator => ("operator", "Your operator has sent you an order. Call the inbox tool now."),
        Wake::Mail => ("mail", "You have mail. Call the inbox tool to read it."),
        Wake::Reminder => ("reminder", "You have unacknowledged mail. Call the inbox tool."),
    };
    let params = json!({ "content": content, "meta": { "cause": cause } });
    ServerNotification::CustomNotification(CustomNotification::new(
        "notifications/claude/channel",
        Some(params),
    ))
}

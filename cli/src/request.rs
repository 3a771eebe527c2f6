//! `waypost request` and `waypost reply`.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use anyhow::Result;
use serde_json::json;
use tokio::time::Instant;
use waypost_client::{Name, NotStored, Refusal, ReplyTo, RequestError};

use crate::{
    context::Context,
    exit::Exit,
    layout::with_body,
    send::{
        envelope::{self, Envelope},
        input::Input,
        report::in_words,
        time_limit,
    },
    terminal::Output,
};

#[derive(clap::Args)]
struct Body {
    /// The body [default: standard input]
    text: Option<OsString>,
    /// Take the body from this file
    #[arg(long, value_name = "PATH", conflicts_with = "text")]
    file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct Request {
    /// The peer, queue or channel to ask
    to: Name,
    #[command(flatten)]
    body: Body,
    #[command(flatten)]
    envelope: envelope::Args,
    /// Give up after this long
    #[arg(long, value_name = "DURATION", value_parser = time_limit, default_value = "30s")]
    timeout: Duration,
    /// Print the reply exactly as it is, without ending it in a newline
    #[arg(long, conflicts_with = "json")]
    raw: bool,
}

#[derive(clap::Args)]
pub(crate) struct Reply {
    /// The request's waypost-reply-to header, which `recv --json` shows
    to: ReplyTo,
    #[command(flatten)]
    body: Body,
    /// Say that the request failed, with the body as the reason
    #[arg(long)]
    fail: bool,
}

pub(crate) async fn request(args: Request, context: &Context) -> Result<()> {
    let envelope = Envelope::new(args.envelope, false)?;
    let input = Input::open(args.body.text, args.body.file.as_deref())?;
    let began = Instant::now();
    let client = context.connect(Some(args.timeout)).await?;
    // The wait for standard input is not the recipient's.
    let within = args.timeout.saturating_sub(began.elapsed());
    let asked = async {
        let body = input.whole(client.size_limit().body).await?;
        let reply = client.request(&args.to, envelope.wrap(1, &body), within).await;
        print(&reply.map_err(explain)?, args.raw, context).await
    };
    let asked = asked.await;
    // A request that the relay has not confirmed would keep a close waiting beyond the deadline.
    if !asked.as_ref().is_err_and(|error| Exit::of(error) == Exit::Unreachable) {
        client.close().await.ok();
    }
    asked
}

async fn print(reply: &waypost_client::Reply, raw: bool, context: &Context) -> Result<()> {
    let mut output = Output::new();
    if context.json {
        output.line(with_body(json!({ "from": reply.from(), "headers": reply.headers() }), reply.body()));
    } else {
        output.buffer.extend_from_slice(reply.body());
        // What a command printed has its newline already.
        output.buffer.extend((!raw && !reply.body().ends_with(b"\n")).then_some(b'\n'));
    }
    output.flush().await
}

fn explain(error: RequestError) -> anyhow::Error {
    match error {
        RequestError::NotStored(failure) => not_stored(failure),
        RequestError::Unanswered(_) | RequestError::Duplicate(_) => {
            Exit::Unacknowledged.because(error.to_string())
        }
        RequestError::Client(error) => error.into(),
        error => error.into(),
    }
}

fn not_stored(failure: NotStored) -> anyhow::Error {
    Exit::of_send(failure).because(in_words(failure))
}

pub(crate) async fn reply(args: Reply, context: &Context) -> Result<()> {
    let input = Input::open(args.body.text, args.body.file.as_deref())?;
    let send = async |client: &waypost_client::Client| {
        let body = input.whole(client.size_limit().body).await?;
        let pending = if args.fail {
            client.reply_failure(&args.to, &String::from_utf8_lossy(&body)).await
        } else {
            client.reply(&args.to, &body).await
        };
        pending.await.into_result().map_err(|failure| match failure {
            NotStored::Refused(Refusal::UnknownRecipient) => {
                Exit::Refused.because(format!("{failure} (whoever asked has gone)"))
            }
            failure => not_stored(failure),
        })
    };
    let id = context.with_client(send).await?.to_string();
    context.report(json!({ "id": id, "status": "stored", "reason": null }), format_args!("stored {id}")).await
}

//! A node's part in a backup: it exports the groups that it leads, a piece for each request.
//!
//! Groups are cut one after another, and only a channel moves messages between them. If a member's
//! shard were cut before its copy, and the channel's after it had let the message go, the backup
//! would have neither. So every channel stops letting go before the first cut, until its own.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};
use waypost_storage::{
    state::Proposal,
    store::{Export, GroupId},
};
use waypost_transport::{
    Lane, Load, Name,
    backup::{BackupRequest, BackupResponse, ExportId},
    budget::Permit,
    call::{CallId, Denial, Response},
    frame::RelayFrame,
};

use crate::{
    cluster::Reign,
    errand::{Errand, Finding, Unavailable},
    line::Caller,
    session::ToSession,
    site::Site,
};

/// An export that is not asked for this long is dropped, and lets go of its disk space.
const IDLE: Duration = Duration::from_secs(300);
/// How long a group waits for its cut, and a backup for a group to have a leader.
const BRIEF: Duration = Duration::from_secs(10);
const ATTEMPTS: u32 = 5;
/// Past this many on a node, the oldest is dropped: four backups, if it leads every group.
const MOST: usize = 36;

/// An errand of a backup.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Step {
    /// For a group's leader: holds its channels' messages, and numbers an export.
    Prepare(GroupId),
    Cut(u64),
    /// The export's piece that follows so many.
    Next(u64, u64),
}

type Answer = Result<BackupResponse, String>;
type Ask = (Step, oneshot::Sender<Answer>);

#[derive(Default)]
pub(crate) struct Exports {
    running: Mutex<VecDeque<(u64, mpsc::Sender<Ask>)>>,
    /// One for each export that awaits its cut.
    uncut: Mutex<Vec<GroupId>>,
}

impl Exports {
    /// Whether the channels of this shard must keep what every member has.
    pub(crate) fn hold(&self, group: GroupId) -> bool {
        self.uncut.lock().contains(&group)
    }
}

/// An export that awaits its cut. Its task must not keep a site alive that has stopped.
struct Uncut {
    site: Weak<Site>,
    group: GroupId,
    reign: Option<Reign>,
}

impl Uncut {
    fn new(site: &Arc<Site>, group: GroupId) -> Self {
        site.exports.uncut.lock().push(group);
        Self { site: Arc::downgrade(site), group, reign: site.cluster.picture().leader(group) }
    }

    async fn cut(self) -> Result<(Export, u64), String> {
        let site = self.site.upgrade().ok_or("the node is stopping")?;
        let group = site.store.group(self.group);
        let cut = async {
            // Only a leader that can still commit is sure to have applied all that was stored.
            group.propose(Proposal::default()).await?.await?;
            Ok((site.store.export(self.group).await?, group.read(|state| Ok(state.body_bytes()))?))
        };
        let has_ended = site.cluster.until(|picture| picture.leader(self.group) != self.reign);
        tokio::select! {
            biased;
            () = has_ended => Err(format!("{} changed its leader", self.group)),
            cut = cut => cut.map_err(|error: waypost_storage::Error| error.to_string()),
        }
    }
}

impl Drop for Uncut {
    fn drop(&mut self) {
        if let Some(site) = self.site.upgrade() {
            let mut uncut = site.exports.uncut.lock();
            if let Some(place) = uncut.iter().position(|group| *group == self.group) {
                uncut.swap_remove(place);
            }
            drop(uncut);
            site.router.wake_all_outboxes();
        }
    }
}

/// A task of its own, since a step that is cancelled halfway would lose its place.
async fn export(uncut: Uncut, mut asks: mpsc::Receiver<Ask>) -> Option<()> {
    let (Step::Cut(_), answer) = timeout(BRIEF, asks.recv()).await.ok()?? else { return None };
    let cut = uncut.cut().await;
    answer
        .send(
            cut.as_ref().map(|(_, bytes)| BackupResponse::Opened(Vec::new(), *bytes)).map_err(String::clone),
        )
        .ok()?;
    // The latest piece is kept, since a client that reconnects asks for it again.
    let (mut export, mut given, mut latest) = (cut.ok()?.0, 0, None);
    while let (Step::Next(_, had), answer) = timeout(IDLE, asks.recv()).await.ok()?? {
        if had == given {
            latest = match export.next_piece().await {
                Ok(Some(piece)) => Some(piece),
                Ok(None) => return answer.send(Ok(BackupResponse::End(export.damaged()))).ok(),
                Err(error) => return answer.send(Err(error.to_string())).ok(),
            };
            given += 1;
        }
        let piece = latest.clone().filter(|_| had == given - 1)?;
        answer.send(Ok(BackupResponse::Piece(piece))).ok();
    }
    None
}

/// Runs a step on the node that was asked.
pub(crate) async fn run(site: &Arc<Site>, step: Step) -> (Finding, Bytes) {
    let mut answer = match step {
        Step::Prepare(group) => {
            let (number, (asks, asked)) = (rand::random(), mpsc::channel(1));
            tokio::spawn(export(Uncut::new(site, group), asked));
            let mut running = site.exports.running.lock();
            running.retain(|(_, asks)| !asks.is_closed());
            running.truncate(MOST - 1);
            running.push_front((number, asks));
            Ok(BackupResponse::Opened(vec![ExportId { node: site.grounds.name.clone(), number }], 0))
        }
        Step::Cut(number) | Step::Next(number, _) => {
            let asks = site.exports.running.lock().iter().find(|(known, _)| *known == number).cloned();
            let ask = async {
                let (answer, answered) = oneshot::channel();
                asks?.1.send((step, answer)).await.ok()?;
                answered.await.ok()
            };
            ask.await.unwrap_or_else(|| Err(format!("the node {} has dropped its part", site.grounds.name)))
        }
    };
    let payload = match &mut answer {
        Ok(BackupResponse::Piece(piece)) => std::mem::take(&mut piece.payload),
        _ => Bytes::new(),
    };
    (Finding::Backup(answer), payload)
}

fn unpack(found: Result<(Finding, Bytes), Unavailable>, lost: impl FnOnce() -> String) -> Answer {
    let Ok((Finding::Backup(mut answer), payload)) = found else { return Err(lost()) };
    if let Ok(BackupResponse::Piece(piece)) = &mut answer {
        piece.payload = payload;
    }
    answer
}

async fn ask(site: &Arc<Site>, node: &Name, step: Step) -> Answer {
    let found = site.ask_node(node, Errand::Backup(step), Bytes::new()).await;
    unpack(found, || format!("the node {node} does not answer"))
}

/// Adds up what the groups say.
fn gather(answers: Vec<BackupResponse>) -> (Vec<ExportId>, u64) {
    let (mut all, mut total) = (Vec::new(), 0);
    for answer in answers {
        if let BackupResponse::Opened(exports, bytes) = answer {
            all.extend(exports);
            total += bytes;
        }
    }
    (all, total)
}

/// A leader that moves, as leaders do when nodes come and go, spoils only one attempt.
async fn open(site: &Arc<Site>) -> Answer {
    let mut attempts = 1..ATTEMPTS;
    loop {
        let is_led = timeout(BRIEF, site.cluster.until(|picture| picture.serves_all())).await.is_ok();
        match cut_all(site).await {
            Err(_) if is_led && attempts.next().is_some() => sleep(site.cluster.timeout).await,
            opened => return opened,
        }
    }
}

async fn cut_all(site: &Arc<Site>) -> Answer {
    let prepare = |group| async move {
        let found = site.ask_leader(group, Errand::Backup(Step::Prepare(group)), Bytes::new()).await;
        unpack(found, || format!("{group} has no leader"))
    };
    let (exports, _) = gather(try_join_all(GroupId::all().map(prepare)).await?);
    let cuts = exports.iter().map(|export| ask(site, &export.node, Step::Cut(export.number)));
    let (_, bytes) = gather(try_join_all(cuts).await?);
    Ok(BackupResponse::Opened(exports, bytes))
}

/// Answers a client, on the node that it is connected to.
pub(crate) fn answer(site: &Arc<Site>, caller: Caller, id: CallId, request: BackupRequest, permit: Permit) {
    if caller.line.name != Name::admin() {
        return caller.answer(RelayFrame::Reply(id, Err(Denial::NotAdministrator)), permit);
    }
    let site = site.clone();
    tokio::spawn(async move {
        let answer = match request {
            BackupRequest::Open => open(&site).await.inspect(|_| tracing::info!("a backup has begun")),
            BackupRequest::Next(export, had) => {
                ask(&site, &export.node, Step::Next(export.number, had)).await
            }
        };
        let bytes = if let Ok(BackupResponse::Piece(piece)) = &answer { piece.payload.len() } else { 0 };
        let memory = caller.line.outbound[Lane::Normal as usize].take(Load::one(bytes)).await;
        let frame = RelayFrame::Reply(id, answer.map(Response::Backup).map_err(Denial::BackupBroken));
        caller.line.mailbox.post(ToSession::Emit(Lane::Normal, frame), memory);
        caller.dismiss();
        drop(permit);
    });
}

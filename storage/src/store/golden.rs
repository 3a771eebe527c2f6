//! Pins the bytes of format 1. bincode has no schema evolution, and openraft's serde forms are part
//! of the format: if this fails, old files no longer read as they did. Undo the change, or raise
//! [`FORMAT`](crate::FORMAT) and keep a way to read them.

use std::fmt::Write;

use bytes::Bytes;
use tempfile::TempDir;
use waypost_transport::{
    Lane, Name, Timestamp,
    access::{Grant, Rule},
    bucket::Rate,
    codec,
    dead::Reason,
    frame::{Incarnation, Turn},
    peer::{Action, Activity, Flow, PeerEdit, Profile, Role, Status, Throttle},
    secret::Fingerprint,
    timing::Schedule,
    verdict::{Retry, Verdict},
};

use super::{
    Core, GroupId,
    checkpoint::Manifest,
    raft::{Entry, LogId, Reached, Vote},
    raft_log::Record,
    tests::options,
};
use crate::{
    disk::{Access, BLOCK, Disk, MemoryDisk},
    state::{
        AccessCommand, Bodies, Command, DirectoryCommand, Holder, Intake, Lease, OutboxCommand, Proposal,
        Ruling,
    },
};

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Every kind of command. Between them they leave a row in every table but the sweep's.
fn commands() -> Vec<Command> {
    use DirectoryCommand::{Access, Add, Edit, Invite, Redeem, Seen, SetFlow, SetThrottle};
    use OutboxCommand::{Ack, Block, Hold, Purge, Release, Store};
    let (at, holder) = (Timestamp(1_700_000_000_000), Holder(Incarnation([2; 16]), Turn(3)));
    let intake = |from, lane, first, count, keys: &[&str]| Intake {
        from: name(from),
        incarnation: Incarnation([1; 16]),
        lane,
        first,
        oldest: 7,
        count: count + 1,
        admitted: count,
        stale: false,
        blockable: true,
        keys: keys.iter().map(|key| key.parse().unwrap()).collect(),
        at,
        schedule: Schedule { due: Some(at), expires: keys.is_empty().then_some(Timestamp(at.0 + 9)) },
    };
    let retry = Retry { attempts: 5, backoff: std::time::Duration::from_secs(1) };
    let outbox = [
        Store(intake("al", Lane::Normal, 7, 2, &["job:600", "other", "job:601"])),
        Purge(at),
        // Wide enough to fill a page.
        Store(intake("al", Lane::Normal, 9, 70_000, &[])),
        Store(intake("al", Lane::Control, 7, 3, &[])),
        Ack([4..6, 9..10].into_iter().collect()),
        Block(name("eve"), true),
        Store(intake("eve", Lane::Normal, 7, 1, &[])),
        Hold { holder, resume: false },
        Release { holder, delivered_below: Some([5, 6]), at },
        OutboxCommand::Rule(Ruling {
            seqs: (7..8).into(),
            verdict: Verdict::fail("why"),
            mark: 8,
            retry,
            at,
        }),
        OutboxCommand::Withdraw((10..20).into(), Reason::Cancelled, at),
        OutboxCommand::Clear(12..14),
        OutboxCommand::Lease(
            Lane::Normal,
            Lease { worker: name("al"), request: (holder.0, 4), detached: true, seqs: (30..33).into() },
        ),
        OutboxCommand::EndLease(
            name("al"),
            Ruling { seqs: (30..31).into(), verdict: Verdict::Complete, mark: 1, retry, at },
        ),
    ];
    let edit = PeerEdit {
        profile: Some(Profile::Device),
        role: Some(Role::Operator),
        max_messages: Some(10),
        max_bytes: Some(20),
        flow: Some(Flow::Held),
        throttle: Some(Throttle::Limited(Rate::new(5, 2.5).unwrap())),
    };
    let grant = Grant { action: Action::Read, addresses: "a*".parse().unwrap() };
    let directory = [
        Add(vec![name("bob")], Profile::Agent, Role::Viewer),
        Edit(name("bob"), edit),
        Seen(name("bob"), at, Some(Status { activity: Activity::Working, line: "busy".into() })),
        Invite(name("bob"), Fingerprint([4; 32]), at),
        Redeem { secret: Fingerprint([4; 32]), key: Fingerprint([5; 32]), at },
        Access(name("bob"), AccessCommand::Revoke),
        Access(name("bob"), AccessCommand::Token(Fingerprint([6; 32]))),
        Access(name("bob"), AccessCommand::Rule(Rule { grant, allows: true })),
        SetFlow(Flow::Refusing),
        SetThrottle(Profile::Agent, Throttle::Unlimited),
    ];
    let outbox = outbox.into_iter().map(|command| Command::Outbox(name("bob"), command));
    let rest = [Command::Sweep(at), Command::Expire(at)];
    outbox.chain(directory.map(Command::Directory)).chain(rest).chain(channel_commands(at)).collect()
}

fn channel_commands(at: Timestamp) -> Vec<Command> {
    use waypost_transport::{
        access::Epoch,
        attention::{Attention, ChannelMode},
        channel::Via,
    };

    use crate::state::{AttentionCommand, ChannelCommand, Copied, Piece};
    let ops = name("channel:ops");
    let channel = [
        ChannelCommand::Join(
            vec![(name("al"), Epoch(1)), (name("cy"), Epoch(2))],
            crate::state::Sponsor::Operator,
        ),
        ChannelCommand::Leave(vec![(name("al"), Epoch(1))]),
        ChannelCommand::SetTopic("news".into()),
    ];
    let piece = Piece { seqs: 3..5, from: name("al"), sent_at: at, schedule: Default::default() };
    let via = Via { channel: ops.clone(), mentioned: true };
    let member = [
        OutboxCommand::Attention(AttentionCommand::Set(Attention::Focus)),
        OutboxCommand::Attention(AttentionCommand::Mode(ops.clone(), ChannelMode::Muted)),
        OutboxCommand::Copy(Copied { via, piece, after: Some(0), wanted: true, blockable: true }),
        OutboxCommand::Miss(ops.clone(), 4..9, at),
    ];
    let channel = channel.map(|command| Command::Outbox(ops.clone(), OutboxCommand::Channel(command)));
    channel.into_iter().chain(member.map(|command| Command::Outbox(name("cy"), command))).collect()
}

fn file(disk: &MemoryDisk, name: &str) -> Vec<u8> {
    let file = disk.open(name, Access::Read).unwrap();
    let mut bytes = vec![0; file.size().unwrap() as usize];
    file.read_at(&mut bytes, 0).unwrap();
    bytes
}

#[tokio::test]
async fn the_format_is_as_it_was() {
    use openraft::{EntryPayload, Membership, StoredMembership, vote::RaftLeaderId};

    let (disk, dir) = (MemoryDisk::default(), TempDir::new().unwrap());
    let core = Core::open(options(&disk, &dir)).unwrap().0;
    let (id, mut found) = (GroupId::of(&name("bob")), String::new());
    let mut pin = |what: &str, bytes: &[u8]| writeln!(found, "{what} {}", hex(bytes)).unwrap();

    let log_id = LogId::new(RaftLeaderId::new(2, 9.into()), 300);
    let members = Membership::new_with_defaults(vec![[9.into()].into()], [11.into()]);
    let entry = |payload| codec::encode(&Record::Entry(id, Entry { log_id, payload }));
    pin("record.blank", &entry(EntryPayload::Blank));
    pin("record.membership", &entry(EntryPayload::Membership(members.clone())));
    for command in commands() {
        pin("record.command", &entry(EntryPayload::Normal(Proposal::new(vec![command], Vec::new()))));
    }
    pin("record.truncate", &codec::encode(&Record::<Entry>::Truncate(id, 300)));
    pin("record.copies", &codec::encode(&Record::<Entry>::Copies));

    let bodies = ["one", "two", "three", "four", "five"].map(|body| Bytes::from(body).into());
    let appended = core.log.append(b"record", &bodies).unwrap();
    core.log.sync().await.unwrap();
    // What is left out depends on the segment's random salt.
    let (segment, start) = (file(&disk, "log-000000000001"), appended.commit.offset as usize);
    pin("segment.header", &[&segment[..20], &segment[24..28]].concat());
    pin("segment.seal", &segment[BLOCK..][..20]);
    pin("segment.commit", &[&segment[start..][..20], &segment[start + 24..][..64]].concat());

    let proposal = Proposal { commands: commands().into(), bodies: Bodies::Logged(appended.bodies.into()) };
    let rows = core.change(id, |applied| applied.state.apply(&proposal).map(|_| applied.state.rows.freeze()));
    for (key, row) in rows.unwrap().iter() {
        pin(&format!("row {}", hex(key)), row.as_deref().unwrap_or(b"\xff"));
    }

    let reached = Reached { log_id: Some(log_id), membership: StoredMembership::new(Some(log_id), members) };
    let manifest = Manifest { replay_from: appended.commit, reached: vec![reached, Reached::default()] };
    pin("manifest", &codec::encode(&manifest));
    let rows = [(id, vec![1, 2], Some(vec![3])), (id, vec![4], None)];
    super::checkpoint::Chain::default().add_delta(&disk, &manifest, rows.into_iter().map(Ok)).unwrap();
    pin("file.delta", &file(&disk, "delta-000000000001"));
    core.votes.change(&disk, id, |ballot| ballot.vote = Some(Vote::new_committed(2, 9.into()))).unwrap();
    pin("file.votes", &file(&disk, "votes"));

    assert!(found == include_str!("golden.txt"), "the bytes are now:\n{found}");
}

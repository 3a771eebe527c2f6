//! Harm to the files of a store, and what is said about it.

use waypost_storage::{
    Damage, Error, FORMAT,
    disk::{Disk, MemoryDisk},
    log::Unreadable,
};

use crate::{
    files::{self, damage},
    model::Model,
    rig::Rig,
    traffic::{ack, recipients, send},
    view::{View, locations},
};

const SEGMENT: u32 = 64 << 10;
const BASE: &str = "base-000000000064";
const DELTAS: [&str; 2] = ["delta-000000000065", "delta-000000000066"];
const VOTES: &str = "votes";
const FRAMED: [&str; 4] = [BASE, DELTAS[0], DELTAS[1], VOTES];

/// A store that lost power, with a base, two deltas, and messages before, in and after each.
async fn stored() -> (MemoryDisk, Model) {
    let (disk, mut model) = (MemoryDisk::default(), Model::default());
    let rig = Rig::open(&disk, SEGMENT, true).await.unwrap();
    for (number, checkpoints) in (1..).zip([0, 0, 0, 64, 1, 1, 0]) {
        let step = send(number..number + 1, 40_000);
        assert_eq!(rig.run(&step).await.unwrap(), model.run(&step));
        for _ in 0..checkpoints {
            rig.run(&ack(0..1)).await.unwrap();
            rig.tidy().await.unwrap();
        }
    }
    rig.log().seal().await.unwrap();
    (files::copy(&disk), model)
}

/// Harms a copy of the disk. The store must not open, and must leave every file as it was.
async fn refusal(disk: &MemoryDisk, harm: impl FnOnce(&MemoryDisk)) -> Error {
    let disk = files::copy(disk);
    harm(&disk);
    let before = files::digest(&disk);
    let error = Rig::open(&disk, SEGMENT, false).await.err().expect("a damaged store opened");
    assert_eq!(files::digest(&disk), before, "after: {error}");
    error
}

async fn diagnosis(disk: &MemoryDisk, harm: impl FnOnce(&MemoryDisk)) -> Damage {
    files::diagnosis(refusal(disk, harm).await)
}

/// Where each frame of a file starts and ends.
fn frames(disk: &MemoryDisk, name: &str) -> Vec<(u64, u64)> {
    let (bytes, mut frames, mut start) = (files::read(disk, name), Vec::new(), 0);
    while let Some(len) = bytes[start..].first_chunk() {
        let end = start + 8 + u32::from_le_bytes(*len) as usize;
        frames.push((start as u64, end as u64));
        start = end;
    }
    frames
}

#[tokio::test(start_paused = true)]
async fn a_flipped_byte_in_any_frame_of_a_checkpoint_or_the_votes() {
    let (disk, _) = stored().await;
    for name in FRAMED {
        for (start, end) in frames(&disk, name) {
            for offset in [start, start + 4, end - 1] {
                let found = diagnosis(&disk, |disk| files::flip(disk, name, offset)).await;
                assert_eq!((found.file, found.offset), (name.into(), start), "{}", found.problem);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_or_the_votes_cut_short_in_or_between_frames() {
    let (disk, _) = stored().await;
    for name in FRAMED {
        for size in frames(&disk, name).into_iter().flat_map(|(start, end)| [start, end - 1]) {
            let found = diagnosis(&disk, |disk| disk.truncate(name, size)).await;
            assert!(found.file.as_os_str() == name && found.offset <= size, "cut at {size}: {found}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_file_is_named() {
    let (disk, _) = stored().await;
    let [first, .., last] = &files::named(&disk, "log-")[..] else { panic!("too few segments") };
    for (name, problem) in [
        (VOTES, "the file is missing"),
        (last, "the file is missing"),
        (first, "the file is missing, and held stored messages"),
        (DELTAS[0], "the file is missing"),
        (BASE, "the file is missing, or else the deltas that it replaces are"),
    ] {
        assert_eq!(diagnosis(&disk, |disk| disk.remove(name).unwrap()).await, damage(name, 0, problem));
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_without_its_checkpoints_or_without_any_file_does_not_start_empty() {
    let (disk, _) = stored().await;
    for prefixes in [&["base-", "delta-"][..], &["log-"], &[""]] {
        let lost = prefixes.iter().flat_map(|prefix| files::named(&disk, prefix));
        let found = diagnosis(&disk, |disk| lost.for_each(|name| disk.remove(&name).unwrap())).await;
        assert_eq!(found.problem, "the file is missing");
    }
}

#[tokio::test(start_paused = true)]
async fn the_log_makes_up_for_a_lost_last_delta_while_it_reaches_back_that_far() {
    let (disk, model) = stored().await;
    disk.remove(DELTAS[1]).unwrap();
    let rig = Rig::open(&disk, SEGMENT, false).await.unwrap();
    assert_eq!(View::of_store(&rig).await, View::of_model(&model));
}

#[tokio::test(start_paused = true)]
async fn a_file_of_a_newer_format_is_left_alone() {
    let (disk, _) = stored().await;
    let format = [FORMAT as u8 + 1];
    let frame = [&crc32fast::hash(&format).to_le_bytes()[..], &format].concat();
    for name in FRAMED {
        let error = refusal(&disk, |disk| files::write(disk, name, 4, &frame)).await;
        assert_eq!(error.to_string(), Error::NewerFormat(name.into(), FORMAT + 1).to_string());
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_body_costs_only_its_own_messages() {
    let (disk, _) = stored().await;
    let bodies = locations(&Rig::open(&files::copy(&disk), SEGMENT, false).await.unwrap(), &recipients()[0]);
    // The first is behind the checkpoint, and the last is replayed.
    for (harmed, reported) in [(0, 0), (bodies.len() - 1, 1)] {
        let (disk, at) = (files::copy(&disk), bodies[harmed].at);
        let (name, offset) = (at.segment.to_string(), at.offset.into());
        files::flip(&disk, &name, offset);
        let rig = Rig::open(&disk, SEGMENT, false).await.unwrap();
        assert_eq!(rig.report.damaged_bodies.len(), reported);
        let mut read = rig.log().read(locations(&rig, &recipients()[0])).await.unwrap();
        let expected = damage(&name, offset, "a body fails its checksum");
        assert_eq!(read.remove(harmed), Err(Unreadable::Damaged(expected)));
        assert_eq!(read.iter().flatten().count(), bodies.len() - 1);
    }
}

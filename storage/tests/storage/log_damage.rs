//! Harm to each part of the log, and what is said about it.

use std::sync::Arc;

use bytes::Bytes;
use waypost_storage::{
    Damage, Error, FORMAT,
    disk::{BLOCK, Disk, MemoryDisk},
    log::{Appended, Log, LogOptions, Position, Report, Unreadable},
};

use crate::files::{self, damage};

const SEGMENT: u32 = 32 << 10;
const SEGMENT_HEADER: u64 = 32;
const COMMIT_HEADER: u64 = 24;
const BODY: u64 = 100;
/// A record of one byte with one body.
const RECORD: u64 = 17;
const COMMITS: u8 = 14;
const BROKEN_COMMIT: &str = "a commit that was synced fails its checksum";

fn open(disk: &MemoryDisk, create: bool) -> Result<(Log, Report, Vec<u8>), Error> {
    let options = LogOptions { segment_bytes: SEGMENT, cache_bytes: 0, create, progress: Default::default() };
    let mut records = Vec::new();
    let (log, report) = Log::open(Arc::new(disk.clone()), &options, None, |replayed| {
        records.extend(replayed.record);
        Ok(())
    })?;
    Ok((log, report, records))
}

fn body(number: u8) -> Bytes {
    vec![number; BODY as usize].into()
}

/// Three segments, with one record to a commit.
async fn written() -> (MemoryDisk, Log, Vec<Appended>) {
    let disk = MemoryDisk::default();
    let (log, mut appended) = (open(&disk, true).unwrap().0, Vec::new());
    for number in 0..COMMITS {
        appended.push(log.append(&[number], &[body(number).into()]).unwrap());
        log.sync().await.unwrap();
    }
    assert_eq!(log.segments().len(), 3);
    (disk, log, appended)
}

async fn sealed() -> (MemoryDisk, Vec<Appended>) {
    let (disk, log, appended) = written().await;
    log.seal().await.unwrap();
    (disk, appended)
}

fn place(at: Position) -> (String, u64) {
    (at.segment.to_string(), at.offset.into())
}

/// Harms a copy of the disk. The log must not open, and must write nothing.
#[track_caller]
fn refusal(disk: &MemoryDisk, harm: impl FnOnce(&MemoryDisk)) -> Error {
    let disk = files::copy(disk);
    harm(&disk);
    let changes = disk.changes();
    let error = open(&disk, false).unwrap_err();
    assert_eq!(disk.changes(), changes);
    error
}

#[track_caller]
fn diagnosis(disk: &MemoryDisk, harm: impl FnOnce(&MemoryDisk)) -> Damage {
    files::diagnosis(refusal(disk, harm))
}

#[tokio::test]
async fn any_byte_of_a_segment_header() {
    let (disk, _) = sealed().await;
    for name in files::named(&disk, "log-") {
        for offset in 0..SEGMENT_HEADER {
            let found = diagnosis(&disk, |disk| files::flip(disk, &name, offset));
            assert_eq!(found, damage(&name, 0, "the header fails its checksum"));
        }
    }
}

#[tokio::test]
async fn any_byte_of_a_commit_header_or_record_up_to_the_sealed_last() {
    let (disk, appended) = sealed().await;
    for (name, start) in appended.iter().map(|appended| place(appended.commit)) {
        for offset in (0..COMMIT_HEADER).chain(COMMIT_HEADER + BODY..COMMIT_HEADER + BODY + RECORD) {
            let found = diagnosis(&disk, |disk| files::flip(disk, &name, start + offset));
            assert_eq!(found, damage(&name, start, BROKEN_COMMIT));
        }
    }
}

#[tokio::test]
async fn a_block_that_is_zeroed_or_written_to_the_wrong_place() {
    let (disk, _) = sealed().await;
    let name = "log-000000000002";
    let other_segment = files::read(&disk, "log-000000000001");
    let own = files::read(&disk, name);
    // The last block is the commit that points to the next segment.
    for start in (2 * BLOCK..SEGMENT as usize).step_by(BLOCK) {
        for block in [&[0; BLOCK][..], &own[start - BLOCK..start], &other_segment[start..start + BLOCK]] {
            let found = diagnosis(&disk, |disk| files::write(disk, name, start as u64, block));
            assert_eq!(found, damage(name, start as u64, BROKEN_COMMIT));
        }
    }
}

#[tokio::test]
async fn a_damaged_body_is_reported_and_never_served_and_its_neighbours_are() {
    let (disk, appended) = sealed().await;
    let locations: Vec<_> = appended.iter().map(|appended| appended.bodies[0]).collect();
    for (harmed, Appended { commit, bodies }) in (0..).zip(&appended) {
        let (disk, (name, start)) = (files::copy(&disk), place(bodies[0].at));
        files::flip(&disk, &name, start + BODY - 1);
        let (log, report, records) = open(&disk, false).unwrap();
        assert_eq!(records, Vec::from_iter(0..COMMITS));
        let reported = damage(&name, commit.offset.into(), "a body in this commit fails its checksum");
        assert_eq!(report.damaged_bodies, [reported]);

        let mut expected: Vec<_> = (0..COMMITS).map(|number| Ok(body(number))).collect();
        expected[harmed] = Err(damage(&name, start, "a body fails its checksum").into());
        assert_eq!(log.read(locations.clone()).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn only_an_unsealed_last_commit_is_taken_for_a_torn_write_and_the_cut_is_reported() {
    let (disk, _, appended) = written().await;
    let last = appended.last().unwrap().commit;
    let (name, start) = place(last);
    for offset in [0, COMMIT_HEADER, COMMIT_HEADER + BODY] {
        let disk = files::copy(&disk);
        files::flip(&disk, &name, start + offset);
        let (_, report, records) = open(&disk, false).unwrap();
        assert_eq!(report, Report { cut: Some(last), damaged_bodies: Vec::new() });
        assert_eq!(records, Vec::from_iter(0..COMMITS - 1));
    }
}

#[tokio::test]
async fn closing_protects_the_last_commit_as_a_seal_does() {
    let (disk, log, appended) = written().await;
    log.close().await.unwrap();
    let (name, start) = place(appended.last().unwrap().commit);
    assert_eq!(diagnosis(&disk, |disk| files::flip(disk, &name, start)), damage(&name, start, BROKEN_COMMIT));
}

#[tokio::test]
async fn a_segment_that_is_cut_short_missing_or_misnamed() {
    let (disk, _) = sealed().await;
    let names = files::named(&disk, "log-");
    for name in &names {
        for size in [0, SEGMENT_HEADER - 1] {
            let found = diagnosis(&disk, |disk| disk.truncate(name, size));
            assert_eq!(found, damage(name, size, "the file was cut short inside its header"));
        }
        for size in [SEGMENT_HEADER, 2 * BLOCK as u64, u64::from(SEGMENT) - 1] {
            let found = diagnosis(&disk, |disk| disk.truncate(name, size));
            assert_eq!(found, damage(name, size, "the file was cut short: it had 32768 bytes"));
        }
        let found = diagnosis(&disk, |disk| disk.remove(name).unwrap());
        assert_eq!(found, damage(name, 0, "the file is missing"));
    }
    let found = diagnosis(&disk, |disk| disk.rename(&names[2], &names[1]).unwrap());
    assert_eq!(found, damage(&names[1], 0, "the header says that this is log-000000000003"));
    let found = diagnosis(&disk, |disk| names.iter().for_each(|name| disk.remove(name).unwrap()));
    assert_eq!(found, damage(&names[0], 0, "the file is missing"));
}

#[tokio::test]
async fn a_segment_of_a_newer_format_is_left_alone() {
    let (disk, _) = sealed().await;
    let name = "log-000000000003";
    let mut header = files::read(&disk, name)[..SEGMENT_HEADER as usize - 4].to_vec();
    header[8..12].copy_from_slice(&(FORMAT + 1).to_le_bytes());
    header.extend(crc32fast::hash(&header).to_le_bytes());
    let error = refusal(&disk, |disk| files::write(disk, name, 0, &header));
    assert_eq!(error.to_string(), Error::NewerFormat(name.into(), FORMAT + 1).to_string());
}

#[tokio::test]
async fn a_body_in_a_retired_and_reused_segment_is_gone_not_damaged() {
    let (disk, log, appended) = written().await;
    log.retire(appended[0].commit.segment).unwrap();
    log.append(b"rolls", &[Bytes::from(vec![7; 20_000]).into()]).unwrap();
    log.sync().await.unwrap();
    assert!(files::named(&disk, "spare-").is_empty());
    assert_eq!(log.read(appended[0].bodies.clone()).await.unwrap(), [Err(Unreadable::Gone)]);
}

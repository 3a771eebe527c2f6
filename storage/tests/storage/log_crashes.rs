//! The log against a list, with a crash at every write.

use std::sync::Arc;

use bytes::Bytes;
use rand::{Rng, RngCore, SeedableRng, rngs::SmallRng};
use waypost_storage::{
    Error,
    disk::MemoryDisk,
    log::{Body, Location, Log, LogOptions, Position, Report},
};

const SEGMENT: u32 = 32 << 10;

#[derive(Debug, PartialEq)]
struct Placed {
    commit: Position,
    record: Vec<u8>,
    locations: Vec<Location>,
}

/// What the log's user knows.
#[derive(Default)]
struct Ledger {
    appended: Vec<(Placed, Vec<Bytes>)>,
    confirmed: usize,
    /// What lies before this is no longer wanted.
    from: Option<Position>,
    exists: bool,
    closing: bool,
    /// Recoveries that did not finish. Each may have sealed the log, which moves its end.
    interrupted: u32,
}

fn noise(rng: &mut SmallRng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill_bytes(&mut bytes);
    bytes
}

impl Ledger {
    /// Opens the log, and checks what it holds.
    async fn open(&mut self, disk: &MemoryDisk) -> Result<(Log, Report), Error> {
        let options = LogOptions {
            segment_bytes: SEGMENT,
            cache_bytes: 0,
            create: !self.exists,
            progress: Default::default(),
        };
        let mut found = Vec::new();
        self.interrupted += 1;
        let (log, report) = Log::open(Arc::new(disk.clone()), &options, self.from, |replayed| {
            let (commit, record) = (replayed.commit, replayed.record.to_vec());
            found.push(Placed { commit, record, locations: replayed.bodies });
            Ok(())
        })?;
        let is_first_try = std::mem::take(&mut self.interrupted) == 1;
        assert!(found.len() >= self.confirmed, "a confirmed record is lost");
        assert!(found.len() <= self.appended.len(), "a record was made up");
        let lost = self.appended.split_off(found.len());
        for (found, (placed, bodies)) in found.iter().zip(&self.appended) {
            assert_eq!(found, placed);
            let read = log.read(placed.locations.clone()).await.unwrap();
            assert!(read.into_iter().map(Result::unwrap).eq(bodies.iter().cloned()));
        }
        assert_eq!(report.damaged_bodies, []);
        match report.cut {
            None => assert!(lost.is_empty() && (self.closing || !self.exists), "a cut was not reported"),
            Some(cut) => {
                assert!(found.iter().all(|kept| kept.commit < cut));
                assert!(!is_first_try || lost.iter().all(|(lost, _)| lost.commit >= cut));
            }
        }
        (self.confirmed, self.exists, self.closing) = (found.len(), true, false);
        Ok((log, report))
    }

    fn append(&mut self, log: &Log, rng: &mut SmallRng) -> Result<(), Error> {
        let body = |rng: &mut SmallRng| {
            let len = match rng.random_range(0..20) {
                0 => 0,
                1 => rng.random_range(20_000..3 * SEGMENT as usize),
                2..8 => rng.random_range(3000..9000),
                _ => rng.random_range(1..300),
            };
            Bytes::from(noise(rng, len))
        };
        let bodies: Vec<_> = (0..rng.random_range(0..3)).map(|_| body(rng)).collect();
        let len = [0, 20, 5000][rng.random_range(0..3)];
        let record = noise(rng, len);
        let appended = log.append(&record, &bodies.iter().cloned().map(Body::from).collect::<Vec<_>>())?;
        self.appended.push((Placed { commit: appended.commit, record, locations: appended.bodies }, bodies));
        Ok(())
    }

    /// Uses the log until the script ends or the disk fails.
    async fn run(&mut self, disk: &MemoryDisk, seed: u64, steps: usize) -> Result<(), Error> {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let (mut log, _) = self.open(disk).await?;
        for _ in 0..steps {
            match rng.random_range(0..20) {
                0..11 => {
                    self.append(&log, rng)?;
                    continue;
                }
                11..15 => log.sync().await?,
                15 => log.seal().await?,
                16 => {
                    self.closing = true;
                    log.close().await?;
                    self.confirmed = self.appended.len();
                    let (reopened, report) = self.open(disk).await?;
                    assert_eq!(report.cut, None);
                    log = reopened;
                }
                _ => {
                    log.sync().await?;
                    let from = *self.from.insert(log.latest_commit());
                    self.appended.retain(|(placed, _)| placed.commit >= from);
                    self.confirmed = self.appended.len();
                    log.segments().range(..from.segment).try_for_each(|(id, _)| log.retire(*id))?;
                    log.keep_spares(rng.random_range(0..2)..=2)?;
                }
            }
            self.confirmed = self.appended.len();
        }
        Ok(())
    }
}

#[track_caller]
fn assert_no_damage<T>(outcome: &Result<T, Error>) {
    if let Err(error) = outcome {
        assert!(matches!(error, Error::Io(..)), "a crash was called: {error}");
    }
}

/// Mostly the power goes. Otherwise only the process does, and unsynced writes are still seen.
fn crash(disk: MemoryDisk, rng: &mut SmallRng) -> MemoryDisk {
    if rng.random_bool(0.75) {
        return disk.cut_power(rng.random());
    }
    disk.fail_from(u64::MAX);
    disk
}

#[tokio::test]
async fn a_crash_at_any_write_keeps_what_was_confirmed_and_is_never_called_damage() {
    for seed in 0..12 {
        for write in 0.. {
            println!("seed {seed}, crash at write {write}");
            let rng = &mut SmallRng::seed_from_u64(seed << 32 | write);
            let (mut ledger, mut disk) = (Ledger::default(), MemoryDisk::default());
            disk.fail_from(write);
            let outcome = ledger.run(&disk, seed, 50).await;
            assert_no_damage(&outcome);

            // Each recovery gets one write further than the one before.
            for allowed in 0.. {
                disk = crash(disk, rng);
                disk.fail_from(disk.changes() + allowed);
                let recovered = ledger.open(&disk).await;
                assert_no_damage(&recovered);
                if recovered.is_ok() {
                    break;
                }
            }

            // What the crashes left behind must not confuse a later life.
            disk = crash(disk, rng);
            disk.fail_from(disk.changes() + rng.random_range(0..40));
            assert_no_damage(&ledger.run(&disk, rng.random(), 15).await);
            ledger.open(&disk.cut_power(rng.random())).await.unwrap();
            if outcome.is_ok() {
                break;
            }
        }
    }
}

#[tokio::test]
async fn nothing_is_written_after_a_failed_sync_even_if_the_disk_recovers() {
    let (disk, mut ledger) = (MemoryDisk::default(), Ledger::default());
    let (log, _) = ledger.open(&disk).await.unwrap();
    log.append(b"doubtful", &[]).unwrap();
    disk.fail_from(disk.changes() + 1);
    log.sync().await.unwrap_err();

    disk.fail_from(u64::MAX);
    let changes = disk.changes();
    log.append(b"later", &[]).unwrap_err();
    log.sync().await.unwrap_err();
    log.close().await.unwrap_err();
    assert_eq!(disk.changes(), changes);
}

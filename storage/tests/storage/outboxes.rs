//! The store against the model, through checkpoints, compaction, restarts and crashes.

use rand::Rng;
use waypost_storage::{Error, disk::MemoryDisk};

use crate::{
    model::Model,
    rig::Rig,
    traffic::{Traffic, recipients},
    view::{View, locations},
};

const SEGMENT: u32 = 64 << 10;

async fn assert_matches(rig: &Rig, model: &Model) {
    assert_eq!(View::of_store(rig).await, View::of_model(model));
}

async fn step(rig: &Rig, model: &mut Model, traffic: &mut Traffic) -> Result<(), Error> {
    let step = traffic.step(model);
    let results = rig.run(&step).await;
    let expected = model.run(&step);
    assert_eq!(results?, expected, "{:?}", step.commands);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn random_traffic_leaves_what_the_model_says() {
    for seed in 0..4 {
        println!("seed {seed}");
        let (mut disk, mut model) = (MemoryDisk::default(), Model::default());
        let (mut traffic, mut most_runs) = (Traffic::new(seed, 600), 0);
        let mut rig = Rig::open(&disk, SEGMENT, true).await.unwrap();
        for round in 0..600 {
            traffic.draining = round % 300 >= 200;
            step(&rig, &mut model, &mut traffic).await.unwrap();
            match traffic.rng.random_range(0..100) {
                0..8 => rig.tidy().await.unwrap(),
                8..12 => {}
                choice @ 12..14 => {
                    let crashes = choice == 12;
                    let found = crashes.then(|| disk.cut_power(seed + round));
                    assert_eq!(rig.close().await.is_err(), crashes);
                    disk = found.unwrap_or(disk);
                    rig = Rig::open(&disk, SEGMENT, false).await.unwrap();
                    assert_eq!(rig.report.cut.is_some(), crashes);
                }
                _ => continue,
            }
            assert_matches(&rig, &model).await;
            most_runs = most_runs.max(locations(&rig, &recipients()[0]).len());
        }
        assert!(most_runs > 3 * 64, "only {most_runs} runs: too few to fill pages");
        rig.close().await.unwrap();
    }
}

/// The keeper runs in parallel here, on the real clock.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn checkpoints_and_compaction_that_race_with_traffic_lose_nothing() {
    for seed in 10..13 {
        println!("seed {seed}");
        let (disk, mut model, mut traffic) =
            (MemoryDisk::default(), Model::default(), Traffic::new(seed, 600));
        let rig = Rig::open(&disk, SEGMENT, true).await.unwrap();
        let store = (*rig).clone();
        let keeper = tokio::spawn(async move {
            while store.checkpoint().await.is_ok() && store.reclaim(true).await.is_ok() {}
        });
        for round in 0..400 {
            traffic.draining = round % 100 >= 60;
            step(&rig, &mut model, &mut traffic).await.unwrap();
        }
        assert!(!keeper.is_finished());
        let found = disk.cut_power(seed);
        keeper.abort();
        rig.close().await.unwrap_err();

        let rig = Rig::open(&found, SEGMENT, false).await.unwrap();
        assert_matches(&rig, &model).await;
        rig.close().await.unwrap();
    }
}

/// A store's life from its first start to its close. `confirmed` lags `model` by the step under way.
async fn life(
    rig: &Rig,
    model: &mut Model,
    confirmed: &mut Model,
    traffic: &mut Traffic,
) -> Result<(), Error> {
    for round in 1..=12 {
        step(rig, model, traffic).await?;
        confirmed.clone_from(model);
        if round % 3 == 0 {
            rig.tidy().await?;
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_write_keeps_all_that_was_confirmed_and_all_or_none_of_the_rest() {
    for write in 0.. {
        println!("crash at write {write}");
        let (disk, mut traffic) = (MemoryDisk::default(), Traffic::new(1, 3000));
        let (mut model, mut confirmed) = (Model::default(), Model::default());
        disk.fail_from(write);
        let (mut existed, mut finished) = (false, false);
        if let Ok(rig) = Rig::open(&disk, SEGMENT, true).await {
            let lived = life(&rig, &mut model, &mut confirmed, &mut traffic).await;
            (existed, finished) = (true, rig.close().await.and(lived).is_ok());
        }

        let mut disk = disk.cut_power(write);
        if write % 4 == 0 {
            // The recovery crashes too.
            disk.fail_from(write / 4 % 12);
            match Rig::open(&disk, SEGMENT, !existed).await {
                Ok(rig) => drop(rig.close().await),
                Err(error) => assert!(!matches!(error, Error::Damaged(_)), "{error}"),
            }
            disk = disk.cut_power(write + 1);
        }
        let rig = Rig::open(&disk, SEGMENT, !existed).await.unwrap();
        assert_eq!(rig.report.damaged_bodies, []);
        if View::of_store(&rig).await != View::of_model(&model) {
            model = confirmed;
        }
        assert_matches(&rig, &model).await;
        // Marks and keys show only in the answers to later batches.
        for _ in 0..5 {
            step(&rig, &mut model, &mut traffic).await.unwrap();
        }
        rig.close().await.unwrap();
        if finished {
            break;
        }
    }
}

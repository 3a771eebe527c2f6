//! Work queues: competing workers, and what becomes of a job whose worker fails.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use futures_util::future::join_all;
use tokio::time::sleep;
use waypost_client::{
    Client, Denial, Error, Flow, Job, LeaseOptions, Message, Name, Options, PeerEdit, Profile, QueueEdit,
    QueueInfo, Reason, Receipt, Role, Verdict,
};
use waypost_tests::{Freezer, Relay, body, dead_letters, in_the_end, name, small_settings, store, store_one};

const HOUR: Duration = Duration::from_secs(3600);
const LOST: Error = Error::Denied(Denial::LeaseLost);
const NO_BACKOFF: QueueEdit =
    QueueEdit { lease: Some(HOUR), attempts: None, backoff: Some(Duration::ZERO), max_leased: None };

fn jobs() -> Name {
    name("queue:jobs")
}

fn number(job: &Job) -> u64 {
    u64::from_le_bytes(*job.body().first_chunk().unwrap())
}

/// Adds the queue, and returns a worker and a sender.
async fn open(relay: &Relay, terms: QueueEdit) -> (Client, Client) {
    relay.admin.add_queue(&jobs(), terms).await.unwrap();
    (relay.peer("worker").await, relay.peer("sender").await)
}

async fn some(worker: &Client, max: u32) -> Vec<Job> {
    let options = LeaseOptions { max, wait: HOUR, detached: false };
    in_the_end("a job", worker.lease(&jobs(), options)).await.unwrap()
}

async fn one(worker: &Client) -> Job {
    some(worker, 1).await.remove(0)
}

async fn at_hand(worker: &Client) -> Vec<Job> {
    worker.lease(&jobs(), LeaseOptions { max: 1000, wait: Duration::ZERO, detached: false }).await.unwrap()
}

async fn until_queue(relay: &Relay, holds: impl Fn(QueueInfo) -> bool) {
    in_the_end("a change in the queue", async {
        while !holds(relay.admin.queue(&jobs()).await.unwrap()) {
            sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn competing_workers_get_each_job_once_from_memory_and_from_disk() {
    let mut relay = Relay::start().await;
    let (_, sender) = open(&relay, NO_BACKOFF).await;
    store(&sender, &jobs(), 0..2000, 300).await;
    relay.stop().await;
    relay.restart().await.unwrap();
    let (done, mut seen) = tokio::sync::mpsc::unbounded_channel();
    for max in [1, 7, 100, 1000] {
        let (worker, done) = (relay.peer(&format!("worker{max}")).await, done.clone());
        tokio::spawn(async move {
            loop {
                let batch = some(&worker, max).await;
                assert!(
                    batch.len() <= max as usize
                        && batch.iter().all(|job| job.body() == body(number(job), 300))
                );
                let settling: Vec<_> = batch.into_iter().map(|job| (number(&job), job.complete())).collect();
                for (number, settling) in settling {
                    done.send((number, settling.await)).unwrap();
                }
            }
        });
    }
    let last = store(&sender, &jobs(), 2000..4000, 300).await.pop().unwrap();
    let mut outcomes = BTreeMap::new();
    while outcomes.len() < 4000 {
        let (number, outcome) = in_the_end("a completion", seen.recv()).await.unwrap();
        assert_eq!((outcomes.insert(number, ()), outcome), (None, Ok(())), "job {number}");
    }
    assert_eq!(sender.receipt(&last).await, Ok(Receipt::Acknowledged));
    until_queue(&relay, |queue| (queue.backlog.bytes, queue.leased, queue.waiting_workers) == (0, 0, 4))
        .await;
}

#[tokio::test]
async fn a_dead_workers_long_lease_is_reassigned_when_its_disconnect_is_seen() {
    let mut settings = small_settings();
    (settings.device.heartbeat, settings.device.silence) =
        (Duration::from_millis(100), Duration::from_secs(1));
    let relay = Relay::start_with(settings).await;
    let (heir, sender) = open(&relay, NO_BACKOFF).await;
    let credentials = relay.add("doomed", Profile::Device, Role::Operator).await;
    let id = store(&sender, &jobs(), 0..1, 8).await.remove(0);
    let freezer = Freezer::default();
    let (_doomed, job) = freezer
        .run(async {
            let doomed = Client::connect_with(credentials, Options::default()).await.unwrap();
            let job = one(&doomed).await;
            (doomed, job)
        })
        .await;
    let frozen = freezer.freeze().await;
    let again = one(&heir).await;
    assert_eq!((again.id(), again.redelivered(), again.attempt()), (id, true, job.attempt() + 1));

    drop(frozen);
    assert_eq!(job.complete().await, Err(LOST));
    assert_eq!(again.complete().await, Ok(()));
}

#[tokio::test]
async fn a_worker_that_renews_keeps_its_job_and_one_that_does_not_is_fenced() {
    let relay = Relay::start().await;
    let (worker, sender) =
        open(&relay, QueueEdit { lease: Some(Duration::from_secs(3)), ..NO_BACKOFF }).await;
    let rival = relay.peer("rival").await;
    store(&sender, &jobs(), 0..2, 8).await;
    let (renewed, neglected) = (one(&worker).await, one(&worker).await);
    let taken = tokio::select! {
        lost = renewed.keep_alive() => panic!("{lost}"),
        taken = one(&rival) => taken,
    };
    assert_eq!((number(&taken), taken.attempt()), (1, 2));
    assert!(taken.lease().token > neglected.lease().token);
    assert_eq!(renewed.complete().await, Ok(()));

    assert_eq!(neglected.heartbeat().await, Err(LOST));
    assert_eq!(worker.settle(&taken.lease(), Verdict::Complete).await, Err(LOST));
    assert_eq!(taken.complete().await, Ok(()));
    assert_eq!(neglected.complete().await, Err(LOST));
}

#[tokio::test]
async fn of_200_jobs_with_every_tenth_never_completed_exactly_20_die_across_a_power_cut_and_replay() {
    let mut relay = Relay::start().await;
    let (worker, sender) =
        open(&relay, QueueEdit { backoff: Some(Duration::from_millis(5)), ..NO_BACKOFF }).await;
    store(&sender, &jobs(), 0..200, 100).await;
    let (mut attempts, mut left) = (BTreeMap::<u64, Vec<u32>>::new(), 180 + 20 * 5);
    while left > 0 {
        let mut verdicts = Vec::new();
        for job in some(&worker, 8).await {
            attempts.entry(number(&job)).or_default().push(job.attempt());
            let verdict =
                if number(&job).is_multiple_of(10) { Verdict::fail("a tenth") } else { Verdict::Complete };
            verdicts.push(job.settle(verdict).into_future());
        }
        let before = left;
        left -= verdicts.len();
        if before > 100 && left <= 100 {
            // With verdicts on their way.
            tokio::task::yield_now().await;
            relay.cut_power(3).await;
            relay.restart().await.unwrap();
        }
        assert!(join_all(verdicts).await.iter().all(Result::is_ok));
    }
    assert!(
        attempts
            .iter()
            .all(|(number, seen)| *seen == [1, 2, 3, 4, 5][..if number % 10 == 0 { 5 } else { 1 }])
    );
    assert!(at_hand(&worker).await.is_empty());

    let tenths: Vec<u64> = (0..200).step_by(10).collect();
    let dead = dead_letters(&worker, &jobs()).await;
    assert_eq!(dead.len(), 20);
    for (dead, number) in dead.into_iter().zip(&tenths) {
        assert_eq!(dead.body.unwrap(), body(*number, 100));
        assert_eq!(
            (dead.death.reason, dead.death.attempts, &dead.death.detail[..]),
            (Reason::Failed, 5, "a tenth")
        );
    }
    assert_eq!(worker.replay_dead(&jobs(), Client::ALL).await, Err(Denial::Forbidden.into()));
    assert_eq!(relay.admin.replay_dead(&jobs(), Client::ALL).await, Ok(20));
    let again = at_hand(&worker).await;
    assert_eq!(again.iter().map(number).collect::<Vec<_>>(), tenths);
    assert!(again.iter().all(|job| job.attempt() == 1));
}

#[tokio::test]
async fn two_jobs_put_off_for_an_hour_leave_a_window_of_two_to_three_more_also_after_a_restart() {
    let mut relay = Relay::start().await;
    let (worker, sender) = open(&relay, QueueEdit { max_leased: Some(2), ..NO_BACKOFF }).await;
    store(&sender, &jobs(), 0..2, 8).await;
    let [first, second] = at_hand(&worker).await.try_into().unwrap();
    store(&sender, &jobs(), 2..5, 8).await;
    assert!(at_hand(&worker).await.is_empty());
    first.settle(Verdict::HandBack { delay: HOUR }).await.unwrap();
    second.settle(Verdict::Fail { why: "later".into(), delay: Some(HOUR) }).await.unwrap();
    for expected in [&[2, 3][..], &[4], &[]] {
        let batch = at_hand(&worker).await;
        assert_eq!(batch.iter().map(number).collect::<Vec<_>>(), expected);
        join_all(batch.into_iter().map(|job| job.complete().into_future())).await;
        relay.stop().await;
        relay.restart().await.unwrap();
    }
}

#[tokio::test]
async fn handing_back_closing_and_giving_up_a_poll_cost_no_attempt_and_dropping_costs_one() {
    let relay = Relay::start().await;
    let (worker, sender) = open(&relay, QueueEdit { attempts: Some(1), ..NO_BACKOFF }).await;
    let leaver = relay.peer("leaver").await;
    {
        let mut poll = pin!(one(&leaver));
        tokio::select! {
            _ = &mut poll => panic!("the queue is empty"),
            () = until_queue(&relay, |queue| queue.waiting_workers == 1) => {}
        }
        store(&sender, &jobs(), 0..1, 8).await;
        until_queue(&relay, |queue| queue.leased == 1).await;
    }
    one(&worker).await.settle(Verdict::HandBack { delay: Duration::from_millis(20) }).await.unwrap();
    let _kept = one(&leaver).await;
    leaver.close().await.unwrap();

    let job = one(&worker).await;
    assert_eq!((job.attempt(), job.redelivered()), (1, true));
    let id = job.id();
    drop(job);
    assert_eq!(in_the_end("its end", sender.receipt(&id)).await, Ok(Receipt::Dead));
}

#[tokio::test]
async fn a_failed_job_waits_out_a_backoff_that_doubles() {
    let relay = Relay::start().await;
    let (worker, sender) =
        open(&relay, QueueEdit { backoff: Some(Duration::from_millis(50)), ..NO_BACKOFF }).await;
    store(&sender, &jobs(), 0..1, 8).await;
    let mut job = one(&worker).await;
    for pause in [50, 100, 200] {
        let failed = waypost_client::Timestamp::now();
        job.settle(Verdict::fail("again"));
        job = one(&worker).await;
        assert!(waypost_client::Timestamp::now() >= failed.plus(Duration::from_millis(pause)));
    }
}

#[tokio::test]
async fn a_lease_outlasts_a_power_cut_and_a_detached_one_its_connection() {
    let mut relay = Relay::start().await;
    let (worker, sender) = open(&relay, NO_BACKOFF).await;
    store(&sender, &jobs(), 0..2, 8).await;
    let job = one(&worker).await;
    let brief = relay.connect(&relay.enrol("worker").await).await;
    let options = LeaseOptions { detached: true, ..LeaseOptions::default() };
    let lease = brief.lease(&jobs(), options).await.unwrap()[0].lease().to_string();
    brief.close().await.unwrap();

    relay.cut_power(4).await;
    relay.restart().await.unwrap();
    assert!(at_hand(&sender).await.is_empty());
    assert_eq!(job.complete().await, Ok(()));
    assert_eq!(worker.heartbeat(&lease.parse().unwrap()).await, Ok(HOUR));
    assert_eq!(worker.settle(&lease.parse().unwrap(), Verdict::Complete).await, Ok(()));
    assert_eq!(relay.admin.queue(&jobs()).await.unwrap().backlog.count, 0);
}

#[tokio::test]
async fn a_lease_runs_out_after_a_restart_though_nobody_comes_to_its_queue() {
    let mut relay = Relay::start().await;
    let (worker, sender) = open(&relay, QueueEdit { attempts: Some(1), lease: None, ..NO_BACKOFF }).await;
    store(&sender, &jobs(), 0..1, 8).await;
    let _job = one(&worker).await;
    relay.stop().await;
    relay.settings.lease = Duration::from_millis(100);
    relay.restart().await.unwrap();
    in_the_end("a dead letter", async {
        while relay.admin.outboxes_with_dead().await.unwrap().is_empty() {
            sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
    assert_eq!(dead_letters(&worker, &jobs()).await[0].death.detail, "the lease ran out");
}

#[tokio::test]
async fn a_worker_hears_at_once_that_its_job_was_cancelled_or_purged() {
    let relay = Relay::start().await;
    let (worker, sender) = open(&relay, NO_BACKOFF).await;
    let (ids, queue) = (store(&sender, &jobs(), 0..2, 8).await, jobs());
    let [first, second] = at_hand(&worker).await.try_into().unwrap();
    let cancel = async { tokio::join!(first.keep_alive(), sender.cancel(&ids[0])) };
    assert_eq!(in_the_end("word of it", cancel).await, (LOST, Ok(true)));
    assert_eq!(second.heartbeat().await, Ok(HOUR));
    let purge = async { tokio::join!(second.keep_alive(), relay.admin.purge(&queue)) };
    assert_eq!(in_the_end("word of it", purge).await, (LOST, Ok(1)));
    assert_eq!([first.complete().await, second.complete().await], [Err(LOST), Err(LOST)]);
    assert_eq!(dead_letters(&worker, &queue).await[0].death.reason, Reason::Cancelled);
}

#[tokio::test]
async fn a_queue_honours_delays_expiry_and_a_pause() {
    let relay = Relay::start().await;
    let (worker, sender) = open(&relay, NO_BACKOFF).await;
    store_one(&sender, &jobs(), Message::new(&body(0, 8)).delay(HOUR)).await;
    let expired = store_one(&sender, &jobs(), Message::new(&body(1, 8)).ttl(Duration::ZERO)).await;
    store_one(&sender, &jobs(), Message::new(&body(2, 8)).delay(Duration::from_millis(100))).await;
    let job = one(&worker).await;
    assert_eq!((number(&job), sender.receipt(&expired).await), (2, Ok(Receipt::Expired)));

    let set = async |flow| {
        relay.admin.edit_peer(&jobs(), PeerEdit { flow: Some(flow), ..PeerEdit::default() }).await
    };
    set(Flow::Held).await.unwrap();
    store(&sender, &jobs(), 3..4, 8).await;
    assert!(at_hand(&worker).await.is_empty());
    assert_eq!(number(&tokio::join!(one(&worker), set(Flow::Open)).0), 3);
}

#[tokio::test]
async fn only_those_who_may_work_a_queue_get_its_jobs_and_removing_it_ends_their_wait() {
    let relay = Relay::start().await;
    let (worker, sender) = open(&relay, NO_BACKOFF).await;
    let (agent, queue, options) =
        (relay.member("agent", Profile::Agent).await, jobs(), LeaseOptions::default());
    assert_eq!(agent.lease(&queue, options).await.unwrap_err(), Denial::NotAWorker(jobs()).into());
    assert_eq!(agent.queues().await, Ok(Vec::new()));
    assert_eq!(
        worker.lease(sender.name(), options).await.unwrap_err(),
        Denial::NotAQueue(name("sender")).into()
    );
    assert_eq!(worker.remove_queue(&queue).await, Err(Denial::Forbidden.into()));
    let endless = QueueEdit { lease: Some(Duration::MAX), ..NO_BACKOFF };
    assert!(matches!(
        relay.admin.edit_queue(&queue, endless).await,
        Err(Error::Denied(Denial::InvalidTerm(_)))
    ));

    store(&sender, &queue, 0..1, 8).await;
    let job = one(&worker).await;
    let (poll, removed) = tokio::join!(worker.lease(&queue, options), relay.admin.remove_queue(&queue));
    assert_eq!((poll.unwrap_err(), removed), (Denial::UnknownPeer(jobs()).into(), Ok(())));
    relay.admin.add_queue(&queue, QueueEdit::default()).await.unwrap();
    assert_eq!(job.complete().await, Err(LOST));
    let info = worker.queues().await.unwrap().remove(0);
    assert_eq!((info.backlog.count, info.leased, info.terms.lease.as_secs()), (0, 0, 120));
}

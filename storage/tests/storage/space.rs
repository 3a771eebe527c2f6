//! The keeper on a paused clock: space comes back, and then it rests.

use std::time::Duration;

use tokio::{task::JoinHandle, time::sleep};
use waypost_storage::{Error, disk::MemoryDisk, log::Unreadable};

use crate::{
    files,
    model::Model,
    rig::{Rig, Step},
    traffic::{ack, recipients, send},
    view::{View, locations},
};

const SEGMENT: u32 = 256 << 10;
/// The open segment, three spares, and less than one for checkpoints and votes.
const AT_REST: u64 = 5 * SEGMENT as u64;

struct Story {
    disk: MemoryDisk,
    rig: Rig,
    model: Model,
    keeper: JoinHandle<Error>,
}

impl Story {
    async fn new() -> Self {
        let disk = MemoryDisk::default();
        let rig = Rig::open(&disk, SEGMENT, true).await.unwrap();
        let store = (*rig).clone();
        Self {
            disk,
            rig,
            model: Model::default(),
            keeper: tokio::spawn(async move { store.maintain().await }),
        }
    }

    async fn run(&mut self, step: Step) {
        assert_eq!(self.rig.run(&step).await.unwrap(), self.model.run(&step));
    }

    /// Fills about twenty segments with ten messages each.
    async fn fill(&mut self) {
        for number in 1..=200 {
            self.run(send(number..number + 1, 22_000)).await;
        }
        assert!(self.disk.used() > 3 * AT_REST);
    }

    async fn comes_to_rest(&self) {
        sleep(Duration::from_secs(60)).await;
        let changes = self.disk.changes();
        sleep(Duration::from_secs(60)).await;
        assert_eq!(self.disk.changes(), changes, "an idle store goes on writing");
        assert!(!self.keeper.is_finished());
    }

    /// All that is live must outlast a power cut.
    async fn end(self) {
        self.keeper.abort();
        let rig = Rig::open(&self.disk.cut_power(0), SEGMENT, false).await.unwrap();
        assert_eq!(View::of_store(&rig).await, View::of_model(&self.model));
    }
}

#[tokio::test(start_paused = true)]
async fn acknowledged_messages_give_their_space_back_without_further_writes() {
    let mut story = Story::new().await;
    story.fill().await;
    story.comes_to_rest().await;
    story.run(ack(1..201)).await;
    story.comes_to_rest().await;
    assert!(story.disk.used() < AT_REST, "{} bytes", story.disk.used());
    story.end().await;
}

#[tokio::test(start_paused = true)]
async fn one_stuck_message_in_each_segment_pins_none() {
    let mut story = Story::new().await;
    story.fill().await;
    for stuck in (1..200).step_by(10) {
        story.run(ack(stuck + 1..stuck + 10)).await;
    }
    story.comes_to_rest().await;
    assert!(story.disk.used() < AT_REST + 2 * story.rig.live_bytes(), "{} bytes", story.disk.used());
    story.end().await;
}

#[tokio::test(start_paused = true)]
async fn bodies_of_nearly_half_a_segment_are_not_copied_for_ever() {
    for percent in [40, 43, 46, 49] {
        println!("{percent}% of a segment");
        let mut story = Story::new().await;
        for number in 1..=4 {
            story.run(send(number..number + 1, SEGMENT as usize * percent / 100)).await;
        }
        story.comes_to_rest().await;
        story.end().await;
    }
}

#[tokio::test(start_paused = true)]
async fn tiny_bodies_are_not_copied_for_ever() {
    let mut story = Story::new().await;
    for first in (1..30_000).step_by(1000) {
        story.run(send(first..first + 1000, 5)).await;
    }
    story.comes_to_rest().await;
    story.end().await;
}

#[tokio::test(start_paused = true)]
async fn compaction_does_not_launder_a_damaged_body_and_frees_it_once_it_is_settled() {
    let mut story = Story::new().await;
    story.fill().await;
    let harmed = locations(&story.rig, &recipients()[0])[0];
    files::flip(&story.disk, &harmed.at.segment.to_string(), harmed.at.offset.into());
    story.run(ack(3..201)).await;
    story.comes_to_rest().await;
    let read = story.rig.log().read(locations(&story.rig, &recipients()[0])).await.unwrap();
    assert!(matches!(read[..], [Err(Unreadable::Damaged(_)), Ok(_)]));

    story.run(ack(1..2)).await;
    story.comes_to_rest().await;
    assert!(story.disk.used() < AT_REST, "{} bytes", story.disk.used());
    story.end().await;
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_others_have_filled_still_takes_acknowledgements_and_gets_space_back() {
    let mut story = Story::new().await;
    story.fill().await;
    story.comes_to_rest().await;
    story.disk.set_capacity(story.disk.used());
    // These commits roll the log into one of the spares.
    for number in 1..=50 {
        story.run(ack(1..4 * number + 1)).await;
    }
    story.comes_to_rest().await;
    assert!(story.disk.used() < AT_REST, "{} bytes", story.disk.used());
    story.end().await;
}

#[tokio::test(start_paused = true)]
async fn sparse_segments_wait_for_room_without_writing_and_are_compacted_when_there_is_some() {
    let mut story = Story::new().await;
    story.fill().await;
    story.comes_to_rest().await;
    story.disk.set_capacity(story.disk.used() + u64::from(SEGMENT));
    for stuck in (1..200).step_by(5) {
        story.run(ack(stuck + 1..stuck + 5)).await;
    }
    story.comes_to_rest().await;
    story.disk.set_capacity(1 << 30);
    story.comes_to_rest().await;
    assert!(story.disk.used() < AT_REST + 2 * story.rig.live_bytes(), "{} bytes", story.disk.used());
    story.end().await;
}

//! A few fault runs, and proof that their checker finds what it looks for.

use waypost_client::{Outcome, Refusal};
use waypost_tests::faults::{Entry, Violation, check, simulate};

#[tokio::test(start_paused = true)]
async fn a_few_fault_runs_keep_the_promises() {
    for seed in 1..3 {
        let history = simulate(seed).await;
        assert_eq!(check(&history.entries()), [], "seed {seed}");
        assert!(history.totals().stored > 100, "seed {seed}: {}", history.totals());
    }
}

#[tokio::test(start_paused = true)]
async fn the_checker_finds_what_is_planted_in_a_real_history() {
    let sound = simulate(0).await.entries();
    assert_eq!(check(&sound), []);
    // `late` has one receiver, so each of its messages is delivered once.
    let is_chosen = |entry: &Entry| matches!(entry, Entry::Delivered { message, .. } if (message.from.as_str(), message.to.as_str()) == ("alice", "late"));
    let places: Vec<_> = (0..sound.len()).filter(|place| is_chosen(&sound[*place])).collect();
    let Entry::Delivered { message, id, .. } = sound[places[0]].clone() else { unreachable!() };
    let sent = sound
        .iter()
        .position(|entry| *entry == Entry::Sent(message.clone(), Outcome::Stored(id.clone())))
        .unwrap();
    let planted = |plant: &dyn Fn(&mut Vec<Entry>)| {
        let mut history = sound.clone();
        plant(&mut history);
        check(&history)
    };

    assert_eq!(planted(&|history| drop(history.remove(places[0]))), [Violation::Lost(message.clone())]);
    let twice = planted(&|history| history.insert(places[0], sound[places[0]].clone()));
    assert_eq!(twice, [Violation::Repeated(message.clone())]);
    assert_eq!(
        planted(&|history| history.push(sound[places[0]].clone())),
        [Violation::CameBack(message.clone())]
    );
    let swapped = planted(&|history| {
        let later = history.remove(places[1]);
        history.insert(places[0], later);
    });
    assert_eq!(swapped, [Violation::Reordered(message.clone())]);
    let refused = planted(&|history| {
        history[sent] = Entry::Sent(message.clone(), Outcome::Refused(Refusal::RelayFull))
    });
    assert_eq!(refused, [Violation::NeverStored(message.clone())]);
    let other_id = waypost_client::MessageId { seq: u64::MAX, ..id };
    let copied =
        planted(&|history| history.push(Entry::Sent(message.clone(), Outcome::Stored(other_id.clone()))));
    assert_eq!(copied, [Violation::StoredTwice(message)]);
}

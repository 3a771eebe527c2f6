//! What gets through a slow link that is offered more than it can carry.

use std::time::Duration;

use tokio::time::{Instant, interval, sleep, sleep_until};
use waypost_client::{Lane, Message, Profile, SizeLimit};
use waypost_tests::{
    Oracle, body, number,
    sim::{Direction, Shape},
};

use crate::{
    plot,
    world::{Peer, World, seconds, within},
};

const BODY: usize = 1024;
const CAPACITY: f64 = Shape::BAD.bits_per_second as f64 / 8.0;
const LOSSLESS: Shape = Shape { loss: 0.0, reordering: 0.0, ..Shape::BAD };
const LOADS: [f64; 4] = [0.5, 1.0, 2.0, 10.0];
const WARM_UP: Duration = seconds(20);
const SPAN: Duration = seconds(180);
const PROMPT: Duration = seconds(3);
const CONTROL_EVERY: Duration = seconds(4);
/// The first control message meets the flood's opening burst.
const FIRST_CONTROL: Duration = Duration::from_millis(300);

/// Where messages cross the slow link.
#[derive(Debug, Clone, Copy)]
enum Route {
    ToDevice,
    FromDevice,
    /// From the device to itself, which loads both directions at once.
    BothWays,
}

/// A sender and a recipient.
async fn pair(world: &World, route: Route, shape: Shape) -> (Peer, Peer) {
    let far = world.peer("far", Profile::Device, shape).await;
    let near = world.peer("near", Profile::Device, Shape::PERFECT);
    match route {
        Route::ToDevice => (near.await, far),
        Route::FromDevice => (far, near.await),
        Route::BothWays => (far.twin(), far),
    }
}

struct Measured {
    /// Bodies received, as a share of the link's rate.
    goodput: f64,
    /// How long each control message took, in rising order.
    control: Vec<Duration>,
}

/// Offers `load` times the link's rate in bodies, and now and then a control message beside them.
async fn measure(route: Route, shape: Shape, load: f64) -> Measured {
    let world = World::start().await;
    let (mut sender, mut recipient) = pair(&world, route, shape).await;
    let mut receiver = recipient.client.receive().await.unwrap();
    let (to, start) = (recipient.client.name(), Instant::now());
    let flood = async {
        // Twice a second or so, since every batch costs the relay a commit, and the test real time.
        let burst = (3.0 * load).ceil();
        let mut pace = interval(Duration::from_secs_f64(burst * BODY as f64 / (load * CAPACITY)));
        for number in 0.. {
            if number % burst as u64 == 0 {
                pace.tick().await;
            }
            drop(sender.client.send(to, &body(number, BODY)).await);
        }
    };
    let steer = async {
        for number in 0.. {
            sleep_until(start + FIRST_CONTROL + CONTROL_EVERY * number).await;
            drop(sender.client.send(to, Message::new(&body(number.into(), 100)).lane(Lane::Control)).await);
        }
    };
    let receive = async {
        let (mut oracles, mut bytes, mut control) = (<[Oracle; 2]>::default(), 0, Vec::new());
        while control.len() as u64 <= (WARM_UP + SPAN).as_secs() / CONTROL_EVERY.as_secs() {
            let delivery = receiver.next().await.unwrap();
            oracles[delivery.lane() as usize].check(&delivery);
            delivery.ack();
            if delivery.lane() == Lane::Control {
                control.push(start.elapsed() - FIRST_CONTROL - CONTROL_EVERY * number(&delivery) as u32);
            } else if (WARM_UP..WARM_UP + SPAN).contains(&start.elapsed()) {
                bytes += delivery.body().len();
            }
        }
        control.sort();
        Measured { goodput: bytes as f64 / SPAN.as_secs_f64() / CAPACITY, control }
    };
    let measured = tokio::select! {
        (measured, _) = within(2 * SPAN, "the last control message", receive) => measured,
        _ = async { tokio::join!(flood, steer) } => unreachable!("the senders never end"),
    };
    sender.assert_unbroken();
    recipient.assert_unbroken();
    let Measured { goodput, control } = &measured;
    println!(
        "{route:?}, loss {}, load {load}: goodput {:.1}%, control median {:.2?}, slowest {:.2?}",
        shape.loss,
        goodput * 100.0,
        control[control.len() / 2],
        control[control.len() - 1],
    );
    measured
}

/// With `GOODPUT_SVG` set to a path, it also draws the curves there.
#[test]
fn goodput_holds_past_saturation_and_control_messages_stay_prompt() {
    let routes = [("to a device", Route::ToDevice), ("from a device", Route::FromDevice)];
    let mut controls = Vec::new();
    let curves = routes.map(|(label, route)| {
        let points = LOADS.map(|load| {
            // A runtime each, so that no earlier relay's timers run on.
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
            let Measured { goodput, control } = runtime.unwrap().block_on(measure(route, Shape::BAD, load));
            assert!(goodput >= f64::min(0.75, 0.95 * load), "{label}, load {load}: goodput is {goodput}");
            controls.extend(control);
            (load, goodput)
        });
        (label, points.to_vec())
    });
    // Random loss can take any one message several times running, so only a lossless link has a bound.
    let late = controls.iter().filter(|took| **took > PROMPT).count();
    println!("{late} of {} control messages took over {PROMPT:?}", controls.len());
    assert!(50 * late <= controls.len(), "over 2% were late");
    if let Some(path) = std::env::var_os("GOODPUT_SVG") {
        std::fs::write(path, plot::goodput(&curves)).unwrap();
    }
}

async fn flood_a_lossless_link(route: Route) {
    let Measured { goodput, control } = measure(route, LOSSLESS, 10.0).await;
    assert!(goodput >= 0.75, "goodput is {goodput}");
    assert!(control.iter().all(|took| *took <= PROMPT), "{control:?}");
}

#[tokio::test(start_paused = true)]
async fn every_control_message_passes_a_flood_on_the_recipients_link_within_three_seconds() {
    flood_a_lossless_link(Route::ToDevice).await;
}

#[tokio::test(start_paused = true)]
async fn every_control_message_passes_a_flood_on_the_operators_link_within_three_seconds() {
    flood_a_lossless_link(Route::FromDevice).await;
}

#[tokio::test(start_paused = true)]
async fn a_flood_in_both_directions_starves_neither_of_acknowledgements() {
    // Each direction also carries the other's acknowledgements, and each message crosses twice.
    let Measured { goodput, control } = measure(Route::BothWays, LOSSLESS, 2.0).await;
    assert!(goodput >= 0.63, "goodput is {goodput}");
    assert!(control[control.len() / 2] <= seconds(2), "{control:?}");
}

/// The sender takes delay for a queue of its own making, and must find out when it is not.
#[tokio::test(start_paused = true)]
async fn a_path_that_grows_longer_is_still_filled() {
    let short = Shape { bits_per_second: 1_000_000, delay: Duration::from_millis(10), ..Shape::PERFECT };
    let world = World::start().await;
    let (sender, recipient) = pair(&world, Route::FromDevice, short).await;
    sender.host.reshape(Direction::Up, Shape { delay: Duration::from_millis(700), ..short });
    let sent = sender.client.send(recipient.client.name(), &body(0, SizeLimit::DEFAULT.body)).await;
    // The link needs 70 s, and the smallest window over half an hour.
    let (outcome, took) = within(seconds(200), "the crossing", sent).await;
    println!("8 MiB at 1 Mbit/s on a path grown longer: {took:.0?}");
    outcome.into_result().unwrap();
}

async fn cross_with_the_largest_message(route: Route) {
    let world = World::start().await;
    let (mut sender, mut recipient) = pair(&world, route, Shape::BAD).await;
    let mut receiver = recipient.client.receive().await.unwrap();
    let largest = body(0, SizeLimit::DEFAULT.body);
    let crossing = async {
        sender.client.send(recipient.client.name(), &largest).await.await.into_result().unwrap();
        receiver.next().await.unwrap()
    };
    let at_three_quarters = Duration::from_secs_f64(largest.len() as f64 / (0.75 * CAPACITY));
    let (delivery, took) = within(at_three_quarters, "the crossing", crossing).await;
    println!("8 MiB {route:?}: {took:.0?}");
    assert!(delivery.body() == largest);

    // It is left unacknowledged for a while, which must not bring it again.
    sleep(seconds(600)).await;
    assert_eq!([sender.client.traffic().sent.count, recipient.client.traffic().received.count], [1, 1]);
    sender.assert_unbroken();
    recipient.assert_unbroken();
}

#[tokio::test(start_paused = true)]
async fn eight_mebibytes_leave_a_device_in_one_attempt() {
    cross_with_the_largest_message(Route::FromDevice).await;
}

#[tokio::test(start_paused = true)]
async fn eight_mebibytes_reach_a_device_in_one_attempt() {
    cross_with_the_largest_message(Route::ToDevice).await;
}

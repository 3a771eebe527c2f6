//! What each profile may do by default, and how grants change that.

use waypost_client::{
    Action, Client, Denial, Grant, Lane, Message, Name, Outcome, Profile, Refusal, Role, Rules,
};
use waypost_tests::{Relay, name};

fn grant(action: Action, addresses: &str) -> Grant {
    Grant { action, addresses: addresses.parse().unwrap() }
}

async fn reaches(client: &Client, to: &str, lane: Lane) -> bool {
    match client.send(&name(to), Message::new("hello").lane(lane)).await.await {
        Outcome::Stored(_) => true,
        Outcome::Refused(Refusal::Forbidden) => false,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn each_profile_reaches_whom_it_should_and_none_has_the_control_lane() {
    let relay = Relay::start().await;
    let profiles = [Profile::Service, Profile::Agent, Profile::Device];
    for profile in profiles {
        relay.admin.add_peers(&[name(&format!("other-{profile}"))], profile, Role::Member).await.unwrap();
    }
    for (profile, reach) in profiles.into_iter().zip([3, 2, 1]) {
        let client = relay.connect(&relay.add(&profile.to_string(), profile, Role::Viewer).await).await;
        for (place, other) in profiles.iter().enumerate() {
            let other = format!("other-{other}");
            assert_eq!(reaches(&client, &other, Lane::Normal).await, place < reach, "{profile} to {other}");
            assert!(!reaches(&client, &other, Lane::Control).await);
        }
    }
}

#[tokio::test]
async fn grants_come_and_go_on_a_live_connection_and_outlast_a_restart() {
    let mut relay = Relay::start().await;
    relay
        .admin
        .add_peers(&["pump-1", "pump-2", "valve"].map(name), Profile::Device, Role::Member)
        .await
        .unwrap();
    let meter = relay.connect(&relay.add("meter", Profile::Device, Role::Member).await).await;
    let reached = async |lane| {
        let mut reached = Vec::new();
        for to in ["pump-1", "pump-2", "valve", "admin"] {
            reached.extend(reaches(&meter, to, lane).await.then_some(to));
        }
        reached
    };
    relay.admin.grant(meter.name(), grant(Action::Send, "pump-*")).await.unwrap();
    assert_eq!(reached(Lane::Normal).await, ["pump-1", "pump-2", "admin"]);
    assert!(reached(Lane::Control).await.is_empty());

    for withheld in ["pump-2", "admin"] {
        relay.admin.ungrant(meter.name(), grant(Action::Send, withheld)).await.unwrap();
    }
    let rules = relay.admin.grant(meter.name(), grant(Action::Control, "valve")).await.unwrap();
    relay.stop().await;
    relay.restart().await.unwrap();
    assert_eq!(reached(Lane::Normal).await, ["pump-1"]);
    assert_eq!(reached(Lane::Control).await, ["valve"]);
    assert_eq!(meter.rules(meter.name()).await.unwrap(), rules);
    assert_eq!(meter.purge(&name("valve")).await, Err(Denial::Forbidden.into()));

    // An ungrant is not asked twice, so the administrator must have reconnected first.
    relay.admin.rules(meter.name()).await.unwrap();
    relay.admin.ungrant(meter.name(), grant(Action::Send, "pump-*")).await.unwrap();
    assert!(reached(Lane::Normal).await.is_empty());
}

#[tokio::test]
async fn only_operators_change_access_and_nobody_the_administrators() {
    let relay = Relay::start().await;
    let (bob, all) = (relay.peer("bob").await.name().clone(), grant(Action::Read, "*"));
    let attempts = async |client: &Client, on: &Name| {
        vec![
            client.grant(on, all.clone()).await.map(drop),
            client.ungrant(on, all.clone()).await.map(drop),
            client.token(on).await.map(drop),
            client.revoke(on).await,
            client.remove_peer(on).await,
        ]
    };
    for role in [Role::Member, Role::Viewer] {
        let client = relay.connect(&relay.add(&role.to_string(), Profile::Service, role).await).await;
        for on in [&bob, client.name()] {
            assert_eq!(attempts(&client, on).await, vec![Err(Denial::Forbidden.into()); 5]);
        }
        assert_eq!(client.rules(&bob).await.ok(), (role == Role::Viewer).then(Rules::default));
    }
    assert_eq!(attempts(&relay.admin, &Name::admin()).await, vec![Err(Denial::Administrator.into()); 5]);
    let unknown = Denial::UnknownPeer(name("nobody"));
    assert_eq!(attempts(&relay.admin, &name("nobody")).await, vec![Err(unknown.into()); 5]);
}

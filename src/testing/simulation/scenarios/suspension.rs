//! The grace period of a session whose user has been removed.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::harness::run_scenario;
use crate::auth::{AuthMethod, Identity};
use crate::mqtt::codec::SessionExpiry;
use crate::session::{ConnectOptions, Session};
use crate::testing::simulation::mqtt::Connect;

#[test]
fn a_suspended_session_ends_an_hour_after_the_removal_despite_a_restart() {
    let toml = "auth = { username = 'bob', password = 'secret', allow_anonymous = true }";
    run_scenario(toml, async |harness| {
        drop((harness.connect_subscriber(Connect::persistent("device"), "a")).await);
        // The settings have no user ann, so this makes the session that of a removed user.
        let (broker, subscriber_handle) = (
            harness.get_broker(),
            harness.get_subscriber_handle("device"),
        );
        sleep(Duration::from_secs(1)).await;
        let options = ConnectOptions {
            identity: Identity {
                username: Some(Arc::from("ann")),
                auth_method: AuthMethod::Password,
            },
            expiry: SessionExpiry::NEVER,
            requested_strategy: None,
            encoder_config: None,
            will: None,
        };
        let change_owner = |session: &mut Session, now| {
            session.connect(options, None);
            session.disconnect(now, now);
        };
        broker
            .sessions
            .run_on_offline_session(&subscriber_handle, change_owner)
            .await;
        drop((broker, subscriber_handle));

        sleep(Duration::from_mins(30)).await;
        harness.commit_and_restart();
        sleep(Duration::from_mins(29)).await;
        let has_session = || {
            harness
                .get_broker()
                .sessions
                .get(&"device".into())
                .is_some()
        };
        assert!(has_session());
        sleep(Duration::from_mins(2)).await;
        assert!(!has_session());
    });
}

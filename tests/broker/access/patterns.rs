//! `pattern` rules for a client id that is not a single topic level.

use crate::access::{drain_topics, publish_as_root, start_broker};
use crate::passwords::build_login;
use crate::support::Connect;

#[test]
fn a_client_id_with_a_separator_or_wildcard_loses_only_the_grants_that_use_it() {
    let broker = start_broker("pattern readwrite users/%u/#\npattern read devices/%c/#");
    for client_id in ["site/dev1", "+", "#"] {
        let connect = build_login(Connect::v5(client_id), "ann");
        let mut ann = broker.connect(connect).with_subscription("#", 1);
        publish_as_root(
            &broker,
            &["users/ann/a", "users/bob/a", "devices/site/dev1/a"],
        );
        assert_eq!(drain_topics(&mut ann), ["users/ann/a"], "{client_id}");
    }
}

#[test]
fn a_client_id_with_a_separator_does_not_bypass_a_pattern_deny() {
    let broker = start_broker("pattern deny devices/%c/secret\nuser ann\ntopic devices/#");
    let connect = build_login(Connect::v5("site/dev1"), "ann");
    let mut ann = broker.connect(connect).with_subscription("devices/#", 1);
    publish_as_root(
        &broker,
        &["devices/site/dev1/secret", "devices/site/dev1/open"],
    );
    assert_eq!(drain_topics(&mut ann), ["devices/site/dev1/open"]);
}

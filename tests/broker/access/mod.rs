//! Authorization: ACLs, session ownership, quotas, and their reload.

mod backlogs;
mod groups;
mod ownership;
mod patterns;
mod quotas;
mod reading;
mod reload;
mod removed_users;
mod syntax;
mod writing;

use crate::passwords::{self, build_login, build_password_file};
use crate::support::reason::NOT_AUTHORIZED;
use crate::support::{Broker, BrokerDirectory, Client, Connect, Message, Version};

const VERSIONS: [Version; 2] = [Version::V3_1_1, Version::V5];

const USERS: [&str; 3] = ["root", "ann", "bob"];

/// Returns `rules` with unchanged line numbers, followed by the rules that every test needs: a user
/// with full access, and the topic of [`Client::drain`].
fn build_acl(rules: &str) -> String {
    format!("{rules}\nuser root\ntopic #\npattern $marker/#\n")
}

/// Builds a config that names the password file and the ACL file, followed by `more`.
fn build_config(more: &str) -> String {
    format!("{}auth.acl_file = 'acl'\n{more}", passwords::CONFIG)
}

fn create_directory(rules: &str) -> BrokerDirectory {
    let directory = BrokerDirectory::new(&build_config("")).with_file("acl", &build_acl(rules));
    directory.with_file("passwords", &build_password_file(&USERS))
}

fn start_broker(rules: &str) -> Broker {
    create_directory(rules).start()
}

/// Rewrites the ACL file, and waits for the broker to reload it.
#[track_caller]
fn set_acl(broker: &Broker, rules: &str) {
    let change = || broker.directory().write("acl", &build_acl(rules));
    broker.reload_after("acl", change).unwrap();
}

/// Rewrites the password file, and waits for the broker to reload it.
#[track_caller]
fn set_users(broker: &Broker, names: &[&str]) {
    let change = || {
        broker
            .directory()
            .write("passwords", &build_password_file(names))
    };
    broker.reload_after("passwords", change).unwrap();
}

/// Connects with a clean session, using the user name as the client id.
#[track_caller]
fn connect_user(broker: &Broker, user: &str, version: Version) -> Client {
    broker.connect(build_login(Connect::clean(user).version(version), user))
}

#[track_caller]
fn connect_root(broker: &Broker) -> Client {
    broker.connect(build_login(Connect::v5(""), "root"))
}

/// Builds the CONNECT of the persistent session that tests disconnect and resume.
fn build_device_connect(user: &str) -> Connect {
    build_login(Connect::persistent("device"), user)
}

fn build_message(topic: &str) -> Message {
    Message::new(topic, "value").qos(1)
}

/// Publishes to each topic as root.
#[track_caller]
fn publish_as_root(broker: &Broker, topics: &[&str]) {
    connect_root(broker).publish_all(topics.iter().copied().map(build_message));
}

/// Returns the topics of all messages routed to `client` so far.
#[track_caller]
fn drain_topics(client: &mut Client) -> Vec<String> {
    client.drain().into_iter().map(|each| each.topic).collect()
}

/// The code in SUBACK for a filter that the ACL denies.
fn get_denied_filter_code(version: Version) -> u8 {
    match version {
        Version::V5 => NOT_AUTHORIZED,
        _ => 0x80,
    }
}

#[track_caller]
fn expect_access_revoked(client: &mut Client, version: Version) {
    match version {
        Version::V5 => client.expect_disconnect(NOT_AUTHORIZED),
        _ => client.expect_closed(),
    }
}

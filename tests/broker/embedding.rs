//! The broker as a library, through the crate's public API.
//!
//! The network clients block the test's single-threaded runtime, which also shows that the broker
//! does not depend on that runtime.

use std::time::Duration;
use std::{assert_matches, fs};

use tempfile::TempDir;
use tokio::time::timeout;
use weirmq::config::{Overrides, Source};
use weirmq::{
    Authenticator, Config, Credentials, Decision, Error, Message, PublishError, QoS, Server,
    Subscription, SubscriptionError, User,
};

use crate::support::{self, Client, Connect, KIB, reason};

const TIMEOUT: Duration = Duration::from_secs(30);
const SERVER_UNAVAILABLE: u8 = 0x88;

/// Takes the user from a password of the form `token:USER`.
struct TokenAuthenticator;

impl Authenticator for TokenAuthenticator {
    async fn authenticate(&self, credentials: &Credentials) -> Decision {
        let password = str::from_utf8(credentials.password().unwrap_or_default()).unwrap();
        match password.split_once(':') {
            Some(("token", user)) => Decision::Allow(User::new(user)),
            Some(("outage", _)) => Decision::Unavailable,
            Some(("panic", _)) => panic!("an injected fault"),
            Some(_) => Decision::Deny,
            None => Decision::Skip,
        }
    }
}

fn create_config(settings: &str) -> (Config, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    let text = format!("listener = [{{ bind = '127.0.0.1:0' }}]\n{settings}");
    let mut config: Config = text.parse().unwrap();
    config.storage.path = directory.path().join("data");
    (config, directory)
}

async fn start_server(config: &Config) -> Server {
    Server::builder(config.clone()).start().await.unwrap()
}

async fn start_with_tokens(config: &Config) -> Server {
    let builder = Server::builder(config.clone()).authenticator(TokenAuthenticator);
    builder.start().await.unwrap()
}

fn open_client(server: &Server) -> Client {
    Client::open(server.local_addr().unwrap())
}

fn create_connect(client_id: &str, username: &str, password: &str) -> Connect {
    Connect::v5(client_id)
        .session_expiry(3600)
        .username(username)
        .password(password.as_bytes())
}

fn expect_refusal(server: &Server, connect: Connect, code: u8) {
    let mut client = open_client(server);
    client.send(support::Packet::Connect(connect));
    client.expect_refusal(code);
}

async fn receive_message(subscription: &mut Subscription) -> Result<Message, SubscriptionError> {
    timeout(TIMEOUT, subscription.recv()).await.unwrap()
}

fn create_numbered_message(index: usize) -> Message {
    Message::new(format!("numbers/{index}"), vec![0; 4 * KIB]).with_qos(QoS::AtMostOnce)
}

#[tokio::test]
async fn messages_pass_between_the_application_and_network_clients() {
    for thread_count in [1, 2] {
        let (config, _directory) = create_config(&format!(
            "runtime.threads = {thread_count}\nadmin.bind = '127.0.0.1:0'"
        ));
        let server = start_server(&config).await;
        assert_ne!(server.admin_address().unwrap().port(), 0);
        let mut subscription = server.subscribe("in/#").unwrap();
        let mut client = open_client(&server);
        client.connect(Connect::clean("device"));
        client.subscribe("out", 1);

        client.publish(&support::Message::new("in/a", "up").qos(2));
        let expected = Message::new("in/a", "up").with_qos(QoS::ExactlyOnce);
        let mut received = receive_message(&mut subscription).await.unwrap();
        assert_eq!(received.sender.take().unwrap().client_id, "device");
        assert_eq!(received, expected);
        server.publish(&Message::new("out", "down")).await.unwrap();
        assert_eq!(
            client.receive_message(),
            support::Message::new("out", "down").qos(1)
        );
        client.disconnect();
        server.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn an_acknowledged_message_is_in_the_store_file() {
    let (config, _directory) = create_config("storage.flush_interval = '1h'");
    let server = start_server(&config).await;
    let message = Message::new("state", "on").with_retain(true);
    server.publish(&message).await.unwrap();

    // A copy of the running broker's files is what a crash would leave.
    let (copy_config, _copy_directory) = create_config("");
    fs::create_dir(&copy_config.storage.path).unwrap();
    for entry in fs::read_dir(&config.storage.path)
        .unwrap()
        .map(Result::unwrap)
    {
        fs::copy(
            entry.path(),
            copy_config.storage.path.join(entry.file_name()),
        )
        .unwrap();
    }
    let copy = start_server(&copy_config).await;
    let mut subscription = copy.subscribe("#").unwrap();
    assert_eq!(receive_message(&mut subscription).await, Ok(message));
}

#[tokio::test]
async fn invalid_messages_and_filters_are_refused() {
    let (config, _directory) = create_config("limits.max_packet_size = '2KiB'");
    let server = start_server(&config).await;
    let publish =
        async |topic: &str, size| server.publish(&Message::new(topic, vec![0; size])).await;
    assert_matches!(publish("a/#", 0).await, Err(PublishError::InvalidTopic(_)));
    assert_matches!(
        publish("$SYS/broker/uptime", 0).await,
        Err(PublishError::ReservedTopic)
    );
    assert_matches!(
        publish("a", 2 * KIB).await,
        Err(PublishError::TooLarge {
            max_bytes: 2048,
            ..
        })
    );
    for filter in ["a/#/b", "$share/group/a"] {
        assert_matches!(
            server.subscribe(filter),
            Err(SubscriptionError::InvalidFilter(_))
        );
    }
}

#[tokio::test]
async fn a_subscription_that_is_read_paces_its_publisher_and_misses_nothing() {
    let (config, _directory) =
        create_config("backpressure = { max_bytes = '64KiB', max_stall = '1m' }");
    let server = start_server(&config).await;
    let (mut subscription, publisher) = (server.subscribe("#").unwrap(), server.publisher());
    let mut publishing = tokio::spawn(async move {
        for index in 0..2000 {
            publisher
                .publish(&create_numbered_message(index))
                .await
                .unwrap();
        }
    });
    assert!(
        timeout(Duration::from_millis(300), &mut publishing)
            .await
            .is_err()
    );
    for index in 0..2000 {
        assert_eq!(
            receive_message(&mut subscription).await,
            Ok(create_numbered_message(index))
        );
    }
    publishing.await.unwrap();
}

#[tokio::test]
async fn a_subscription_that_is_not_read_ends_with_a_reason_and_no_gap() {
    for (settings, expected_reason) in [
        (
            "backpressure.max_bytes = '64KiB'",
            SubscriptionError::SlowConsumer,
        ),
        (
            "backpressure.strategy = 'drop'\nlimits.max_memory = '1MiB'",
            SubscriptionError::MemoryLimit,
        ),
    ] {
        let (config, _directory) = create_config(settings);
        let server = start_server(&config).await;
        let mut subscription = server.subscribe("#").unwrap();
        // A cancelled `recv` must not make the subscription look ready to read.
        assert!(timeout(Duration::ZERO, subscription.recv()).await.is_err());
        for index in 0..4000 {
            let message = create_numbered_message(index);
            timeout(TIMEOUT, server.publish(&message))
                .await
                .unwrap()
                .unwrap();
        }
        let mut index = 0;
        while let Ok(message) = receive_message(&mut subscription).await {
            assert_eq!(message, create_numbered_message(index));
            index += 1;
        }
        assert_eq!(subscription.recv().await, Err(expected_reason));
    }
}

#[tokio::test]
async fn a_subscription_is_readable_to_its_end_after_shutdown() {
    let (config, _directory) = create_config("");
    let server = start_server(&config).await;
    let (mut subscription, publisher) = (server.subscribe("#").unwrap(), server.publisher());
    for index in 0..100 {
        publisher
            .publish(&create_numbered_message(index))
            .await
            .unwrap();
    }
    server.shutdown().await.unwrap();
    for index in 0..100 {
        assert_eq!(
            subscription.recv().await,
            Ok(create_numbered_message(index))
        );
    }
    assert_eq!(subscription.recv().await, Err(SubscriptionError::Stopped));
    assert_eq!(
        publisher.publish(&Message::new("a", "")).await,
        Err(PublishError::Stopped)
    );
}

#[tokio::test]
async fn dropping_the_handle_closes_the_sockets_and_unlocks_the_store() {
    let (config, _directory) = create_config("admin.bind = '127.0.0.1:0'");
    let server = start_server(&config).await;
    assert_matches!(
        Server::builder(config.clone()).start().await,
        Err(Error::Store(_))
    );
    let (mut subscription, _publisher) = (server.subscribe("#").unwrap(), server.publisher());
    let mut client = open_client(&server);
    client.connect(Connect::v5("device"));

    drop(server);
    let _successor = start_server(&config).await;
    client.expect_disconnect(reason::SERVER_SHUTTING_DOWN);
    assert_eq!(
        receive_message(&mut subscription).await,
        Err(SubscriptionError::Stopped)
    );
}

#[tokio::test]
async fn a_failed_start_unlocks_the_store() {
    let (mut config, directory) = create_config("admin.bind = '127.0.0.1:0'");
    config.admin.as_mut().unwrap().token_file = Some(directory.path().join("missing"));
    assert_matches!(
        Server::builder(config.clone()).start().await,
        Err(Error::File(_))
    );
    config.admin = None;
    start_server(&config).await.shutdown().await.unwrap();
}

#[tokio::test]
async fn each_decision_of_a_custom_authenticator_has_its_reason_code() {
    let (config, _directory) = create_config("");
    let server = start_with_tokens(&config).await;
    for (password, code) in [
        ("wrong:ann", reason::BAD_USER_NAME_OR_PASSWORD),
        ("skipped", reason::BAD_USER_NAME_OR_PASSWORD),
        ("outage:", SERVER_UNAVAILABLE),
        ("panic:", SERVER_UNAVAILABLE),
        ("token:", SERVER_UNAVAILABLE),
    ] {
        expect_refusal(&server, create_connect("device", "ann", password), code);
    }
    expect_refusal(&server, Connect::v5("anonymous"), reason::NOT_AUTHORIZED);
    open_client(&server).connect(Connect::v5("device").password(b"token:ann"));
}

#[tokio::test]
async fn a_custom_user_owns_its_session_and_keeps_its_acl_across_a_reload_and_a_restart() {
    // The configured user has the same name, and must not get the custom user's session.
    let (mut config, directory) = create_config("auth = { username = 'ann', password = 'secret' }");
    let acl_file = directory.path().join("acl");
    fs::write(&acl_file, "pattern read users/%u/#\n").unwrap();
    config.auth.acl_file = Some(acl_file);
    let connect = || create_connect("device", "bob", "token:ann");
    let server = start_with_tokens(&config).await;
    let mut client = open_client(&server);
    client.connect(connect());
    assert!(server.reload().await.unwrap().is_empty());
    let codes = client.request_subscriptions(&[("users/ann/#", 1), ("users/bob/#", 1)]);
    assert_eq!(codes, [1, reason::NOT_AUTHORIZED]);
    client.disconnect();
    server.shutdown().await.unwrap();

    let server = start_with_tokens(&config).await;
    server.reload().await.unwrap();
    server
        .publish(&Message::new("users/ann/a", "queued"))
        .await
        .unwrap();
    for password in ["token:bob", "secret"] {
        expect_refusal(
            &server,
            create_connect("device", "ann", password),
            reason::NOT_AUTHORIZED,
        );
    }
    open_client(&server).connect(create_connect("other", "ann", "secret"));
    let mut client = open_client(&server);
    assert!(client.connect(connect()));
    assert_eq!(
        client.receive_message(),
        support::Message::new("users/ann/a", "queued").qos(1)
    );
}

#[tokio::test]
async fn a_listener_that_needs_credentials_starts_and_reloads_with_only_a_custom_authenticator() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("weirmq.toml");
    let text = "listener = [{ bind = '127.0.0.1:0', allow_anonymous = false }]";
    fs::write(&file, text).unwrap();
    assert!(text.parse::<Config>().is_err());
    let source = Source {
        file: Some(file),
        overrides: Overrides {
            has_custom_authenticator: true,
            ..Overrides::default()
        },
        ..Source::default()
    };
    let builder = Server::builder(source.load().unwrap()).reload_source(source);
    let server = builder
        .authenticator(TokenAuthenticator)
        .start()
        .await
        .unwrap();
    server.reload().await.unwrap();
    open_client(&server).connect(create_connect("device", "ann", "token:ann"));
}

#[tokio::test]
async fn a_message_and_a_will_name_the_client_and_the_authenticated_user() {
    let (config, _directory) = create_config("auth.allow_anonymous = true");
    let server = start_with_tokens(&config).await;
    let mut subscription = server.subscribe("#").unwrap();
    let mut expect_sender = async |client_id: &str, username: Option<&str>| {
        let sender = receive_message(&mut subscription)
            .await
            .unwrap()
            .sender
            .unwrap();
        assert_eq!(
            (&*sender.client_id, sender.username.as_deref()),
            (client_id, username)
        );
    };
    let mut client = open_client(&server);
    client.connect(
        create_connect("device", "bob", "token:ann").will(&support::Message::new("will", "")),
    );
    client.publish(&support::Message::new("a", "").qos(1));
    expect_sender("device", Some("ann")).await;
    drop(client);
    expect_sender("device", Some("ann")).await;

    let mut client = open_client(&server);
    client.connect(Connect::clean("guest"));
    client.publish(&support::Message::new("a", "").qos(1));
    expect_sender("guest", None).await;
}

#[tokio::test]
async fn a_reload_from_a_config_value_keeps_requiring_the_custom_authenticator() {
    let (config, _directory) = create_config("");
    let source = Source {
        config: Some(Box::new(config.clone())),
        ..Source::default()
    };
    let builder = Server::builder(config).reload_source(source);
    let server = builder
        .authenticator(TokenAuthenticator)
        .start()
        .await
        .unwrap();
    expect_refusal(&server, Connect::v5("anonymous"), reason::NOT_AUTHORIZED);
    server.reload().await.unwrap();
    expect_refusal(&server, Connect::v5("anonymous"), reason::NOT_AUTHORIZED);
}

#[tokio::test]
async fn a_burst_does_not_end_a_subscription_under_the_error_strategy() {
    let (config, _directory) =
        create_config("backpressure = { strategy = 'error', max_messages = 100 }");
    let server = start_server(&config).await;
    let mut subscription = server.subscribe("a").unwrap();
    let mut client = open_client(&server);
    client.connect(Connect::clean("device"));
    client.publish_all(vec![support::Message::new("a", [0; KIB]).qos(1); 1000]);
    for _ in 0..1000 {
        assert_matches!(receive_message(&mut subscription).await, Ok(_));
    }
}

#[tokio::test]
async fn in_process_messages_count_in_the_statistics() {
    let (config, _directory) = create_config("");
    let server = start_server(&config).await;
    let mut subscription = server.subscribe("a").unwrap();
    for topic in ["a", "unmatched", "a"] {
        server.publish(&Message::new(topic, "")).await.unwrap();
    }
    for _ in 0..2 {
        receive_message(&mut subscription).await.unwrap();
    }
    // The second value also counts the first one, which is sent to a client.
    let mut client = open_client(&server);
    client.connect(Connect::clean("monitor"));
    for (name, expected) in [("received", "3"), ("sent", "3")] {
        client.subscribe(&format!("$SYS/broker/publish/messages/{name}"), 0);
        assert_eq!(client.receive_message().payload, expected.as_bytes());
    }
}

#[tokio::test]
async fn a_message_does_not_keep_an_oversized_client_id_allocated() {
    let (config, _directory) = create_config("");
    let server = start_server(&config).await;
    let mut subscription = server.subscribe("a").unwrap();
    for (id_bytes, has_sender) in [(512, true), (513, false)] {
        let mut client = open_client(&server);
        client.connect(Connect::clean(&"x".repeat(id_bytes)));
        client.publish(&support::Message::new("a", "").qos(1));
        let message = receive_message(&mut subscription).await.unwrap();
        assert_eq!(message.sender.is_some(), has_sender);
    }
}

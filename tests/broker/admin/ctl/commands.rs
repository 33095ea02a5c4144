//! Each command, as text and as JSON.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::process::Stdio;

use super::{
    build_ctl_command, run_and_get_stdout, run_ctl_json, run_ctl_lines, start_with_backlog,
};
use crate::admin::{build_config, build_retained, collect_strings, start_broker};
use crate::support::{CONFIG_FILE, Connect, Message, Process, Stop, expect_failure};

#[track_caller]
fn expect_lines(lines: &[String], prefixes: &[&str]) {
    for prefix in prefixes {
        let is_present = lines.iter().any(|line| line.starts_with(prefix));
        assert!(is_present, "{prefix}: {lines:#?}");
    }
}

#[test]
fn status_clients_client_and_top_show_who_is_behind() {
    let broker = start_with_backlog();
    let (waiting, dropped) = ("waiting 3 messages", "dropped offline 1");
    let status = run_ctl_lines(&broker, &["status"]);
    expect_lines(
        &status,
        &[waiting, dropped, "received 4 messages", "store ok"],
    );
    assert_eq!(
        run_ctl_json(&broker, &["status"])[0]["backlog"]["messages"],
        3
    );

    let clients = run_ctl_lines(&broker, &["clients", "--state", "offline"]);
    expect_lines(&clients[..2], &["CLIENT STATE", "behind offline buffer 3"]);
    let first = run_ctl_json(
        &broker,
        &["clients", "--sort=id", "--search=b", "--kind=client", "-n1"],
    );
    assert_eq!(collect_strings(&first, "client_id"), ["abreast"]);

    let client = run_ctl_lines(&broker, &["client", "behind"]);
    expect_lines(&client, &[waiting, dropped, "last disconnect", "a 1"]);
    let client = &run_ctl_json(&broker, &["client", "behind"])[0];
    assert_eq!(client["subscriptions"][0]["filter"], "a");

    let top = run_ctl_lines(&broker, &["top", "-n2", "--interval=1ms"]);
    expect_lines(&top, &[waiting, "messages/s 0 received", "behind offline"]);
    let top = &run_ctl_json(&broker, &["top", "-n1"])[0];
    assert_eq!(top["clients"][0]["client_id"], "behind");
}

#[test]
fn long_lists_are_followed_to_their_end() {
    let (broker, _) = start_broker("");
    let topics: Vec<_> = (1000..3100).map(|n| format!("a/{n}")).collect();
    let mut client = broker.connect_client("client");
    let groups = topics.iter().map(|topic| (format!("$share/g/{topic}"), 1));
    let groups: Vec<_> = groups.collect();
    client.publish_all(topics.iter().map(|topic| build_retained(topic, "value")));
    let mut members = [(); 3].map(|()| broker.connect_client(""));
    for (member, filters) in members.iter_mut().zip(groups.chunks(700)) {
        member.request_subscriptions(filters);
    }
    client.request_subscriptions(&Vec::from_iter(
        topics.iter().map(|item| (format!("b/{item}"), 0)),
    ));

    for command in [&["retained", "list"][..], &["retained", "tree", "a"]] {
        assert_eq!(
            collect_strings(&run_ctl_json(&broker, command), "topic"),
            topics
        );
    }
    assert_eq!(
        run_ctl_lines(&broker, &["retained", "list", "-n1500"]).len(),
        1501
    );
    let listed = run_ctl_json(&broker, &["clients", "--kind=group"]);
    assert!(
        collect_strings(&listed, "client_id")
            .iter()
            .eq(groups.iter().map(|item| &item.0))
    );
    let actual = &run_ctl_json(&broker, &["client", "client"])[0];
    assert_eq!(actual["subscriptions"].as_array().unwrap().len(), 2100);
}

#[test]
fn sessions_are_disconnected_emptied_and_deleted() {
    let broker = start_with_backlog();
    let mut client = broker.connect_client("a&id=b c+#");
    run_ctl_lines(&broker, &["disconnect", "a&id=b c+#"]);
    client.expect_closed();
    let emptied = run_ctl_lines(&broker, &["delete-backlog", "behind"]);
    assert_eq!(emptied, ["deleted 3 waiting messages"]);
    assert_eq!(
        run_ctl_json(&broker, &["delete-session", "behind"])[0]["deleted"],
        0
    );
    broker.connect(Connect::persistent("behind"));
    let error = expect_failure(&mut build_ctl_command(
        &broker,
        &["delete-session", "nobody"],
    ));
    assert_eq!(error, "error: there is no session with that client id");
}

#[test]
fn retained_messages_are_published_listed_and_deleted() {
    let (broker, _) = start_broker("");
    let file = broker.directory().path().join("payload");
    fs::write(&file, [0, 255]).unwrap();
    run_ctl_lines(
        &broker,
        &["publish", "a/cold", "-5.5", "--retain", "--qos=1"],
    );
    run_ctl_lines(&broker, &["publish", "a/file", "-r", "--file=payload"]);
    run_and_get_stdout(
        build_ctl_command(&broker, &["publish", "b", "-r", "-f-"]).stdin(File::open(file).unwrap()),
    );
    let list = run_ctl_lines(&broker, &["retained", "list", "a/+"]);
    assert!(list[1].starts_with("a/cold 1 4 ") && list[1].ends_with(" -5.5"));
    assert!(list[2].ends_with(" base64:AP8=") && list.len() == 3);
    expect_lines(
        &run_ctl_lines(&broker, &["retained", "tree"]),
        &["a/…", "b 0 2"],
    );

    let deleted = run_ctl_lines(&broker, &["retained", "delete", "a/#"]);
    assert_eq!(deleted, ["deleted 2 retained messages"]);
    let remaining = broker.connect_subscriber("", "#", 0).drain();
    assert_eq!(remaining, [Message::new("b", [0, 255]).retained()]);
}

#[test]
fn watch_prints_each_message_at_once_and_fails_when_the_broker_stops() {
    let (broker, _) = start_broker("");
    let watch = |args: &[&str]| {
        let (reader, writer) = io::pipe().unwrap();
        let process = Process::spawn(build_ctl_command(&broker, args).stdout(writer));
        process.wait_for_line("that it watches", |line| line == "watching a/#");
        (process, BufReader::new(reader).lines())
    };
    let (mut unlimited, mut text) = watch(&["watch", "a/#"]);
    let (mut limited, mut json) = watch(&["watch", "a/#", "--json", "-n1"]);
    broker
        .connect_client("")
        .publish(&Message::new("a/b", "1\n2"));
    assert_eq!(text.next().unwrap().unwrap(), r"a/b 1\u000a2");
    assert!(
        json.next()
            .unwrap()
            .unwrap()
            .contains(r#""payload":"1\n2""#)
    );
    assert_eq!(limited.wait().0, Some(0));
    broker.stop(Stop::Terminate);
    assert_eq!(unlimited.wait().0, Some(1));
}

#[test]
fn reload_names_what_needs_a_restart() {
    let (broker, _) = start_broker("");
    assert_eq!(run_ctl_lines(&broker, &["reload"]), ["reloaded"]);
    (broker.directory()).write(CONFIG_FILE, &build_config("storage.max_bytes = '1GiB'"));
    assert!(run_ctl_lines(&broker, &["reload"])[0].ends_with("restart: storage.max_bytes"));
}

#[test]
fn control_characters_from_clients_are_escaped() {
    let (broker, _) = start_broker("");
    let text = "\u{1b}[2J\u{9b}2J\r\u{7f}\u{202e}";
    let mut client = broker.connect(Connect::clean(text).username(text));
    client.subscribe(text, 0);
    client.publish(&build_retained(text, text));
    for command in [
        &["clients"][..],
        &["client", text],
        &["top", "-n1"],
        &["retained", "list"],
        &["retained", "tree"],
    ] {
        for format in [&[][..], &["--json"]] {
            let actual = run_and_get_stdout(build_ctl_command(&broker, command).args(format))
                .replace('\n', "");
            assert!(actual.contains(r"\u009b2J"), "{actual}");
            assert!(!actual.contains('\u{202e}'), "{actual:?}");
            assert!(!actual.contains(char::is_control), "{actual:?}");
        }
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let broker = start_with_backlog();
    for command in ["status", "clients", "top"] {
        let closed = Stdio::from(io::pipe().unwrap().1);
        let outcome = Process::spawn(build_ctl_command(&broker, &[command]).stdout(closed)).wait();
        assert_eq!(outcome, (Some(0), vec![]));
    }
}

//! Export, import and dropping a session.

use std::assert_matches;
use std::fs;

use super::fixture::{EXPORT, get_upgraded_export};
use super::model::Model;
use super::workload::Workload;
use super::*;

#[test]
fn an_import_holds_what_was_exported() {
    for seed in 0..4 {
        let (from, to) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (store, mut workload) = (
            open(&build_config(from.path())).unwrap(),
            Workload::new(seed),
        );
        for _ in 0..10 {
            (0..8).for_each(|_| workload.record_transaction(&store));
            sync(&store);
        }
        drop(store);
        offline::import(to.path(), export_to_string(from.path()).as_bytes()).unwrap();
        assert_eq!(
            Model::from_store(&open(&build_config(to.path())).unwrap()),
            workload.model
        );
    }
}

#[test]
fn a_payload_stays_shared_across_the_batches_of_an_import() {
    let (from, to) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let store = open(&build_config(from.path())).unwrap();
    let (transaction, message) = (
        store.begin_transaction(),
        build_chunk("t", &[7; 500_000], 1),
    );
    for client in 0..30 {
        store.submit_change(build_append(
            create_session(&store, &client.to_string()),
            1,
            &message,
        ));
    }
    drop(transaction);
    drop(store);
    let text = export_to_string(from.path());
    offline::import(to.path(), text.as_bytes()).unwrap();
    assert!(text.len() < 1_000_000 && export_to_string(to.path()) == text);
}

#[test]
fn an_export_with_a_bom_and_crlf_imports_the_same() {
    let directory = tempfile::tempdir().unwrap();
    let text = format!("\u{feff}{}", EXPORT.replace('\n', "\r\n\r\n"));
    offline::import(directory.path(), text.as_bytes()).unwrap();
    assert_eq!(export_to_string(directory.path()), get_upgraded_export());
}

#[test]
fn a_bad_line_is_named_and_nothing_is_imported() {
    for (valid, invalid, problem) in [
        (r#""format":1"#, r#""format":4"#, "has format 4"),
        (r#"{"end":{}}"#, "{", "EOF"),
        (r#""username""#, r#""user""#, "unknown field"),
        (r#""qos":1"#, r#""qos":3"#, "QoS"),
        (r#""count":2"#, r#""count":3"#, "packets"),
        (
            r#""published":{"qos":1"#,
            r#""published":{"qos":0"#,
            "packets",
        ),
        (r#""padded":false"#, r#""padded":true"#, "packets"),
        (r#""expiry":null"#, r#""expiry":5"#, "packets"),
        (r#""id":300"#, r#""id":268435456"#, "identifier"),
        ("[300,4]", "[300,268435456]", "identifier"),
        (r#""inline":""#, r#""inline":"AAAA"#, "packets"),
        (r#""inline":""#, r#""inline":"?"#, "base64"),
        (r#""shared":"#, r#""shared":99"#, "missing"),
        (r#""seq":3"#, r#""seq":1"#, "order"),
        (
            r#""first":2"#,
            r#""first":18446744073709551615"#,
            "too large",
        ),
        (r#""filter":""#, r##""filter":"#"##, "filter"),
        (
            r#"{"subscription":{"key":"#,
            r#"{"subscription":{"key":9"#,
            "no session",
        ),
        (r#""topic":""#, r#""topic":"x"#, "another topic"),
    ] {
        let directory = tempfile::tempdir().unwrap();
        let line = 1 + EXPORT
            .lines()
            .position(|line| line.contains(valid))
            .unwrap();
        let text = EXPORT.replacen(valid, invalid, 1);
        let error = offline::import(directory.path(), text.as_bytes())
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with(&format!("line {line}: ")) && error.contains(problem),
            "{error}"
        );
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
    }
}

#[test]
fn only_a_whole_export_is_imported_and_only_into_an_empty_store() {
    let directory = tempfile::tempdir().unwrap();
    open(&build_config(directory.path())).unwrap();
    let import = |text: &str| offline::import(directory.path(), text.as_bytes());
    let truncated = EXPORT.strip_suffix("{\"end\":{}}\n").unwrap();
    assert!(
        import(truncated)
            .unwrap_err()
            .to_string()
            .contains("incomplete")
    );
    import(EXPORT).unwrap();
    assert_matches!(import(EXPORT), Err(offline::Error::NotEmpty { .. }));
}

#[test]
fn dropping_a_session_leaves_the_others_and_what_they_share() {
    let directory = tempfile::tempdir().unwrap();
    let drop_session = || offline::drop_session(directory.path(), "logger");
    assert_matches!(drop_session(), Err(offline::Error::Missing { .. }));
    offline::import(directory.path(), EXPORT.as_bytes()).unwrap();
    let mut expected = Model::from_store(&open(&build_config(directory.path())).unwrap());
    expected.apply(&Change::End(Key(1)));
    assert!(drop_session().unwrap() > 0);
    assert_matches!(drop_session(), Err(offline::Error::NoSession { .. }));
    assert_eq!(
        Model::from_store(&open(&build_config(directory.path())).unwrap()),
        expected
    );
}

fn create_suspension(password_hash: Option<&str>, has_skipped: bool) -> Suspension {
    Suspension {
        since: Instant::now() - Duration::from_mins(30),
        password_hash: password_hash.map(Box::from),
        has_skipped,
    }
}

#[test]
fn a_suspension_survives_a_restart_and_an_import_with_any_auth_method() {
    for (auth_method, suspension) in [
        (
            AuthMethod::Password,
            create_suspension(Some("$7$hash"), true),
        ),
        (AuthMethod::None, create_suspension(None, false)),
    ] {
        let [source, destination] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let mut record = build_session("a");
        (record.identity.auth_method, record.suspension) = (auth_method, Some(suspension.clone()));
        record.password_fingerprint = suspension.has_skipped.then_some(0xf1_0000_0001);
        let store = open(&build_config(source.path())).unwrap();
        store.submit_change(Change::Session(store.allocate_key(), record.clone()));
        drop(store);
        offline::import(
            destination.path(),
            export_to_string(source.path()).as_bytes(),
        )
        .unwrap();

        for directory in [source, destination] {
            let store = open(&build_config(directory.path())).unwrap();
            let mut actual = store.recovered.sessions[0].record.clone();
            let since = &mut actual.suspension.as_mut().unwrap().since;
            assert!(since.elapsed().abs_diff(suspension.since.elapsed()) < Duration::from_secs(5));
            *since = suspension.since;
            assert_eq!(actual, record);
        }
    }
}

#[test]
fn debug_output_omits_the_password_hash_of_a_suspension() {
    let record = SessionRecord {
        suspension: Some(create_suspension(Some("$7$hash"), true)),
        ..build_session("a")
    };
    let row = format::Session::new(&record, &clock::Clock::new());
    let output = format!("{record:?} {row:?}");
    assert!(
        output.contains("has_skipped") && !output.contains("$7$"),
        "{output}"
    );
}

//! ACL lines that look like one rule and would parse as another.

use crate::access::{connect_user, create_directory, drain_topics, publish_as_root, start_broker};
use crate::support::{Version, build_command, expect_failure};

#[test]
fn an_acl_line_that_would_be_misread_is_an_error_with_its_number_and_cause() {
    for (line, cause) in [
        ("user bob # note", "comment"),
        ("topic deny x ; note", "comment"),
        ("topic deny x --note", "comment"),
        ("topic deny secret/x (note)", "comment"),
        ("user bob (admin)", "comment"),
        ("topic deny x;note", "separator"),
        ("user bob;note", "separator"),
        ("user ann,bob", "separator"),
        ("topic deny a/b,c/d", "separator"),
        ("topic deny [secret/x]", "brackets"),
        ("topic deny secret/x\"", "quotes"),
        ("user bob deny secret/x", "second rule"),
        ("topic deny\u{a0}x", "U+00A0"),
        ("topic deny users/%u", "`pattern`"),
        ("topic deny $share/g/x", "remove `$share/GROUP/`"),
        ("pattern deny $share/+/%u", "remove `$share/GROUP/`"),
        ("topic deny $share/#", "remove `$share/GROUP/`"),
    ] {
        let directory = create_directory(&format!("user ann\n{line}"));
        let error = expect_failure(&mut directory.configure_command(build_command(&["check"])));
        assert!(
            error.contains("acl:2: ") && error.contains(cause),
            "{error}"
        );
    }
}

#[test]
fn an_escape_sequence_gives_a_literal_character() {
    let broker = start_broker("user ann\ntopic read a \\u{3b} b");
    let mut ann = connect_user(&broker, "ann", Version::V5).with_subscription("#", 1);
    publish_as_root(&broker, &["a", "a ; b"]);
    assert_eq!(drain_topics(&mut ann), ["a ; b"]);
}

//! Tests loading password files and `auth.username`.

use std::fs;

use super::hash::HashError;
use super::*;

pub(super) const PASSWORD: &[u8] = b"correct horse";

/// From `mosquitto_passwd` 2.0.11, by default and with `-H sha512`.
pub(super) const PBKDF2: &str = "$7$101$Gm9Jy1VhVbQRqOjA$E/9/6icfn8xnB6tKDnDJugs4sRO67m4C8qwHSeTx/+HH0BZ25MOQW1pfsb61/Gnw2rXi7MTRLj0FyVaaFfA7SA==";
pub(super) const SHA512: &str = "$6$6Wgo8AikTpxT+UaO$E/4kiNa9g3WQrBlOaLCdPHiCELwCdQLfVTh3DP7kH/Vtpm8LZmzAfELtfjyQLm/1Bf9hkDyE29UCahT+QmvYWQ==";
/// From `mosquitto_passwd` 2.0.11, for the password `pä:ss#`.
pub(super) const PBKDF2_NON_ASCII: &str = "$7$101$2x1z4Ys55MY9EF6k$NDRqBUldwKvQvXgwCSxHBSLQ8imBpIEsB6s/JbQl2a7WV0zUZ5K+wRq3Ui0kj55Sf58Ll++D7AwcuyDKtGIlBg==";
/// With the 64-byte salts of Mosquitto 2.1, from the libraries that it calls: libargon2 and OpenSSL.
const ARGON2ID: &str = "$argon2id$v=19$m=47104,t=1,p=1$U6EeZVB+gqwC0Rmi9JdwzLurWeDRXw0dedcks6bBK3BjFcAR0J1DFk+AT27F26xmZNRlFXzfVTmwP6gmEN4YKw$M9TCicJptOMRfhR/911z6U6szRY0N2JIHSrhX32PXRCEb+3p/6ov4iPc25TNH5m/0HV+/Art06oOGLpqs5C0Xw";
const PBKDF2_LONG_SALT: &str = "$7$1000$hyknFFQqYVQg5x+AiUjNqfg4MaxRdfrWFEzXwgKCsCLWODCmyE9oXUf3JswMEiOWyB2x9LGFLW3dQSdovRWgJA==$KJfG15P0ZdWe+3wczMXnaapHItHK/vuLyjTOLLeq5AqgER8nxavAwfoLD/zIx7C4Mx3XOnXL5u9DHumzPx353w==";

pub(super) fn load(text: &str) -> Result<Passwords, FileError> {
    load_with_auth(text, config::Auth::default())
}

fn load_with_auth(text: &str, mut auth: config::Auth) -> Result<Passwords, FileError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    auth.password_file = Some(file.path().into());
    Passwords::load(&auth)
}

fn build_auth_config(user: &str, password: &str) -> config::Auth {
    config::Auth {
        username: Some(user.into()),
        password: Secret::from_file_text(password),
        ..Default::default()
    }
}

#[test]
fn each_scheme_accepts_only_its_password() {
    let generated = hash_password(PASSWORD).unwrap();
    for text in [PBKDF2, SHA512, ARGON2ID, PBKDF2_LONG_SALT, &generated] {
        let hash = PasswordHash::parse(text).unwrap();
        assert!(hash.matches(PASSWORD), "{text}");
        assert!(!hash.matches(b"correct hors"), "{text}");
        assert!(!hash.matches(b""), "{text}");
    }
    assert_ne!(generated, hash_password(PASSWORD).unwrap());
}

#[test]
fn a_truncated_hash_is_rejected() {
    for text in [PBKDF2, SHA512, ARGON2ID, PBKDF2_LONG_SALT] {
        for length in 0..text.len() {
            assert!(
                PasswordHash::parse(&text[..length]).is_err(),
                "{}",
                &text[..length]
            );
        }
    }
}

#[test]
fn bom_line_endings_and_whitespace_are_ignored() {
    let text = format!("\u{feff}# a:b\r\n\r\n\tann : {PBKDF2} \r\nzoë m:{PBKDF2_NON_ASCII}");
    let passwords = load(&text).unwrap();
    assert_eq!(passwords.len(), 2);
    assert!(passwords.verify("ann", PASSWORD));
    assert!(passwords.verify("zoë m", "pä:ss#".as_bytes()));
    assert!(!passwords.verify("Ann", PASSWORD));
}

#[test]
fn an_error_has_the_line_number_but_not_the_content() {
    let build_line = |hash: &str, from, to| format!("bob:{}", hash.replace(from, to));
    let (malformed, cost_exceeded) = (
        HashError::Malformed.to_string(),
        HashError::CostExceeded.to_string(),
    );
    for (line, expected) in [
        ("hunter2".into(), "expected `user:hash`"),
        (format!(":{PBKDF2}"), "expected `user:hash`"),
        ("bob:hunter2".into(), "not hashed"),
        ("bob:$2b$10$hunter2".into(), "not of the kind"),
        ("bob:".into(), &malformed),
        (build_line(PBKDF2, "$101$", "$0$"), &malformed),
        (build_line(ARGON2ID, "p=1", "p=0"), &malformed),
        (build_line(ARGON2ID, "p=1", "p=4294967295"), &malformed),
        (build_line(PBKDF2, "$101$", "$2000000000$"), &cost_exceeded),
        (build_line(ARGON2ID, "m=47104", "m=4000000"), &cost_exceeded),
        (build_line(ARGON2ID, "t=1", "t=4000000000"), &cost_exceeded),
        (format!("ann:{PBKDF2}"), "earlier line"),
    ] {
        let error = load(&format!("ann:{SHA512}\n\n# note\n{line}\n")).unwrap_err();
        let message = error.to_string();
        assert!(
            matches!(error, FileError::Line { line: 4, .. }),
            "{message}"
        );
        assert!(message.contains(expected), "{message}");
        for secret in ["hunter2", "Gm9Jy", "U6EeZ"] {
            assert!(!message.contains(secret), "{message}");
        }
    }
}

#[test]
fn the_configured_user_is_added_and_must_not_be_in_the_file() {
    let text = format!("ann:{PBKDF2}");
    let passwords = load_with_auth(&text, build_auth_config("bob", "secret")).unwrap();
    assert!(passwords.verify("ann", PASSWORD) && passwords.verify("bob", b"secret"));
    assert!(!passwords.verify("bob", PASSWORD));

    let error = load_with_auth(&text, build_auth_config("ann", "secret")).unwrap_err();
    assert!(error.to_string().contains("`auth.username`"), "{error}");
}

#[test]
fn a_user_is_unchanged_only_with_the_same_hash_or_secret() {
    let text = format!("same:{PBKDF2}\nrehashed:{PBKDF2}\nremoved:{PBKDF2}");
    let before = load_with_auth(&text, build_auth_config("env", "one")).unwrap();
    let text = format!("same:{PBKDF2}\nrehashed:{SHA512}\nadded:{PBKDF2}");
    let after = load_with_auth(&text, build_auth_config("env", "one")).unwrap();
    for user in ["same", "env"] {
        assert!(after.is_unchanged(user, &before), "{user}");
    }
    for user in ["rehashed", "removed", "added", "unknown"] {
        assert!(!after.is_unchanged(user, &before), "{user}");
    }
    let rotated = load_with_auth(&text, build_auth_config("env", "two")).unwrap();
    assert!(!rotated.is_unchanged("env", &before));
}

#[test]
fn a_hundred_thousand_users_load() {
    let lines = (0..100_000).map(|n| format!("device-{n}:{PBKDF2}\n"));
    let passwords = load(&lines.collect::<String>()).unwrap();
    assert_eq!(passwords.len(), 100_000);
    assert!(passwords.verify("device-99999", PASSWORD));
}

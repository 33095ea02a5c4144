//! Authentication: `weirmq passwd`, and logins to a running broker.

mod command;
mod logins;
mod sources;

use std::io::Write;
use std::process::{Child, Output, Stdio};

use crate::support::reason::{BAD_USER_NAME_OR_PASSWORD, NOT_AUTHORIZED};
use crate::support::{BrokerDirectory, Connect, Version, build_command};

pub const CONFIG: &str = "auth.password_file = 'passwords'\n";

/// The password of every user whose hash is defined here.
pub const PASSWORD: &str = "correct horse";

/// From `mosquitto_passwd` 2.0.11, by default and with `-H sha512`.
const ANN: &str = "ann:$7$101$Gm9Jy1VhVbQRqOjA$E/9/6icfn8xnB6tKDnDJugs4sRO67m4C8qwHSeTx/+HH0BZ25MOQW1pfsb61/Gnw2rXi7MTRLj0FyVaaFfA7SA==";
const BOB: &str = "bob:$6$6Wgo8AikTpxT+UaO$E/4kiNa9g3WQrBlOaLCdPHiCELwCdQLfVTh3DP7kH/Vtpm8LZmzAfELtfjyQLm/1Bf9hkDyE29UCahT+QmvYWQ==";

/// Builds a password file in which each given user has [`PASSWORD`].
pub fn build_password_file(names: &[&str]) -> String {
    let line = |name: &&str| ANN.replacen("ann", name, 1) + "\n";
    names.iter().map(line).collect()
}

pub fn build_login(connect: Connect, user: &str) -> Connect {
    connect.username(user).password(PASSWORD.as_bytes())
}

/// Returns the CONNACK code for a bad user name or password.
pub fn get_bad_credentials_code(version: Version) -> u8 {
    match version {
        Version::V5 => BAD_USER_NAME_OR_PASSWORD,
        _ => 4,
    }
}

/// Returns the CONNACK code for a client that is not authorized.
pub fn get_not_authorized_code(version: Version) -> u8 {
    match version {
        Version::V5 => NOT_AUTHORIZED,
        _ => 5,
    }
}

fn create_directory_with(passwords: &str) -> BrokerDirectory {
    BrokerDirectory::new(CONFIG).with_file("passwords", passwords)
}

/// Starts `weirmq passwd` with these arguments and this standard input.
fn start_passwd(directory: &BrokerDirectory, args: &[&str], input: &[u8]) -> Child {
    let mut command = directory.configure_command(build_command(&[]));
    command.arg("passwd").args(args).stdin(Stdio::piped());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // A command that fails early does not read its input.
    let _ = child.stdin.take().unwrap().write_all(input);
    child
}

fn wait_for_output(child: Child) -> Output {
    child.wait_with_output().unwrap()
}

/// Runs a `weirmq passwd` that must succeed, and returns its standard output.
#[track_caller]
pub fn run_passwd(directory: &BrokerDirectory, args: &[&str], input: &[u8]) -> String {
    let output = wait_for_output(start_passwd(directory, args, input));
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

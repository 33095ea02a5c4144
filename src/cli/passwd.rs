//! `weirmq passwd`: adds, changes, removes and lists the users of a password file.
//!
//! A password is read from a hidden prompt or from standard input. An argument is rejected, because
//! it would be visible to other processes and in the shell history.

use std::fs;
use std::io::{self, BufRead, ErrorKind, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::args::{NewPassword, Passwd, PasswdCommand};
use crate::auth::passwords::{PasswordFile, PasswordFileLock, find_name_violation, hash_password};
use crate::config::{self, Auth, FileError, Source};

/// The maximum length of the Password field of CONNECT.
const MAX_PASSWORD_BYTES: usize = u16::MAX as usize;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error(transparent)]
    File(#[from] FileError),
    #[error("expected add, change, remove or list, as in `weirmq passwd add USER --file FILE`")]
    MissingCommand,
    #[error(
        "no password file is specified; pass --file, or --config with `auth.password_file` set"
    )]
    MissingFile,
    #[error("a user name cannot {0}")]
    InvalidUserName(&'static str),
    #[error(
        "{0:?} is `auth.username`, whose password is in the configuration; choose another name"
    )]
    ReservedUser(String),
    #[error("{} already has {user:?}; use `weirmq passwd change`", path.display())]
    UserExists { path: PathBuf, user: String },
    #[error("{} has no user {user:?}; see `weirmq passwd list`", path.display())]
    UserNotFound { path: PathBuf, user: String },
    #[error(
        "other processes can see arguments; type the password at the prompt, or pipe it to \
         standard input"
    )]
    PasswordInArguments,
    #[error("cannot read the password: {0}")]
    Input(#[source] io::Error),
    #[error("the two passwords differ; nothing was changed")]
    Mismatch,
    #[error("the password is empty; type one at a terminal, or pipe it to standard input")]
    Empty,
    #[error("the password is longer than the 65,535 bytes that MQTT allows")]
    TooLong,
    #[error("cannot hash the password: {0}")]
    Hash(argon2::Error),
    #[error("cannot write {}: {source}{}", path.display(), format_hint(source))]
    Write { path: PathBuf, source: io::Error },
}

pub(super) fn run(passwd: &Passwd, source: &Source) -> Result<(), Error> {
    let report = match &passwd.command {
        PasswdCommand::Other(_) => return Err(Error::MissingCommand),
        PasswdCommand::Add(args) => {
            PasswordFileEditor::from_args(passwd, source)?.add_user(args)?
        }
        PasswdCommand::Change(args) => {
            PasswordFileEditor::from_args(passwd, source)?.change_password(args)?
        }
        PasswdCommand::Remove { user } => {
            PasswordFileEditor::from_args(passwd, source)?.remove_user(user)?
        }
        PasswdCommand::List => PasswordFileEditor::from_args(passwd, source)?.list_users()?,
    };
    // `print!` would panic if standard output were closed.
    let _ = io::stdout().write_all(report.as_bytes());
    Ok(())
}

/// Applies the commands to one password file.
struct PasswordFileEditor {
    path: PathBuf,
    /// `auth.username`, which must not also be in the file.
    reserved_user: Option<String>,
}

/// Whether a command requires the user to be absent from the file or present in it.
#[derive(Clone, Copy)]
enum ExpectedUser {
    New,
    Existing,
}

impl PasswordFileEditor {
    fn from_args(passwd: &Passwd, source: &Source) -> Result<Self, Error> {
        let auth = match passwd.file {
            Some(_) => Auth::default(),
            None => source.load()?.auth,
        };
        let path = passwd.file.clone().or(auth.password_file);
        Ok(Self {
            path: path.ok_or(Error::MissingFile)?,
            reserved_user: auth.username,
        })
    }

    fn add_user(&self, args: &NewPassword) -> Result<String, Error> {
        let user = &args.user;
        if let Some(rule) = find_name_violation(user) {
            return Err(Error::InvalidUserName(rule));
        }
        if self.reserved_user.as_ref() == Some(user) {
            return Err(Error::ReservedUser(user.clone()));
        }
        self.set_password(args, ExpectedUser::New)?;
        Ok(format!("added {user:?} to {}\n", self.path.display()))
    }

    fn change_password(&self, args: &NewPassword) -> Result<String, Error> {
        self.set_password(args, ExpectedUser::Existing)?;
        Ok(format!("changed the password of {:?}\n", args.user))
    }

    fn remove_user(&self, user: &str) -> Result<String, Error> {
        self.update_file(user, ExpectedUser::Existing, None)?;
        Ok(format!("removed {user:?} from {}\n", self.path.display()))
    }

    fn list_users(&self) -> Result<String, Error> {
        let file = PasswordFile::read(&self.path)?;
        let lines = file
            .users()
            .map(|user| match user.contains(char::is_control) {
                true => format!("{user:?}\n"),
                false => format!("{user}\n"),
            });
        Ok(lines.collect())
    }

    fn set_password(&self, args: &NewPassword, expected: ExpectedUser) -> Result<(), Error> {
        if args.password.is_some() {
            return Err(Error::PasswordInArguments);
        }
        // Fail before the prompt, and do not hold the lock while waiting for input.
        self.read_file(&args.user, expected)?;
        let hash = hash_password(&read_password(&args.user)?).map_err(Error::Hash)?;
        self.update_file(&args.user, expected, Some(&hash))
    }

    fn read_file(&self, user: &str, expected: ExpectedUser) -> Result<PasswordFile, Error> {
        let file = match expected {
            ExpectedUser::New => PasswordFile::read_or_empty(&self.path)?,
            ExpectedUser::Existing => PasswordFile::read(&self.path)?,
        };
        let exists = file.users().any(|other| other == user);
        let (path, user) = (self.path.clone(), user.into());
        match (expected, exists) {
            (ExpectedUser::New, true) => Err(Error::UserExists { path, user }),
            (ExpectedUser::Existing, false) => Err(Error::UserNotFound { path, user }),
            _ => Ok(file),
        }
    }

    fn update_file(
        &self,
        user: &str,
        expected: ExpectedUser,
        hash: Option<&str>,
    ) -> Result<(), Error> {
        let to_write_error = |source| Error::Write {
            path: self.path.clone(),
            source,
        };
        let lock = PasswordFileLock::lock(&self.path).map_err(to_write_error)?;
        let mut file = self.read_file(user, expected)?;
        file.set_hash(user, hash);
        let warning = format_mode_warning(&self.path);
        lock.save(&file).map_err(to_write_error)?;
        let _ = io::stderr().write_all(warning.unwrap_or_default().as_bytes());
        Ok(())
    }
}

/// Returns a warning if the file is group- or world-readable. Saving sets mode 0600, which may
/// revoke the broker's access.
fn format_mode_warning(path: &Path) -> Option<String> {
    let metadata = fs::metadata(path).ok()?;
    let (path, mode, uid) = (path.display(), metadata.mode() & 0o777, metadata.uid());
    (mode & 0o044 != 0).then(|| {
        format!("note: {path} had mode {mode:o}; now only its owner, uid {uid}, can read it\n")
    })
}

fn read_password(user: &str) -> Result<Vec<u8>, Error> {
    let password = match io::stdin().is_terminal() {
        true => prompt_for_password(user)?.into_bytes(),
        false => read_first_line(io::stdin().lock()).map_err(Error::Input)?,
    };
    match password.len() {
        0 => Err(Error::Empty),
        1..=MAX_PASSWORD_BYTES => Ok(password),
        _ => Err(Error::TooLong),
    }
}

fn prompt_for_password(user: &str) -> Result<String, Error> {
    let read_hidden = |prompt: &str| rpassword::prompt_password(prompt).map_err(Error::Input);
    let password = read_hidden(&format!("Password for {user:?}: "))?;
    if !password.is_empty() && read_hidden("Again: ")? != password {
        return Err(Error::Mismatch);
    }
    Ok(password)
}

/// Reads the first line, without its line ending or a byte order mark.
fn read_first_line(input: impl BufRead) -> io::Result<Vec<u8>> {
    let mut buffer = Vec::new();
    (input.take(2 * MAX_PASSWORD_BYTES as u64)).read_until(b'\n', &mut buffer)?;
    let line = buffer
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(&buffer);
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    Ok(line.strip_suffix(b"\r").unwrap_or(line).into())
}

/// Returns the suggested fix for a failed write, as a suffix of the error message.
fn format_hint(error: &io::Error) -> &'static str {
    match error.kind() {
        ErrorKind::NotFound => "; create its directory first",
        ErrorKind::PermissionDenied => {
            "; run this as its owner, with write access to its directory"
        }
        ErrorKind::ResourceBusy => "; mount its directory into the container, not the file alone",
        _ => "",
    }
}

//! The arguments that `weirmq` takes. Their doc comments are its `--help`.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Arg, Args as _, Parser, Subcommand};

use super::ctl::Ctl;
use crate::config::{Bind, Overrides, Source};

const AFTER_HELP: &str = "\
With no command, runs the broker until SIGTERM or Ctrl-C.
WEIRMQ_SECTION__KEY variables override the file, as in WEIRMQ_LOG__LEVEL=debug.";

#[derive(Debug, Parser)]
#[command(version, about, after_help = AFTER_HELP)]
pub(super) struct Args {
    #[command(subcommand)]
    pub(super) command: Option<Command>,

    /// Read settings from this TOML file (if repeated, only from the last)
    #[arg(
        short,
        long,
        global = true,
        value_name = "FILE",
        overrides_with = "config"
    )]
    pub(super) config: Option<PathBuf>,

    #[command(flatten)]
    broker_flags: BrokerFlags,
}

// The flags that override the broker's settings. A doc comment would replace the command's own.
#[derive(Debug, clap::Args)]
struct BrokerFlags {
    /// Listen on this address instead of the file's listeners or port 1883 on loopback (repeatable)
    #[arg(short, long, global = true, value_name = "ADDR")]
    listen: Vec<Bind>,

    /// Allow clients to connect without credentials
    #[arg(long, global = true)]
    allow_anonymous: bool,

    /// Write nothing to disk: sessions and retained messages are lost when the process exits
    #[arg(long, global = true)]
    ephemeral: bool,
}

/// Returns hidden copies of [`BrokerFlags`], for the commands whose help should not offer them.
/// Those commands still accept the flags, so that a script can pass the same ones to every command.
fn create_hidden_flags() -> Vec<Arg> {
    let command = BrokerFlags::augment_args(clap::Command::default());
    Vec::from_iter(command.get_arguments().map(|flag| flag.clone().hide(true)))
}

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Validate the settings and the files that they name, and exit
    Check,
    /// Inspect and control a running broker through its admin listener
    #[command(args = create_hidden_flags())]
    Ctl(Ctl),
    /// Exit with status 0 if the broker that these settings describe is healthy, else with 1
    Health {
        /// Use the flags of the broker process that runs this executable, if there is one
        #[arg(long)]
        discover: bool,
    },
    /// Add, change, remove or list the users of a password file
    #[command(args = create_hidden_flags())]
    Passwd(Passwd),
    /// Inspect, back up or change the store, while the broker is stopped
    #[command(subcommand, args = create_hidden_flags())]
    Store(StoreCommand),
    /// Print a script that completes weirmq's arguments
    #[command(args = create_hidden_flags())]
    Completions {
        /// The shell to print it for
        shell: clap_complete::Shell,
    },
    /// Print the man page
    #[command(args = create_hidden_flags())]
    Man {
        /// Write a page for every command into this directory instead
        output_directory: Option<PathBuf>,
    },
}

#[derive(Debug, clap::Args)]
pub(super) struct Passwd {
    #[command(subcommand)]
    pub(super) command: PasswdCommand,

    /// The password file, instead of the setting auth.password_file
    #[arg(short, long, global = true, value_name = "FILE")]
    pub(super) file: Option<PathBuf>,
}

#[derive(Debug, Subcommand)]
pub(super) enum PasswdCommand {
    /// Add a user, with a password from a hidden prompt or a line of standard input
    Add(NewPassword),
    /// Give a user a new password, from a hidden prompt or a line of standard input
    Change(NewPassword),
    /// Remove a user
    #[command(alias = "delete", alias = "rm")]
    Remove {
        /// The user's name
        user: String,
    },
    /// Print the name of each user
    #[command(alias = "ls")]
    List,
    // Catches `passwd FILE USER`, as `mosquitto_passwd` takes it, to answer with an example.
    #[command(external_subcommand)]
    Other(#[expect(dead_code, reason = "clap requires the field")] Vec<OsString>),
}

#[derive(Debug, clap::Args)]
pub(super) struct NewPassword {
    /// The user's name
    pub(super) user: String,

    // Parsed only so that it can be rejected without being echoed.
    #[arg(hide = true)]
    pub(super) password: Option<OsString>,
}

#[derive(Debug, Subcommand)]
pub(super) enum StoreCommand {
    /// Show what the store holds, and its largest backlogs
    Info,
    /// Write the whole store to standard output, as JSON lines
    Export,
    /// Fill an empty store from an export
    Import {
        /// The export to read, instead of standard input
        file: Option<PathBuf>,
    },
    /// Remove a session with its subscriptions, messages and will
    DropSession {
        /// The session's client id, or $share/GROUP/FILTER for a shared group
        client_id: String,
    },
}

impl Args {
    pub(super) fn source(&self) -> Source {
        Source {
            file: self.config.clone(),
            overrides: self.collect_overrides(),
            config: None,
        }
    }

    /// Collects the settings from the flags and from this process's environment.
    fn collect_overrides(&self) -> Overrides {
        // `env::vars` would panic on any variable that is not UTF-8.
        let to_string = |raw: OsString| raw.to_string_lossy().into_owned();
        let variables = env::vars_os().map(|(name, value)| (to_string(name), to_string(value)));
        Overrides {
            environment: variables.collect(),
            listen: self.broker_flags.listen.clone(),
            allow_anonymous: self.broker_flags.allow_anonymous,
            ephemeral: self.broker_flags.ephemeral,
            has_custom_authenticator: false,
        }
    }
}

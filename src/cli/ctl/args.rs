//! The arguments of `weirmq ctl`. Their doc comments are its `--help`.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Subcommand, value_parser};

use crate::admin::service::{Kind, Order, State};

#[derive(Debug, Args)]
pub struct Ctl {
    #[command(subcommand)]
    pub(super) command: Command,

    /// Print one JSON object per line
    #[arg(long, global = true)]
    pub(super) json: bool,

    /// URL of the admin listener, instead of the configured address; the token is read from
    /// WEIRMQ_ADMIN__TOKEN
    #[arg(long, global = true)]
    pub(super) url: Option<String>,

    /// Read the token from this file
    #[arg(long, global = true, value_name = "FILE")]
    pub(super) token_file: Option<PathBuf>,

    /// With an https --url, trust these CA certificates instead of the system's
    #[arg(long, global = true, value_name = "FILE", requires = "url")]
    pub(super) ca: Option<PathBuf>,
}

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Show traffic, backlog, drop, memory and storage statistics
    Status,
    /// List sessions, shared groups and bridges, most lagging first
    Clients(Clients),
    /// Show one client, with its subscriptions
    Client(ClientIdArg),
    /// Show the most lagging clients, refreshed periodically
    Top(Top),
    /// Close a client's connection; a persistent session is kept
    Disconnect(ClientIdArg),
    /// Delete a session with its subscriptions and messages, and close its connection
    DeleteSession(ClientIdArg),
    /// Delete the queued messages of a session, shared group or bridge
    DeleteBacklog(ClientIdArg),
    /// List or delete retained messages
    #[command(subcommand)]
    Retained(Retained),
    /// Publish a message
    Publish(Publish),
    /// Print messages as they are published
    Watch(Watch),
    /// Reload the configuration, passwords, ACL and certificates
    Reload,
    /// Back up the store of the running broker, for `weirmq store import`
    Backup {
        /// The output file, which is replaced atomically; - is standard output
        file: PathBuf,
    },
}

#[derive(Debug, Args)]
pub(super) struct ClientIdArg {
    /// A client id, $share/GROUP/FILTER for a shared group, or $bridge/NAME
    pub client_id: String,
}

#[derive(Debug, Default, Args)]
pub(super) struct Clients {
    /// Only clients whose client id or user name contains this text
    #[arg(long, value_name = "TEXT")]
    pub search: Option<String>,
    /// Only clients in this state
    #[arg(long)]
    pub state: Option<State>,
    /// Only clients of this kind
    #[arg(long)]
    pub kind: Option<Kind>,
    /// The sort key
    #[arg(long, default_value = "lag")]
    pub sort: Order,
    /// The maximum number of rows
    #[arg(long, short = 'n', value_name = "N")]
    pub limit: Option<NonZeroUsize>,
}

#[derive(Debug, Args)]
pub(super) struct Top {
    /// The refresh interval
    #[arg(long, default_value = "1s", value_name = "DURATION")]
    pub interval: humantime::Duration,
    /// Exit after this many updates
    #[arg(long, short = 'n', value_name = "N")]
    pub count: Option<NonZeroUsize>,
}

#[derive(Debug, Subcommand)]
pub(super) enum Retained {
    /// List retained messages, sorted by topic
    #[command(alias = "ls")]
    List {
        /// Only messages that match this topic filter
        #[arg(default_value = "#")]
        filter: String,
        #[command(flatten)]
        limits: ListLimits,
    },
    /// List one level of the tree of retained topics
    Tree {
        /// The parent topic; if omitted, the first level is listed
        parent: Option<String>,
        #[command(flatten)]
        limits: ListLimits,
    },
    /// Delete retained messages
    #[command(alias = "rm")]
    Delete {
        /// The topic filter of the messages to delete
        filter: String,
    },
}

#[derive(Debug, Args)]
pub(super) struct ListLimits {
    /// The maximum number of rows
    #[arg(long, short = 'n', value_name = "N")]
    pub limit: Option<NonZeroUsize>,
    /// Truncate each payload to this many bytes [default: 60, or unlimited with --json]
    #[arg(long, value_name = "BYTES")]
    pub max_payload: Option<usize>,
}

#[derive(Debug, Args)]
pub(super) struct Publish {
    /// The topic name
    pub topic: String,
    /// The payload; "" with --retain deletes the retained message
    #[arg(required_unless_present = "file", allow_negative_numbers = true)]
    pub payload: Option<OsString>,
    /// Read the payload from this file; - is standard input
    #[arg(long, short, conflicts_with = "payload")]
    pub file: Option<PathBuf>,
    /// The QoS: 0, 1 or 2
    #[arg(long, short, default_value = "0", value_parser = value_parser!(u8).range(..=2))]
    pub qos: u8,
    /// Set the RETAIN flag
    #[arg(long, short)]
    pub retain: bool,
}

#[derive(Debug, Args)]
pub(super) struct Watch {
    /// Only messages that match this topic filter
    #[arg(default_value = "#")]
    pub filter: String,
    /// Exit after this many messages
    #[arg(long, short = 'n', value_name = "N")]
    pub count: Option<NonZeroUsize>,
    /// Truncate each payload to this many bytes
    #[arg(long, value_name = "BYTES")]
    pub max_payload: Option<usize>,
}

//! The command line, and the brokers and workloads that it selects.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use clap::{Parser, value_parser};

use crate::broker::{BrokerSpec, CpuAffinity};
use crate::connector::{Connector, Transport};
use crate::error::LoadError;
use crate::packet::{KEEP_ALIVE_SECONDS, Login, Qos, Version};
use crate::workload::{Topics, Versions, Workload};
use crate::{catalog, topics};

/// Times MQTT brokers against each other over loopback, and prints a Markdown table of medians.
#[derive(Parser)]
#[command(name = "load")]
pub struct Options {
    /// A broker to time; repeat it to compare several [default: this package's weirmq]
    ///
    /// COMMAND is split at spaces and run without a shell, in an empty directory. It must stay in
    /// the foreground and listen on 127.0.0.1:PORT.
    #[arg(long = "broker", value_name = "NAME:PORT=COMMAND")]
    brokers: Vec<BrokerSpec>,

    /// The broker that the --broker of this NAME is bridged to, for the bridge workloads
    #[arg(long = "remote", value_name = "NAME:PORT=COMMAND")]
    remotes: Vec<BrokerSpec>,

    /// The workloads or sets of them to run, separated by commas
    #[arg(long = "workload", value_name = "NAMES", value_delimiter = ',')]
    #[arg(default_value = catalog::DEFAULT, value_parser = PossibleValuesParser::new(catalog::list_names()))]
    workloads: Vec<String>,

    /// Runs of each workload against each broker
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    pub rounds: u32,

    /// How long each run is timed for, after its warm-up
    #[arg(long = "seconds", value_name = "SECONDS", default_value = "1.5", value_parser = parse_seconds)]
    pub duration: Duration,

    /// Let the broker and the tool use any core, and give weirmq two threads
    #[arg(long)]
    no_pin: bool,

    /// Also write the results to this file, as JSON
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,

    /// What every broker speaks on its PORT
    #[arg(long, default_value = "tcp")]
    pub transport: Transport,

    /// For TLS: the certificate, in PEM, that signed the brokers' own for 127.0.0.1
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,

    #[command(flatten)]
    login: Login,

    /// The version of MQTT that every client speaks: 3.1.1 or 5
    #[arg(long, help_heading = OVERRIDES)]
    mqtt: Option<Version>,

    /// Pairs, subscribers in a fan-out, publishers in a fan-in, members of a group, or else all clients
    #[arg(long, help_heading = OVERRIDES, value_parser = create_range_parser(1, 1_000_000))]
    clients: Option<usize>,

    /// Bytes in each payload; below 8, messages are counted and not numbered
    #[arg(long, help_heading = OVERRIDES, value_parser = create_range_parser(0, 16 << 20))]
    payload: Option<usize>,

    /// QoS of messages and subscriptions
    #[arg(long, help_heading = OVERRIDES)]
    qos: Option<Qos>,

    /// Messages that a publisher may have undelivered or unacknowledged, or clients connecting at once
    #[arg(long, help_heading = OVERRIDES, value_parser = create_range_parser(1, u16::MAX.into()))]
    window: Option<usize>,

    /// Topics that each publisher cycles through
    #[arg(long, help_heading = OVERRIDES, value_parser = create_range_parser(1, 1_000_000))]
    topics: Option<usize>,

    /// Levels in each topic
    #[arg(long, help_heading = OVERRIDES, value_parser = create_range_parser(topics::LEVELS as u64, 1024))]
    levels: Option<usize>,

    /// Retained topics, offline sessions, or else subscriptions that match none of the messages
    #[arg(long, help_heading = OVERRIDES, value_parser = create_range_parser(1, 10_000_000))]
    items: Option<usize>,

    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    pub bench: bool,
}

const OVERRIDES: &str = "Overrides, for each workload that has such a setting";

impl Options {
    pub fn brokers(&self) -> Result<Vec<BrokerSpec>, LoadError> {
        if self.brokers.is_empty() {
            Ok(vec![BrokerSpec::from_package_binary()?])
        } else {
            Ok(self.brokers.clone())
        }
    }

    /// The broker that `spec` is bridged to.
    pub fn find_remote(&self, spec: &BrokerSpec) -> Result<&BrokerSpec, LoadError> {
        let remote = self.remotes.iter().find(|remote| remote.name == spec.name);
        remote.ok_or_else(|| LoadError::NoRemote(spec.name.clone()))
    }

    pub fn connector(&self) -> Result<Connector, LoadError> {
        Connector::new(self.transport, self.ca.as_deref(), self.login.clone())
    }

    /// The selected workloads, with the overrides applied.
    pub fn workloads(&self) -> impl Iterator<Item = Workload> {
        let selected = self
            .workloads
            .iter()
            .flat_map(|name| catalog::find_workloads(name));
        selected.map(|row| Workload {
            versions: self.mqtt.map_or(row.versions, Versions::All),
            clients: self.clients.unwrap_or(row.clients),
            payload: self.payload.unwrap_or(row.payload),
            qos: self.qos.unwrap_or(row.qos),
            window: self.window.unwrap_or(row.window),
            topics: self.topics.map_or(row.topics, Topics::Cycle),
            levels: self.levels.unwrap_or(row.levels),
            items: self.items.unwrap_or(row.items),
            ..*row
        })
    }

    pub fn affinity(&self) -> CpuAffinity {
        if self.no_pin {
            CpuAffinity::Unpinned
        } else {
            CpuAffinity::Pinned
        }
    }
}

fn create_range_parser(min: u64, max: u64) -> impl TypedValueParser<Value = usize> {
    RangedU64ValueParser::new().range(min..=max)
}

fn parse_seconds(text: &str) -> Result<Duration, String> {
    // Clients never ping, so a run must end within their keep-alive.
    let max = f64::from(KEEP_ALIVE_SECONDS);
    match text.parse() {
        Ok(seconds) if (0.01..=max).contains(&seconds) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err(format!("expected a number from 0.01 to {max}")),
    }
}

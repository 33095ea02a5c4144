//! `ctl status` and `ctl top`.

use std::io;
use std::num::NonZeroUsize;
use std::thread;

use bytesize::ByteSize;
use serde_json::json;

use super::args::{Clients, Top};
use super::http::{AdminClient, ApiRequest};
use super::output::{Output, format_count, format_enum, format_reasons, format_seconds};
use super::{Error, clients};
use crate::admin::service::{BrokerStats, StoreStatus, Traffic};

/// The lines of `top` above the client rows, plus one for the cursor.
const HEADER_LINE_COUNT: usize = 7;

/// The screen height if standard output is not a terminal.
const DEFAULT_ROW_COUNT: usize = 24;

/// Moves the cursor home, clears the screen, and disables line wrapping.
const BEGIN_SCREEN: &str = "\x1b[H\x1b[J\x1b[?7l";
const END_SCREEN: &str = "\x1b[?7h";

pub fn show_status(api: &AdminClient, output: &mut Output) -> Result<(), Error> {
    let stats: BrokerStats = api.fetch_json(ApiRequest::get("status"))?;
    if output.is_json {
        return output.print_json(&stats);
    }
    let format_totals = |totals: Traffic| format_traffic(totals.messages, totals.message_bytes);
    let memory = format!(
        "{} resident; flows {}; state {}",
        ByteSize(stats.memory.resident_bytes),
        format_usage(stats.memory.flow_bytes, stats.memory.max_flow_bytes),
        format_usage(stats.memory.state_bytes, stats.memory.max_state_bytes),
    );
    let outcomes = format!(
        "{} unmatched, {} denied, {} refused",
        stats.unmatched_messages, stats.denied_messages, stats.refused_messages
    );
    let mut fields = vec![
        ("version", stats.version.clone()),
        ("uptime", format_seconds(stats.uptime_seconds)),
        ("clients", format_client_counts(&stats)),
        ("subscriptions", stats.clients.subscriptions.to_string()),
        (
            "received",
            format!("{}; {outcomes}", format_totals(stats.received)),
        ),
        ("sent", format_totals(stats.sent)),
        ("waiting", clients::format_backlog(&stats.backlog)),
        ("dropped", format_reasons(&stats.dropped)),
        ("paced", format_seconds(stats.paced_seconds)),
        ("disconnects", format_reasons(&stats.disconnects)),
        ("refused logins", format_reasons(&stats.refused_logins)),
        (
            "retained",
            format_traffic(stats.retained_messages, stats.retained_bytes),
        ),
        ("memory", memory),
        (
            "store",
            stats
                .store
                .as_ref()
                .map_or("off".into(), format_store_status),
        ),
    ];
    fields.extend(stats.bridges.iter().map(|bridge| {
        let (state, backlog) = (
            format_enum(bridge.state),
            clients::format_backlog(&bridge.backlog),
        );
        (
            "bridge",
            format!("{}: {state}; {backlog}", bridge.client_id),
        )
    }));
    output.print_fields(&fields)
}

pub fn run_top(top: &Top, api: &AdminClient, output: &mut Output) -> Result<(), Error> {
    let mut previous = None;
    for _ in 0..top.count.map_or(usize::MAX, Into::into) {
        if previous.is_some() {
            thread::sleep(top.interval.into());
        }
        let window_size = rustix::termios::tcgetwinsize(io::stdout()).ok();
        let rows = window_size.map(|size| usize::from(size.ws_row));
        let rows = rows
            .filter(|&rows| rows > HEADER_LINE_COUNT)
            .unwrap_or(DEFAULT_ROW_COUNT);
        let query = Clients {
            limit: NonZeroUsize::new(rows - HEADER_LINE_COUNT),
            ..Clients::default()
        };
        let stats: BrokerStats = api.fetch_json(ApiRequest::get("status"))?;
        let lagging_clients = clients::fetch_clients(&query, api)?;
        if output.is_json {
            output.print_json(&json!({ "status": stats, "clients": lagging_clients }))?;
        } else {
            window_size.map_or(Ok(()), |_| output.write_escape_sequence(BEGIN_SCREEN))?;
            output.print_fields(&[
                ("clients", format_client_counts(&stats)),
                ("messages/s", format_rates(previous.as_ref(), &stats)),
                ("waiting", clients::format_backlog(&stats.backlog)),
                ("dropped", format_reasons(&stats.dropped)),
            ])?;
            output.print_line("")?;
            clients::print_clients(&lagging_clients, output)?;
            output.write_escape_sequence(window_size.map_or("\n", |_| END_SCREEN))?;
        }
        output.flush()?;
        previous = Some(stats);
    }
    Ok(())
}

/// Formats the message rates since `previous`, or since startup if there is no earlier sample.
fn format_rates(previous: Option<&BrokerStats>, current: &BrokerStats) -> String {
    let previous = previous.filter(|previous| previous.uptime_seconds < current.uptime_seconds);
    let seconds = current.uptime_seconds - previous.map_or(0.0, |previous| previous.uptime_seconds);
    let rate = |count: fn(&BrokerStats) -> u64| {
        count(current).saturating_sub(previous.map_or(0, count)) as f64 / seconds
    };
    format!(
        "{:.0} received, {:.0} sent, {:.0} dropped",
        rate(|stats| stats.received.messages),
        rate(|stats| stats.sent.messages),
        rate(BrokerStats::count_lost_messages),
    )
}

fn format_client_counts(BrokerStats { clients, .. }: &BrokerStats) -> String {
    format!(
        "{} connected, {} offline; {} lagging, {} dropping",
        clients.connected, clients.offline, clients.lagging, clients.dropping
    )
}

fn format_store_status(status: &StoreStatus) -> String {
    let state = match (status.is_failing, status.is_full) {
        (true, _) => "FAILING",
        (_, true) => "FULL",
        _ => "ok",
    };
    format!(
        "{state}; {}",
        format_usage(status.used_bytes, status.capacity_bytes)
    )
}

fn format_traffic(messages: u64, bytes: u64) -> String {
    format!(
        "{} ({})",
        format_count(messages, "message"),
        ByteSize(bytes)
    )
}

fn format_usage(used: u64, limit: u64) -> String {
    match limit {
        u64::MAX => ByteSize(used).to_string(),
        _ => format!("{} of {}", ByteSize(used), ByteSize(limit)),
    }
}

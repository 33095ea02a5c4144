//! `ctl clients` and `ctl client`.

use bytesize::ByteSize;
use serde_json::json;

use super::Error;
use super::args::Clients;
use super::http::{AdminClient, ApiRequest};
use super::output::{Output, format_count, format_enum, format_reasons, format_seconds};
use crate::admin::service::{Backlog, Client, Page, Subscription};
use crate::admin::wire::{ALL, MAX_LIMIT};

pub fn list_clients(query: &Clients, api: &AdminClient, output: &mut Output) -> Result<(), Error> {
    let clients = fetch_clients(query, api)?;
    match output.is_json {
        true => clients
            .iter()
            .try_for_each(|client| output.print_json(client)),
        false => print_clients(&clients, output),
    }
}

pub fn fetch_clients(query: &Clients, api: &AdminClient) -> Result<Vec<Client>, Error> {
    let request = ApiRequest::get("clients")
        .with_optional_query("search", query.search.as_ref())
        .with_optional_query("state", query.state.map(format_enum))
        .with_optional_query("kind", query.kind.map(format_enum))
        .with_query("sort", format_enum(query.sort));
    let limit = query.limit.map_or(usize::MAX, Into::into);
    let request = match limit {
        ..=MAX_LIMIT => request.with_query("limit", limit),
        _ => request.with_query("limit", ALL),
    };
    let mut clients = api.fetch_json::<Page<Client>>(request)?.items;
    clients.truncate(limit);
    Ok(clients)
}

pub fn print_clients(clients: &[Client], output: &mut Output) -> Result<(), Error> {
    let header = [
        "CLIENT", "STATE", "STRATEGY", "WAITING", "BYTES", "OLDEST", "UNACKED", "DROPPED", "USER",
    ];
    let rows = clients.iter().map(|client| {
        [
            client.client_id.clone(),
            format_enum(client.state),
            client.strategy.clone(),
            client.backlog.messages.to_string(),
            ByteSize(client.backlog.bytes).to_string(),
            format_seconds(client.backlog.oldest_seconds),
            client.backlog.in_flight.to_string(),
            client.dropped.to_string(),
            client.username.clone().unwrap_or_default(),
        ]
    });
    output.print_table(header, rows)
}

pub fn show_client(id: &str, api: &AdminClient, output: &mut Output) -> Result<(), Error> {
    let client: Client = api.fetch_json(ApiRequest::get("client").with_query("id", id))?;
    let request = ApiRequest::get("client/subscriptions").with_query("id", id);
    let page: Page<Subscription> = api.fetch_json(request.with_query("limit", ALL))?;
    let subscriptions = page.items;
    if output.is_json {
        return output.print_json(&json!({ "client": client, "subscriptions": subscriptions }));
    }
    output.print_fields(&build_fields(client))?;
    if subscriptions.is_empty() {
        return Ok(());
    }
    let rows = subscriptions.into_iter().map(|subscription| {
        let options = [
            subscription.no_local.then(|| "no local".into()),
            (subscription.retain_as_published).then(|| "retain as published".into()),
            subscription.identifier.map(|id| format!("identifier {id}")),
        ];
        let options: Vec<String> = options.into_iter().flatten().collect();
        [
            subscription.filter,
            subscription.qos.to_string(),
            options.join(", "),
        ]
    });
    output.print_line("")?;
    output.print_table(["FILTER", "QOS", "OPTIONS"], rows)
}

pub fn format_backlog(backlog: &Backlog) -> String {
    format!(
        "{} ({}), {} on disk; oldest {}; {} unacknowledged",
        format_count(backlog.messages, "message"),
        ByteSize(backlog.bytes),
        backlog.stored_messages,
        format_seconds(backlog.oldest_seconds),
        backlog.in_flight
    )
}

fn build_fields(client: Client) -> Vec<(&'static str, String)> {
    let message_capacity =
        (client.max_messages).map(|max| format!(" or {}", format_count(max, "message")));
    let capacity = format!(
        "{}{}",
        ByteSize(client.max_bytes),
        message_capacity.unwrap_or_default()
    );
    let last_disconnect = (client.last_disconnect)
        .map(|last| format!("{} ago: {}", format_seconds(last.seconds_ago), last.text));
    let fields = [
        ("id", Some(client.client_id)),
        ("kind", Some(format_enum(client.kind))),
        ("state", Some(format_enum(client.state))),
        (
            "connected for",
            client.connected_seconds.map(format_seconds),
        ),
        ("user", client.username),
        ("address", client.address),
        ("mqtt", client.mqtt),
        (
            "strategy",
            Some(format!("{}, up to {capacity}", client.strategy)),
        ),
        ("waiting", Some(format_backlog(&client.backlog))),
        ("taken", Some(format_count(client.taken, "message"))),
        ("dropped", Some(format_reasons(&client.dropped_by_reason))),
        ("last disconnect", last_disconnect),
    ];
    let filter_present = |(name, value): (_, Option<_>)| Some((name, value?));
    fields.into_iter().filter_map(filter_present).collect()
}

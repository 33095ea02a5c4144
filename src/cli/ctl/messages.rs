//! `ctl retained`, `ctl publish` and `ctl watch`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use hyper::Method;
use indicatif::ProgressBar;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Error;
use super::args::{ListLimits, Publish, Retained, Watch};
use super::http::{AdminClient, ApiRequest};
use super::output::{Output, format_count, format_seconds, print_notice};
use crate::admin::service::CursorPage;
use crate::admin::wire::{
    Branch, DeleteResponse, Event, MAX_LIMIT, Message, Payload, PublishRequest, PublishResponse,
};
use crate::config::FileError;

/// The payload bytes that a table shows without `--max-payload`.
const DEFAULT_PREVIEW_BYTES: usize = 60;

/// The limit of MQTT's Remaining Length field.
const MAX_PAYLOAD_BYTES: u64 = 256 << 20;

/// The maximum width of the topic column. A longer topic misaligns only its own row.
const MAX_TOPIC_WIDTH: usize = 60;

pub fn run_retained(
    command: &Retained,
    api: &AdminClient,
    output: &mut Output,
) -> Result<(), Error> {
    match command {
        Retained::List { filter, limits } => {
            let request = ApiRequest::get("retained").with_query("filter", filter);
            print_pages(request, limits, api, output, |message: &Message| {
                (message.topic.clone(), Some(message))
            })
        }
        Retained::Tree { parent, limits } => {
            let request =
                ApiRequest::get("retained/tree").with_optional_query("parent", parent.as_ref());
            print_pages(request, limits, api, output, |branch: &Branch| {
                let suffix = if branch.has_children { "/…" } else { "" };
                (format!("{}{suffix}", branch.topic), branch.message.as_ref())
            })
        }
        Retained::Delete { filter } => {
            let spinner = ProgressBar::new_spinner().with_message("deleting");
            spinner.enable_steady_tick(Duration::from_millis(200));
            let request = ApiRequest::new(Method::DELETE, "retained").with_query("filter", filter);
            let result: DeleteResponse = api.fetch_json(request)?;
            drop(spinner);
            let count = format_count(result.deleted, "retained message");
            output.print_result(&result, format!("deleted {count}"))
        }
    }
}

/// Fetches and prints one page at a time. `get_row_data` returns an item's label and message.
fn print_pages<T: Serialize + DeserializeOwned>(
    request: ApiRequest,
    limits: &ListLimits,
    api: &AdminClient,
    output: &mut Output,
    get_row_data: fn(&T) -> (String, Option<&Message>),
) -> Result<(), Error> {
    let preview_bytes = (!output.is_json).then_some(DEFAULT_PREVIEW_BYTES);
    let request = request.with_optional_query("max_payload", limits.max_payload.or(preview_bytes));
    let mut remaining = limits.limit.map_or(usize::MAX, Into::into);
    let (mut next, mut width) = (Some(String::new()), "TOPIC".len());
    let mut header = Some(["TOPIC", "QOS", "BYTES", "AGE", "PAYLOAD"].map(String::from));
    while let Some(after) = next.filter(|_| remaining > 0) {
        let request = (request.clone().with_query("after", after))
            .with_query("limit", remaining.min(MAX_LIMIT));
        let CursorPage {
            items,
            next: next_cursor,
        } = api.fetch_json::<CursorPage<T>>(request)?;
        (remaining, next) = (remaining.saturating_sub(items.len()), next_cursor);
        if output.is_json {
            items.iter().try_for_each(|item| output.print_json(item))?;
            continue;
        }
        let rows: Vec<_> = items.iter().map(get_row_data).map(build_row).collect();
        let widths = rows.iter().map(|[topic, ..]| topic.chars().count());
        width = widths.fold(width, usize::max).min(MAX_TOPIC_WIDTH);
        for [topic, qos, size, age, payload] in header.take().into_iter().chain(rows) {
            let line = format!("{topic:width$}  {qos:3}  {size:>8}  {age:11}  {payload}");
            output.print_line(line.trim_end_matches(' '))?;
        }
    }
    Ok(())
}

fn build_row((topic, message): (String, Option<&Message>)) -> [String; 5] {
    let format_cell = |text: fn(&Message) -> String| message.map(text).unwrap_or_default();
    [
        topic,
        format_cell(|message| message.qos.to_string()),
        format_cell(|message| message.size.to_string()),
        format_cell(|message| format_seconds(message.age_seconds)),
        format_cell(format_payload),
    ]
}

fn format_payload(message: &Message) -> String {
    let suffix = if message.truncated { "…" } else { "" };
    match (&message.content.payload, &message.content.payload_base64) {
        (Some(text), _) => format!("{text}{suffix}"),
        (None, encoded) => format!("base64:{}{suffix}", encoded.as_deref().unwrap_or("")),
    }
}

pub fn publish_message(
    message: &Publish,
    api: &AdminClient,
    output: &mut Output,
) -> Result<(), Error> {
    let bytes = match &message.file {
        Some(path) => read_payload(path)?,
        None => message
            .payload
            .as_deref()
            .unwrap_or_default()
            .as_bytes()
            .into(),
    };
    let request = ApiRequest::new(Method::POST, "publish").with_json_body(&PublishRequest {
        topic: message.topic.clone(),
        content: Payload::encode_base64(&bytes),
        qos: message.qos,
        retain: message.retain,
    });
    match api.fetch_json(request)? {
        result @ PublishResponse { matched: true } => output.print_result(&result, "published"),
        result => output.print_result(&result, "published; no subscription matched"),
    }
}

fn read_payload(path: &Path) -> Result<Vec<u8>, FileError> {
    let mut bytes = Vec::new();
    let mut read_all =
        |reader: &mut dyn Read| reader.take(MAX_PAYLOAD_BYTES).read_to_end(&mut bytes);
    let result = match path == "-" {
        true => read_all(&mut io::stdin()),
        false => File::open(path).and_then(|mut file| read_all(&mut file)),
    };
    match result {
        Ok(len) if len as u64 == MAX_PAYLOAD_BYTES => Err(FileError::content(
            path,
            "the payload is larger than the 256 MiB that MQTT allows",
        )),
        Ok(_) => Ok(bytes),
        Err(source) => Err(FileError::Read {
            path: path.into(),
            source,
        }),
    }
}

pub fn watch_messages(watch: &Watch, api: &AdminClient, output: &mut Output) -> Result<(), Error> {
    let request = ApiRequest::get("watch").with_query("filter", &watch.filter);
    let response = api.send(request.with_optional_query("max_payload", watch.max_payload))?;
    let (mut lines, mut line) = (BufReader::with_capacity(64 * 1024, response), String::new());
    let mut remaining = watch.count.map_or(usize::MAX, Into::into);
    while remaining > 0 {
        if !lines.buffer().contains(&b'\n') {
            output.flush()?;
        }
        line.clear();
        let result = lines.read_line(&mut line);
        if result.map_err(Error::IncompleteResponse)? == 0 {
            return Err(Error::IncompleteResponse(ErrorKind::UnexpectedEof.into()));
        }
        if line.trim().is_empty() {
            continue;
        }
        match serde_json::from_str(&line)? {
            Event::Watching { watching } => print_notice(&format!("watching {watching}")),
            Event::Dropped { dropped } => {
                let dropped_text = format_count(dropped, "message");
                print_notice(&format!(
                    "missed {dropped_text} so far, by reading too slowly"
                ));
            }
            Event::Message(message) => {
                output.print_result(
                    &message,
                    format!("{} {}", message.topic, format_payload(&message)),
                )?;
                remaining -= 1;
            }
        }
    }
    Ok(())
}

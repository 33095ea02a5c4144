//! `weirmq ctl` and `weirmq health`: the admin API from the command line.
//!
//! Only a command's result is written to standard output. Control characters in text from the
//! broker are escaped, because MQTT clients control some of that text.

mod args;
mod backup;
mod clients;
mod error;
pub(super) mod health;
mod http;
mod messages;
mod output;
mod status;
mod target;

use std::io::ErrorKind;

use hyper::Method;

pub(super) use self::args::Ctl;
use self::args::{ClientIdArg, Command};
pub(super) use self::error::Error;
use self::http::{AdminClient, ApiRequest};
use self::output::{Output, format_count};
use crate::admin::wire::{DeleteResponse, EmptyResponse, ReloadResponse};
use crate::config::Source;

pub(super) fn run(ctl: &Ctl, source: Source) -> Result<(), Error> {
    let (api, mut output) = (target::create_client(ctl, source)?, Output::new(ctl.json));
    match run_command(&ctl.command, &api, &mut output).and_then(|()| output.flush()) {
        // The reader, such as `head`, closed the pipe, which is not a failure.
        Err(Error::Output(error)) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

fn run_command(command: &Command, api: &AdminClient, output: &mut Output) -> Result<(), Error> {
    let build_client_request = |id: &ClientIdArg, method, path| {
        ApiRequest::new(method, path).with_query("id", &id.client_id)
    };
    let format_deleted = |result: &DeleteResponse| format_count(result.deleted, "waiting message");
    match command {
        Command::Status => status::show_status(api, output),
        Command::Top(top) => status::run_top(top, api, output),
        Command::Clients(query) => clients::list_clients(query, api, output),
        Command::Client(id) => clients::show_client(&id.client_id, api, output),
        Command::Disconnect(id) => {
            let result: EmptyResponse =
                api.fetch_json(build_client_request(id, Method::POST, "client/disconnect"))?;
            output.print_result(&result, format!("disconnected {:?}", id.client_id))
        }
        Command::DeleteSession(id) => {
            let result = api.fetch_json(build_client_request(id, Method::DELETE, "client"))?;
            let (id, deleted) = (&id.client_id, format_deleted(&result));
            output.print_result(
                &result,
                format!("deleted the session of {id:?}, with {deleted}"),
            )
        }
        Command::DeleteBacklog(id) => {
            let result =
                api.fetch_json(build_client_request(id, Method::DELETE, "client/backlog"))?;
            output.print_result(&result, format!("deleted {}", format_deleted(&result)))
        }
        Command::Retained(command) => messages::run_retained(command, api, output),
        Command::Publish(message) => messages::publish_message(message, api, output),
        Command::Watch(watch) => messages::watch_messages(watch, api, output),
        Command::Reload => {
            let result: ReloadResponse = api.fetch_json(ApiRequest::new(Method::POST, "reload"))?;
            match result.needs_restart.join(", ").as_str() {
                "" => output.print_result(&result, "reloaded"),
                keys => {
                    output.print_result(&result, format!("reloaded; these need a restart: {keys}"))
                }
            }
        }
        Command::Backup { file } => backup::save_backup(file, api, output),
    }
}

//! Runs the broker through the library's public API, and connects it to signals and systemd.

use std::process::ExitCode;

use tokio::runtime;
use tokio::signal::unix::{self, SignalKind};
use tracing::{info, warn};

use super::signals::Signals;
use super::{Error, systemd};
use crate::Server;
use crate::config::{Config, Source};
use crate::telemetry::logging;

/// The variable with which the Docker image and the systemd unit set `storage.path`.
const STORAGE_PATH_VARIABLE: &str = "WEIRMQ_STORAGE__PATH";

/// The text that `systemctl status` shows.
const SERVING_STATUS: &str = "Serving";

/// Runs the broker until it stops.
pub(super) fn run(config: Config, source: Source) -> Result<ExitCode, Error> {
    #[cfg(all(feature = "jemalloc", target_os = "linux"))]
    super::allocator::configure_page_decay(&config, &source);
    let _log_guard = logging::start(&config.log)?;
    warn_if_store_is_overridden(&config, &source);
    // This runtime only handles signals. The broker has its own.
    let runtime = runtime::Builder::new_current_thread().enable_io().build();
    runtime
        .map_err(Error::Runtime)?
        .block_on(serve(config, source))
}

async fn serve(config: Config, source: Source) -> Result<ExitCode, Error> {
    // The handlers come first, since a supervisor may send a signal as soon as it reads "listening".
    let mut signals = Signals::install().map_err(Error::Signals)?;
    let hangups = unix::signal(SignalKind::hangup()).map_err(Error::Signals)?;
    // Each connection takes a descriptor, and the usual soft limit is 1024.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        warn!(%error, "cannot raise the open-file limit");
    }
    let server = Server::builder(config)
        .reload_source(source)
        .start()
        .await?;
    systemd::notify_ready(SERVING_STATUS);
    tokio::select! {
        signal = signals.recv() => info!(signal = signal.name(), "stopping"),
        () = reload_on_hangup(hangups, &server) => {}
        () = server.wait_for_exit() => {}
    }
    systemd::notify_stopping();
    tokio::select! {
        result = server.shutdown() => Ok(result.map(|()| ExitCode::SUCCESS)?),
        signal = signals.recv() => {
            warn!(signal = signal.name(), "stopping at once");
            Ok(signal.exit_status())
        }
    }
}

async fn reload_on_hangup(mut hangups: unix::Signal, server: &Server) {
    while hangups.recv().await.is_some() {
        systemd::notify_reloading();
        systemd::notify_ready(&match server.reload().await {
            Ok(keys) if keys.is_empty() => SERVING_STATUS.into(),
            Ok(keys) => format!("{SERVING_STATUS}; restart to apply {}", keys.join(", ")),
            Err(_) => format!("{SERVING_STATUS}; the last reload failed, and the log says why"),
        });
    }
}

/// Without this warning, an operator who moves to the Docker image or the systemd unit would not
/// notice that the broker starts with an empty store instead of the configured one.
fn warn_if_store_is_overridden(config: &Config, source: &Source) {
    let mut source_without_variable = source.clone();
    let variables = &mut source_without_variable.overrides.environment;
    let Some(index) = variables
        .iter()
        .position(|(name, _)| name == STORAGE_PATH_VARIABLE)
    else {
        return;
    };
    variables.remove(index);
    if let Ok(other_config) = source_without_variable.load()
        && let (used, unused) = (&config.storage.path, &other_config.storage.path)
        && unused.exists()
        && unused.canonicalize().ok() != used.canonicalize().ok()
    {
        let (used, unused) = (used.display(), unused.display());
        warn!(%used, %unused, "{STORAGE_PATH_VARIABLE} wins over the file, whose store is not used");
    }
}

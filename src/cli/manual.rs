//! `weirmq completions` and `weirmq man`, both generated from the clap definitions.

use std::io::{self, ErrorKind, Write};
use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;

use super::args::Args;

pub(super) fn print_completions(shell: Shell) -> io::Result<()> {
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "weirmq", &mut script);
    ignore_broken_pipe(io::stdout().write_all(&script))
}

/// Writes a man page for each command into `directory`, or prints the main page if it is `None`.
pub(super) fn write_man_pages(directory: Option<&Path>) -> io::Result<()> {
    let command = Args::command().disable_help_subcommand(true);
    match directory {
        Some(directory) => {
            std::fs::create_dir_all(directory)?;
            clap_mangen::generate_to(command, directory)
        }
        None => ignore_broken_pipe(clap_mangen::Man::new(command).render(&mut io::stdout())),
    }
}

fn ignore_broken_pipe(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| match error.kind() {
        ErrorKind::BrokenPipe => Ok(()),
        _ => Err(error),
    })
}

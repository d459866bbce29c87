//! The `flux-sops` binary: arguments and output. Exits 0 on success, 1 on failure and 2 on wrong
//! usage.

mod access;
mod args;
mod changes;
mod commands;
mod crd;
mod escape;
mod findings;
mod helm_args;
mod installation;
mod output;
mod serve;

use std::process::ExitCode;

use clap::Parser;

use crate::args::{Cli, Command};

/// Plaintext passes through other crates' buffers too, so all memory is wiped when it is freed.
#[global_allocator]
static ALLOCATOR: zeroizing_alloc::ZeroAlloc<std::alloc::System> =
    zeroizing_alloc::ZeroAlloc(std::alloc::System);

fn main() -> ExitCode {
    keep_secrets_out_of_crashes();
    let command = Cli::parse().command;
    let mut runtime = match command {
        Command::Controller(_) => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let outcome = runtime
        .enable_all()
        .build()
        .map_err(Into::into)
        .and_then(|runtime| {
            let outcome = runtime.block_on(Box::pin(commands::run(command)));
            runtime.block_on(services::log_out());
            runtime.shutdown_timeout(std::time::Duration::from_secs(1));
            outcome
        });
    outcome.unwrap_or_else(|error| {
        output::error(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

/// A core dump holds all memory, and a panic's message can quote a string.
fn keep_secrets_out_of_crashes() {
    use rustix::process::{Resource, Rlimit, setrlimit};
    let _ = setrlimit(
        Resource::Core,
        Rlimit {
            current: Some(0),
            maximum: Some(0),
        },
    );
    std::panic::set_hook(Box::new(|panic| {
        let place = panic
            .location()
            .map(ToString::to_string)
            .unwrap_or_default();
        output::error(format_args!("internal error at {place}; please report it"));
    }));
}

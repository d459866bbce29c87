//! The `flux-sops` binary: arguments and output. Exits 0 on success, 1 on failure and 2 on wrong usage.

#[path = "../../crates/repository/src/argocd/plugin.rs"]
mod argocd;
mod args;
#[path = "../../crates/repository/src/check/checker.rs"]
mod check;
mod crd;
#[path = "../../crates/repository/src/diff.rs"]
mod diff;
#[path = "../../crates/repository/src/git.rs"]
mod git;
#[path = "../../crates/repository/src/keys.rs"]
mod keys;
#[path = "../../crates/repository/src/manifests.rs"]
mod manifests;
mod output;
#[path = "../../crates/repository/src/releasing.rs"]
mod release;
mod serve;
#[path = "../../crates/repository/src/workspace.rs"]
mod workspace;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use values::pipeline::merge_files;

use crate::args::{Cli, Command, ValuesArgs, ValuesFormat};

/// Plaintext passes through other crates' buffers too, so all memory is wiped when it is freed.
#[global_allocator]
static ALLOCATOR: zeroizing_alloc::ZeroAlloc<std::alloc::System> = zeroizing_alloc::ZeroAlloc(std::alloc::System);

fn main() -> ExitCode {
    keep_secrets_out_of_crashes();
    let command = Cli::parse().command;
    let mut runtime = match command {
        Command::Controller(_) => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let outcome = runtime.enable_all().build().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(Box::pin(run(command)));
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
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        output::error(format_args!("internal error at {place}; please report it"));
    }));
}

async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Values(args) => print_values(args).await?,
        Command::Check(args) => return Box::pin(check::run(args)).await,
        Command::Template(args) => Box::pin(release::template(args)).await?,
        Command::Install(args) => Box::pin(release::install(args)).await?,
        Command::Diff(args) => Box::pin(diff::run(args)).await?,
        Command::Controller(args) => return Ok(Box::pin(serve::run(*args)).await),
        Command::Crd(command) => Box::pin(crd::run(command)).await?,
        Command::Argocd(command) => Box::pin(argocd::run(command)).await?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "flux-sops", &mut script);
            output::print(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn print_values(args: ValuesArgs) -> Result<()> {
    let files = args.files.iter().map(|path| manifests::read_values_file(path)).collect::<Result<Vec<_>>>()?;
    let keys = keys::Keys::load(&args.keys, keys::Reach::Everything)?;
    let merged = if args.resolve {
        let mut resolver = keys.resolver(None);
        let merged = merge_files(&[], Some((&files, &mut resolver)), &keys.keyring).await;
        keys::warn_of_leases(&resolver);
        merged?
    } else {
        output::slow("decrypting", merge_files(&files, None, &keys.keyring)).await?
    };
    let text = match args.output {
        ValuesFormat::Yaml => values::emit::yaml(&merged),
        ValuesFormat::Json => values::emit::json(&merged),
    };
    output::print(text.expose().as_bytes())
}

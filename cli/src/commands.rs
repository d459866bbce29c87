//! Each command: from its arguments to a library call, and from the result to standard output.

use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use release::Action;
use repository::check::{CheckOptions, Severity};
use repository::diff::{Change, DiffOptions};
use repository::keys::{KeyOptions, Keys, Reach, warn_of_leases};
use repository::manifests::read_values_file;
use repository::releasing::{self, Capabilities, Destination, ReleaseOptions};
use repository::{WorkspaceOptions, argocd, slow};
use values::pipeline::merge_files;

use crate::args::{
    ArgocdCommand, CheckArgs, Cli, Command, DiffArgs, InstallArgs, KeyArgs, TemplateArgs, ValuesArgs, ValuesFormat,
    WorkspaceArgs,
};
use crate::output::{self, Colour, Terminal};
use crate::{crd, findings, serve};

pub async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Values(args) => print_values(args).await?,
        Command::Check(args) => return Box::pin(check(args)).await,
        Command::Template(args) => Box::pin(template(args)).await?,
        Command::Install(args) => Box::pin(install(args)).await?,
        Command::Diff(args) => Box::pin(diff(args)).await?,
        Command::Controller(args) => return Ok(Box::pin(serve::run(*args)).await),
        Command::Crd(command) => Box::pin(crd::run(command)).await?,
        Command::Argocd(ArgocdCommand::Discover) => {
            output::print(if argocd::discover()? { b"flux-sops\n" } else { b"" })?
        }
        Command::Argocd(ArgocdCommand::Generate { keys, helm }) => {
            let manifests = Box::pin(argocd::generate(&keys.into(), &helm.program, &Terminal)).await?;
            output::print(manifests.expose())?;
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "flux-sops", &mut script);
            output::print(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl From<KeyArgs> for KeyOptions {
    fn from(args: KeyArgs) -> Self {
        Self { files: args.files, allowed_endpoints: args.allow_endpoint }
    }
}

impl From<WorkspaceArgs> for WorkspaceOptions {
    fn from(args: WorkspaceArgs) -> Self {
        let WorkspaceArgs { filenames, sources, charts, release, namespace, keys } = args;
        Self { filenames, sources, charts, release, namespace, keys: keys.into(), console: &Terminal }
    }
}

async fn print_values(args: ValuesArgs) -> Result<()> {
    let files = args.files.iter().map(|path| read_values_file(path)).collect::<Result<Vec<_>>>()?;
    let keys = Keys::load(&args.keys.into(), Reach::Everything)?;
    let merged = if args.resolve {
        let mut resolver = keys.resolver(None);
        let merged = merge_files(&[], Some((&files, &mut resolver)), &keys.keyring).await;
        warn_of_leases(&resolver, &Terminal);
        merged?
    } else {
        slow(&Terminal, "decrypting", merge_files(&files, None, &keys.keyring)).await?
    };
    let text = match args.output {
        ValuesFormat::Yaml => document::emit::yaml(&merged),
        ValuesFormat::Json => document::emit::json(&merged),
    };
    output::print(text.expose().as_bytes())
}

async fn check(args: CheckArgs) -> Result<ExitCode> {
    let options = CheckOptions {
        workspace: args.workspace.into(),
        decrypt: args.decrypt,
        resolve: args.resolve,
        helm: args.helm.program,
    };
    let report = repository::check::check(&options).await?;
    output::print(findings::render(&report.findings, args.output).as_bytes())?;
    let errors = report.count(Severity::Error);
    let warnings = report.count(Severity::Warning);
    output::note(format_args!(
        "{} HelmRelease(s): {errors} error(s), {warnings} warning(s); MAC verified in {} file(s), no key for {}",
        report.releases, report.verified_files, report.locked_files
    ));
    Ok(if errors > 0 || (args.strict && warnings > 0) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

async fn template(args: TemplateArgs) -> Result<()> {
    let options = ReleaseOptions {
        workspace: args.workspace.into(),
        helm: args.helm.program,
        ignore_unsupported: args.ignore_unsupported,
    };
    let capabilities = Capabilities { kube_version: args.kube_version, api_versions: args.api_versions };
    for manifests in releasing::template(&options, &capabilities).await? {
        output::print(manifests.expose())?;
    }
    Ok(())
}

async fn install(args: InstallArgs) -> Result<()> {
    let options = ReleaseOptions {
        workspace: args.workspace.into(),
        helm: args.helm.program,
        ignore_unsupported: args.ignore_unsupported,
    };
    let destination = Destination { kube_context: args.kube_context, create_namespace: args.create_namespace };
    let print_result = |target: &str, action: Action| {
        let done = if action == Action::Install { "installed" } else { "upgraded" };
        output::print(format!("{target} {done}\n").as_bytes())
    };
    releasing::install(&options, &destination, print_result).await
}

async fn diff(args: DiffArgs) -> Result<()> {
    let options = DiffOptions { workspace: args.workspace.into(), base: args.base, resolve: args.resolve };
    let mut report = String::new();
    for (release, changes) in repository::diff::diff(&options).await? {
        report += &format!("{release}\n");
        report.extend(changes.iter().map(|change| describe(change, args.show_values)));
    }
    if report.is_empty() {
        output::note(format_args!("no value differs from {}", options.base));
    }
    output::print(report.as_bytes())
}

fn describe(change: &Change, shows_values: bool) -> String {
    let (colour, sign) = match (&change.before, &change.after) {
        (None, _) => (Colour::Green, '+'),
        (_, None) => (Colour::Red, '-'),
        _ => (Colour::Yellow, '~'),
    };
    let mut line = colour.paint(&std::io::stdout(), format_args!("{sign} {}", change.path));
    if shows_values {
        let values: Vec<String> =
            change.before.iter().chain(&change.after).map(|value| value.expose_json().to_string()).collect();
        line += &format!(": {}", values.join(" -> "));
    }
    format!("  {line}\n")
}

//! Each command: from its arguments to a library call, and from the result to standard output.

use std::io::Read;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::CommandFactory;
use clap::error::ErrorKind;
use document::Map;
use release::Action;
use repository::check::{CheckOptions, Report, Severity};
use repository::diff::DiffOptions;
use repository::keys::{KeyOptions, Keys, Reach, warn_of_leases};
use repository::manifests::read_values_file;
use repository::migrate::{self, Direction, Form};
use repository::programs::post_render;
use repository::releasing::{self, InstallOptions};
use repository::{Capabilities, Programs, WorkspaceOptions, argocd, slow};
use values::pipeline::merge_files;

use crate::args::{
    AccessArgs, ArgocdCommand, CapabilityArgs, CheckArgs, Cli, Command, DiffArgs, InstallArgs,
    KeyArgs, KustomizingArgs, MigrateArgs, TemplateArgs, ValuesArgs, ValuesFormat, WorkspaceArgs,
};
use crate::output::{self, Terminal};
use crate::{access, changes, crd, escape, findings, installation, serve};

/// Values that are nested so deeply as to take more are printed in braces, which need no
/// indentation.
const LARGEST_INDENTED_BYTES: usize = 40 << 20;

pub async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Values(args) => print_values(args).await?,
        Command::Check(args) => return Box::pin(check(args)).await,
        Command::Template(args) => return Box::pin(template(args)).await,
        Command::Install(args) => Box::pin(install(args)).await?,
        Command::Diff(args) => return Box::pin(diff(args)).await,
        Command::Access(args) => Box::pin(access(args)).await?,
        Command::Migrate(args) => Box::pin(migrate(args)).await?,
        Command::PostRender(kustomize) => {
            let mut manifests = Vec::new();
            std::io::stdin().read_to_end(&mut manifests)?;
            output::print(
                post_render::apply(manifests.into(), kustomize.program)
                    .await?
                    .expose(),
            )?;
        }
        Command::Setup(args) => Box::pin(installation::setup(args)).await?,
        Command::Doctor => return Box::pin(installation::doctor()).await,
        Command::Controller(args) => return Ok(Box::pin(serve::run(*args)).await),
        Command::Crd(command) => Box::pin(crd::run(command)).await?,
        Command::Argocd(command) => Box::pin(run_plugin(command)).await?,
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
        Self {
            files: args.files,
            allowed_endpoints: args.allow_endpoint,
        }
    }
}

impl WorkspaceArgs {
    /// One for each cluster, or one without any.
    fn each(self, capabilities: CapabilityArgs) -> Vec<WorkspaceOptions> {
        let shared = WorkspaceOptions {
            cluster: None,
            filenames: self.filenames,
            sources: self.sources,
            charts: self.charts,
            release: self.release,
            namespace: self.namespace,
            offline: self.offline,
            capabilities: Capabilities {
                kube_version: capabilities.kube_version,
                api_versions: capabilities.api_versions,
            },
            programs: Programs {
                helm: self.helm.program,
                kustomize: self.kustomize.program,
            },
            keys: self.keys.into(),
            console: &Terminal,
        };
        if self.clusters.is_empty() {
            return vec![shared];
        }
        let of_cluster = |cluster| WorkspaceOptions {
            cluster: Some(cluster),
            ..shared.clone()
        };
        self.clusters.into_iter().map(of_cluster).collect()
    }

    fn only(self, capabilities: CapabilityArgs) -> WorkspaceOptions {
        if self.clusters.len() > 1 {
            let message = "this command takes --cluster once";
            Cli::command()
                .error(ErrorKind::ArgumentConflict, message)
                .exit();
        }
        self.each(capabilities).remove(0)
    }
}

async fn run_plugin(command: ArgocdCommand) -> Result<()> {
    let allowed = |args: KustomizingArgs| argocd::Kustomizing {
        enable_helm: args.enable_helm,
    };
    let printed = match command {
        ArgocdCommand::Discover { helm, kustomizing } => {
            if !argocd::discover(&helm.program, allowed(kustomizing))? {
                return Ok(());
            }
            b"flux-sops\n"[..].into()
        }
        ArgocdCommand::Generate {
            path: Some(path),
            keys,
            ..
        } => argocd::generate_from(&path, &keys.into(), &Terminal).await?,
        ArgocdCommand::Generate {
            path: None,
            keys,
            helm,
            kustomizing,
            chart_repositories,
        } => {
            argocd::generate(
                &keys.into(),
                &helm.program,
                allowed(kustomizing),
                &chart_repositories,
                &Terminal,
            )
            .await?
        }
    };
    output::print(printed.expose())
}

async fn merged_files(args: ValuesArgs) -> Result<Map> {
    let files = args
        .files
        .iter()
        .map(|path| read_values_file(path))
        .collect::<Result<Vec<_>>>()?;
    let keys = Keys::load(&args.workspace.keys.into(), Reach::Everything)?;
    let merged = if args.resolve {
        let mut resolver = keys.resolver(None);
        let merged = merge_files(&[], &[], Some((&files, &mut resolver)), &keys.keyring).await;
        warn_of_leases(&resolver, &Terminal);
        merged?
    } else {
        slow(
            &Terminal,
            "decrypting",
            merge_files(&[], &files, None, &keys.keyring),
        )
        .await?
    };
    Ok(merged)
}

async fn print_values(args: ValuesArgs) -> Result<()> {
    let format = args.output;
    let merged = if args.files.is_empty() {
        let options = args.workspace.only(CapabilityArgs::default());
        Box::pin(releasing::final_values(&options)).await?
    } else {
        merged_files(args).await?
    };
    let text = match format {
        ValuesFormat::Yaml if document::emit::least_yaml_size(&merged) > LARGEST_INDENTED_BYTES => {
            document::emit::flow_yaml(&merged)
        }
        ValuesFormat::Yaml => document::emit::yaml(&merged),
        ValuesFormat::Json => document::emit::json(&merged),
    };
    output::print(text.expose().as_bytes())
}

fn exit_code(has_failed: bool) -> ExitCode {
    if has_failed {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    }
}

async fn check(args: CheckArgs) -> Result<ExitCode> {
    let mut reports = Vec::new();
    for workspace in args.workspace.each(args.capabilities) {
        let options = CheckOptions {
            workspace,
            decrypt: args.decrypt,
            resolve: args.resolve,
            no_cross_namespace_refs: args.no_cross_namespace_refs,
            skipped: args.skip.clone(),
            values_files: args.files.clone(),
        };
        reports.push(repository::check::check(&options).await?);
    }
    let has_seen_nothing = reports.iter().any(Report::is_empty);
    let report = reports
        .into_iter()
        .reduce(Report::joined)
        .unwrap_or_default();
    output::print(findings::render(&report, args.output).as_bytes())?;
    output::note(findings::summary(&report));
    let has_errors = report.count(Severity::Error) > 0;
    let has_doubts = report.count(Severity::Warning) > 0 || report.unchecked() > 0;
    ensure!(
        has_errors || !has_seen_nothing,
        "no HelmRelease and no SOPS file was at hand, so nothing was checked; see the notices"
    );
    if args.strict && report.unchecked() > 0 {
        output::note(
            "--strict fails on what could not be checked; to accept a part, name it with --skip",
        );
    }
    Ok(exit_code(has_errors || (args.strict && has_doubts)))
}

async fn template(args: TemplateArgs) -> Result<ExitCode> {
    let rendered = releasing::template(&args.workspace.only(args.capabilities)).await?;
    for manifests in rendered.manifests {
        output::print(manifests.expose())?;
    }
    rendered.failures.iter().for_each(output::error);
    Ok(exit_code(!rendered.failures.is_empty()))
}

async fn access(args: AccessArgs) -> Result<()> {
    let clusters = args.workspace.each(CapabilityArgs::default());
    let found = repository::access::access(&args.recipient, &clusters).await?;
    ensure!(
        found.examined > 0,
        "there is no SOPS file here; run this in the repository, or pass --source"
    );
    output::print(access::render(&found, args.output)?.as_bytes())?;
    output::note(format_args!(
        "it opens {} of {} SOPS file(s)",
        found.files.len(),
        found.examined
    ));
    Ok(())
}

async fn install(args: InstallArgs) -> Result<()> {
    let options = InstallOptions {
        workspace: args.workspace.only(CapabilityArgs::default()),
        ignore_unsupported: args.ignore_unsupported,
        kube_context: args.kube_context,
        create_namespace: args.create_namespace,
    };
    let print_result = |target: &str, action: Action| {
        let done = if action == Action::Install {
            "installed"
        } else {
            "upgraded"
        };
        let target = escape::line(&output::without_secrets(target));
        output::print(format!("{target} {done}\n").as_bytes())
    };
    releasing::install(&options, print_result).await
}

async fn diff(args: DiffArgs) -> Result<ExitCode> {
    let has_key = !args.workspace.keys.files.is_empty();
    let has_several_clusters = args.workspace.clusters.len() > 1;
    let mut by_cluster = Vec::new();
    for workspace in args.workspace.each(args.capabilities) {
        let cluster = workspace.cluster.as_ref().filter(|_| has_several_clusters);
        let cluster = cluster.map(|folder| folder.display().to_string());
        let options = DiffOptions {
            workspace,
            base: args.base.clone(),
            resolve: args.resolve,
            rendered: args.rendered,
            needs_keys: args.resolve || args.rendered || (args.show_values && has_key),
        };
        by_cluster.push((cluster, repository::diff::diff(&options).await?));
    }
    let diffs = || by_cluster.iter().map(|(_, diff)| diff);
    diffs()
        .flat_map(|diff| &diff.gaps)
        .for_each(output::warning);
    let has_failed = diffs().any(|diff| !diff.failures.is_empty());
    if !has_failed && diffs().all(|diff| diff.releases.is_empty() && diff.files.is_empty()) {
        output::note(format_args!("no value differs from {}", args.base));
    }
    output::print(changes::render(&by_cluster, args.output, args.show_values).as_bytes())?;
    diffs()
        .flat_map(|diff| &diff.failures)
        .for_each(output::error);
    Ok(exit_code(has_failed))
}

async fn migrate(args: MigrateArgs) -> Result<()> {
    ensure!(
        !args.workspace.clusters.is_empty(),
        "migrate has to see what Flux applies; pass --cluster"
    );
    let form = if args.no_crd_patch {
        Form::Annotation
    } else {
        Form::Spec
    };
    let direction = if args.undo {
        Direction::Undo
    } else {
        Direction::ToOurFields(form)
    };
    let migration =
        migrate::plan(&args.workspace.only(CapabilityArgs::default()), direction).await?;
    output::print(migration.patch().as_bytes())?;
    for (release, reason) in &migration.left {
        let reason = reason.lines().next().unwrap_or_default();
        output::warning(format_args!("{release} is left as it is: {reason}"));
    }
    for leftover in &migration.leftovers {
        output::note(output::without_secrets(leftover));
    }
    for precondition in &migration.preconditions {
        output::note(format_args!(
            "before you push: {}",
            output::without_secrets(precondition)
        ));
    }
    let count = migration.converted.len();
    if args.write {
        migration.write()?;
    }
    match &migration.unproven {
        _ if count == 0 => output::note("no HelmRelease to convert"),
        None if args.write => output::note(format_args!(
            "converted {count} HelmRelease(s); their values are the same"
        )),
        None => output::note(format_args!(
            "{count} HelmRelease(s) would keep their values; pass --write to convert them"
        )),
        Some(release) => output::note(format_args!(
            "{count} HelmRelease(s) to convert; --write needs a key, and there is none for {}",
            output::without_secrets(release)
        )),
    }
    Ok(())
}

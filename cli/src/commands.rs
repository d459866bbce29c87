//! Each command: from its arguments to a library call, and from the result to standard output.

use std::io::Read;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::CommandFactory;
use release::Action;
use repository::check::{CheckOptions, Severity};
use repository::diff::DiffOptions;
use repository::keys::{KeyOptions, Keys, Reach, warn_of_leases};
use repository::manifests::read_values_file;
use repository::migrate::{self, Form, Proof};
use repository::programs::post_render;
use repository::releasing::{self, Capabilities, InstallOptions};
use repository::{Programs, WorkspaceOptions, argocd, slow};
use values::pipeline::merge_files;

use crate::args::{
    ArgocdCommand, CheckArgs, Cli, Command, DiffArgs, InstallArgs, KeyArgs, KustomizingArgs,
    MigrateArgs, TemplateArgs, ValuesArgs, ValuesFormat, WorkspaceArgs,
};
use crate::output::{self, Terminal};
use crate::{changes, crd, escape, findings, installation, serve};

/// Values that are nested so deeply as to take more are printed in braces, which need no
/// indentation.
const LARGEST_INDENTED_BYTES: usize = 40 << 20;

pub async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Values(args) => print_values(args).await?,
        Command::Check(args) => return Box::pin(check(args)).await,
        Command::Template(args) => Box::pin(template(args)).await?,
        Command::Install(args) => Box::pin(install(args)).await?,
        Command::Diff(args) => Box::pin(diff(args)).await?,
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
        Command::Setup(args) => installation::setup(args)?,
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

impl From<WorkspaceArgs> for WorkspaceOptions {
    fn from(args: WorkspaceArgs) -> Self {
        let WorkspaceArgs {
            cluster,
            filenames,
            sources,
            charts,
            release,
            namespace,
            offline,
            keys,
            helm,
            kustomize,
        } = args;
        let programs = Programs {
            helm: helm.program,
            kustomize: kustomize.program,
        };
        Self {
            cluster,
            filenames,
            sources,
            charts,
            release,
            namespace,
            offline,
            programs,
            keys: keys.into(),
            console: &Terminal,
        }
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
        } => argocd::generate(&keys.into(), &helm.program, allowed(kustomizing), &Terminal).await?,
    };
    output::print(printed.expose())
}

async fn print_values(args: ValuesArgs) -> Result<()> {
    let files = args
        .files
        .iter()
        .map(|path| read_values_file(path))
        .collect::<Result<Vec<_>>>()?;
    let keys = Keys::load(&args.keys.into(), Reach::Everything)?;
    let merged = if args.resolve {
        let mut resolver = keys.resolver(None);
        let merged = merge_files(&[], Some((&files, &mut resolver)), &keys.keyring).await;
        warn_of_leases(&resolver, &Terminal);
        merged?
    } else {
        slow(
            &Terminal,
            "decrypting",
            merge_files(&files, None, &keys.keyring),
        )
        .await?
    };
    let text = match args.output {
        ValuesFormat::Yaml if document::emit::least_yaml_size(&merged) > LARGEST_INDENTED_BYTES => {
            document::emit::flow_yaml(&merged)
        }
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
        no_cross_namespace_refs: args.no_cross_namespace_refs,
    };
    let report = repository::check::check(&options).await?;
    output::print(findings::render(&report.findings, args.output).as_bytes())?;
    let errors = report.count(Severity::Error);
    let warnings = report.count(Severity::Warning);
    output::note(format_args!(
        "{} HelmRelease(s): {errors} error(s), {warnings} warning(s); MAC verified in {} file(s), no key for {}",
        report.releases, report.verified_files, report.locked_files
    ));
    let has_failed = errors > 0 || (args.strict && warnings > 0);
    Ok(if has_failed {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

async fn template(args: TemplateArgs) -> Result<()> {
    let options = args.workspace.into();
    let capabilities = Capabilities {
        kube_version: args.kube_version,
        api_versions: args.api_versions,
    };
    for manifests in releasing::template(&options, &capabilities).await? {
        output::print(manifests.expose())?;
    }
    Ok(())
}

async fn install(args: InstallArgs) -> Result<()> {
    let options = InstallOptions {
        workspace: args.workspace.into(),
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

async fn diff(args: DiffArgs) -> Result<()> {
    let needs_keys = args.show_values || args.resolve || args.rendered;
    let options = DiffOptions {
        workspace: args.workspace.into(),
        base: args.base,
        resolve: args.resolve,
        rendered: args.rendered,
        needs_keys,
    };
    let by_release = repository::diff::diff(&options).await?;
    if by_release.is_empty() {
        output::note(format_args!("no value differs from {}", options.base));
    }
    output::print(changes::render(&by_release, args.output, args.show_values).as_bytes())
}

async fn migrate(args: MigrateArgs) -> Result<()> {
    ensure!(
        args.workspace.cluster.is_some(),
        "migrate has to see what Flux applies; pass --cluster"
    );
    let form = if args.no_crd_patch {
        Form::Annotation
    } else {
        Form::Spec
    };
    let migration = migrate::plan(&args.workspace.into(), form).await?;
    output::print(migration.patch().as_bytes())?;
    for (release, reason) in &migration.left {
        output::warning(format_args!("{release} is left as it is: {reason}"));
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
    match &migration.proof {
        _ if count == 0 => output::note("no HelmRelease to convert"),
        Proof::Same if args.write => output::note(format_args!(
            "converted {count} HelmRelease(s); their values are the same"
        )),
        Proof::Same => output::note(format_args!(
            "{count} HelmRelease(s) would keep their values; pass --write to convert them"
        )),
        Proof::NoKey(release) => output::note(format_args!(
            "{count} HelmRelease(s) to convert; --write needs a key, and there is none for {}",
            output::without_secrets(release)
        )),
        Proof::Failed(cause) => anyhow::bail!("{cause}"),
    }
    Ok(())
}

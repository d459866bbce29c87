//! The command line. Doc comments are the help.

use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use repository::Named;
use services::Endpoint;

use crate::helm_args::HelmArgs;
use crate::serve::ControllerArgs;

/// SOPS-encrypted values files for Flux HelmReleases
#[derive(Parser)]
#[command(
    name = "flux-sops",
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  flux-sops values secrets.enc.yaml
  flux-sops check --cluster clusters/prod
  flux-sops install -f release.yaml --source ."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Print the merged values of SOPS files, or of one release
    #[command(after_help = "\
Examples:
  flux-sops values --key team.agekey common.enc.yaml prod.enc.yaml
  flux-sops values --resolve -o json references.yaml
  flux-sops values --cluster clusters/prod --release shop")]
    Values(ValuesArgs),
    /// Find mistakes in HelmReleases and SOPS files; needs no key and no cluster
    #[command(after_help = "\
Examples:
  flux-sops check --cluster clusters/prod -o github
  flux-sops check -f release.yaml --key team.agekey
  flux-sops check --chart . common.enc.yaml prod.enc.yaml")]
    Check(CheckArgs),
    /// Print the manifests that HelmReleases would install
    #[command(after_help = "\
Examples:
  flux-sops template --cluster clusters/prod --release shop
  flux-sops template -f redis.yaml --source . --chart redis-19.0.0.tgz")]
    Template(TemplateArgs),
    /// Install or upgrade HelmReleases in the current kube context, without Flux
    #[command(after_help = "\
Examples:
  flux-sops install -f release.yaml --source . --create-namespace
  flux-sops install -f apps --release shop --kube-context kind-dev")]
    Install(InstallArgs),
    /// List what differs from a Git revision in each HelmRelease and SOPS file; needs no key
    #[command(after_help = "\
Examples:
  flux-sops diff --cluster clusters/prod --base origin/main -o markdown
  flux-sops diff -f release.yaml --base HEAD --show-values")]
    Diff(DiffArgs),
    /// List the files, releases and values that a key opens; needs no private key
    #[command(after_help = "\
Example:
  flux-sops access age1... --cluster clusters/prod")]
    Access(AccessArgs),
    /// Move HelmReleases from generators and Secret manifests to our fields, or back
    #[command(after_help = "\
Examples:
  flux-sops migrate --cluster clusters/prod
  flux-sops migrate --cluster clusters/prod --key team.agekey --write")]
    Migrate(MigrateArgs),
    /// Apply a HelmRelease's postRenderers to standard input; only helm runs this
    #[command(hide = true, name = repository::programs::post_render::COMMAND)]
    PostRender(KustomizeArgs),
    /// Add flux-sops to the folder that Flux installs itself from, or upgrade it there
    #[command(after_help = "\
Example:
  flux-sops setup clusters/prod --image registry.example.com/flux-sops:0.2.0")]
    Setup(SetupArgs),
    /// Check the installation in the current kube context
    Doctor,
    /// Run the controller, with the in-cluster account or else KUBECONFIG
    #[command(after_help = "\
Examples:
  flux-sops controller --no-cross-namespace-refs
  flux-sops controller --delivery=helm --default-service-account=deployer")]
    Controller(Box<ControllerArgs>),
    /// Add our fields to Flux's HelmRelease CRD
    #[command(
        subcommand,
        after_help = "\
Examples:
  flux-sops crd apply --require-reference
  flux-sops crd patch --require-reference -o kustomize > flux-sops/kustomization.yaml"
    )]
    Crd(CrdCommand),
    /// Act as an Argo CD config management plugin
    #[command(
        subcommand,
        after_help = "\
Example:
  ARGOCD_APP_NAME=shop ARGOCD_APP_SOURCE_PATH=. flux-sops argocd generate"
    )]
    Argocd(ArgocdCommand),
    /// Print a shell's completion script
    #[command(after_help = "\
Example:
  source <(flux-sops completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args, Clone, Default)]
pub struct KeyArgs {
    /// An age, SSH or PGP private key. Without it, keys are found where sops looks
    #[arg(id = "key", long, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// An address that a file may name, besides VAULT_ADDR and the clouds' own hosts
    #[arg(long, value_name = "URL")]
    pub allow_endpoint: Vec<Endpoint>,
}

#[derive(Args)]
pub struct ValuesArgs {
    /// YAML or JSON files, merged in order; - is standard input
    #[arg(
        id = "values_files",
        value_name = "FILE",
        required_unless_present = "release",
        conflicts_with_all = ["clusters", "filenames", "release"]
    )]
    pub files: Vec<PathBuf>,
    /// Resolve <path:...> placeholders with the AVP_* variables, and accept plain files
    #[arg(long)]
    pub resolve: bool,
    /// The format of the values
    #[arg(short, long, value_enum, default_value = "yaml")]
    pub output: ValuesFormat,
    #[command(flatten)]
    pub workspace: WorkspaceArgs,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ValuesFormat {
    Yaml,
    Json,
}

fn manifests() -> ArgGroup {
    let group = ArgGroup::new("manifests").args(["clusters", "filenames"]);
    group.required(true).multiple(true)
}

fn named(text: &str) -> Result<Named, std::convert::Infallible> {
    // A path can have a `=` of its own.
    let is_path = std::path::Path::new(text).exists();
    Ok(match text.split_once('=') {
        Some((name, path)) if !is_path => Named {
            name: Some(name.to_owned()),
            path: path.into(),
        },
        _ => Named {
            name: None,
            path: text.into(),
        },
    })
}

#[derive(Args, Clone)]
pub struct WorkspaceArgs {
    /// The folder that Flux syncs; its Kustomizations are followed. check, diff and access take several
    #[arg(long = "cluster", value_name = "DIR")]
    pub clusters: Vec<PathBuf>,
    /// A file or folder of manifests; - is standard input
    #[arg(short, long = "filename", value_name = "PATH")]
    pub filenames: Vec<PathBuf>,
    /// The checkout that the source would serve; NAME=DIR for the source of that name [default: the
    /// current folder, or the repository of --cluster]
    #[arg(long = "source", value_name = "[NAME=]DIR", value_parser = named)]
    pub sources: Vec<Named>,
    /// A packaged or third-party chart; NAME=PATH for the HelmRelease of that name
    #[arg(long = "chart", value_name = "[NAME=]PATH", value_parser = named)]
    pub charts: Vec<Named>,
    /// Only the HelmRelease of this name, or NAMESPACE/NAME
    #[arg(long, value_name = "NAME")]
    pub release: Option<String>,
    /// The namespace of manifests that name none
    #[arg(short, long, default_value = "default")]
    pub namespace: String,
    /// Take charts from the cache only
    #[arg(long)]
    pub offline: bool,
    #[command(flatten)]
    pub keys: KeyArgs,
    #[command(flatten)]
    pub helm: HelmArgs,
    #[command(flatten)]
    pub kustomize: KustomizeArgs,
}

#[derive(Args, Clone)]
pub struct KustomizeArgs {
    /// The kustomize or kubectl program [default: the first of them on PATH]
    #[arg(
        id = "kustomize",
        long,
        value_name = "PROGRAM",
        env = "FLUX_SOPS_KUSTOMIZE",
        hide_env_values = true
    )]
    pub program: Option<PathBuf>,
}

#[derive(Args)]
#[command(group = manifests())]
pub struct MigrateArgs {
    #[command(flatten)]
    pub workspace: WorkspaceArgs,
    /// Change the files, once a key has proven that every release keeps its values
    #[arg(long)]
    pub write: bool,
    /// Write Flux's secretGenerator recipe back
    #[arg(long, conflicts_with = "no_crd_patch")]
    pub undo: bool,
    /// Write our fields in the annotation flux-sops/values, for a CRD that is not patched
    #[arg(long)]
    pub no_crd_patch: bool,
}

#[derive(Args)]
#[command(group = manifests().arg("charts"))]
pub struct CheckArgs {
    /// With --chart alone: the files of one release, in their order [default: the chart's SOPS files]
    #[arg(id = "values_files", value_name = "FILE", requires = "charts")]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub workspace: WorkspaceArgs,
    /// Every file must decrypt, with any key that sops would find or any key service
    #[arg(long)]
    pub decrypt: bool,
    /// Every placeholder must resolve; implies --decrypt
    #[arg(long)]
    pub resolve: bool,
    /// Refuse a source in another namespace, as a cluster with this flag does
    #[arg(long)]
    pub no_cross_namespace_refs: bool,
    #[command(flatten)]
    pub capabilities: CapabilityArgs,
    /// Drop the findings in this file or folder, or about the absent source or object of this name
    #[arg(long, value_name = "NAME")]
    pub skip: Vec<String>,
    /// Fail on warnings too, and on whatever could not be checked
    #[arg(long)]
    pub strict: bool,
    /// The format of the findings
    #[arg(short, long, value_enum, default_value = "text")]
    pub output: CheckFormat,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum CheckFormat {
    Text,
    Json,
    Github,
}

#[derive(Args)]
#[command(group = manifests())]
pub struct TemplateArgs {
    #[command(flatten)]
    pub workspace: WorkspaceArgs,
    #[command(flatten)]
    pub capabilities: CapabilityArgs,
}

#[derive(Args, Clone, Default)]
pub struct CapabilityArgs {
    /// The Kubernetes version that the chart sees
    #[arg(long, value_name = "VERSION")]
    pub kube_version: Option<String>,
    /// An API that the chart sees, such as monitoring.coreos.com/v1
    #[arg(long, value_name = "API")]
    pub api_versions: Vec<String>,
}

#[derive(Args)]
#[command(group = manifests())]
pub struct InstallArgs {
    #[command(flatten)]
    pub workspace: WorkspaceArgs,
    /// Go on without the fields that only helm-controller honours, such as driftDetection
    #[arg(long)]
    pub ignore_unsupported: bool,
    /// Create the release's namespace if it is missing
    #[arg(long)]
    pub create_namespace: bool,
    /// The kube context, if not the current one
    #[arg(long, value_name = "NAME")]
    pub kube_context: Option<String>,
}

#[derive(Args)]
#[command(group = manifests())]
pub struct DiffArgs {
    #[command(flatten)]
    pub workspace: WorkspaceArgs,
    /// The revision whose merge base with HEAD the working copy is compared with
    #[arg(long, value_name = "GIT_REF")]
    pub base: String,
    /// Print the values too: with a key, secrets included
    #[arg(long)]
    pub show_values: bool,
    /// Compare what placeholders resolve to, not their text
    #[arg(long)]
    pub resolve: bool,
    /// Compare the rendered objects too, with secrets masked; needs a key
    #[arg(long)]
    pub rendered: bool,
    #[command(flatten)]
    pub capabilities: CapabilityArgs,
    /// The format of the changes
    #[arg(short, long, value_enum, default_value = "text")]
    pub output: DiffFormat,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum DiffFormat {
    Text,
    Markdown,
    Json,
}

#[derive(Args)]
pub struct AccessArgs {
    /// An age or SSH public key, a PGP fingerprint, or the name of a key in a key service
    pub recipient: String,
    #[command(flatten)]
    pub workspace: WorkspaceArgs,
    /// The format of the list
    #[arg(short, long, value_enum, default_value = "text")]
    pub output: AccessFormat,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum AccessFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct SetupArgs {
    /// The cluster's folder, or its flux-system folder
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
    /// The controller's image
    #[arg(long, value_name = "REF")]
    pub image: String,
    /// Add the policy that writes our valuesFrom entry, in the version that the cluster serves
    #[arg(long, value_name = "VERSION", value_parser = ["v1", "v1beta1"])]
    pub mutating_policy: Option<String>,
    /// Leave Flux's HelmRelease CRD as it is; our fields then go in the annotation flux-sops/values
    #[arg(long)]
    pub no_crd_patch: bool,
    #[command(flatten)]
    pub kustomize: KustomizeArgs,
}

#[derive(Subcommand)]
pub enum CrdCommand {
    /// Print the patch
    Patch {
        /// A JSON patch, a kustomize component, or the part of a FluxInstance
        #[arg(short, long, value_enum, default_value = "json")]
        output: PatchFormat,
        #[command(flatten)]
        options: PatchArgs,
    },
    /// Apply the patch in the current kube context
    Apply(PatchArgs),
    /// Print a JSON schema of a HelmRelease with our fields, for kubeconform or an editor
    Schema {
        /// A file with Flux's HelmRelease CRD, or -. Without it, only our fields are checked
        #[arg(long, value_name = "FILE")]
        crd: Option<PathBuf>,
    },
}

#[derive(Args, Clone, Copy)]
pub struct PatchArgs {
    /// Refuse a new HelmRelease that lacks our valuesFrom entry. Use it unless you run helm
    /// delivery
    #[arg(long)]
    pub require_reference: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum PatchFormat {
    Json,
    Kustomize,
    FluxInstance,
}

#[derive(Subcommand)]
pub enum ArgocdCommand {
    /// Print a line if the application in this folder has argocd-vault-plugin's placeholders or
    /// annotations
    Discover {
        #[command(flatten)]
        helm: HelmArgs,
        #[command(flatten)]
        kustomizing: KustomizingArgs,
    },
    /// Print the manifests of the application in this folder
    Generate {
        /// Take the manifests of this file or folder as they are; - is standard input
        path: Option<PathBuf>,
        #[command(flatten)]
        keys: KeyArgs,
        #[command(flatten)]
        helm: HelmArgs,
        #[command(flatten)]
        kustomizing: KustomizingArgs,
        /// A Helm repository or registry that the parameter chartRepository may name
        #[arg(
            long = "allow-chart-repository",
            value_name = "URL",
            value_delimiter = ',',
            env = "FLUX_SOPS_CHART_REPOSITORIES",
            hide_env_values = true
        )]
        chart_repositories: Vec<String>,
    },
}

#[derive(Args, Clone, Copy)]
pub struct KustomizingArgs {
    /// Render the helmCharts of a kustomization
    #[arg(long, env = "FLUX_SOPS_ENABLE_HELM", hide_env_values = true)]
    pub enable_helm: bool,
}

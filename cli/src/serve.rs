//! `flux-sops controller`: its flags and its log.

use std::net::{SocketAddr, ToSocketAddrs};
use std::process::ExitCode;

use api::GoDuration;
use clap::{ArgAction, Args, ValueEnum};
use controller::{Delivery, Options};
use services::{Ambient, Config, Endpoint, Settings};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::helm_args::HelmArgs;

/// Flux's switches take `--flag` and `--flag=false` alike.
macro_rules! switches {
    ($($(#[$help:meta])* $name:ident = $default:literal,)*) => {
        #[derive(Args)]
        struct Switches {$(
            $(#[$help])*
            #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, value_name = "BOOL")]
            #[arg(default_value = $default, default_missing_value = "true", hide_possible_values = true)]
            $name: bool,
        )*}
    };
}

switches! {
    /// Watch every namespace, not only RUNTIME_NAMESPACE
    watch_all_namespaces = "true",
    /// Refuse sources outside the HelmRelease's namespace
    no_cross_namespace_refs = "false",
    /// Let tenants who bring no credential use the controller's own cloud identity
    allow_ambient_credentials = "false",
    /// Work only while holding a Lease in RUNTIME_NAMESPACE
    enable_leader_election = "false",
    /// Reconcile sops-secrets-operator's SopsSecrets
    enable_sops_secrets = "false",
    /// Let a SopsSecret that does not set enforceOwnership take over existing Secrets
    default_enforce_ownership = "false",
}

#[derive(Args)]
pub struct ControllerArgs {
    /// Who runs Helm: an unmodified helm-controller, or this controller
    #[arg(long, value_enum, default_value = "flux")]
    delivery: DeliveryArg,
    /// Concurrent reconciliations, and in helm delivery concurrent helm processes
    #[arg(long, default_value = "4", value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    concurrent: u16,
    /// In helm delivery, the memory that each helm process may take
    #[arg(long, default_value = "384", value_name = "MIB", value_parser = clap::value_parser!(u32).range(128..))]
    helm_memory_limit: u32,
    /// Reconcile only the objects that match, such as sharding.fluxcd.io/key=shard1
    #[arg(long, value_name = "SELECTOR")]
    watch_label_selector: Option<String>,
    /// The account to act as when a HelmRelease names none
    #[arg(long, value_name = "NAME")]
    default_service_account: Option<String>,
    /// The account for workload identity when spec.decryption names none
    #[arg(long, value_name = "NAME")]
    default_decryption_service_account: Option<String>,
    /// A Secret in RUNTIME_NAMESPACE whose age or PGP keys serve objects that name no key Secret
    #[arg(long, value_name = "NAME")]
    sops_age_secret: Option<String>,
    /// A ConfigMap in RUNTIME_NAMESPACE that lists Vault servers for Kubernetes login
    #[arg(long, value_name = "NAME")]
    sops_vault_configmap: Option<String>,
    /// An address that files and credentials may name, besides the clouds' own hosts
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    allow_endpoint: Vec<Endpoint>,
    /// An audience that a service account's annotation may ask for in its tokens
    #[arg(long, value_name = "AUDIENCE", value_delimiter = ',')]
    allow_audience: Vec<String>,
    /// The deadline of each call to a key service or secret manager
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    key_service_timeout: GoDuration,
    /// How long data keys and logins are reused
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    key_cache_ttl: GoDuration,
    #[command(flatten)]
    switches: Switches,
    /// notification-controller's URL
    #[arg(long, value_name = "URL")]
    events_addr: Option<String>,
    /// Where to serve /metrics; 0 for nowhere
    #[arg(long, value_name = "ADDRESS", default_value = ":8080", value_parser = listen_address)]
    metrics_addr: ListenAddress,
    /// Where to serve /healthz and /readyz; 0 for nowhere
    #[arg(long, value_name = "ADDRESS", default_value = ":9440", value_parser = listen_address)]
    health_addr: ListenAddress,
    /// How long after a leader's death a standby takes over
    #[arg(long, value_name = "DURATION", default_value = "35s")]
    leader_election_lease_duration: GoDuration,
    /// How often a dependency that is not ready is checked
    #[arg(long, value_name = "DURATION", default_value = "5s")]
    requeue_dependency: GoDuration,
    /// How long the API server may take to answer
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    request_timeout: GoDuration,
    /// How long running work may go on after SIGTERM
    #[arg(long, value_name = "DURATION", default_value = "10m")]
    graceful_shutdown_timeout: GoDuration,
    /// The least severity that is logged
    #[arg(long, value_enum, default_value = "info")]
    log_level: LogLevel,
    /// The format of the log, which goes to standard error
    #[arg(long, value_enum, default_value = "json")]
    log_encoding: LogEncoding,
    #[command(flatten)]
    helm: HelmArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum DeliveryArg {
    Flux,
    Helm,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogLevel {
    Trace,
    Debug,
    Info,
    Error,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogEncoding {
    Json,
    Console,
}

#[derive(Clone, Copy)]
struct ListenAddress(Option<SocketAddr>);

fn listen_address(text: &str) -> Result<ListenAddress, String> {
    let address = match text.strip_prefix(':') {
        _ if matches!(text, "" | "0") => return Ok(ListenAddress(None)),
        // Every address of both families, where the machine has IPv6.
        Some(port) if std::net::UdpSocket::bind("[::]:0").is_ok() => format!("[::]:{port}"),
        Some(port) => format!("0.0.0.0:{port}"),
        None => text.to_owned(),
    };
    let found = address
        .to_socket_addrs()
        .ok()
        .and_then(|mut addresses| addresses.next());
    found
        .map(|address| ListenAddress(Some(address)))
        .ok_or_else(|| "write HOST:PORT or :PORT".into())
}

fn start_log(level: LogLevel, encoding: LogEncoding) {
    let level = match level {
        LogLevel::Trace => Level::TRACE,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Info => Level::INFO,
        // A release that fails is logged as a warning, and to Flux's users that is an error.
        LogLevel::Error => Level::WARN,
    };
    // Our crates only: client libraries log request and reply bodies.
    let registry =
        tracing_subscriber::registry().with(Targets::new().with_target("flux_sops", level));
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false);
    match encoding {
        LogEncoding::Json => registry
            .with(layer.json().flatten_event(true).with_span_list(false))
            .init(),
        LogEncoding::Console => registry.with(layer).init(),
    }
}

pub async fn run(args: ControllerArgs) -> ExitCode {
    start_log(args.log_level, args.log_encoding);
    let switches = args.switches;
    let given = |name: Option<String>| name.filter(|name| !name.is_empty());
    let options = Options {
        delivery: match args.delivery {
            DeliveryArg::Flux => Delivery::Flux,
            DeliveryArg::Helm => Delivery::Helm,
        },
        helm_program: args.helm.program,
        helm_memory_limit: args.helm_memory_limit,
        concurrent: args.concurrent.into(),
        runtime_namespace: given(std::env::var("RUNTIME_NAMESPACE").ok()),
        watch_all_namespaces: switches.watch_all_namespaces,
        watch_label_selector: given(args.watch_label_selector),
        no_cross_namespace_refs: switches.no_cross_namespace_refs,
        default_service_account: given(args.default_service_account),
        default_decryption_service_account: given(args.default_decryption_service_account),
        sops_age_secret: given(args.sops_age_secret),
        sops_vault_configmap: given(args.sops_vault_configmap),
        key_services: Config {
            allowed: args.allow_endpoint,
            allowed_audiences: args.allow_audience,
            environment: Settings::from_environment(),
            ambient: if switches.allow_ambient_credentials {
                Ambient::Everything
            } else {
                Ambient::Off
            },
            deadline: args.key_service_timeout.0,
            cache_time: args.key_cache_ttl.0,
            ..Config::default()
        },
        enable_sops_secrets: switches.enable_sops_secrets,
        default_enforce_ownership: switches.default_enforce_ownership,
        events_addr: given(args.events_addr),
        metrics_addr: args.metrics_addr.0,
        health_addr: args.health_addr.0,
        enable_leader_election: switches.enable_leader_election,
        leader_election_lease_duration: args.leader_election_lease_duration.0,
        requeue_dependency: args.requeue_dependency.0,
        request_timeout: args.request_timeout.0,
        graceful_shutdown_timeout: args.graceful_shutdown_timeout.0,
    };
    match controller::run(options).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

//! A controller, as its Deployment runs it.

use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;

/// The helm-controller of Flux 2.10, the newest that the scenarios have run beside.
const NEWEST_HELM_CONTROLLER: (u32, u32) = (1, 7);

pub(crate) struct Program {
    pub namespace: String,
    pub name: String,
    pub image: String,
    pub is_available: bool,
    arguments: Vec<String>,
}

impl Program {
    pub fn of(deployment: &Deployment) -> Option<Self> {
        let container = deployment
            .spec
            .as_ref()?
            .template
            .spec
            .as_ref()?
            .containers
            .first()?;
        Some(Self {
            namespace: deployment.namespace()?,
            name: deployment.name_any(),
            image: container.image.clone()?,
            is_available: deployment
                .status
                .as_ref()
                .and_then(|status| status.available_replicas)
                .is_some_and(|count| count > 0),
            arguments: container.args.clone().unwrap_or_default(),
        })
    }

    /// The last value of a flag. One without a value is `true`.
    pub fn flag(&self, name: &str) -> Option<&str> {
        let mut rests = self
            .arguments
            .iter()
            .rev()
            .filter_map(|argument| argument.strip_prefix("--")?.strip_prefix(name));
        rests.find_map(|rest| {
            if rest.is_empty() {
                Some("true")
            } else {
                rest.strip_prefix('=')
            }
        })
    }

    pub fn is_helm_controller(&self) -> bool {
        self.image.contains("helm-controller")
    }

    /// The image's tag, without its `v`.
    pub fn version(&self) -> Option<&str> {
        let name = self.image.split('@').next()?;
        Some(name.rsplit_once(":v")?.1)
    }

    pub fn major_and_minor(&self) -> Option<(u32, u32)> {
        let mut numbers = self.version()?.split('.').map(str::parse);
        Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
    }

    pub fn untested_version(&self) -> Option<String> {
        let is_newer =
            self.is_helm_controller() && self.major_and_minor()? > NEWEST_HELM_CONTROLLER;
        is_newer.then(|| {
            format!(
                "{} is newer than any that this flux-sops has run with (Flux 2.10); look for a newer flux-sops",
                self.image
            )
        })
    }

    /// With either flag, a controller serves only clients that show a SPIFFE certificate.
    pub fn mutual_tls(&self) -> Option<String> {
        let flags = [
            ("authorized-artifact-client-spiffe-id", "fetch no artifact"),
            ("authorized-notifier-spiffe-id", "send no alert"),
        ];
        let (flag, effect) = flags.iter().find(|(flag, _)| self.flag(flag).is_some())?;
        Some(format!(
            "{} has --{flag}, and flux-sops does not support mutual TLS, so it can {effect}; remove that flag",
            self.name
        ))
    }

    /// With that feature gate, helm-controller can pass our gate with an outdated copy of the
    /// Secret.
    pub fn stale_secret_cache(&self) -> Option<String> {
        let caches = self.is_helm_controller()
            && self
                .arguments
                .iter()
                .any(|argument| argument.contains("CacheSecretsAndConfigMaps=true"));
        caches.then(|| "helm-controller runs with CacheSecretsAndConfigMaps=true, so it can release a chart with outdated values; turn that feature gate off".into())
    }
}

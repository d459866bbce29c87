//! The status of a revision in Helm's storage.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HelmStatus {
    Deployed,
    Superseded,
    Failed,
    PendingInstall,
    PendingUpgrade,
    PendingRollback,
    Uninstalling,
    Uninstalled,
    Unknown,
}

const NAMES: [(HelmStatus, &str); 8] = [
    (HelmStatus::Deployed, "deployed"),
    (HelmStatus::Superseded, "superseded"),
    (HelmStatus::Failed, "failed"),
    (HelmStatus::PendingInstall, "pending-install"),
    (HelmStatus::PendingUpgrade, "pending-upgrade"),
    (HelmStatus::PendingRollback, "pending-rollback"),
    (HelmStatus::Uninstalling, "uninstalling"),
    (HelmStatus::Uninstalled, "uninstalled"),
];

impl HelmStatus {
    pub fn from_name(name: &str) -> Self {
        NAMES
            .iter()
            .find(|(_, known)| *known == name)
            .map_or(Self::Unknown, |(status, _)| *status)
    }

    pub fn name(self) -> &'static str {
        NAMES
            .iter()
            .find(|(known, _)| *known == self)
            .map_or("unknown", |(_, name)| name)
    }

    /// A helm is at work on it, or was killed.
    pub fn is_pending(self) -> bool {
        matches!(
            self,
            Self::PendingInstall | Self::PendingUpgrade | Self::PendingRollback
        )
    }

    pub fn was_deployed(self) -> bool {
        matches!(self, Self::Deployed | Self::Superseded)
    }
}

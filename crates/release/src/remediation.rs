//! What follows a failed install or upgrade, with Flux's defaults filled in.

use api::Spec;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Install,
    Upgrade,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Install => "install",
            Self::Upgrade => "upgrade",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    Rollback,
    Uninstall,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remediation {
    /// Negative for no end.
    pub retries: i64,
    pub strategy: Strategy,
    pub ignores_test_failures: bool,
    /// Whether the failure that uses up the retries is undone too.
    pub remediates_last_failure: bool,
}

impl Remediation {
    pub fn of(spec: &Spec, action: Action) -> Self {
        let is_upgrade = action == Action::Upgrade;
        let given = if is_upgrade {
            &spec.upgrade.remediation
        } else {
            &spec.install.remediation
        };
        let rolls_back = is_upgrade && given.strategy.as_deref() != Some("uninstall");
        Self {
            retries: given.retries,
            strategy: if rolls_back {
                Strategy::Rollback
            } else {
                Strategy::Uninstall
            },
            ignores_test_failures: given
                .ignore_test_failures
                .unwrap_or(spec.test.ignore_failures),
            remediates_last_failure: given
                .remediate_last_failure
                .unwrap_or(is_upgrade && given.retries > 0),
        }
    }

    pub fn is_exhausted_after(&self, failures: i64) -> bool {
        self.retries >= 0 && failures > self.retries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flux_defaults_apply() {
        for (action, given, strategy, remediates_last_failure) in [
            (
                Action::Install,
                r#"{"retries": 1}"#,
                Strategy::Uninstall,
                false,
            ),
            (
                Action::Install,
                r#"{"remediateLastFailure": true}"#,
                Strategy::Uninstall,
                true,
            ),
            (Action::Upgrade, "{}", Strategy::Rollback, false),
            (
                Action::Upgrade,
                r#"{"retries": 1}"#,
                Strategy::Rollback,
                true,
            ),
            (
                Action::Upgrade,
                r#"{"retries": -1, "strategy": "uninstall"}"#,
                Strategy::Uninstall,
                false,
            ),
        ] {
            let spec = serde_json::from_str(&format!(
                r#"{{"{}": {{"remediation": {given}}}}}"#,
                action.name()
            ))
            .unwrap();
            let found = Remediation::of(&spec, action);
            assert_eq!(
                (found.strategy, found.remediates_last_failure),
                (strategy, remediates_last_failure),
                "{given}"
            );
        }
    }
}

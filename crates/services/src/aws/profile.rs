//! What we read of an AWS profile ourselves, because the SDK reads it otherwise than the AWS CLI.

use aws_config::profile::ProfileSet;
use aws_config::retry::RetryConfig;
use aws_types::os_shim_internal::{Env, Fs};

use crate::Scope;

/// A longer chain of `source_profile` is taken for a loop.
const MOST_SOURCE_PROFILES: usize = 16;

pub(super) struct Profile {
    pub name: String,
    /// Someone has named it, and no file has it. The SDK would go on to the machine's identity.
    pub is_missing: bool,
    /// The SDK's own reader panics on what the AWS CLI takes, such as `retry_mode = legacy`.
    pub retries: RetryConfig,
    /// If its credentials come from `aws login`: the region of that session's profile.
    pub login_region: Option<String>,
}

impl Profile {
    /// The chosen one, or else the environment's.
    pub async fn load(scope: &Scope, chosen: Option<&str>) -> Self {
        let environment = &scope.config().environment;
        let name = chosen
            .or(environment.get("AWS_PROFILE"))
            .or(environment.get("AWS_DEFAULT_PROFILE"))
            .unwrap_or("default")
            .to_owned();
        let selected = Some(name.clone().into());
        let all =
            aws_config::profile::load(&Fs::real(), &Env::real(), &Default::default(), selected)
                .await
                .ok();
        let in_profile = all.as_ref().and_then(|all| all.get("max_attempts"));
        let attempts = environment.get("AWS_MAX_ATTEMPTS").or(in_profile);
        let retries = match attempts.and_then(|count| count.parse::<u32>().ok()) {
            Some(count) => RetryConfig::standard().with_max_attempts(count.max(1)),
            None => RetryConfig::standard(),
        };
        Self {
            is_missing: name != "default"
                && all
                    .as_ref()
                    .is_some_and(|all| all.get_profile(&name).is_none()),
            login_region: all.and_then(|all| login_region(&all, &name)),
            name,
            retries,
        }
    }
}

fn login_region(all: &ProfileSet, name: &str) -> Option<String> {
    let sources = std::iter::successors(all.get_profile(name), |profile| {
        all.get_profile(profile.get("source_profile")?)
    });
    let of_session = sources
        .take(MOST_SOURCE_PROFILES)
        .find(|profile| profile.get("login_session").is_some())?;
    of_session.get("region").map(str::to_owned)
}

//! AWS credentials. A tenant's are explicit, so no default chain is ever consulted for one.

use std::time::{Duration, SystemTime};

use aws_config::SdkConfig;
use aws_sdk_sts::config::Credentials;
use document::SecretText;

use super::{chain, sdk};
use crate::account::STS_ENDPOINT;
use crate::{CacheKey, Error, Scope, ServiceAccount, Settings};

const ROLE_ANNOTATION: &str = "eks.amazonaws.com/role-arn";
const PROVIDER_NAME: &str = "flux-sops";
const LONGEST_SESSION_NAME: usize = 64;

pub struct Identity {
    source: Source,
    /// A role to assume, or empty.
    role: String,
    /// Tells apart any two identities that AWS might treat differently.
    pub fingerprint: String,
}

enum Source {
    Static(Credentials),
    Workload(ServiceAccount),
    Ambient { profile: String },
}

impl Identity {
    /// From `aws_access_key_id` and the others. `spell` gives each name as the settings have it.
    pub fn from_keys(settings: &Settings, spell: fn(&str) -> String) -> Result<Self, Error> {
        let source = Source::Static(static_credentials(settings, spell)?);
        Ok(Self {
            source,
            role: String::new(),
            fingerprint: settings.fingerprint(),
        })
    }

    /// The object's service account, else the process's own identity if that is allowed. `entry` is
    /// what a tenant could add to its Secret instead.
    pub async fn without_keys(scope: &Scope, profile: &str, entry: &str) -> Result<Self, Error> {
        if let Some(account) = scope.service_account().await? {
            let fingerprint = account.fingerprint();
            return Ok(Self {
                source: Source::Workload(account),
                role: String::new(),
                fingerprint,
            });
        }
        scope
            .ambient()
            .ok_or_else(|| scope.no_credential(entry, "AWS_ACCESS_KEY_ID"))?;
        // In a controller the profiles are the administrator's, and a tenant's file may not choose
        // among them.
        let profile = if scope.config().single_user {
            profile
        } else {
            ""
        };
        let source = Source::Ambient {
            profile: profile.to_owned(),
        };
        Ok(Self {
            source,
            role: String::new(),
            fingerprint: format!("ambient {profile}"),
        })
    }

    pub fn assuming(self, role: &str) -> Self {
        Self {
            role: role.to_owned(),
            fingerprint: format!("{role:?} {}", self.fingerprint),
            ..self
        }
    }

    fn profile(&self) -> Option<&str> {
        match &self.source {
            Source::Ambient { profile } if !profile.is_empty() => Some(profile),
            _ => None,
        }
    }

    /// Runs `call` with a configuration that has this identity's credentials.
    pub(super) async fn with_config<T, Call: Future<Output = Result<T, Error>>>(
        &self,
        scope: &Scope,
        region: &super::Region,
        call: impl FnOnce(SdkConfig) -> Call + Clone,
    ) -> Result<T, Error> {
        let region = region.0.as_str();
        let configured_call = |login| async move {
            let credentials = Some(credentials_of(&login));
            call(sdk::config(scope, region, self.profile(), credentials).await?).await
        };
        let login = self.log_in(scope, region);
        scope
            .with_login(&["aws", &self.fingerprint, region], login, configured_call)
            .await
    }

    async fn sts(
        &self,
        scope: &Scope,
        region: &str,
        credentials: Option<Credentials>,
    ) -> Result<aws_sdk_sts::Client, Error> {
        let shared = sdk::config(scope, region, self.profile(), credentials).await?;
        let mut config =
            aws_sdk_sts::config::Builder::from(&shared).retry_classifier(sdk::LeaveThrottlingToUs);
        if let Source::Workload(account) = &self.source
            && let Ok(address) = account.annotation(STS_ENDPOINT)
        {
            // Other hosts in AWS's domains belong to its customers.
            let official = [
                "sts.amazonaws.com",
                &format!("sts.{region}.amazonaws.com"),
                &format!("sts.{region}.amazonaws.com.cn"),
                &format!("sts-fips.{region}.amazonaws.com"),
            ];
            let url = scope.admit(address, &official)?;
            config = config
                .endpoint_url(url)
                .use_fips(false)
                .use_dual_stack(false);
        }
        Ok(aws_sdk_sts::Client::from_conf(config.build()))
    }

    /// The credentials as one line each, which is the form that the login cache holds.
    async fn log_in(
        &self,
        scope: &Scope,
        region: &str,
    ) -> Result<(SecretText, Option<Duration>), Error> {
        let mut credentials = self.own_credentials(scope, region).await?;
        if !self.role.is_empty() {
            let sts = self.sts(scope, region, Some(credentials)).await?;
            let request = sts
                .assume_role()
                .role_arn(&self.role)
                .role_session_name(self.session_name(scope, region));
            let reply = sdk::call(scope, "AWS STS", || request.clone().send()).await?;
            credentials = session(reply.credentials)?;
        }
        let lines = [
            credentials.access_key_id(),
            credentials.secret_access_key(),
            credentials.session_token().unwrap_or(""),
        ];
        let lifetime = credentials
            .expiry()
            .map(|expiry| expiry.duration_since(SystemTime::now()).unwrap_or_default());
        Ok((lines.join("\n").into(), lifetime))
    }

    async fn own_credentials(&self, scope: &Scope, region: &str) -> Result<Credentials, Error> {
        match &self.source {
            Source::Static(credentials) => Ok(credentials.clone()),
            Source::Workload(account) => {
                let role = account.annotation(ROLE_ANNOTATION)?;
                let sts = self.sts(scope, region, None).await?;
                let token = scope
                    .service_account_token(account, "sts.amazonaws.com")
                    .await?;
                let request = sts
                    .assume_role_with_web_identity()
                    .role_arn(role)
                    .web_identity_token(token.expose())
                    .role_session_name(self.session_name(scope, region));
                let reply = sdk::call(scope, "AWS STS", || request.clone().send()).await?;
                session(reply.credentials)
            }
            Source::Ambient { profile } => {
                let from_environment =
                    static_credentials(&scope.config().environment, str::to_uppercase);
                if let (Ok(credentials), "") = (from_environment, profile.as_str()) {
                    return Ok(credentials);
                }
                chain::credentials(scope, region, self.profile()).await
            }
        }
    }

    /// CloudTrail shows it, so it names the tenant. For a service account it is Flux's name.
    fn session_name(&self, scope: &Scope, region: &str) -> String {
        let name = match (&self.source, scope.namespace()) {
            (Source::Workload(account), _) => {
                format!("{}.{}.{region}.fluxcd.io", account.name, account.namespace)
            }
            (_, "") => scope
                .config()
                .environment
                .get("AWS_ROLE_SESSION_NAME")
                .unwrap_or(PROVIDER_NAME)
                .to_owned(),
            (_, namespace) => format!("{PROVIDER_NAME}.{namespace}"),
        };
        if name.len() <= LONGEST_SESSION_NAME {
            return name;
        }
        format!("{name:.51}-{:.12}", CacheKey::of([name.as_str()]).to_hex())
    }
}

/// The reverse of [`Identity::log_in`].
fn credentials_of(login: &SecretText) -> Credentials {
    let mut lines = login.expose().split('\n').map(str::to_owned);
    let id = lines.next().unwrap_or_default();
    let secret = lines.next().unwrap_or_default();
    Credentials::new(
        id,
        secret,
        lines.next().filter(|token| !token.is_empty()),
        None,
        PROVIDER_NAME,
    )
}

fn static_credentials(
    settings: &Settings,
    spell: fn(&str) -> String,
) -> Result<Credentials, Error> {
    let field = |name: &str| {
        settings
            .require(&spell(name))
            .map(|value| value.trim().to_owned())
    };
    let id = field("aws_access_key_id")?;
    let secret = field("aws_secret_access_key")?;
    Ok(Credentials::new(
        id,
        secret,
        field("aws_session_token").ok(),
        None,
        PROVIDER_NAME,
    ))
}

fn session(issued: Option<aws_sdk_sts::types::Credentials>) -> Result<Credentials, Error> {
    let issued = issued.ok_or_else(|| Error::new("STS returned no credentials"))?;
    let expiry = issued.expiration.try_into().ok();
    let token = Some(issued.session_token);
    Ok(Credentials::new(
        issued.access_key_id,
        issued.secret_access_key,
        token,
        expiry,
        PROVIDER_NAME,
    ))
}

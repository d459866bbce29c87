//! Leased secrets, such as those of Vault's database engine, in the form that is stored between
//! reconciliations.

use document::SecretText;
use serde::{Deserialize, Serialize, Serializer};
use services::Scope;
#[cfg(feature = "vault")]
use services::vault::{AuthReply, SecretReply, Vault};

use crate::{Error, Stage};

const FORMAT_VERSION: u32 = 1;

/// Times are seconds since 1970, and durations are seconds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lease {
    pub path: String,
    /// Stands for the server and the login. Another one gets another lease.
    pub(super) origin: String,
    pub(super) id: String,
    pub(super) address: String,
    pub(super) namespace: Option<String>,
    pub(super) authority: Option<String>,
    /// Vault ends a lease with the token that obtained it, so that token is kept and renewed too.
    #[serde(serialize_with = "expose")]
    pub(super) token: SecretText,
    /// The lifetime of a token from a login; `None` if it has no end, or is the user's own to look
    /// after.
    pub(super) token_lifetime: Option<i64>,
    /// `None` if the token has no end, or cannot be renewed again.
    pub(super) token_renew_at: Option<i64>,
    /// The credentials, as JSON.
    #[serde(serialize_with = "expose")]
    pub(super) data: SecretText,
    pub(super) lifetime: i64,
    /// One that is not, such as an AWS session, is replaced when it would have been renewed.
    pub(super) renewable: bool,
    pub(super) renew_at: i64,
    pub(super) expires_at: i64,
    /// It cannot be renewed in full again, so the next resolution obtains another.
    pub(super) spent: bool,
    /// The last resolution used it.
    #[serde(skip)]
    pub(super) in_use: bool,
}

fn expose<S: Serializer>(secret: &SecretText, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(secret.expose())
}

/// The leases of one release.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Leases(pub(super) Vec<Lease>);

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    leases: Vec<Lease>,
}

pub(super) fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// A refusal is final. An outage is waited out for as long as the lease lasts; 412 is a standby
/// that lags behind.
fn is_refusal(error: &services::Error) -> bool {
    error
        .status
        .is_some_and(|status| (400..500).contains(&status) && ![408, 412, 429].contains(&status))
}

impl Leases {
    pub fn decode(stored: &[u8]) -> Result<Self, Error> {
        let stored = serde_json::from_slice::<Stored>(stored)
            .ok()
            .filter(|stored| stored.version == FORMAT_VERSION);
        let unreadable = "the stored leases are damaged or from a newer version; delete their Secret to start afresh";
        stored
            .map(|stored| Self(stored.leases))
            .ok_or_else(|| Stage::Reference.error(unreadable))
    }

    pub fn encode(&self) -> SecretText {
        serde_json::to_string(&Stored {
            version: FORMAT_VERSION,
            leases: self.0.clone(),
        })
        .unwrap_or_default()
        .into()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Lease> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the last resolution left any lease unused.
    pub fn has_unused(&self) -> bool {
        self.0.iter().any(|lease| !lease.in_use)
    }

    /// How many leases still have time left, and can be renewed.
    pub fn count_healthy(&self) -> usize {
        self.0
            .iter()
            .filter(|lease| !lease.spent && lease.expires_at > now())
            .count()
    }

    /// How long until a lease needs renewing.
    pub fn next_renewal(&self) -> Option<std::time::Duration> {
        let times = self.0.iter().flat_map(|lease| {
            [
                (!lease.spent).then_some(lease.renew_at),
                lease.token_renew_at,
            ]
        });
        let earliest = times.flatten().min()?;
        Some(std::time::Duration::from_secs(
            earliest.saturating_sub(now()).max(1) as u64,
        ))
    }

    /// Renews the leases that are due and forgets those that have ended. Returns what went wrong.
    pub async fn renew(&mut self, scope: &Scope) -> Vec<String> {
        self.0.retain(|lease| lease.expires_at > now());
        let mut problems = Vec::new();
        for lease in &mut self.0 {
            let retry_at = now()
                + ((lease.expires_at - now()).min(lease.token_lifetime.unwrap_or(i64::MAX) / 2)
                    / 4)
                .clamp(1, 30);
            // Also for a spent lease: a release that cannot upgrade yet still runs on it.
            if lease.token_renew_at.is_some_and(|due| due <= now())
                && let Err(error) = lease.renew_token(scope).await
            {
                lease.token_renew_at = (!is_refusal(&error)).then_some(retry_at);
                if lease.token_lifetime.is_some() {
                    lease.spent |= is_refusal(&error);
                    problems.push(format!(
                        "cannot renew the login that holds the lease on {}: {error}",
                        lease.path
                    ));
                }
            }
            if lease.spent || lease.renew_at > now() {
                continue;
            }
            if !lease.renewable {
                lease.spent = true;
            } else if let Err(error) = lease.renew(scope).await {
                lease.spent = is_refusal(&error);
                lease.renew_at = retry_at;
                problems.push(format!("cannot renew the lease on {}: {error}", lease.path));
            }
        }
        problems
    }

    /// As [`Self::revoke_unused`], for the leases that `kept` lacks.
    pub async fn revoke_all_but(&mut self, kept: &Self, scope: &Scope) -> Vec<String> {
        self.0
            .iter_mut()
            .for_each(|lease| lease.in_use = kept.iter().any(|other| other.id == lease.id));
        self.revoke_unused(scope).await
    }

    /// Revokes the leases that the last resolution did not use; all of them, if there was none.
    /// One that Vault refuses to revoke is left to expire. One that it could not be asked about is
    /// kept.
    pub async fn revoke_unused(&mut self, scope: &Scope) -> Vec<String> {
        let mut problems = Vec::new();
        for lease in std::mem::take(&mut self.0)
            .into_iter()
            .filter(|lease| lease.expires_at > now())
        {
            if lease.in_use {
                self.0.push(lease);
            } else if let Err(error) = lease.revoke(scope).await {
                problems.push(format!(
                    "cannot revoke the lease on {0}: {error}; the login needs `update` on sys/leases/revoke/{0}/*",
                    lease.path
                ));
                self.0.extend((!is_refusal(&error)).then_some(lease));
            }
        }
        problems
    }
}

#[cfg(feature = "vault")]
impl Lease {
    /// The stored address is checked again: the Secret that holds it is in the tenant's namespace.
    async fn server(&self, scope: &Scope) -> Result<Vault, services::Error> {
        let mut vault = Vault::at(scope, &self.address, false).await?;
        vault.namespace = self.namespace.clone();
        vault.authority = self.authority.clone();
        vault.withhold_client_certificate();
        Ok(vault)
    }

    async fn renew_token(&mut self, scope: &Scope) -> Result<(), services::Error> {
        let reply = self
            .server(scope)
            .await?
            .write(
                "auth/token/renew-self",
                Some(&self.token),
                &serde_json::json!({}),
            )
            .await?;
        let granted = reply
            .parse::<AuthReply>()?
            .auth
            .lease_duration
            .cast_signed();
        let is_last = self.token_lifetime.is_some_and(|full| granted < full);
        self.spent |= is_last;
        self.token_renew_at = (granted > 0 && !is_last).then(|| half_time(granted));
        Ok(())
    }

    async fn renew(&mut self, scope: &Scope) -> Result<(), services::Error> {
        let vault = self.server(scope).await?;
        let request = serde_json::json!({"lease_id": self.id, "increment": self.lifetime});
        let reply = vault
            .write("sys/leases/renew", Some(&self.token), &request)
            .await?;
        let granted = reply.parse::<SecretReply>()?.lease_duration;
        // Less than was asked for means that the maximum lifetime is near.
        self.spent = granted < self.lifetime;
        self.renew_at = half_time(granted);
        self.expires_at = now() + granted;
        Ok(())
    }

    async fn revoke(&self, scope: &Scope) -> Result<(), services::Error> {
        let path = format!("sys/leases/revoke/{}", self.id);
        self.server(scope)
            .await?
            .write(&path, Some(&self.token), &serde_json::json!({"sync": true}))
            .await
            .map(drop)
    }
}

/// Renewal comes at half time, which leaves the other half for an upgrade if it fails.
#[cfg(feature = "vault")]
pub(super) fn half_time(lifetime: i64) -> i64 {
    now() + (lifetime / 2).max(1)
}

/// Stored leases still open in a build without Vault, and run out by themselves.
#[cfg(not(feature = "vault"))]
impl Lease {
    async fn renew_token(&mut self, scope: &Scope) -> Result<(), services::Error> {
        self.revoke(scope).await
    }

    async fn renew(&mut self, scope: &Scope) -> Result<(), services::Error> {
        self.revoke(scope).await
    }

    async fn revoke(&self, _: &Scope) -> Result<(), services::Error> {
        Err(services::Error::new("this build has no Vault support"))
    }
}

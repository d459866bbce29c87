//! A service account, and the identity that its annotations choose.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use crate::{Config, Endpoint, Error};

pub(crate) const PROVIDER: &str = "credential.auth.fluxcd.io/provider";
const TYPE: &str = "credential.auth.fluxcd.io/type";
const AUDIENCES: &str = "credential.auth.fluxcd.io/audiences";
const EXPIRATION: &str = "credential.auth.fluxcd.io/expiration";
pub(crate) const VAULT_LOGIN_PATH: &str = "transit-engine.auth.fluxcd.io/login-path";
pub(crate) const VAULT_ROLE: &str = "transit-engine.auth.fluxcd.io/role";
pub(crate) const STS_ENDPOINT: &str = "aws.auth.fluxcd.io/sts-endpoint";

/// The annotations that say who the account is contain one of these.
const IDENTITY_DOMAINS: [&str; 4] = [
    ".auth.fluxcd.io/",
    "eks.amazonaws.com/",
    "iam.gke.io/",
    "azure.workload.identity/",
];
/// The shortest that the API server issues.
const SHORTEST_TOKEN: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Debug)]
pub struct ServiceAccount {
    pub namespace: String,
    pub name: String,
    uid: String,
    /// Only those that say who it is.
    annotations: BTreeMap<String, String>,
    /// With all of them, as leases of format 2 know the account.
    pub(crate) fingerprint_in_format_2: String,
}

pub struct TokenRequest {
    pub audiences: Vec<String>,
    pub seconds: i64,
}

impl ServiceAccount {
    /// Fails if the annotations ask for an identity that is incomplete or unsupported.
    pub fn new(
        namespace: String,
        name: String,
        uid: String,
        annotations: BTreeMap<String, String>,
    ) -> Result<Self, Error> {
        let mut account = Self {
            namespace,
            name,
            uid,
            annotations,
            fingerprint_in_format_2: String::new(),
        };
        account.fingerprint_in_format_2 = account.fingerprint();
        account
            .annotations
            .retain(|name, _| IDENTITY_DOMAINS.iter().any(|domain| name.contains(domain)));
        account.check_credential()?;
        Ok(account)
    }

    fn check_credential(&self) -> Result<(), Error> {
        let of_flux_2_10 = [
            PROVIDER,
            TYPE,
            AUDIENCES,
            EXPIRATION,
            VAULT_LOGIN_PATH,
            VAULT_ROLE,
            STS_ENDPOINT,
        ];
        if !of_flux_2_10
            .iter()
            .any(|name| self.annotations.contains_key(*name))
        {
            return Ok(());
        }
        for (name, supported) in [(PROVIDER, "kubernetes"), (TYPE, "jwt")] {
            let given = self.annotation(name)?;
            if given != supported {
                return Err(self.error(&format!(
                    "has {name}: {given:.60}, which flux-sops does not support; use {supported}"
                )));
            }
        }
        Ok(())
    }

    pub(crate) fn error(&self, cause: &str) -> Error {
        Error::new(format!("ServiceAccount {} {cause}", self.name))
    }

    pub fn annotation(&self, name: &str) -> Result<&str, Error> {
        let missing = || self.error(&format!("lacks the annotation {name}"));
        self.annotations
            .get(name)
            .map(String::as_str)
            .ok_or_else(missing)
    }

    /// Changes when the account is recreated or points to another identity. Stored leases hold its
    /// hash, so its form never changes.
    pub fn fingerprint(&self) -> String {
        let Self {
            namespace,
            name,
            uid,
            annotations,
            ..
        } = self;
        format!(
            "ServiceAccount {{ namespace: {namespace:?}, name: {name:?}, uid: {uid:?}, annotations: {annotations:?} }}"
        )
    }

    /// `usual_audience` is what the service expects unless it is set up otherwise.
    pub(crate) fn token_request(
        &self,
        usual_audience: &str,
        config: &Config,
    ) -> Result<TokenRequest, Error> {
        let listed = self.annotation(AUDIENCES).unwrap_or_default();
        let mut audiences: Vec<String> = listed
            .split([',', '\n'])
            .map(|audience| audience.trim().to_owned())
            .filter(|audience| !audience.is_empty())
            .collect();
        // With the API server's audience, whoever receives the token could act as the account.
        let is_allowed = |audience: &String| {
            let is_allowed_address = audience.parse::<Endpoint>().is_ok_and(|address| {
                config
                    .allowed
                    .iter()
                    .any(|allowed| allowed.covers(&address))
            });
            audience == usual_audience
                || is_allowed_address
                || config.allowed_audiences.contains(audience)
        };
        if let Some(refused) = audiences.iter().find(|audience| !is_allowed(audience)) {
            return Err(self.error(&format!(
                "asks for the audience {refused:.100}, which is not allowed; an administrator can list it with --allow-audience"
            )));
        }
        if audiences.is_empty() {
            audiences.push(usual_audience.to_owned());
        }
        Ok(TokenRequest {
            audiences,
            seconds: self.token_lifetime()?.as_secs(),
        })
    }

    fn token_lifetime(&self) -> Result<SignedDuration, Error> {
        let Ok(text) = self.annotation(EXPIRATION) else {
            return Ok(SHORTEST_TOKEN);
        };
        let lifetime = text.parse::<SignedDuration>().ok();
        lifetime
            .filter(|lifetime| *lifetime >= SHORTEST_TOKEN)
            .ok_or_else(|| self.error(&format!("needs a duration of 10m or more in {EXPIRATION}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KUBERNETES: [(&str, &str); 2] = [(PROVIDER, "kubernetes"), (TYPE, "jwt")];

    fn account(annotations: &[(&str, &str)]) -> Result<ServiceAccount, Error> {
        let annotations = annotations
            .iter()
            .map(|(name, text)| (name.to_string(), text.to_string()));
        ServiceAccount::new("a".into(), "b".into(), "1".into(), annotations.collect())
    }

    fn request(annotation: (&str, &str)) -> Result<TokenRequest, Error> {
        let config = Config {
            allowed: vec!["https://vault.example".parse().unwrap()],
            allowed_audiences: vec!["vault".into()],
            ..Config::default()
        };
        account(&[KUBERNETES[0], KUBERNETES[1], annotation])?.token_request("usual", &config)
    }

    #[test]
    fn only_identity_annotations_are_in_the_stored_fingerprint() {
        let annotated = account(&[("team", "shop"), ("eks.amazonaws.com/role-arn", "r")]);
        assert_eq!(
            annotated.unwrap().fingerprint(),
            r#"ServiceAccount { namespace: "a", name: "b", uid: "1", annotations: {"eks.amazonaws.com/role-arn": "r"} }"#
        );
    }

    #[test]
    fn an_incomplete_or_unsupported_identity_is_named() {
        for (annotations, cause) in [
            (&[(PROVIDER, "spiffe"), (TYPE, "jwt")][..], "spiffe"),
            (&[(PROVIDER, "kubernetes"), (TYPE, "x509")], "x509"),
            (&[(PROVIDER, "kubernetes")], TYPE),
            (&[(AUDIENCES, "vault")], PROVIDER),
        ] {
            let message = account(annotations).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }

    #[test]
    fn a_token_gets_only_allowed_audiences() {
        let listed = request((AUDIENCES, " usual,,vault\r\nhttps://vault.example/\n")).unwrap();
        assert_eq!(
            listed.audiences,
            ["usual", "vault", "https://vault.example/"]
        );
        assert_eq!(request((AUDIENCES, ",")).unwrap().audiences, ["usual"]);
        assert!(request((AUDIENCES, "vault,https://kubernetes.default.svc")).is_err());
        assert_eq!(request((EXPIRATION, "1h30m")).unwrap().seconds, 5400);
        assert!(request((EXPIRATION, "9m")).is_err());
    }
}

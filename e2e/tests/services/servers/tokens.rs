//! Checking the proofs that a login carries, as an identity provider does.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use aws_lc_rs::signature::{KeyPair, RSA_PKCS1_2048_8192_SHA256, RsaKeyPair, UnparsedPublicKey};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use e2e::kubernetes::control_plane::ControlPlane;
use e2e::process::{command, run, scratch, unique};
use e2e::{Json, json};
use parking_lot::Mutex;

/// An RSA key and its self-signed certificate, both PEM.
pub struct Signer {
    /// Holds `key.pem` and `certificate.pem`.
    pub folder: PathBuf,
    pub key: String,
    pub certificate: String,
}

/// The one that the stand-ins know.
pub static REGISTERED: LazyLock<Signer> = LazyLock::new(Signer::generate);
pub static STRANGER: LazyLock<Signer> = LazyLock::new(Signer::generate);

pub fn der(pem: &str) -> Vec<u8> {
    BASE64_STANDARD
        .decode(
            pem.lines()
                .filter(|line| !line.starts_with("-----"))
                .collect::<String>(),
        )
        .unwrap()
}

impl Signer {
    fn generate() -> Self {
        Self::for_names("IP:127.0.0.1")
    }

    /// As openssl makes it by default: marked as a CA's.
    pub fn for_names(names: &str) -> Self {
        let folder = scratch("signer");
        let arguments =
            "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out certificate.pem";
        run(command("openssl")
            .args(arguments.split(' '))
            .args(["-addext", &format!("subjectAltName={names}")])
            .current_dir(&folder));
        let [key, certificate] = ["key.pem", "certificate.pem"]
            .map(|name| std::fs::read_to_string(folder.join(name)).unwrap());
        Self {
            folder,
            key,
            certificate,
        }
    }

    pub fn path(&self, file: &str) -> String {
        self.folder.join(file).to_str().unwrap().to_owned()
    }

    /// The header and claims of an RS256 JWT that this key signed, and that is valid now and for
    /// about an hour at most.
    pub fn verify(&self, jwt: &str) -> Option<(Json, Json)> {
        let (signed, signature) = jwt.rsplit_once('.')?;
        let pair = RsaKeyPair::from_pkcs8(&der(&self.key)).unwrap();
        let public =
            UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, pair.public_key().as_ref());
        public
            .verify(
                signed.as_bytes(),
                &BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?,
            )
            .ok()?;
        let read =
            |part| serde_json::from_slice::<Json>(&BASE64_URL_SAFE_NO_PAD.decode(part).ok()?).ok();
        let (header, claims) = signed.split_once('.')?;
        let (header, claims, now) = (
            read(header)?,
            read(claims)?,
            jiff::Timestamp::now().as_second(),
        );
        let is_current =
            claims["iat"].as_i64()? <= now && (now..=now + 3660).contains(&claims["exp"].as_i64()?);
        (header["alg"] == "RS256" && header["typ"] == "JWT" && is_current)
            .then_some((header, claims))
    }
}

/// `NAMESPACE:NAME` of the service account whose token this is, if the API server issued it for
/// `audience`.
pub fn service_account_of(token: &str, audience: &str) -> Option<String> {
    let review = json!({"spec": {"token": token, "audiences": [audience]}});
    let review = ControlPlane::shared()
        .cluster
        .request(
            "POST",
            "/apis/authentication.k8s.io/v1/tokenreviews",
            &review,
        )
        .ok()?;
    Some(
        review["status"]["user"]["username"]
            .as_str()?
            .strip_prefix("system:serviceaccount:")?
            .to_owned(),
    )
}

/// Access tokens, and whom each was issued to.
#[derive(Default)]
pub struct Issued(Mutex<HashMap<String, String>>);

impl Issued {
    pub fn issue(&self, principal: &str) -> String {
        let token = unique("CANARY-access");
        self.0.lock().insert(token.clone(), principal.to_owned());
        token
    }

    pub fn principal(&self, token: &str) -> Option<String> {
        self.0.lock().get(token).cloned()
    }
}

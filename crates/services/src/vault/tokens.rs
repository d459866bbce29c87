//! The tokens that this process has logged in for. Vault would keep each for its whole lifetime, 32
//! days by default, so they are revoked once they are out of use.

use std::pin::Pin;
use std::time::{Duration, Instant};

use document::SecretText;
use parking_lot::Mutex;

use super::replies::TokenTimes;

/// Revoking is a courtesy, and must not hold up an exit.
const REVOCATION_TIME: Duration = Duration::from_secs(2);

static ISSUED: Mutex<Vec<Issued>> = Mutex::new(Vec::new());

pub(super) struct Issued {
    pub token: SecretText,
    pub at: Instant,
    /// Seconds; 0 for a token without an end.
    pub lifetime: i64,
    pub kind: String,
    /// `None` if it must stay.
    pub revocation: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

impl Issued {
    pub fn revoke_after(self, time_in_use: Duration) {
        let token = self.token.clone();
        ISSUED.lock().push(self);
        tokio::spawn(async move {
            tokio::time::sleep(time_in_use).await;
            let retired: Vec<Self> = ISSUED
                .lock()
                .extract_if(.., |issued| issued.token == token)
                .collect();
            revoke(retired).await;
        });
    }
}

/// Spares a token that a lease would end with. Returns its times if it comes from a login of ours.
pub fn keep_token(token: &SecretText) -> Option<TokenTimes> {
    let mut all = ISSUED.lock();
    let issued = all.iter_mut().find(|issued| issued.token == *token)?;
    issued.revocation = None;
    let left =
        (issued.lifetime - issued.at.elapsed().as_secs().cast_signed()).max(issued.lifetime.min(1));
    Some(TokenTimes {
        ttl: left,
        creation_ttl: Some(issued.lifetime),
        type_: issued.kind.clone(),
    })
}

pub(crate) async fn revoke_idle_tokens() {
    let all = std::mem::take(&mut *ISSUED.lock());
    revoke(all).await;
}

async fn revoke(tokens: Vec<Issued>) {
    let mut requests = tokio::task::JoinSet::new();
    for revocation in tokens.into_iter().filter_map(|issued| issued.revocation) {
        requests.spawn(tokio::time::timeout(REVOCATION_TIME, revocation));
    }
    requests.join_all().await;
}

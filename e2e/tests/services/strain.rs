//! Caches, throttling and services that hang.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use e2e::kubernetes::cluster::condition;
use e2e::tenant::with_password;
use e2e::{Trial, json, trials, wait_until};
use parking_lot::RwLock;

use crate::servers::moto::{self, Aws, OWN_ACCOUNT};
use crate::servers::stand_in::StandIn;
use crate::servers::vault::{ROOT_TOKEN, VAULT};
use crate::support::{Cli, Release, allow, encrypt, start_world, with};

pub fn trials() -> Vec<Trial> {
    trials![
        unchanged_reconciles_make_one_call_and_throttling_slows_us,
        a_hanging_service_holds_up_only_those_who_need_it,
        a_silent_service_meets_the_deadline,
        a_revoked_key_stops_working_after_the_cache_time,
    ]
}

/// A door to Vault that holds every request while the lock is held for writing.
fn slow_vault() -> (StandIn, Arc<RwLock<()>>) {
    let door = Arc::new(RwLock::new(()));
    let waiting = door.clone();
    let server = StandIn::start(move |request| {
        drop(waiting.read());
        request.forward(&VAULT.url)
    });
    (server, door)
}

fn unchanged_reconciles_make_one_call_and_throttling_slows_us() {
    let (aws, arn) = (Aws::start(), moto::create_key(OWN_ACCOUNT, "eu-west-1"));
    let world = start_world("flux", &["--key-cache-ttl=1h"], &aws.environment());
    let (tenant, file) = (
        world.tenant(),
        moto::encrypt_password(&["--kms", &arn], "CANARY-1"),
    );
    let release = Release::with_keys(&tenant, "shop", &file, &moto::entries("tenant"));
    release.delivers("CANARY-1");
    (0..100).for_each(|_| tenant.reconcile(&world.controller, "shop"));
    // A changed file is decrypted again, with the cached data key.
    let revision = || e2e::binding::annotation(&tenant.release("shop"), "bound-chart").clone();
    let before = revision();
    release.push(&format!("{file}\n"));
    wait_until("the new commit", || revision() != before);
    assert_eq!(aws.decryptions().len(), 1);

    aws.is_throttling.store(true, Ordering::Relaxed);
    release.push(&moto::encrypt_password(&["--kms", &arn], "CANARY-2"));
    assert_eq!(
        release
            .fails(&["is throttling requests; backing off"])
            .values()["db"]["password"],
        "CANARY-1"
    );
    aws.is_throttling.store(false, Ordering::Relaxed);
    release.delivers("CANARY-2");
    let calls = aws.decryptions();
    let pauses: Vec<Duration> = calls[1..]
        .windows(2)
        .map(|pair| pair[1].at - pair[0].at)
        .collect();
    let doubles = pauses
        .iter()
        .enumerate()
        .all(|(count, pause)| *pause >= Duration::from_secs(1 << count));
    assert!(pauses.len() >= 2 && doubles, "{pauses:?}");
}

fn a_hanging_service_holds_up_only_those_who_need_it() {
    let (key, (slow, door)) = (VAULT.transit_key(), slow_vault());
    let flags = [
        &*allow(&slow.url),
        &allow(&VAULT.url),
        "--concurrent=1",
        "--key-service-timeout=10m",
    ];
    let world = start_world("flux", &flags, &[]);
    let (stuck, other) = ([world.tenant(), world.tenant()], world.tenant());
    let through_door = |file: &str| file.replace(&VAULT.url, &slow.url);
    let (file, closed) = (key.encrypt("CANARY-slow"), door.write());

    let flags = [
        "--hc-vault-transit",
        &key.uri,
        "--age",
        &other.key.recipient,
    ];
    let both = encrypt(
        &flags,
        &[("VAULT_TOKEN", ROOT_TOKEN)],
        &with_password("CANARY-local"),
    );
    let entries = with(&key.entries(), &json!({"age.agekey": other.key.identity}));
    Release::with_keys(&other, "local", &through_door(&both), &entries).delivers("CANARY-local");
    slow.assert_untouched();

    // More tenants hang than the controller has workers.
    let waiting = stuck
        .each_ref()
        .map(|tenant| Release::with_keys(tenant, "shop", &through_door(&file), &key.entries()));
    wait_until("both calls", || slow.count("decrypt") == 2);
    Release::with_keys(&other, "remote", &file, &key.entries()).delivers("CANARY-slow");
    for tenant in &stuck {
        assert_ne!(
            condition(&tenant.release("shop"), "ValuesDecrypted")["reason"],
            "DecryptionFailed"
        );
        assert_eq!(tenant.delivered_values("shop"), None);
    }
    drop(closed);
    for release in waiting {
        release.delivers("CANARY-slow");
    }
}

fn a_silent_service_meets_the_deadline() {
    let (key, (slow, door)) = (VAULT.transit_key(), slow_vault());
    let (file, closed) = (
        key.encrypt("CANARY-late").replace(&VAULT.url, &slow.url),
        door.write(),
    );
    let world = start_world(
        "flux",
        &[&allow(&slow.url), "--key-service-timeout=2s"],
        &[],
    );
    let tenant = world.tenant();
    let release = Release::with_keys(&tenant, "shop", &file, &key.entries());
    release.is_denied(&["did not answer within 2s"]);
    drop(closed);
    release.delivers("CANARY-late");

    let closed_port = "http://127.0.0.1:1";
    let environment = [("VAULT_ADDR", closed_port), ("VAULT_TOKEN", &key.token)];
    Cli::values(&file.replace(&slow.url, closed_port), &[], &environment)
        .fails(&["cannot reach http://127.0.0.1:1"]);
}

fn a_revoked_key_stops_working_after_the_cache_time() {
    let key = VAULT.transit_key();
    let world = start_world("flux", &[&allow(&VAULT.url), "--key-cache-ttl=2s"], &[]);
    let (tenant, file) = (world.tenant(), key.encrypt("CANARY-revoked"));
    let release = Release::with_keys(&tenant, "shop", &file, &key.entries());
    release.delivers("CANARY-revoked");
    VAULT.write("auth/token/revoke", &json!({"token": key.token}));
    std::thread::sleep(Duration::from_secs(2));
    // The same data key, in a file that has to be decrypted anew.
    release.push(&format!("{file}\n"));
    assert_eq!(
        release.fails(&["HTTP 403"]).values()["db"]["password"],
        "CANARY-revoked",
        "the last good values stay"
    );
}

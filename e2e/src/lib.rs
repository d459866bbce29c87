//! Test code only: a real control plane on loopback, a stand-in for source-controller, and tenants
//! to act as.

pub mod binding;
pub mod bootstrap;
pub mod controller;
pub mod docs;
pub mod flux;
pub mod kubernetes;
pub mod process;
pub mod repositories;
pub mod stage;
pub mod stand_ins;
pub mod tenant;
pub mod world;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use libtest_mimic::Trial;
pub use serde_json::{Value as Json, json};

/// Every secret in a test starts with this, so that one search finds any leak.
pub const CANARY: &str = "CANARY";
/// How long a condition may take to come true. Generous: tests assert order and counts, never
/// speed.
const PATIENCE_SECONDS: u64 = 90;

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .unwrap()
});

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// A number from the environment.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// Polls until `check` gives `Ok`. On a timeout, the last `Err` says what was seen instead.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Result<T, String>) -> T {
    let patience = setting("FLUX_SOPS_PATIENCE", PATIENCE_SECONDS);
    let started = Instant::now();
    loop {
        match check() {
            Ok(found) => return found,
            Err(seen) => {
                assert!(
                    started.elapsed().as_secs() < patience,
                    "gave up waiting for {what}; last saw: {seen}"
                )
            }
        }
        std::thread::sleep(
            (started.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(250)),
        );
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut check: impl FnMut() -> bool) {
    eventually(what, || {
        check().then_some(()).ok_or_else(|| "not yet".into())
    });
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in: {text}");
    }
}

/// RFC 7386: null removes.
pub fn merge(base: &mut Json, patch: &Json) {
    let (Some(fields), true) = (patch.as_object(), base.is_object()) else {
        return *base = patch.clone();
    };
    for (name, value) in fields {
        if value.is_null() {
            base.as_object_mut().unwrap().remove(name);
        } else {
            merge(&mut base[name], value);
        }
    }
}

pub fn parse_yaml(text: &str) -> Vec<Json> {
    serde_saphyr::from_multiple::<Json>(text)
        .unwrap()
        .into_iter()
        .filter(|document| !document.is_null())
        .collect()
}

/// The trials for some `fn()`s of the calling module.
#[macro_export]
macro_rules! trials {
    ($($scenario:ident),* $(,)?) => {
        vec![$($crate::Trial::test(format!("{}::{}", module_path!().rsplit("::").next().unwrap(), stringify!($scenario)), || {
            $scenario();
            Ok(())
        })),*]
    };
}

/// Reports the trials as ignored, with the reason, if there is one.
pub fn skip_if(reason: Option<String>, trials: Vec<Trial>) -> Vec<Trial> {
    let Some(reason) = reason else { return trials };
    trials
        .into_iter()
        .map(|trial| {
            trial
                .with_ignored_flag(true)
                .with_kind(format!("skipped: {reason}"))
        })
        .collect()
}

pub fn run_trials(trials: Vec<Trial>) -> std::process::ExitCode {
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit_code()
}

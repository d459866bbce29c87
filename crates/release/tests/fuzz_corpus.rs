//! Replays the fuzzers' kept inputs, among them each one that ever failed.

#[path = "../../../fuzz/checks.rs"]
mod checks;

const CORPUS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/fuzz");

fn replay(target: &str, check: fn(&[u8])) {
    let inputs: Vec<_> = std::fs::read_dir(format!("{CORPUS}/{target}"))
        .unwrap()
        .collect();
    assert!(!inputs.is_empty());
    for input in inputs {
        let path = input.unwrap().path();
        let bytes = std::fs::read(&path).unwrap();
        assert!(
            std::panic::catch_unwind(|| check(&bytes)).is_ok(),
            "{} fails",
            path.display()
        );
    }
}

#[test]
fn enc_value() {
    replay("enc_value", checks::enc_value);
}

#[test]
fn metadata() {
    replay("metadata", checks::metadata);
}

#[test]
fn yaml_values() {
    replay("yaml_values", checks::yaml_values);
}

#[test]
fn archive_paths() {
    replay("archive_paths", checks::archive_paths);
}

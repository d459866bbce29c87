//! Replays the kept inputs of the PGP fuzzer.
#![cfg(any(feature = "pgp", feature = "pgp-openssl"))]

extern crate flux_sops_sops as sops;

#[path = "../../../fuzz/pgp.rs"]
mod pgp;

const CORPUS: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../fixtures/fuzz/pgp_packets"
);

#[test]
fn no_kept_input_fails() {
    for input in std::fs::read_dir(CORPUS).unwrap() {
        pgp::pgp_packets(&std::fs::read(input.unwrap().path()).unwrap());
    }
}

#[test]
fn the_seeds_reach_the_inside_of_each_container() {
    let seed = |name| std::fs::read(format!("{CORPUS}/{name}")).unwrap();
    for message in [
        seed("cfb"),
        seed("ocb"),
        pgp::sealed(&seed("literal")),
        pgp::sealed(&seed("compressed")),
    ] {
        assert_eq!(pgp::open(&message).map(|key| key.expose().len()), Some(32));
    }
}

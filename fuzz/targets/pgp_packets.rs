#![no_main]

#[path = "../pgp.rs"]
mod pgp;

libfuzzer_sys::fuzz_target!(|input: &[u8]| pgp::pgp_packets(input));

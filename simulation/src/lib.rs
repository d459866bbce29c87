//! Test code only: drives the controller's real pairing decision through seeded histories of a
//! model of Flux.
//!
//! It is a crate of its own so that it alone is optimised in a debug build. It takes in the
//! decision's source files as they are.
#![cfg(test)]

#[allow(dead_code, unused_imports)]
#[path = "../../controller/src/helmrelease/pairing/mod.rs"]
mod pairing;

#[allow(dead_code)]
#[path = "../../controller/src/runtime/failure.rs"]
mod runtime;

mod controller;
mod flux;
mod histories;
mod repository;

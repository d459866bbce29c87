//! Flux's types, as far as we read them.

pub mod applier;
pub mod chart_template;
pub mod duration;
pub mod kustomization;
pub mod options;
pub mod release;
pub mod source;
pub mod status;

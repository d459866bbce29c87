//! The flag that every command which runs helm has.

use std::path::PathBuf;

use clap::Args;

#[derive(Args, Clone)]
pub struct HelmArgs {
    /// The helm program, 3.17 or later
    #[arg(
        long = "helm",
        value_name = "PROGRAM",
        env = "FLUX_SOPS_HELM",
        hide_env_values = true,
        default_value = "helm"
    )]
    pub program: PathBuf,
}

//! `setup` and `doctor`.

use std::process::ExitCode;

use anyhow::Result;
use controller::Diagnosis;
use repository::setup::{Route, SetupOptions};

use crate::args::SetupArgs;
use crate::escape;
use crate::output::{self, Colour};

pub async fn setup(args: SetupArgs) -> Result<()> {
    let setup = repository::setup::setup(&SetupOptions {
        folder: args.folder,
        image: args.image,
        mutating_policy: args.mutating_policy,
        no_crd_patch: args.no_crd_patch,
        kustomize: args.kustomize.program,
    })
    .await?;
    for path in &setup.written {
        output::print(format!("wrote {}\n", escape::line(&path.to_string_lossy())).as_bytes())?;
    }
    if !setup.has_health_check && !setup.written.is_empty() {
        output::warning(
            "no Kustomization or FluxInstance in the folder syncs it from Git, so Flux will not show an outage of \
             flux-sops; put that manifest there and run this again, or alert on our metrics",
        );
    }
    output::note(match setup.route {
        _ if setup.written.is_empty() => "nothing is new",
        _ if !setup.patches_crd => {
            "commit and push that, then run `flux-sops doctor`; write our fields in the annotation flux-sops/values"
        }
        Route::Bootstrap => "commit and push that, then run `flux-sops doctor`",
        Route::Operator => {
            "merge the output of `flux-sops crd patch --require-reference -o flux-instance` into the FluxInstance, and commit both"
        }
        Route::Install => {
            "the folder has no CRDs of Flux, so run `flux-sops crd apply --require-reference`, then commit"
        }
    });
    Ok(())
}

pub async fn doctor() -> Result<ExitCode> {
    let diagnoses = controller::doctor().await?;
    for diagnosis in &diagnoses {
        let (colour, sign, text) = match diagnosis {
            Diagnosis::Fact(fact) => (Colour::Green, '✔', fact),
            Diagnosis::Notice(notice) => (Colour::Yellow, '!', notice),
            Diagnosis::Problem(problem) => (Colour::Red, '✗', problem),
        };
        let text = escape::line(text);
        output::print(format!("{} {text}\n", colour.paint(&std::io::stdout(), sign)).as_bytes())?;
    }
    let has_problem = diagnoses
        .iter()
        .any(|diagnosis| matches!(diagnosis, Diagnosis::Problem(_)));
    Ok(if has_problem {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

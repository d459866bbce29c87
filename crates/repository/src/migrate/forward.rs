//! The edits that move one release to our fields.

use anyhow::{Context, Result, bail, ensure};
use api::ValuesFrom;
use api::names::VALUES_ANNOTATION;
use document::Value;
use document::edit::{Edit, Fragment};

use super::draft::Step;
use super::entries::{Entry, Generator, classify};
use super::options::Form;
use super::secret_file::SecretFiles;
use super::written::Document;
use crate::manifests::Manifest;
use crate::manifests::annotation::{ANNOTATION, OUR_FIELDS};
use crate::manifests::applier::Applier;
use crate::manifests::object_id::ObjectId;
use crate::workspace::{Release, Workspace};

const VALUES_FROM: [&str; 2] = ["spec", "valuesFrom"];

pub(super) struct Conversion<'a> {
    pub release: &'a Manifest,
    pub step: Step,
    /// What the release no longer reads.
    pub generators: Vec<Generator<'a>>,
    pub secrets: Vec<&'a Manifest>,
}

/// `None` if there is nothing to convert. An error gives the reason why it is left as it is.
pub(super) fn convert<'a>(
    workspace: &'a Workspace,
    manifest: &'a Manifest,
    release: &Release,
    form: Form,
    secret_files: &mut SecretFiles,
) -> Result<Option<Conversion<'a>>> {
    let references = &release.object.spec.values_from;
    let entries = references
        .iter()
        .map(|reference| classify(workspace, release, reference));
    let entries = entries.collect::<Result<Vec<Entry<'a>>>>()?;
    let chosen = choose(&entries, references, workspace.options.release.is_some())?;
    if chosen
        .iter()
        .all(|index| matches!(entries[*index], Entry::Ours))
    {
        return Ok(None);
    }
    let document = Document::with_field(workspace, &release.manifest, &VALUES_FROM)?;
    document.require_unencrypted()?;
    let written = document
        .get(&VALUES_FROM)
        .and_then(Value::as_list)
        .unwrap_or_default();
    ensure!(
        written.len() == references.len(),
        "a patch adds to its valuesFrom"
    );

    let mut step = Step {
        subject: release.label(),
        ..Step::default()
    };
    let spec = &release.object.spec;
    let mut plain = Vec::new();
    let mut encrypted = Vec::new();
    let mut decrypter = None;
    let reads_one_secret = |a: &usize, b: &usize| matches!((&entries[*a], &entries[*b]), (Entry::Manifest(a), Entry::Manifest(b)) if std::ptr::eq(*a, *b));
    for run in chosen.chunk_by(reads_one_secret) {
        match &entries[run[0]] {
            Entry::Plain(generator) => plain.push(generator.values_file.clone()),
            Entry::Encrypted(generator) => {
                encrypted.push(generator.values_file.clone());
                decrypter = generator.object.origin.as_ref();
            }
            Entry::Manifest(secret) => {
                let read: Vec<&ValuesFrom> = run.iter().map(|index| &references[*index]).collect();
                encrypted.push(secret_files.make(workspace, secret, &read, &mut step)?);
                decrypter = secret.origin.as_ref();
            }
            Entry::Ours | Entry::Other => {
                plain.extend(spec.values_files_plain.clone());
                encrypted.extend(spec.values_files_encrypted.clone());
            }
        }
    }

    let mut fields = Vec::new();
    if spec.uses_our_fields() {
        let is_from_here = release
            .files_source()
            .is_some_and(|source| workspace.sources.is_own(&source));
        ensure!(
            is_from_here,
            "its files have another root than this repository's; list the others by hand"
        );
    } else {
        fields.push((
            "valuesFilesSourceRef",
            source_reference(workspace, release, &mut step)?,
        ));
    }
    for (field, files, listed) in [
        ("valuesFilesPlain", plain, &spec.values_files_plain),
        (
            "valuesFilesEncrypted",
            encrypted,
            &spec.values_files_encrypted,
        ),
    ] {
        if files != *listed {
            fields.push((
                field,
                Fragment::List(files.into_iter().map(Fragment::Text).collect()),
            ));
        }
    }
    if let Some(origin) = decrypter.filter(|_| spec.decryption.is_none()) {
        fields.push((
            "decryption",
            decryption(workspace, release, &origin.applier, &mut step),
        ));
    }
    let form = if spec.is_from_annotation {
        Form::Annotation
    } else if spec.uses_our_fields() {
        Form::Spec
    } else {
        form
    };
    write_fields(&document, &release.manifest, fields, form, &mut step);
    replace_entries(&document, release, &entries, &chosen, &mut step);

    let mut conversion = Conversion {
        release: manifest,
        step,
        generators: Vec::new(),
        secrets: Vec::new(),
    };
    for (_, entry) in entries
        .into_iter()
        .enumerate()
        .filter(|(index, _)| chosen.contains(index))
    {
        match entry {
            Entry::Plain(generator) | Entry::Encrypted(generator) => {
                conversion.generators.push(generator)
            }
            Entry::Manifest(secret) => conversion.secrets.push(secret),
            Entry::Ours | Entry::Other => {}
        }
    }
    Ok(Some(conversion))
}

/// The entries that our one entry takes the place of: all with secrets, and the generated
/// ConfigMaps right before them. A release without secrets is converted only if it `is_named`.
fn choose(entries: &[Entry<'_>], references: &[ValuesFrom], is_named: bool) -> Result<Vec<usize>> {
    let is_plain = |index: &usize| matches!(entries[*index], Entry::Plain(_));
    let mut chosen: Vec<usize> = (0..entries.len())
        .filter(|index| !is_plain(index) && !matches!(entries[*index], Entry::Other))
        .collect();
    if chosen.is_empty() && is_named {
        chosen.extend((0..entries.len()).rfind(is_plain));
    }
    let (Some(&first), Some(&last)) = (chosen.first(), chosen.last()) else {
        return Ok(chosen);
    };
    // An entry with a targetPath sets one value, so the proof can tell whether its place matters.
    let stands_between = |index: &usize| {
        !chosen.contains(index) && api::non_empty(&references[*index].target_path).is_none()
    };
    if let Some(index) = (first..last).find(stands_between) {
        bail!(
            "{} stands between its Secrets in valuesFrom, and our files have one place there",
            references[index].name
        );
    }
    let leading = (0..first).rev().take_while(is_plain).count();
    Ok((first - leading..first).chain(chosen).collect())
}

/// One in the release's own namespace, if any there serves this repository.
fn source_reference(workspace: &Workspace, release: &Release, step: &mut Step) -> Result<Fragment> {
    let namespace = release.object.namespace();
    let origin = release
        .manifest
        .origin
        .as_ref()
        .context("no Kustomization applies it")?;
    let usual = ObjectId::new("GitRepository", "flux-system", "flux-system");
    let applied_from = origin.applier.source.clone().unwrap_or(usual);
    let own = workspace.sources.own.iter().flatten();
    let neighbour = own.filter(|source| source.namespace == namespace).min();
    let source = match neighbour {
        Some(neighbour) if applied_from.namespace != namespace => neighbour,
        _ => &applied_from,
    };
    ensure!(
        workspace.sources.is_own(source),
        "it is applied from {source}, whose paths are not this repository's"
    );
    let mut fields = vec![
        ("kind", source.kind.as_str().into()),
        ("name", source.name.as_str().into()),
    ];
    if source.namespace != namespace {
        fields.push(("namespace", source.namespace.as_str().into()));
        step.notes.insert(format!(
            "{source} is read from other namespaces, which --no-cross-namespace-refs forbids"
        ));
    }
    Ok(Fragment::map(fields))
}

/// That of the Kustomization which decrypts the secrets today.
fn decryption(
    workspace: &Workspace,
    release: &Release,
    applier: &Applier,
    step: &mut Step,
) -> Fragment {
    let namespace = release.object.namespace();
    let kustomization = applier.kustomization.as_ref();
    let manifest = kustomization.and_then(|id| workspace.inventory.find(id));
    let account = manifest.and_then(|one| one.text(&["spec", "decryption", "serviceAccountName"]));
    let is_neighbour = kustomization.is_some_and(|id| id.namespace == namespace);
    let mut fields = vec![("provider", "sops".into())];
    if let Some(key) = &applier.key_secret {
        fields.push((
            "secretRef",
            Fragment::map([("name", key.name.as_str().into())]),
        ));
        if !is_neighbour {
            step.notes.insert(format!(
                "namespace {namespace} needs a Secret {}, with a key as in {key}",
                key.name
            ));
        }
    }
    if let Some(account) = account {
        fields.push(("serviceAccountName", account.into()));
        if !is_neighbour {
            step.notes.insert(format!(
                "namespace {namespace} needs a ServiceAccount {account} that may use the key"
            ));
        }
    }
    if fields.len() == 1 {
        let note = "the controller needs kustomize-controller's key: give it --sops-age-secret, or that cloud identity and --allow-ambient-credentials";
        step.notes.insert(note.into());
    }
    Fragment::map(fields)
}

fn write_fields(
    document: &Document,
    release: &Manifest,
    fields: Vec<(&str, Fragment)>,
    form: Form,
    step: &mut Step,
) {
    let set_before = |key: &str, value: Fragment, before: Option<&str>| Edit::Set {
        key: key.to_owned(),
        value,
        before: before.map(str::to_owned),
    };
    if form == Form::Spec {
        for (field, value) in fields {
            let has_next = field == "valuesFilesPlain"
                && document.get(&["spec", "valuesFilesEncrypted"]).is_some();
            let before = if has_next {
                "valuesFilesEncrypted"
            } else {
                "valuesFrom"
            };
            step.changes
                .push(document.edit(&["spec"], set_before(field, value, Some(before))));
        }
        return;
    }
    let kept = OUR_FIELDS
        .into_iter()
        .filter(|field| fields.iter().all(|(new, _)| new != field));
    let kept: Vec<(&str, Fragment)> = kept
        .filter_map(|field| Some((field, release.value(&["spec", field])?.into())))
        .collect();
    let yaml = Fragment::Text(Fragment::map(fields.into_iter().chain(kept)).to_yaml());
    let change = match document.get(&ANNOTATION[..2]).and_then(Value::as_map) {
        Some(_) => document.edit(&ANNOTATION[..2], Edit::set(VALUES_ANNOTATION, yaml)),
        None => document.edit(
            &["metadata"],
            Edit::set("annotations", Fragment::map([(VALUES_ANNOTATION, yaml)])),
        ),
    };
    step.changes.push(change);
}

/// Our entry takes the place of the last of them.
fn replace_entries(
    document: &Document,
    release: &Release,
    entries: &[Entry<'_>],
    chosen: &[usize],
    step: &mut Step,
) {
    let ours = chosen
        .iter()
        .find(|index| matches!(entries[**index], Entry::Ours));
    let kept = ours.or(chosen.last());
    for index in chosen.iter().rev() {
        let number = index.to_string();
        let item = [&VALUES_FROM[..], &[&number]].concat();
        if Some(index) != kept {
            step.changes
                .push(document.edit(&VALUES_FROM, Edit::Remove(number.clone())));
        } else if ours.is_none() {
            let written = document
                .get(&VALUES_FROM)
                .and_then(|list| list.as_list()?[*index].as_map());
            let surplus = written
                .into_iter()
                .flat_map(|fields| fields.keys())
                .filter(|key| *key != "kind" && *key != "name");
            step.changes
                .extend(surplus.map(|key| document.edit(&item, Edit::Remove(key.clone()))));
            let name = Fragment::Text(release.object.values_secret_name());
            step.changes
                .push(document.edit(&item, Edit::set("name", name)));
            if matches!(entries[*index], Entry::Plain(_)) {
                step.changes
                    .push(document.edit(&item, Edit::set("kind", "Secret".into())));
            }
        }
    }
}

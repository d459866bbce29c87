- id: flux-sops-check
  name: flux-sops check
  description: Finds mistakes in HelmReleases and their encrypted values files. Needs flux-sops on PATH, and no key.
  entry: flux-sops check
  # Replace these with --cluster=DIR, to check what Flux would apply.
  args: [--filename=., --source=.]
  language: system
  pass_filenames: false
  # A deleted file breaks a release too, and pre-commit matches no hook against those.
  always_run: true

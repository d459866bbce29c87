apiVersion: v2
name: flux-sops
description: SOPS-encrypted values files for Flux HelmReleases
type: application
version: 0.2.0
appVersion: 0.2.0
# ValidatingAdmissionPolicy is generally available from 1.30.
kubeVersion: ">=1.30.0-0"

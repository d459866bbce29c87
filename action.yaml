name: flux-sops
description: Checks a Flux cluster's folder, and lists what a pull request changes in its HelmReleases. Needs no key.
inputs:
  cluster:
    description: The folder that Flux syncs
    required: true
  base:
    description: The commit to compare with. Without one, only the check runs.
    default: ${{ github.event.pull_request.base.sha }}
outputs:
  diff:
    description: The changes, as Markdown
    value: ${{ steps.diff.outputs.diff }}
runs:
  using: composite
  steps:
    - name: Build flux-sops, unless it is on PATH
      shell: bash
      run: command -v flux-sops || cargo install --locked --no-default-features --path "$GITHUB_ACTION_PATH/cli"
    - name: Check
      shell: bash
      env:
        CLUSTER: ${{ inputs.cluster }}
      run: flux-sops check --cluster="$CLUSTER" --output=github
    - name: Diff
      id: diff
      if: inputs.base != ''
      shell: bash
      env:
        CLUSTER: ${{ inputs.cluster }}
        BASE: ${{ inputs.base }}
      run: |
        git cat-file -e --end-of-options "$BASE" || git fetch --quiet --depth=1 --end-of-options origin "$BASE"
        changes=$(flux-sops diff --cluster="$CLUSTER" --base="$BASE" --output=markdown)
        printf '%s\n' "$changes" >>"$GITHUB_STEP_SUMMARY"
        # No text of a pull request can end the output early.
        end=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
        printf 'diff<<%s\n%s\n%s\n' "$end" "$changes" "$end" >>"$GITHUB_OUTPUT"

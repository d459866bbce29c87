name: flux-sops
description: Checks a Flux cluster's folder, and lists what a pull request changes in its HelmReleases. Needs no key.
inputs:
  cluster:
    description: The folder that Flux syncs, or several, one a line
    required: true
  source:
    description: The checkout of each source, as `[NAME=]DIR`, one a line
  skip:
    description: Files, folders and absent sources whose findings are dropped, one a line
  strict:
    description: With `true`, the check also fails on warnings and on what it could not look at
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
        SOURCE: ${{ inputs.source }}
        SKIP: ${{ inputs.skip }}
        STRICT: ${{ inputs.strict }}
      run: |
        add() { while read -r line; do [ -z "$line" ] || flags+=("$1=$line"); done <<<"$2"; }
        add --cluster "$CLUSTER"
        add --source "$SOURCE"
        add --skip "$SKIP"
        if [ "$STRICT" = true ]; then flags+=(--strict); fi
        flux-sops check "${flags[@]}" --output=github
    - name: Diff
      id: diff
      if: inputs.base != ''
      shell: bash
      env:
        CLUSTER: ${{ inputs.cluster }}
        SOURCE: ${{ inputs.source }}
        BASE: ${{ inputs.base }}
      run: |
        git cat-file -e --end-of-options "$BASE" || git fetch --quiet --depth=1 --end-of-options origin "$BASE"
        add() { while read -r line; do [ -z "$line" ] || flags+=("$1=$line"); done <<<"$2"; }
        add --cluster "$CLUSTER"
        add --source "$SOURCE"
        changes=$(flux-sops diff "${flags[@]}" --base="$BASE" --output=markdown)
        printf '%s\n' "$changes" >>"$GITHUB_STEP_SUMMARY"
        # No text of a pull request can end the output early.
        end=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
        printf 'diff<<%s\n%s\n%s\n' "$end" "$changes" "$end" >>"$GITHUB_OUTPUT"

name: Release

# A tag makes a draft release. A run by hand only builds and checks.
on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        # Linux builds in an image with an old glibc, which is then the oldest that it runs on.
        # A static program would not do, since native entries are loaded with dlopen.
        include:
          - runner: ubuntu-24.04
            image: quay.io/pypa/manylinux_2_28_x86_64
          - runner: ubuntu-24.04-arm
            image: quay.io/pypa/manylinux_2_28_aarch64
          - runner: macos-15-intel
          - runner: macos-15
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.image }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false

      - name: Give the image what the macOS runners have
        if: runner.os == 'Linux'
        run: |
          dnf install --assumeyes --quiet perl-Digest-SHA
          curl --proto =https --silent --show-error --fail https://sh.rustup.rs | sh -s -- -y --profile minimal
          printf '%s\n' "$HOME/.cargo/bin" /opt/python/cp312-cp312/bin >> "$GITHUB_PATH"

      - name: Check that the tag is the crate's version
        if: github.ref_type == 'tag'
        run: grep --line-regexp --fixed-strings "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml

      - name: Install maturin and uv
        run: |
          python3 -m venv "$RUNNER_TEMP/tools"
          "$RUNNER_TEMP/tools/bin/pip" install --quiet --requirement release/requirements.txt
          echo "$RUNNER_TEMP/tools/bin" >> "$GITHUB_PATH"

      - run: release/package.sh dist
      - run: release/check.sh dist
      - run: release/check-crates.sh

      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.runner }}
          path: dist
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag' && github.event_name == 'push'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true

      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          cat ./*.sha256 > SHA256SUMS
          sha256sum --check SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./*.tar.gz ./*.whl SHA256SUMS

  # It publishes with no stored token, once PyPI trusts this workflow and the variable says so.
  pypi:
    if: vars.PUBLISH_TO_PYPI == 'true'
    needs: draft
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - run: mkdir dist && mv ./*.whl dist
      - uses: pypa/gh-action-pypi-publish@release/v1

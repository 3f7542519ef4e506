name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  CONNECTORS: source-mongodb destination-warehouse
  RUSTUP_TOOLCHAIN: "1.100"

jobs:
  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 180
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Check that the tag is the version
        run: grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Build the images, and take the executables out
        run: |
          docker build --file Dockerfile.source --tag mongodb-warehouse/source-mongodb:release .
          docker build --file Dockerfile.destination --tag mongodb-warehouse/destination-warehouse:release .
          mkdir "$RUNNER_TEMP/bin"
          docker cp "$(docker create mongodb-warehouse/destination-warehouse:release):/usr/local/bin/." "$RUNNER_TEMP/bin"
          for connector in $CONNECTORS; do
            docker run --rm "mongodb-warehouse/$connector:release" spec > /dev/null
            tar --create --gzip --file "$RUNNER_TEMP/$connector-${GITHUB_REF_NAME#v}-linux-$ARCH.tar.gz" \
              LICENSE --directory "$RUNNER_TEMP/bin" "$connector"
          done
      - name: Test the images
        # The pinned servers have been tried only on amd64.
        if: matrix.arch == 'amd64'
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
          cargo xtask images --tag release
          cargo xtask ecosystem --tag release
      - name: Push the images of this architecture
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          for connector in $CONNECTORS; do
            image="ghcr.io/${GITHUB_REPOSITORY,,}/$connector:${GITHUB_REF_NAME#v}-$ARCH"
            docker tag "mongodb-warehouse/$connector:release" "$image"
            docker push "$image"
          done
      - uses: actions/upload-artifact@v7
        with:
          name: executables-${{ matrix.arch }}
          path: ${{ runner.temp }}/*.tar.gz
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          pattern: executables-*
          merge-multiple: true
      - name: Give both architectures one tag
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          for connector in $CONNECTORS; do
            image="ghcr.io/${GITHUB_REPOSITORY,,}/$connector:${GITHUB_REF_NAME#v}"
            docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          done
      - name: Publish the executables
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum -- *.tar.gz > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes ./*.tar.gz SHA256SUMS

name: CI

on:
  push:
    branches: ["**"]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.ref_type != 'tag' }}

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/tools
      - run: make lint
      # This skips the cluster tests, whose private cluster needs root. The next job runs them.
      - run: make test

  e2e:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0 # The upgrade test builds the last release from its commit.
      - uses: ./.github/actions/tools
      - uses: helm/kind-action@v1
        with:
          cluster_name: wakeful
      - run: make images TARGETS="control runtime"
      - name: Load the images into the cluster
        run: |
          version=$(yq .appVersion charts/wakeful/Chart.yaml)
          docker build --tag "wakeful-example-handler:$version" examples/handler
          tests/e2e/export-release.sh "$RUNNER_TEMP/released"
          for target in control runtime; do
            docker build --target "$target" --tag "wakeful-released-$target:$version" \
              "$RUNNER_TEMP/released"
          done
          llama=$(yq .engines.llamacpp.image charts/wakeful/values.yaml)
          docker pull "$llama"
          docker tag "$llama" "wakeful-llama-server:$version"
          for image in {,released-}{control,runtime} example-handler llama-server; do
            kind load docker-image --name wakeful "wakeful-$image:$version"
          done
          kind get kubeconfig --name wakeful > "$RUNNER_TEMP/kubeconfig"
      - run: make e2e
        env:
          WAKEFUL_E2E_KUBECONFIG: ${{ runner.temp }}/kubeconfig
          WAKEFUL_REQUIRE_PROGRAMS: "1"

  publish:
    if: github.ref_type == 'tag'
    needs: [test, e2e]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check the tag against the version
        run: |
          version=$(sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but pyproject.toml has version $version."
            exit 1
          fi
          echo "VERSION=$version" >> "$GITHUB_ENV"
          echo "REGISTRY=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >> "$GITHUB_ENV"
      - name: Make room for the CUDA image
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: make images
      - name: Package the chart, pointing at the published images
        run: |
          yq --inplace '.images.registry = strenv(REGISTRY)' charts/wakeful/values.yaml
          helm package charts/wakeful --destination "$RUNNER_TEMP"
      # The chart goes last, so that it never names an image that is not there.
      - name: Push the images and the chart
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          for target in control runtime runtime-cuda; do
            docker push "$REGISTRY/wakeful-$target:$VERSION"
          done
          helm push "$RUNNER_TEMP/wakeful-$VERSION.tgz" "oci://$REGISTRY/charts"

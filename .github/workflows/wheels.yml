name: wheels

on:
  workflow_dispatch: # builds, and publishes nothing
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      # What CUDA 12 compiles runs on CUDA 12 and CUDA 13 drivers. pyproject.toml names this folder.
      - if: matrix.os == 'ubuntu-24.04'
        uses: mamba-org/setup-micromamba@v2
      - if: matrix.os == 'ubuntu-24.04'
        run: micromamba create -y -p /tmp/nvcc -c conda-forge cuda-nvcc-impl=12.9 cuda-version=12.9
      - run: pipx run 'cibuildwheel~=4.4'
      - name: Each wheel is under PyPI's limit of 100 MB
        run: |
          ls -l wheelhouse
          test -z "$(find wheelhouse -size +100000000c)"
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build --sdist
      - name: The tag is the package's version
        if: github.ref_type == 'tag'
        run: test -f "dist/jaxpool-${GITHUB_REF_NAME#v}.tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz

  publish:
    if: github.event_name == 'push'
    needs: [wheels, sdist]
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write # for trusted publishing, which needs no stored token
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - uses: pypa/gh-action-pypi-publish@release/v1

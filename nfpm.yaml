# The .deb and the .rpm. packaging/build runs nfpm on this file, in a directory
# where it has staged usr/ and etc/ for one architecture.
#
# The name must never be, or provide, "shim": that is the Secure Boot loader.
name: plugin-shim
arch: ${GOARCH}
platform: linux
version: ${VERSION}
version_schema: none
release: "1"
section: devel
priority: optional
maintainer: The plugin-shim authors
homepage: https://github.com/plugin-shim/plugin-shim
license: MIT AND BSD-3-Clause AND Apache-2.0 AND MPL-2.0 # ours, then those of linked dependencies
changelog: changelog.yaml
description: |-
  Launcher for Terraform providers and other go-plugin plugins
  The shim command goes in front of Terraform, OpenTofu, TFLint or Packer.
  Their plugins then start even when TMPDIR is too long for a socket path, as
  it often is under Nix, Bazel and CI runners. A policy can give each provider
  only its own credentials, files and network.

rpm:
  group: Development/Tools
  buildhost: reproducible # not the machine's name, which differs between builds

# packaging/build adds the manual's pages to the end of this list, as rpm's type doc takes no glob.
contents:
  - src: usr/bin/shim
    dst: /usr/bin/shim
  - src: usr/lib/plugin-shim
    dst: /usr/lib/plugin-shim
    type: tree
  - src: etc/profile.d/plugin-shim.sh
    dst: /etc/profile.d/plugin-shim.sh
    type: config|noreplace
  - src: usr/share/fish/vendor_conf.d/plugin-shim.fish
    dst: /usr/share/fish/vendor_conf.d/plugin-shim.fish
  - src: usr/share/plugin-shim
    dst: /usr/share/plugin-shim
    type: tree
  - src: usr/share/man/man1/shim.1.gz
    dst: /usr/share/man/man1/shim.1.gz
    packager: deb
  - src: usr/share/man/man1/shim.1.gz
    dst: /usr/share/man/man1/shim.1.gz
    type: doc
    packager: rpm

  - src: usr/share/bash-completion/completions/shim
    dst: /usr/share/bash-completion/completions/shim
  - src: usr/share/fish/vendor_completions.d/shim.fish
    dst: /usr/share/fish/vendor_completions.d/shim.fish
  - src: usr/share/zsh/site-functions/_shim
    dst: /usr/share/zsh/vendor-completions/_shim
    packager: deb
  - src: usr/share/zsh/site-functions/_shim
    dst: /usr/share/zsh/site-functions/_shim
    packager: rpm

  - src: changelog.gz
    dst: /usr/share/doc/plugin-shim/changelog.gz
    packager: deb
  - dst: /usr/share/doc/plugin-shim
    type: dir
    packager: rpm
  - dst: /usr/share/doc/plugin-shim/docs
    type: dir
    packager: rpm

  - src: usr/share/doc/plugin-shim/copyright
    dst: /usr/share/doc/plugin-shim/copyright
    packager: deb
  - dst: /usr/share/licenses/plugin-shim
    type: dir
    packager: rpm
  - src: usr/share/doc/plugin-shim/copyright
    dst: /usr/share/licenses/plugin-shim/LICENSE
    type: license
    packager: rpm

  - src: lintian-overrides
    dst: /usr/share/lintian/overrides/plugin-shim
    packager: deb

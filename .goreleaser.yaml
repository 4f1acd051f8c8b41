# `make release` runs this. e2e/install builds its linux/amd64 part, and runs the result.
version: 2
project_name: sandpit
dist: dist/packages

env:
  - CGO_ENABLED=0

before:
  hooks:
    - packaging/completions dist/files/completions
    - go run ./tools/gvisor

builds:
  - id: sandpit
    main: ./cmd/sandpit
    binary: sandpit
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64, windows_amd64]
    flags: [-trimpath]
    ldflags: ["-s -w -X github.com/sandpit/sandpit/internal/cli.release={{ .Version }}"]
    hooks:
      post: go run ./tools/notices {{ .Os }} {{ .Arch }} dist/files/{{ .Os }}_{{ .Arch }}/THIRD-PARTY-NOTICES
  # The helpers carry no version, so that snapshots outlast a release that leaves them as they are.
  - id: runsc
    main: ./cmd/sandpit-runsc
    binary: sandpit-runsc
    targets: [linux_amd64, linux_arm64]
    env: ['GOWORK={{ abs ".gvisor/go.work" }}']
    flags: [-tags=patchedgvisor, -trimpath, -buildvcs=false]
    ldflags: [-s -w]
  - id: guest
    main: ./cmd/sandpit-guest
    binary: sandpit-guest
    targets: [linux_amd64, linux_arm64]
    flags: [-trimpath, -buildvcs=false]
    ldflags: [-s -w]
  # This one runs in MicroVMs on AWS, so every package gets it for both of their processors.
  - id: helper
    main: ./cmd/sandpit-helper
    binary: "sandpit-helper-{{ .Arch }}"
    goos: [linux]
    goarch: [amd64, arm64]
    flags: [-buildvcs=false, -trimpath]
    ldflags: [-s -w]

archives:
  - id: sandpit
    ids: [sandpit]
    name_template: "sandpit_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    wrap_in_directory: true
    formats: [tar.gz]
    format_overrides:
      - {goos: windows, formats: [zip]}
    files:
      # The init runs inside guests, so every system gets the Linux build.
      - src: "dist/packages/guest_linux_{{ .Arch }}*/sandpit-guest"
        strip_parent: true
      - src: "dist/packages/runsc_{{ .Os }}_{{ .Arch }}*/sandpit-runsc"
        strip_parent: true
      - src: dist/packages/helper_linux_*/sandpit-helper-*
        strip_parent: true
      - src: "dist/files/{{ .Os }}_{{ .Arch }}/THIRD-PARTY-NOTICES"
        strip_parent: true
      - {src: dist/files/completions/*, dst: completions, strip_parent: true}
      - LICENSE
      - README.md
      - docs
      - schema/*.json

nfpms:
  - formats: [deb]
    ids: [sandpit, runsc, guest]
    file_name_template: "sandpit_{{ .Version }}_{{ .Arch }}"
    description: Run untrusted code behind the AWS Lambda MicroVMs API
    maintainer: The sandpit project
    license: MIT
    section: devel
    umask: 0o022
    dependencies: [passwd]
    recommends: [uidmap, ca-certificates]
    scripts:
      postinstall: packaging/postinst
      preremove: packaging/prerm
      postremove: packaging/postrm
    contents:
      - {src: dist/packages/helper_linux_*/sandpit-helper-*, dst: /usr/bin/, file_info: {mode: 0755}}
      - {src: packaging/sandpit.service, dst: /lib/systemd/system/sandpit.service, file_info: {mode: 0644}}
      - {src: packaging/sandpit-guests.service, dst: /lib/systemd/system/sandpit-guests.service, file_info: {mode: 0644}}
      - {src: packaging/default, dst: /etc/default/sandpit, type: config, file_info: {mode: 0600}}
      - {src: packaging/apparmor, dst: /usr/share/sandpit/apparmor}
      - {src: schema/serverless.schema.json, dst: /usr/share/sandpit/serverless.schema.json}
      - {src: dist/files/completions/sandpit.bash, dst: /usr/share/bash-completion/completions/sandpit}
      - {src: dist/files/completions/sandpit.zsh, dst: /usr/share/zsh/vendor-completions/_sandpit}
      - {src: dist/files/completions/sandpit.fish, dst: /usr/share/fish/vendor_completions.d/sandpit.fish}
      - {src: LICENSE, dst: /usr/share/doc/sandpit/copyright}
      - {src: "dist/files/linux_{{ .Arch }}/THIRD-PARTY-NOTICES", dst: /usr/share/doc/sandpit/THIRD-PARTY-NOTICES}
      - {src: README.md, dst: /usr/share/doc/sandpit/README.md}
      - {src: docs, dst: /usr/share/doc/sandpit/docs, type: tree}

checksum:
  name_template: checksums.txt

# From the Makefile, since GoReleaser reads no tag in a repository without a remote.
snapshot:
  version_template: "{{ .Env.SANDPIT_VERSION }}"

changelog:
  disable: true

release:
  disable: true

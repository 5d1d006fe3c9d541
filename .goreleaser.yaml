# goreleaser release --snapshot --clean  builds the archives into dist/ and publishes nothing.
version: 2
project_name: spillway

builds:
  - main: ./cmd/spillway
    env: [CGO_ENABLED=0]
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.version={{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    files: [README.md, "docs/*.md", "docs/**/*.md", "docs/**/*.png", "deploy/**/*"]

checksum:
  name_template: checksums.txt

release:
  github: {owner: spillway, name: spillway}

version: "2"

run:
  tests: true

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - misspell
    - rowserrcheck
    - unconvert

  settings:
    staticcheck:
      # The defaults, less ST1005: errors here are sentences that say what to do next.
      checks: [all, -ST1000, -ST1003, -ST1005, -ST1016, -ST1020, -ST1021, -ST1022]

    depguard:
      rules:
        drain:
          files: ["${config-path}/drain/**"]
          deny:
            - pkg: github.com/spillway/spillway/replay
              desc: drain and replay share only the store
        replay:
          files: ["${config-path}/replay/**"]
          deny:
            - pkg: github.com/spillway/spillway/drain
              desc: drain and replay share only the store
        engines:
          files:
            - "${config-path}/{breaker,dlq,drain,lag,relay,replay,staging}/*.go"
            - "!$test"
          deny:
            - pkg: github.com/spillway/spillway/source/
              desc: an engine imports no adapter; use the interfaces of package source
            - pkg: github.com/spillway/spillway/replay/target/
              desc: an engine imports no adapter; use the interfaces of package target
            - pkg: github.com/spillway/spillway/staging/sqlite
              desc: &store an engine imports no adapter; use package staging
            - pkg: github.com/spillway/spillway/staging/postgres
              desc: *store
            - pkg: github.com/spillway/spillway/staging/mysql
              desc: *store
        foundations:
          files:
            - "${config-path}/*.go"
            - "${config-path}/breaker/**"
            - "!$test"
          deny:
            - pkg: github.com/spillway/spillway
              desc: the root package and breaker import nothing of ours

  exclusions:
    rules:
      # Narrower than the std-error-handling preset, which also excuses Flush and os.Remove.
      - linters: [errcheck]
        text: 'Error return value of `(.*\.Close|fmt\.Fprint(f|ln)?)` is not checked'

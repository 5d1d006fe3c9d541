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
    - gochecknoinits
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
            - "${config-path}/{breaker,dlq,drain,lag,lag/plan,peek,relay,replay,staging,watch}/*.go"
            - "${config-path}/replay/internal/**"
            - "!$test"
          deny:
            - pkg: github.com/spillway/spillway/source/
              desc: &engines an engine imports no adapter; use packages source, target and staging
            - pkg: github.com/spillway/spillway/replay/target/
              desc: *engines
            - pkg: github.com/spillway/spillway/staging/
              desc: *engines
            - pkg: github.com/spillway/spillway/internal/broker
              desc: *engines
        library:
          files:
            - "${config-path}/{dlq,drain,lag,peek,relay,replay,source,staging,watch}/**"
            - "${config-path}/internal/broker/**conn/*.go"
            - "!$test"
          list-mode: lax
          allow:
            - github.com/spillway/spillway/internal/broker/adapter
            - github.com/spillway/spillway/internal/broker/awsconn
            - github.com/spillway/spillway/internal/broker/kafka/kafkaconn
            - github.com/spillway/spillway/internal/broker/pulsar/pulsarconn
            - github.com/spillway/spillway/internal/broker/rabbitmq/rabbitconn
            - github.com/spillway/spillway/internal/broker/redis/redisconn
            - github.com/spillway/spillway/internal/broker/rocketmq/rocketconn
            - github.com/spillway/spillway/internal/broker/sqs/sqsconn
            - github.com/spillway/spillway/internal/concurrent
            - github.com/spillway/spillway/internal/database
            - github.com/spillway/spillway/internal/errkind
            - github.com/spillway/spillway/internal/expression
            - github.com/spillway/spillway/internal/record
            - github.com/spillway/spillway/internal/store
            - github.com/spillway/spillway/internal/text
          deny:
            - pkg: github.com/spillway/spillway/internal/
              desc: the library uses nothing that serves the commands
        base:
          files:
            - "${config-path}/internal/{concurrent,database,errkind,expression,record,store,text}/**"
            - "!$test"
          list-mode: lax
          allow:
            - github.com/spillway/spillway/internal/concurrent
            - github.com/spillway/spillway/internal/database
            - github.com/spillway/spillway/internal/errkind
            - github.com/spillway/spillway/internal/expression
            - github.com/spillway/spillway/internal/record
            - github.com/spillway/spillway/internal/store
            - github.com/spillway/spillway/internal/text
            - github.com/spillway/spillway/migrations
            - github.com/spillway/spillway/source$
          deny:
            - pkg: github.com/spillway/spillway/
              desc: what the engines are built on imports no engine and no adapter
        drivers:
          files:
            - "${config-path}/internal/broker/*/*.go"
            - "!$test"
          deny:
            - pkg: github.com/spillway/spillway/internal/store
              desc: &drivers a driver gives facts and makes connections; package broker decides
            - pkg: github.com/spillway/spillway/internal/broker$
              desc: *drivers
        commands:
          files:
            - "${config-path}/cmd/**"
            - "${config-path}/internal/{cli,console,metrics,report,status}/**"
            - "!$test"
          list-mode: lax
          allow:
            - github.com/spillway/spillway/internal/broker/driver
            - github.com/spillway/spillway/replay/target/exectarget
            - github.com/spillway/spillway/replay/target/filetarget
            - github.com/spillway/spillway/replay/target/httptarget
            - github.com/spillway/spillway/replay/target/sqltarget
          deny:
            - pkg: github.com/spillway/spillway/source/
              desc: &commands only a driver knows its broker; go through internal/broker
            - pkg: github.com/spillway/spillway/replay/target/
              desc: *commands
            - pkg: github.com/spillway/spillway/internal/broker/
              desc: *commands
        status:
          files:
            - "${config-path}/internal/status/**"
            - "!$test"
          deny:
            - pkg: github.com/spillway/spillway/internal/console
              desc: &status the console and the report build on status
            - pkg: github.com/spillway/spillway/internal/report
              desc: *status
        flags:
          files:
            - "${config-path}/**"
            - "!${config-path}/cmd/**"
            - "!${config-path}/internal/cli/**"
            - "!$test"
          deny:
            - pkg: github.com/spillway/spillway/internal/cli
              desc: &flags only internal/cli knows the command line
            - pkg: github.com/spf13/cobra
              desc: *flags
            - pkg: github.com/spf13/pflag
              desc: *flags
        product:
          files:
            - "${config-path}/**"
            - "!${config-path}/internal/test/**"
            - "!$test"
          deny:
            - pkg: github.com/spillway/spillway/internal/test
              desc: the product imports no test helper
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

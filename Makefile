# Each package with real servers runs a Kafka of its own, so few run at once.
JOBS ?= 2
# Per package.
TIMEOUT ?= 15m
PKG ?= ./...
# Those of PKG that are among these run under the race detector.
RACE_PKG ?= ./breaker ./dlq ./drain ./lag/... ./relay ./replay ./watch ./staging/... ./internal/store/... ./internal/database/... ./internal/console
# These simulations only compute, and the race detector would make them several times as long. Shorter tests take the
# same code through it.
UNRACED ?= TestConcurrencyFindsTheKnee TestConcurrencyClimbsThough TestNoCrashOrMoveOfTheGroup TestNoMixOfDrainsAndUndos \
	TestTenMinuteOutage TestAFullOutageGets TestHealthyKeysGoOnThrough TestATenantThatFloodsFails \
	TestOrderHoldsAndNoHealthyKey TestManySmallHeaders
TESTFLAGS ?=
BENCHFLAGS ?=

LINT_VERSION := 2.12.2
LINTER := $(HOME)/.cache/spillway/golangci-lint-$(LINT_VERSION)

# No test may ask a cloud for credentials.
export AWS_EC2_METADATA_DISABLED := true

.PHONY: help build test test-whole test-plain test-race test-simulated bench test-short api lint cross servers docs setup linter compile compile-race

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-11s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/spillway
	CGO_ENABLED=0 go build -o bin/ ./cmd/spillway

# Go's test cache does not know when a server has changed, hence -count=1.
GO_TEST = go test -count=1 -p $(JOBS) -timeout $(TIMEOUT) $(1) $(TESTFLAGS)
# The race detector needs cgo and a C compiler; the product needs neither. Its checks
# of pointers would more than double the time in SQLite, which is translated C. That C has
# memory of its own, so it is left out altogether. Leave out no package with generic code:
# the linker may give its copy of that to all, and races are then reported that are none.
RACE = -race -gcflags='modernc.org/...=-d=checkptr=0' -gcflags='modernc.org/sqlite/lib=-d=checkptr=0 -race=false'
UNRACED_PATTERN = $(shell echo $(UNRACED) | tr ' ' '|')
UNRACED_PKG = $(sort $(dir $(shell grep -rlE --include='*_test.go' '^func ($(UNRACED_PATTERN))' .)))

# The tests of the whole product keep the cores busy, so they run first. The rest often wait
# for a server, so those with and without the race detector run side by side.
test: setup ## Run every test on real servers, with the race detector on the engines, the store and the console
	@all=$$(go list $(PKG)) && whole=$$(go list ./internal/test/...) && raced=$$(go list $(RACE_PKG)) && simulated=$$(go list $(UNRACED_PKG)) || exit 1; \
	among() { echo "$$all" | grep -xF "$$@" | xargs; }; \
	groups() { $(MAKE) -s -k WHOLE="$$(among "$$whole")" RACED="$$(among "$$raced")" SIMULATED="$$(among "$$simulated")" PLAIN="$$(among -v -e "$$whole" -e "$$raced")" "$$@"; }; \
	groups test-whole; failed=$$?; groups -j2 test-plain test-race test-simulated && exit $$failed

test-whole:
	$(if $(WHOLE),$(GO_TEST) $(WHOLE))

test-plain:
	$(if $(PLAIN),$(GO_TEST) $(PLAIN))

test-race:
	$(if $(RACED),CGO_ENABLED=1 $(call GO_TEST,-skip '^($(UNRACED_PATTERN))') $(RACE) $(RACED))

test-simulated:
	$(if $(SIMULATED),$(call GO_TEST,-run '^($(UNRACED_PATTERN))') $(SIMULATED))

# These only fill Go's build cache.
compile:
	go list -test -export -deps $(PKG) >/dev/null

compile-race: setup
	CGO_ENABLED=1 go list $(RACE) -test -export -deps $(RACE_PKG) >/dev/null

test-short: ## Run the tests that need only Go
	go test -short -timeout $(TIMEOUT) $(TESTFLAGS) $(PKG)

api: ## Check that the exported Go API still serves programs written against each release
	bash scripts/apidiff.sh

bench: setup ## Measure Spillway beside its peers; see docs/performance.md
	go run ./internal/test/bench $(BENCHFLAGS)

# The linter's cache keeps the paths of findings, so one that two checkouts shared would report the other's files.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/.lint-cache
lint: linter ## Run gofmt, golangci-lint and go vet
	@files=$$(gofmt -l .) && test -z "$$files" || { echo "Run gofmt -w on:" $$files >&2; exit 1; }
	"$(LINTER)/bin/golangci-lint" run $(PKG)
	go vet $(PKG)

cross: ## Check that code and tests compile for Windows and macOS
	GOOS=windows go vet $(PKG)
	GOOS=darwin go vet $(PKG)

servers: setup ## Run Kafka (9092) and PostgreSQL (15432) until Ctrl-C
	go run ./internal/test/testserver/cmd/servers

# Through a second file, so that a failed build leaves the page as it was.
docs: ## Generate docs/commands.md from the code
	go run ./cmd/spillway reference > docs/commands.md.new || { rm -f docs/commands.md.new; exit 1; }
	mv docs/commands.md.new docs/commands.md

setup: ## Install the servers that tests run, and fetch the brokers
	bash scripts/setup.sh
	go run ./internal/test/testserver/cmd/servers -prepare

linter: ## Install golangci-lint into ~/.cache/spillway
	@bash scripts/linter.sh $(LINT_VERSION) "$(LINTER)"

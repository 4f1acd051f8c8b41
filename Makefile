# Everything is built without cgo, so the programs run on any Linux and in any image.
export CGO_ENABLED = 0

# An older Go fetches the one that go.mod names, even where it is set never to.
export GOTOOLCHAIN := go$(shell sed -n 's/^go //p' go.mod)

# Runs the rest of its line against the patched gVisor, which these packages need.
PATCHED = GOOS= GOARCH= go run ./tools/gvisor env GOOS=linux GOARCH=$(call go-env,GOARCH)
KERNEL = ./cmd/sandpit-runsc ./internal/runtime/gvisor/sentry/...

# A variable's value, unless it only strayed in from the environment.
given = $(if $(filter environment,$(origin $1)),,$($1))

# Tests and benchmarks must never reach AWS, whatever is set up on this machine.
# Only test-aws keeps the caller's settings, so it shares its run with no other goal.
ifeq ($(call given,MAKECMDGOALS),test-aws)
ifeq ($(call given,ACCOUNT),)
$(error test-aws deploys to AWS, which costs money. Name the account: make test-aws ACCOUNT=123456789012)
endif
else ifneq ($(filter test-aws,$(call given,MAKECMDGOALS)),)
$(error run test-aws by itself)
else
export AWS_EC2_METADATA_DISABLED = true
export AWS_ACCESS_KEY_ID = test
export AWS_SECRET_ACCESS_KEY = test
export AWS_ENDPOINT_URL = http://127.0.0.1:1
endif
export SANDPIT_TEST_PROGRAMS = $(CURDIR)/bin

# The examples' own modules, which ./... does not enter.
EXAMPLE_MODULES = $(patsubst %/go.mod,%,$(shell find examples -name go.mod 2>/dev/null))

QUICK_FLEET_SUITES = $(addprefix ./e2e/,e2b agents dashboard exec . serve observe)
FLEET_SUITES = $(QUICK_FLEET_SUITES) ./e2e/jobs ./e2e/guests
# Three at a time, since each first waits 15 seconds for SeaweedFS.
test-on-fleet = { SANDPIT_TEST_FLEET=$1 go test -json -vet=off -count=1 -p 3 -timeout 15m $2 || echo '{"Action":"fail"}'; } | go run ./tools/testreport

# Root installs for everyone, and any other user for themselves.
PREFIX ?= $(if $(filter 0,$(shell id -u)),/usr/local,$(HOME)/.local)
BINDIR = $(DESTDIR)$(PREFIX)/bin
SHAREDIR = $(DESTDIR)$(PREFIX)/share
# Before version 4.4, make exports nothing to $(shell).
go-env = $(shell GOTOOLCHAIN=$(GOTOOLCHAIN) go env $1)
# What runs commands in a MicroVM on AWS, whose processor need not be this machine's.
AWS_HELPERS = sandpit-helper-arm64 sandpit-helper-amd64
PROGRAMS = sandpit$(call go-env,GOEXE) sandpit-guest $(AWS_HELPERS) $(if $(filter linux,$(call go-env,GOOS)),sandpit-runsc)
COMPLETIONS = bash:bash-completion/completions/sandpit zsh:zsh/site-functions/_sandpit fish:fish/vendor_completions.d/sandpit.fish

# 1.2.0 at the tag v1.2.0, 1.2.0+3.gHASH three commits later, and 0.0.0+DATE.gHASH before any tag.
VERSION ?= $(or $(shell git describe --tags --match 'v[0-9]*' 2>/dev/null | sed 's/^v//; s/-\([0-9]*\)-g/+\1.g/'),$(shell \
	git log -1 --format=0.0.0+%cd.g%h --date=format:%Y%m%d%H%M 2>/dev/null))
# Only sandpit gets it: a change to a helper makes every snapshot useless.
LDFLAGS = ./cmd/sandpit=-X github.com/sandpit/sandpit/internal/cli.release=$(VERSION)
# For the same reason, Go must not stamp the commit into a helper.
BUILD_HELPER = go build -buildvcs=false -o bin/

# The chart's default name for the image.
IMAGE ?= localhost/sandpit:dev
IMAGE_FILE = dist/sandpit-image.tar
# Not this machine's whole bundle, which also has the authorities that its owner added.
CA_CERTIFICATES ?= /usr/share/ca-certificates/mozilla/*.crt

.PHONY: build install uninstall release image vm-kernel docs demo test test-fleet test-cluster test-aws soak race lint cross cross-kernel bench clean

build:
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/sandpit
	GOOS=linux $(BUILD_HELPER) ./cmd/sandpit-guest
	for helper in $(AWS_HELPERS); do GOOS=linux GOARCH=$${helper##*-} $(BUILD_HELPER)$$helper -trimpath -ldflags '-s -w' ./cmd/sandpit-helper || exit 1; done
ifeq ($(call go-env,GOOS),linux)
	$(PATCHED) $(BUILD_HELPER) ./cmd/sandpit-runsc
endif

install: build
	mkdir -p "$(BINDIR)"
	install -m 755 $(addprefix bin/,$(PROGRAMS)) "$(BINDIR)"
	@for entry in $(COMPLETIONS); do \
		file="$(SHAREDIR)/$${entry#*:}"; \
		mkdir -p "$${file%/*}" && bin/sandpit completion $${entry%%:*} >"$$file" || exit 1; \
	done
	@case ":$$PATH:" in *":$(PREFIX)/bin:"*) ;; *) echo 'Put it on your PATH: export PATH="$(PREFIX)/bin:$$PATH"' ;; esac

uninstall:
	for program in sandpit sandpit.exe sandpit-guest sandpit-runsc $(AWS_HELPERS); do rm -f "$(BINDIR)/$$program"; done
	for entry in $(COMPLETIONS); do rm -f "$(SHAREDIR)/$${entry#*:}"; done

# Writes every package to dist/packages, and publishes nothing.
release:
	SANDPIT_VERSION=$(or $(VERSION),$(error outside a git checkout, give VERSION=1.2.3)) goreleaser release --clean --snapshot

# Writes the chart's image to a file, for `docker load` or `ctr images import`. It needs neither, and pushes nothing.
image: build
	GOOS= GOARCH= go run ./tools/notices linux $(call go-env,GOARCH) dist/files/image/THIRD-PARTY-NOTICES
	GOOS= GOARCH= go run ./tools/image -tag '$(IMAGE)' -version '$(VERSION)' -roots '$(CA_CERTIFICATES)' \
		-notices dist/files/image/THIRD-PARTY-NOTICES -o $(IMAGE_FILE)
	@echo 'Wrote $(IMAGE) to $(IMAGE_FILE)'

# Fetches the kernel of the vm runtime, without installing it.
vm-kernel:
	@tools/vm-kernel

docs:
	go run ./tools/docs docs/reference/commands.md

demo: build
	@go run ./tools/demo

test: build
	for module in . $(EXAMPLE_MODULES); do \
		go -C $$module test -json -vet=off -count=1 -p 2 -timeout 15m ./... || echo '{"Action":"fail"}'; \
	done | go run ./tools/testreport
	$(call test-on-fleet,quick,$(QUICK_FLEET_SUITES))

# Runs the tests that use a server against two gateways and two workers. Each suite's fleet_test.go names them.
test-fleet: build
	$(call test-on-fleet,1,$(FLEET_SUITES))

# Installs the chart on a Kubernetes cluster of two nodes, in namespaces of this machine. `.ci/cluster` installs what that needs.
test-cluster: image
	SANDPIT_TEST_IMAGE='$(IMAGE)' SANDPIT_TEST_IMAGE_FILE='$(CURDIR)/$(IMAGE_FILE)' go test -tags cluster -v -count=1 -timeout 30m ./e2e/cluster

# Deploys to a real account, and removes what it made. REMOVE=STAGE only cleans up after an earlier run.
test-aws: build
	@go run ./e2e/account -sandpit '$(SANDPIT_TEST_PROGRAMS)/sandpit' -account '$(ACCOUNT)' -remove '$(call given,REMOVE)'

soak: build
	SANDPIT_SOAK_ROUNDS=200 go test -count=1 -timeout 3h -run TestCrashes ./e2e/crash
	SANDPIT_SOAK_ROUNDS=40 go test -v -count=1 -timeout 3h -run TestChaos ./e2e/fleet
	SANDPIT_SOAK_SEEDS=1000 go test -count=1 -timeout 3h -run TestRandom ./internal/serve/integration
	SANDPIT_SOAK_FAMILIES=40 go test -count=1 -timeout 3h -run TestGenerations ./internal/runtime/gvisor

RACE_PACKAGES = ./internal/... ./client

# The race detector needs a C compiler.
race:
	CGO_ENABLED=1 go test -race -vet=off -count=1 -p 2 -timeout 15m $(RACE_FLAGS) $(RACE_PACKAGES)

lint:
	@unformatted=$$($(call go-env,GOROOT)/bin/gofmt -l *.go */); test -z "$$unformatted" || { echo "Run gofmt -w on:" $$unformatted; exit 1; }
	for module in . $(EXAMPLE_MODULES); do (cd $$module && go vet ./... && golangci-lint run) || exit 1; done
	golangci-lint run --build-tags cluster ./e2e/cluster
	$(PATCHED) go vet $(KERNEL)
	$(PATCHED) golangci-lint run $(KERNEL)

# Only compiles: nothing is run on these.
cross: cross-kernel
	GOOS=darwin GOARCH=arm64 go build ./cmd/...
	GOOS=windows GOARCH=amd64 go build ./cmd/...
	GOOS=linux GOARCH=arm64 go build ./cmd/...

# gVisor's types differ from one processor to the next, so a change to it can compile for only one.
cross-kernel:
	$(PATCHED) GOARCH=arm64 go build -o /dev/null ./cmd/sandpit-runsc

bench: build
	@go run ./tools/bench $(BENCH)

clean:
	rm -rf bin dist .gvisor

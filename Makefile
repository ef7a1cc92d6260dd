VERSION ?= $(shell packaging/version)
SEED    ?= 1
ROUNDS  ?= 41
BENCH   ?= .
FUZZ    ?= 30s
KERNEL  ?= .
RUN     ?= .
PKG     ?= ./...

.PHONY: build demo demo-terraform test test-kernels test-packaging stress bench fuzz lint packages clean

build:
	CGO_ENABLED=0 go build -trimpath -buildvcs=false -ldflags "-s -w -X main.version=$(VERSION)" -o bin/shim ./cmd/shim

# demo and test need only Go and make.
demo: build
	CGO_ENABLED=0 go build -buildvcs=false -ldflags "-s -w" -o bin/demo/ ./e2e/fixtures/demo/...
	scripts/demo

# A longer tour on real Terraform. It needs micromamba, busybox and curl.
demo-terraform: build
	scripts/demo-terraform

test:
	scripts/test $(PKG)

# Runs e2e/portable on Debian's kernels under qemu, and in a container.
test-kernels:
	scripts/test-kernels '$(value KERNEL)' '$(value RUN)'

test-packaging:
	go test -count=1 -tags packaging -timeout 30m ./packaging

stress:
	go test -count=1 -timeout 30m -v -run '^TestStress' ./e2e -stress -seed $(SEED)

bench:
	go test -count=1 -timeout 60m -run '^$$' -bench '$(BENCH)' -benchtime 1x ./e2e/bench -rounds $(ROUNDS)

# Runs every fuzz target in turn, each for $(FUZZ).
fuzz:
	grep -r -o --include='*_test.go' --exclude-dir=.cache '^func Fuzz[[:alnum:]_]*' . | sort | \
	while IFS=': ' read -r file _ target; do \
		echo "$$target in $$file"; \
		go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZ) "$${file%/*}" </dev/null || exit 1; \
	done

lint:
	scripts/lint
	scripts/apidiff

packages:
	packaging/build

clean:
	rm -rf bin dist

PREFIX     ?= /usr/local
SYSCONFDIR ?= $(if $(filter /usr /usr/,$(PREFIX)),/etc,$(PREFIX)/etc)

SEED    ?= 1
ROUNDS  ?= 41
BENCH   ?= .
FUZZ    ?= 30s
KERNEL  ?= .
RUN     ?= .
PKG     ?= ./...

.PHONY: build install demo demo-terraform test test-quick test-kernels test-packaging stress bench fuzz lint packages source clean

# VERSION=1.2.3 takes the place of the source's own version, here and in the packages.
define compile
version=$$(packaging/version) && \
CGO_ENABLED=0 go build -trimpath -buildvcs=false -ldflags "-s -w -X main.version=$$version" -o bin/shim ./cmd/shim
endef

build:
	$(compile)

# After make, install needs no Go, and so works under sudo.
bin/shim: go.mod go.sum $(shell find cmd internal launcher netns relay -type f)
	$(compile)

install: bin/shim
	packaging/furnish "$(DESTDIR)$(PREFIX)" "$(PREFIX)" "$(DESTDIR)$(SYSCONFDIR)"
	install -D -m 755 bin/shim "$(DESTDIR)$(PREFIX)/bin/shim"
	install -m 644 LICENSE "$(DESTDIR)$(PREFIX)/share/doc/plugin-shim"

# demo and test need only Go and make.
demo: build
	CGO_ENABLED=0 go build -buildvcs=false -ldflags "-s -w" -o bin/demo/ ./e2e/fixtures/demo/...
	scripts/demo

# A longer tour on real Terraform. It needs micromamba, busybox and curl.
demo-terraform: build
	scripts/demo-terraform

test:
	scripts/test $(PKG)

# The unit tests, without the race detector, and one real launch.
test-quick:
	go test -count=1 $$(go list ./... | grep -v /e2e)
	go test -count=1 -run '^TestAPluginStartsWithALongTMPDIR$$' ./e2e/portable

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

source:
	packaging/source

clean:
	rm -rf bin dist

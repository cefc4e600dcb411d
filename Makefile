KUBERNETES    := 1.34.3
ENVTEST       := v0.25.3
KUSTOMIZE     := v5.8.2
GOLANGCI_LINT := 2.12.2

TOOLS      := $(CURDIR)/.tools
MICROMAMBA := $(shell command -v micromamba)
CONDA      := micromamba create --yes --quiet --override-channels --channel conda-forge --prefix
VERSION    ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)

# KUBEBUILDER_ASSETS, when set, supplies kube-apiserver, etcd and kubectl instead.
SERVERS := $(if $(KUBEBUILDER_ASSETS),,$(TOOLS)/kubernetes-$(KUBERNETES) $(TOOLS)/bin/etcd)

.PHONY: help build test soak fuzz lint demo demo-up tools clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-9s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Build bin/reconciler
	CGO_ENABLED=0 go build -ldflags '-X main.version=$(VERSION)' -o bin/reconciler ./cmd/reconciler

test: tools ## Run every test, with the race detector
	RAPID_SEED=1 go test -race -timeout 18m ./...

soak: tools ## The long form of the fault tests; SEED=n repeats a run
	FLEETLOOP_SOAK=$(or $(SEED),$$$$) go test -count 1 -timeout 3h -v -run 'Crash|Soak' ./test/e2e

fuzz: ## Fuzz each parser for FUZZTIME (default 1m)
	for package in document fleet render; do \
		go test -run '^$$' -fuzz . -fuzztime $(or $(FUZZTIME),1m) ./internal/$$package || exit; \
	done

lint: $(TOOLS)/golangci-lint-$(GOLANGCI_LINT) ## Check the code; changes no file
	$(TOOLS)/bin/golangci-lint run
	go mod tidy -diff
	go -C test/tools mod tidy -diff

demo: build $(SERVERS) ## Show three real clusters following a Git repo, then clean up
	@go build -o bin/demo ./test/demo && bin/demo

demo-up: build $(SERVERS) ## The same clusters, left running for you to try
	@go build -o bin/demo ./test/demo && exec bin/demo -stay

tools: $(SERVERS) $(TOOLS)/kustomize-$(KUSTOMIZE) $(TOOLS)/bin/busybox ## Install the tests' tools into .tools

clean: ## Remove the binaries and the tools
	rm -rf bin $(TOOLS)

$(TOOLS)/bin:
	mkdir -p $@

$(TOOLS)/kubernetes-$(KUBERNETES): | $(TOOLS)/bin
ifdef MICROMAMBA
	rm -rf $(TOOLS)/kubernetes
	$(CONDA) $(TOOLS)/kubernetes kubernetes-server=$(KUBERNETES) kubernetes-client=$(KUBERNETES)
	cd $(TOOLS)/bin && ln -sf ../kubernetes/bin/kube-apiserver ../kubernetes/bin/kube-scheduler ../kubernetes/bin/kube-controller-manager ../kubernetes/bin/kubectl .
else
	assets=$$(go run sigs.k8s.io/controller-runtime/tools/setup-envtest@$(ENVTEST) use $(basename $(KUBERNETES)).x --bin-dir $(TOOLS)/envtest -p path) && \
		ln -sf "$$assets/kube-apiserver" "$$assets/kubectl" $(TOOLS)/bin
endif
	touch $@

# conda-forge's etcd is too old for streaming lists.
$(TOOLS)/bin/etcd: test/tools/go.mod | $(TOOLS)/bin
	go -C test/tools build -o $@ go.etcd.io/etcd/server/v3

$(TOOLS)/kustomize-$(KUSTOMIZE): | $(TOOLS)/bin
	GOBIN=$(TOOLS)/bin go install sigs.k8s.io/kustomize/kustomize/v5@$(KUSTOMIZE)
	touch $@

$(TOOLS)/golangci-lint-$(GOLANGCI_LINT): | $(TOOLS)/bin
ifdef MICROMAMBA
	rm -rf $(TOOLS)/lint
	$(CONDA) $(TOOLS)/lint golangci-lint=$(GOLANGCI_LINT)
	ln -sf ../lint/bin/golangci-lint $(TOOLS)/bin
else
	GOBIN=$(TOOLS)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT)
endif
	touch $@

# Unpacked from Debian's package, with private package lists so that it needs no root.
$(TOOLS)/bin/busybox: APT := apt-get -qq -o Dir::State::lists=$(TOOLS)/apt/lists -o Dir::Cache=$(TOOLS)/apt -o APT::Sandbox::User=$(shell id -un)
$(TOOLS)/bin/busybox: | $(TOOLS)/bin
	@if command -v busybox >/dev/null; then ln -sf "$$(command -v busybox)" $@; \
	else mkdir -p $(TOOLS)/apt/lists/partial && cd $(TOOLS)/apt && $(APT) update && $(APT) download busybox-static && \
		dpkg -x busybox-static*.deb root && cp "$$(find root -type f -path '*bin/busybox')" $@ && rm -rf $(TOOLS)/apt; \
	fi || echo "busybox could not be installed; the tests that need it will say so"

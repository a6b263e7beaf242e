PREFIX ?= /usr/local
CARGO ?= cargo
SEEDS ?= 20
export CARGO

release := target/release
# `make install FROM=FOLDER` takes what has been built there, and needs no cargo.
FROM :=
built := $(or $(FROM),$(release))
version := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
# Only bash expands the tilde of `PREFIX=~/.local`.
prefix := $(abspath $(patsubst ~/%,$(HOME)/%,$(PREFIX)))
destination := $(DESTDIR)$(prefix)

# The link is found by the plugin alone. NCCL 2.28 and 2.29 ask for that name once they have unloaded it.
install_plugin = install -D -m 755 "$(built)"/libnccl_net_fishplate.so "$(1)/libnccl-net-fishplate.so" && \
	install -d "$(1)/fishplate" && ln -sf ../libnccl-net-fishplate.so "$(1)/fishplate/libnccl-net.so"

# A folder of links to the command, under the names of another tool's programs.
install_links = folder="$(destination)/libexec/fishplate/$(1)" && install -d "$$folder" && \
	for name in $(2); do ln -sf ../../../bin/fishplate "$$folder/$$name" || exit; done

.PHONY: build demo test soak loom install recovery-cost projection header kernels gpu-checks
.PHONY: compare compare-build compare-torch compare-docs

build:
	@scripts/install-packages build
	$(CARGO) build --release --workspace --exclude fishplate-python

demo: build
	$(release)/fishplate allreduce --local 2 -b 8 -e 64M -f 4

test:
	@scripts/install-packages build test
	@scripts/install-pytorch >/dev/null 2>&1 & # test-python waits for it, and reports a failure
	$(CARGO) build --workspace --lib --bins --examples --tests
	$(CARGO) test --workspace --no-fail-fast -- --test-threads $$(($$(nproc) + 1)) # many only wait
	scripts/test-python
	scripts/kernels check
	scripts/test-verbs

# The tests that depend on timing, again and again with other traffic. Then the longest simulations.
soak:
	@scripts/install-packages build test soak
	for seed in $$(seq $(SEEDS)); do \
		echo "FISHPLATE_TEST_SEED=$$seed"; \
		FISHPLATE_TEST_SEED=$$seed $(CARGO) test -q --test host -- \
			random_traffic replies_and_bursts completion comms collectives:: event_loop threads joining links_flap sequences faults shrinking endings operations \
			deaths dissent absences recovery || exit; \
		FISHPLATE_TEST_SEED=$$seed $(CARGO) test -q -p fishplate-transport -p fishplate-collectives --lib -- \
			simulation shrink --skip scale --skip rail_tests || exit; \
	done
	$(CARGO) test -q -p fishplate-transport -p fishplate-collectives --lib -- --ignored --test-threads 1 scale
	FISHPLATE_TEST_SEEDS=100000 $(CARGO) test -q --release -p fishplate-transport --no-default-features \
		--features simulation --lib every_byte_arrives_once
	$(CARGO) test -q -p fishplate-collectives --lib -- --ignored soak_
	$(MAKE) loom
	scripts/test_mutations.py
	fuzz/run 60
	$(CARGO) test -q --test host -- --ignored soak_ --skip endurance
	$(CARGO) test -q --test host -- --ignored --nocapture endurance
	$(CARGO) test -q -p fishplate-tools --test benchmarks -- --ignored --test-threads 1 soak_
	scripts/test-c
	scripts/test-packages
	scripts/test_launchers.py
	scripts/test-wheel
	scripts/test-verbs soak_

# The lock-free code under a model checker. LOOM_MAX_PREEMPTIONS=N looks deeper.
# The files under test bring their own unit tests along, which cannot run there.
loom:
	$(CARGO) test --manifest-path loom/Cargo.toml --target-dir target/loom --no-fail-fast -- --skip ::tests::

install: $(if $(FROM),,build)
	install -D -m 755 "$(built)/fishplate" "$(destination)/bin/fishplate"
	ffi/c/package/install "$(built)" $(version) "$(prefix)" "$(DESTDIR)"
	$(call install_plugin,$(destination)/lib)
	$(call install_links,perftest,$(patsubst %,ib_%,send_lat send_bw write_lat write_bw read_lat read_bw))
	$(call install_links,nccl-tests,$(patsubst %,%_perf,all_reduce all_gather reduce_scatter reduce broadcast \
		alltoall gather scatter sendrecv))

comma := ,
build_python = $(CARGO) build --release -p fishplate-python

# `make compare ARGS=--help` lists the parts and the filters.
compare: $(if $(ARGS),build,compare-build)
	@scripts/install-packages compare test
	$(if $(filter all interfaces pytorch,$(subst $(comma), ,$(ARGS))),$(build_python))
	python3 benches/compare $(or $(ARGS),all)

# All that a whole comparison needs, so that nothing fails to build in the middle of one.
compare-build: build
	@scripts/install-packages compare test
	$(build_python)
	cd mr-cache && $(CARGO) bench --quiet --bench hit --no-run
	python3 benches/compare --only-build

compare-torch:
	$(MAKE) compare ARGS=pytorch

# Rewrites the figures in the docs from the results that `make compare` has saved.
plotting := target/compare/plotting
compare-docs:
	[ -x $(plotting)/bin/pip ] || python3 -m venv $(plotting)
	$(plotting)/bin/pip -q --disable-pip-version-check install -r benches/compare/requirements.txt
	$(plotting)/bin/python benches/compare/write_docs.py

recovery-cost: build
	$(CC) -O2 -Iffi/c/include benches/recovery.c -L$(release) -Wl,-rpath,$(abspath $(release)) -lfishplate -o $(release)/$@
	$(release)/fishplate run -n 2 -- $(release)/$@
	$(release)/fishplate run -n 2 --restarts 6 -- $(release)/$@

# One folder to take to a host with a GPU, where its `test-gpu` needs neither Rust nor a compiler.
checks := target/gpu-checks
gpu-checks: build
	rm -rf $(checks)
	$(call install_plugin,$(checks))
	install -s "$$(scripts/test-executables host)" $(checks)/host
	$(CC) -D_GNU_SOURCE -O2 -pthread -s ffi/nccl/tests/harness/*.c -ldl -o $(checks)/nccl-harness
	strip $(checks)/libnccl-net-fishplate.so
	install scripts/test-gpu scripts/test_gpu_nccl.py $(checks)
	ldd $(checks)/host | awk '/libhwloc|libudev/ { print $$3 }' | xargs -r install -t $(checks)
	du -sh $(checks)

projection:
	$(CARGO) test -q -p fishplate-collectives --lib -- --ignored --nocapture projection

header:
	FISHPLATE_WRITE_HEADER=1 $(CARGO) test -p fishplate-c --test header

kernels:
	@scripts/install-packages kernels
	scripts/kernels write

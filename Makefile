# A thin layer over CMake. README.md describes the targets.
BUILD ?= build
PREFIX ?= /usr/local
CMAKE_FLAGS ?=
PYTEST_FLAGS ?=
ARCH ?= sm_90
JOBS ?= $(shell nproc)

# These reach the recipes through the environment, so that any prompt is passed as typed.
given = $(if $(value $(1)),$(2)="$$GALOP_$(1)")
RUN_OPTIONS := MODEL PROMPT CHAT TOKENS TEMPERATURE TOP_P SEED WORKERS GROUPS MODE DEVICE
unexport $(RUN_OPTIONS)
$(foreach name,$(RUN_OPTIONS),$(eval export GALOP_$(name) = $$(value $(name))))

# Standard output is kept for results.
compile = cmake -S . -B $(BUILD) -DCMAKE_RULE_MESSAGES=OFF -DCMAKE_TARGET_MESSAGES=OFF \
	$(1) $(CMAKE_FLAGS) >/dev/null && \
	MAKEFLAGS=-s cmake --build $(BUILD) -j $(JOBS) >&2
test_with = python=$$(scripts/setup.sh run test $(2)) && $(3) \
	$(call compile,-DGALOP_TESTS=ON) && GALOP_BUILD=$(BUILD) $$python -m pytest $(1) $(PYTEST_FLAGS)

.PHONY: all run test test-gpu check-gpus lint bench install offline-deps clean

all:
	@scripts/setup.sh build >/dev/null && $(call compile)

run:
	@python=$$(scripts/setup.sh run $(if $(and $(filter cuda,$(DEVICE)),$(wildcard /dev/nvidiactl /dev/dxg)),cuda)) && \
	$(call compile) && workers=$${GALOP_WORKERS:-2} && \
	model=$${GALOP_MODEL:-$$($$python scripts/default_model.py $(BUILD)/toy)} && \
	GALOP_PYTHON=$$python $(if $(filter mpi,$(MODE)),$${MPIEXEC:-mpiexec} -n "$$workers") \
	$(BUILD)/galop generate --workers="$$workers" \
	  $(if $(filter-out 0,$(CHAT)),--chat,--prompt='The three laws of motion are') \
	  $(call given,PROMPT,--prompt) $(call given,TOKENS,--tokens) $(call given,SEED,--seed) \
	  $(call given,TEMPERATURE,--temperature) $(call given,TOP_P,--top-p) \
	  $(call given,GROUPS,--groups) $(call given,MODE,--mode) $(call given,DEVICE,--device) \
	  -- "$$model"

test:
	@$(call test_with,,install mpi ucx plots tvm,$$python bench/peers.py mpi &&)

test-gpu:
	@$(call test_with,-m gpu --require-gpu)

# Sessions take the GPUs in turn, so with several the same tests cross them.
check-gpus:
	@python=$$(scripts/setup.sh run test $(if $(wildcard /dev/nvidiactl /dev/dxg),cuda)) && \
	$(call compile,-DGALOP_TESTS=ON) && \
	$$python bench/check_gpus.py --build $(BUILD)

lint:
	@python=$$(scripts/setup.sh run test lint plots tvm ucx) && \
	$(call compile,-DGALOP_TESTS=ON -DGALOP_BENCH=ON) && scripts/lint.sh $$python $(BUILD)

# With no network, it goes on without the plots and the tools for two hosts.
bench:
	@python=$$(scripts/setup.sh run test mpi ucx plots || scripts/setup.sh run test) && \
	$(call compile,-DGALOP_BENCH=ON) && \
	MAKEFLAGS=-s $$python bench/run.py --build $(BUILD) --only '$(ONLY)'

install: all
	@cmake --install $(BUILD) --prefix '$(PREFIX)'

# TVM's compiler is too large to copy along, so its GPU test models are compiled here.
offline-deps:
	@python=$$(scripts/setup.sh offline run tvm cuda) && $$python bench/peers.py && \
	mkdir -p .deps/tvm/models && $$python tests/tvm/models.py .deps/tvm/models $(ARCH) && \
	$$python examples/tvm/compile.py .deps/tvm/models/example --workers=3 --arch $(ARCH) && \
	$$python examples/tvm/compile_llama.py HuggingFaceTB/SmolLM2-135M-Instruct .deps/tvm/models/llama.so \
	  --shards=3 --stages=2 --chunk=4 --arch $(ARCH)

clean:
	rm -rf $(BUILD)

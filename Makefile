PYTHON ?= python3
VENV ?= .venv
MODELS ?= .models
BIN := $(VENV)/bin
# Where these are set, they hold NumPy to slow kernels.
FULL_SPEED := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE

# Compile times stay cold, and the user's cache stays as it was.
export TENSMITH_CACHE_MB := 0

.PHONY: gpu demo test conformance test-models test-large test-huge test-wheel fuzz fuzz-graphs lint bench
.PHONY: test-torch-operators test-torch-models bench-torch bench-precision

demo: $(VENV)/has-base
	$(FULL_SPEED) $(BIN)/python -m tensmith.demo

test: $(VENV)/has-test
	$(BIN)/pytest -q -n auto

# Every one of ONNX's own cases and of ours; `test` runs a sample.
conformance: $(VENV)/has-test
	$(BIN)/python -m tools.conformance
	$(BIN)/pytest -q -n auto -m exhaustive

# Downloads MiniLM and ResNet-50 from Hugging Face.
test-models: $(VENV)/has-test $(VENV)/has-examples
	$(BIN)/pytest -q -m models

# Exports about 3.5 GB of real models into MODELS, once, and compares each with ONNX Runtime.
test-large: $(VENV)/has-test $(VENV)/has-examples
	MODELS=$(MODELS) $(BIN)/pytest -q -m large

# Tensors of more than 2^32 elements, one at a time.
test-huge: $(VENV)/has-test
	$(BIN)/pytest -q -m huge

# Every OpInfo sample of each PyTorch operator that we claim; `test` runs a few. For one type or
# operator: make test-torch-operators ARGS='-k float32'
test-torch-operators: $(VENV)/has-test
	$(BIN)/pytest -q -n auto -m opinfo $(ARGS)

# Downloads BERT, ViT, GPT-2 and ResNet-50 from Hugging Face, and runs PyTorch's example.
test-torch-models: $(VENV)/has-test $(VENV)/has-examples
	$(BIN)/pytest -q -m torch_models

test-wheel: $(VENV)/has-test
	$(BIN)/pytest -q -m wheel

# Random programs under random schedules: about an hour of one core.
fuzz: $(VENV)/has-test
	FUZZ_PROGRAMS=0:20000 $(BIN)/pytest -q -n auto tests/fuzz/test_random_programs.py
	FUZZ_PROGRAMS=0:2000 $(BIN)/pytest -q -n auto tests/autoschedule/test_random_shapes.py
	FUZZ_PROGRAMS=0:2000 $(BIN)/pytest -q -n auto tests/fuzz/test_gpu_schedules.py
	FUZZ_PROGRAMS=0:2000 $(BIN)/pytest -q -n auto tests/frontends/numpy/test_random_*.py
	FUZZ_PROGRAMS=0:2000 $(BIN)/pytest -q -n auto tests/program/test_random_control.py

# Random ONNX graphs, and then planted faults that they must find: about 40 minutes of one core.
fuzz-graphs: $(VENV)/has-test
	FUZZ_PROGRAMS=0:5000 $(BIN)/pytest -q -n auto tests/program/test_random_graphs.py
	$(BIN)/pytest -q -s -m exhaustive tests/program/test_planted_faults.py

# Changed ONNX models, IR text and saved modules, 10,000 of each: about ten minutes of one core.
fuzz-files: $(VENV)/has-test
	FUZZ_PROGRAMS=0:10000 $(BIN)/pytest -q -n auto -rP tests/fuzz/test_bad_files.py

lint: $(VENV)/has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/has-examples $(VENV)/has-bench
	$(BIN)/python -m benchmarks --models $(MODELS) $(ARGS)

bench-precision: $(VENV)/has-examples $(VENV)/has-bench
	$(BIN)/python -m benchmarks.precision --models $(MODELS) $(ARGS)

bench-torch: $(VENV)/has-examples
	$(BIN)/python -m benchmarks.torch_models $(ARGS)

# The tests that use a GPU, and then the benchmark. It needs a build of PyTorch for CUDA.
# With no GPU it stops at once, or the tests would pass on the stand-in.
gpu: $(VENV)/has-test
	$(BIN)/python -m benchmarks.gpu --check
	$(BIN)/pytest -q -rfEs -n 8 -m 'gpu and not exhaustive' tests/gpu tests/fuzz/test_gpu_schedules.py; \
	tests=$$?; $(BIN)/python -m benchmarks.gpu && exit $$tests

$(VENV)/has-base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/has-%: $(VENV)/has-base
	$(BIN)/pip install -q -c constraints.txt -e '.[$*]'
	touch $@

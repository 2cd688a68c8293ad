# A thin front to the mxu command in .venv. Written for GNU make 3.81, which macOS ships.

define HELP
Targets (each sets up what it needs):
  make sim        simulate a matrix product and check it against the golden model
  make explain    write a page that plays a small product cycle by cycle
  make sweep      model a WORKLOAD on each ARRAY and BANDWIDTH
  make synth      synthesize and report the area
  make pnr        synthesize, place and route, and report the clock
  make verilog    write the Verilog to build/verilog
  make bitstream  build the bitstream for a BOARD
  make program    load it into the board; with FLASH=1 it survives power-off
  make test       run the tests; make test-long runs the slow ones
  make test-quick run only the host library's tests, which need no simulator
  make formal     prove the arithmetic, the queues and the bus ports
  make exhaustive put every operand through the PEs, the conversions and the functions
  make campaign   check a billion random products, and 10,000 random programs on 20 cores
  make coverage   measure the hardware's line, toggle and functional coverage
  make mutate     plant faults in the netlist, and count those that the tests catch
  make fuzz       throw generated input at the parsers for a few minutes
  make bench      route the headline designs, and redraw the docs' tables (an hour or two)
  make docs       build the manual as a site in build/site; a broken link fails it
  make lint       check style, types and import order
  make doctor     show which tools were found
  make setup      only create .venv and install the simulators
  make frameworks add JAX, ONNX and PyTorch to .venv, for the examples and the tests
  make lock       update the lock files from pyproject.toml
  make clean      remove build products; keep .venv and the cache

Variables (on the make command line):
  ROWS COLS ARITHMETIC ACCUMULATOR_DEPTH   the hardware, for sim, synth, pnr, verilog and bitstream
  LANES BUS_BITS SCRATCHPAD_KIB PORTS      the rest of the core, for the same
  SIM SEED WAVES A W BENCH                 for sim; SIM is icarus or verilator
  ROWS COLS ARITHMETIC A W                 for explain
  WORKLOAD ARRAY BANDWIDTH                 for sweep
  BLOCK FAMILY                             for synth and pnr; pnr also takes SEED and MHZ
  LIBERTY POWER A W                        for synth with FAMILY=asic
  BLOCK FAMILY OUT PREFIX                  for verilog
  BOARD MHZ BAUD SEED ADDRESS              for bitstream
  BOARD FLASH CABLE                        for program
  PYTHON                                   the Python that creates .venv

Examples:
  make sim ROWS=4 COLS=4 WAVES=1
  make sim SIM=verilator A=a.npy W=w.npy
  make explain ROWS=3 COLS=3 ARITHMETIC=ieee
  make sweep ARRAY=8,16x8 BANDWIDTH=2,8
  make pnr BLOCK=pe ARITHMETIC=ieee MHZ=100
  make synth FAMILY=asic LIBERTY=cells.lib BLOCK=array POWER=1
  make verilog ROWS=16 COLS=16 OUT=../rtl
  make bitstream BOARD=ulx3s-85f
endef

# Values count only from the command line, since a name like A may be in the environment by
# accident. They reach the shell as "$arg_NAME", so that neither it nor make evaluates them.
OPTIONS := ROWS COLS ARITHMETIC ACCUMULATOR_DEPTH LANES BUS_BITS SCRATCHPAD_KIB \
	SIM SEED WAVES A W BENCH BLOCK FAMILY MHZ OUT BOARD BAUD FLASH PYTHON \
	WORKLOAD ARRAY BANDWIDTH PREFIX LIBERTY POWER PORTS ADDRESS CABLE
typed = $(if $(findstring command line,$(origin $1)),$(value $1))
$(foreach name,$(OPTIONS),$(eval export arg_$(name) := $$(call typed,$(name))))
flag = $(if $(arg_$2),--$1="$$arg_$2")
switch = $(if $(filter-out 0 1,$(arg_$2)),$(error $2 must be 0 or 1)) $(if $(filter 1,$(arg_$2)),--$1)

# Verilator's builds run a make of their own, which must not inherit our variables or flags.
unexport $(OPTIONS) MAKEFLAGS MFLAGS
MAKEOVERRIDES :=

config = $(call flag,rows,ROWS) $(call flag,cols,COLS) $(call flag,arithmetic,ARITHMETIC) \
	$(call flag,accumulator-depth,ACCUMULATOR_DEPTH) $(call flag,lanes,LANES) \
	$(call flag,bus-bits,BUS_BITS) $(call flag,scratchpad-kib,SCRATCHPAD_KIB) \
	$(call flag,ports,PORTS)
synth = synth $(config) $(call flag,block,BLOCK) $(call flag,family,FAMILY)
board = --board="$$arg_BOARD"

MXU := .venv/bin/mxu
READY := .venv/.ready
FRAMEWORKS := .venv/.frameworks
DDR3 := .venv/.ddr3
DOCS := .venv/.docs
PYTEST := .venv/bin/pytest -n auto --dist worksteal
PIP := -m pip --disable-pip-version-check install

.PHONY: help setup frameworks sim explain sweep synth pnr verilog bitstream program doctor \
	test test-quick test-long formal exhaustive campaign coverage mutate fuzz bench docs lint lock clean

help:
	@: $(info $(HELP))

setup: $(READY)
	@$(MXU) doctor --install

sim: $(READY)
	@$(MXU) doctor --install="$${arg_SIM:-icarus}" >&2
	@$(MXU) sim $(config) $(call flag,sim,SIM) $(call flag,seed,SEED) $(call switch,waves,WAVES) \
		$(call flag,a,A) $(call flag,w,W) $(call flag,bench,BENCH)

explain: $(READY)
	@mkdir -p build
	@$(MXU) explain $(call flag,rows,ROWS) $(call flag,cols,COLS) \
		$(call flag,arithmetic,ARITHMETIC) $(call flag,a,A) $(call flag,w,W) -o build/explain.html

sweep: $(READY)
	@mkdir -p build
	@$(MXU) sweep --array="$${arg_ARRAY:-8,16,32}" --bandwidth="$${arg_BANDWIDTH:-4,16,64}" \
		-o build/sweep.csv -- "$${arg_WORKLOAD:-examples/encoder.csv}"

synth: $(READY)
	@$(MXU) $(synth) $(call flag,liberty,LIBERTY) $(call switch,power,POWER) \
		$(call flag,a,A) $(call flag,w,W)

pnr: $(READY)
	@$(MXU) $(synth) --pnr $(call flag,seed,SEED) $(call flag,mhz,MHZ)

verilog: $(READY)
	@$(MXU) verilog $(config) $(call flag,block,BLOCK) $(call flag,family,FAMILY) \
		$(call flag,prefix,PREFIX) -o "$${arg_OUT:-build/verilog}"

bitstream: $(DDR3)
	@$(MXU) bitstream $(board) $(config) $(call flag,mhz,MHZ) $(call flag,baud,BAUD) \
		$(call flag,seed,SEED) $(call flag,address,ADDRESS)

program: $(READY)
	@$(MXU) program $(board) $(call switch,flash,FLASH) $(call flag,cable,CABLE)

doctor: $(READY)
	@$(MXU) doctor

frameworks: $(FRAMEWORKS)

test: setup frameworks $(DDR3) $(DOCS)
	$(PYTEST)

test-quick: frameworks
	$(PYTEST) -m quick

test-long: setup frameworks $(DDR3) $(DOCS)
	$(PYTEST) -m long

formal: $(READY)
	$(PYTEST) -m formal tests/formal

exhaustive campaign: setup
	$(PYTEST) -m long tests/evidence/test_$@.py

coverage: setup
	.venv/bin/python -m tests.evidence.cover

mutate: setup
	.venv/bin/python -m tests.evidence.mutate

fuzz: setup
	$(PYTEST) -m long tests/project/test_fuzz.py

bench: setup frameworks $(DDR3)
	.venv/bin/python benchmarks/headline.py

# From scratch, since Sphinx would not check the links of a page that it has built before.
docs: $(DOCS)
	@rm -rf build/site build/doctrees
	.venv/bin/sphinx-build --quiet --fail-on-warning -c docs -d build/doctrees . build/site
	@echo "open build/site/index.html"

lint: $(FRAMEWORKS)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

clean:
	rm -rf build dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
	find . -name .venv -prune -o -name __pycache__ -prune -exec rm -rf {} +

# Create the empty virtual environment $1 with the first Python that is new enough.
define create_venv
for python in $(if $(arg_PYTHON),"$$arg_PYTHON",python3 python3.13 python3.12 python3.11) ""; do \
	"$$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break; \
done; \
if [ -z "$$python" ]; then \
	echo "Python 3.11 or newer is needed; name one with PYTHON=/path/to/python3" >&2; exit 1; \
fi; \
if ! "$$python" -c 'import ensurepip, venv' 2>/dev/null; then \
	minor=$$("$$python" -c 'import sys; print(sys.version_info.minor)'); \
	echo "Python's venv module is missing; run: sudo apt-get install python3.$$minor-venv" >&2; \
	exit 1; \
fi; \
"$$python" -m venv --clear $1
endef

# A venv holds absolute paths, so the stamp records where it was made.
moved := $(shell [ -f $(READY) ] && [ "$$(cat $(READY))" != "$$(pwd -P)" ] && echo yes)
ifneq ($(moved),)
.PHONY: $(READY)
endif

# pip trusts a package that it was stopped halfway through, so such a venv is started afresh.
$(READY): requirements.lock pyproject.toml
	@if [ -n "$(moved)" ] || [ -e .venv/.unfinished ] || \
		! .venv/bin/python -m pip --version >/dev/null 2>&1; then $(call create_venv,.venv); fi
	@echo "installing the packages in requirements.lock into .venv (up to a few minutes)" >&2
	@rm -f $@ && touch .venv/.unfinished
	@.venv/bin/python $(PIP) --quiet --no-deps -r requirements.lock
	@rm .venv/.unfinished
	@.venv/bin/python $(PIP) --quiet --no-deps --no-build-isolation -e .
	@pwd -P > $@

# What PyTorch needs depends on which build of it pip finds, so only its own version is pinned.
$(FRAMEWORKS): $(READY) requirements-frameworks.lock
	@echo "installing JAX, ONNX and PyTorch into .venv (up to several GB)" >&2
	@.venv/bin/python $(PIP) --quiet --no-deps -r requirements-frameworks.lock
	@.venv/bin/python $(PIP) --quiet -c requirements.lock torch==2.13.0
	@touch $@

$(DDR3): $(READY) requirements-ddr3.lock
	@echo "installing LiteDRAM, which the boards with DDR3 need, into .venv" >&2
	@.venv/bin/python $(PIP) --quiet --no-deps -r requirements-ddr3.lock
	@touch $@

$(DOCS): $(READY) requirements-docs.lock
	@echo "installing Sphinx, which builds the manual, into .venv" >&2
	@.venv/bin/python $(PIP) --quiet --no-deps -r requirements-docs.lock
	@touch $@

# uv gets a venv of its own, so that a broken lock can be mended. The build backend is locked
# too, with editables, which it asks for only when it installs a checkout.
COMPILE := build/uv/bin/uv pip compile --quiet --universal --python build/uv/bin/python \
	--python-version 3.11 --no-annotate --custom-compile-command 'make lock' pyproject.toml
lock:
	@$(call create_venv,build/uv)
	@build/uv/bin/python $(PIP) --quiet uv
	printf '%s\n' hatchling editables | $(COMPILE) - --extra dev -o requirements.lock
	$(COMPILE) --extra jax --extra onnx --extra plot --extra examples -c requirements.lock \
		-o requirements-frameworks.lock
	$(COMPILE) --extra ddr3 --extra soc -c requirements.lock -c requirements-frameworks.lock \
		-o requirements-ddr3.lock
	$(COMPILE) --extra docs -c requirements.lock -c requirements-frameworks.lock \
		-c requirements-ddr3.lock -o requirements-docs.lock

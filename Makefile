# A thin front for CMake.
#
#   make            build/yonder, the libraries and, if Python has headers, build/python
#   make examples   the programs of examples/, in build/examples
#   make check      the tests that need only cmocka: no root, and nothing is installed
#   make demo       write a file to a server, kill it, and read the file back (FILE= chooses it)
#   make test       the tests on shm and TCP (TESTS= and SKIP= are patterns; SANITIZE= as YONDER_SANITIZE)
#   make test-vm    the library's tests on the kernel's rxe and siw, and rping against siw
#                   (VM_SHORT=1 runs the store's slowest tests in one guest only)
#   make test-adapter  the library's tests and the benchmark on real adapters (PEER=user@host)
#   make test-compat  build each release from its commit, and run it against this tree
#   make test-conda   conda-forge's rdma-core, UCX, libfabric, MPICH, Python and torch; needs micromamba
#   make soak       the cost of ten times the work, then 1,000 clients for SOAK_SECONDS (1200)
#   make test-mixed the model test of the store and cp, on fresh seeds for MIXED_SECONDS (1800)
#   make test-aarch64  cross-compile the command, and run it under qemu-user against the native one
#   make test-debian   `make demo test` in a fresh Debian 13 root; needs root
#   make bench      yonder beside UCX and the machine's limits (SECTIONS= chooses among them)
#   make fuzz       libFuzzer on every parser (FUZZ= chooses targets; FUZZ_SECONDS= of CPU each)
#   make lint       clang-format, clang-tidy, shellcheck, ruff and mypy; needs micromamba
#   make coverage   the tests, and the lines of src/ that they reach (TESTS= as above)
#   make install    into PREFIX (/usr/local), below DESTDIR if that is set
#   make deb        Debian packages, in build/deb
#   make test-packaging  the ABI, the Debian packages, the systemd unit, and use as a subproject
#   make abi-baseline    accept the present ABI as the one to keep
#
# Those that test, measure, lint or package, and demo, first install the packages that they lack;
# check and test-adapter only list them. Warnings are errors except in the targets for users and
# packagers, and WERROR=ON or OFF overrides that.

comma := ,
BUILD ?= build$(if $(SANITIZE),/$(subst $(comma),-,$(SANITIZE)))
JOBS ?= $(shell nproc)
PREFIX ?= /usr/local
TESTS ?= .
SKIP ?= ^none
SOAK_SECONDS ?= 1200
MIXED_SECONDS ?= 1800
FUZZ_SECONDS ?= 300

# Every target passes both to CMake, so all can share a build directory in any order.
BUILD_TESTING = ON
WERROR = ON
all demo deb: BUILD_TESTING = OFF
all demo deb examples check test-adapter: WERROR = OFF

# CMake looks at this only when it makes a new build directory.
export CMAKE_GENERATOR ?= $(if $(shell command -v ninja),Ninja,Unix Makefiles)

configure = cmake -S . -B $(BUILD) --log-level=WARNING -DYONDER_SANITIZE=$(SANITIZE) \
	-DBUILD_TESTING=$(BUILD_TESTING) -DYONDER_WERROR=$(WERROR)
compile = $(configure) && MAKEFLAGS=-s cmake --build $(BUILD) --parallel $(JOBS) --target

.PHONY: all examples check demo test test-vm soak bench fuzz lint install clean
.NOTPARALLEL:
.SILENT:

all:
	tools/packages --check build
	$(compile) all

examples:
	tools/packages --check build
	$(compile) yonder example_programs

check:
	tools/packages --check build check
	$(compile) check_programs
	ctest --test-dir $(BUILD) --parallel $(JOBS) -L check -R '$(TESTS)' --no-tests=error \
		--output-on-failure

demo:
	tools/packages build
	$(compile) yonder
	YONDER=$(BUILD)/yonder tools/demo $${FILE:+"$$FILE"}

test:
	tools/packages build test
	$(compile) all tests
	ctest --test-dir $(BUILD) --parallel $(JOBS) -R '$(TESTS)' -E '$(SKIP)' --no-tests=error \
		--output-on-failure

test-vm:
	tools/packages build vm
	$(compile) all tests
	tools/test-vm $(BUILD)

# PEER and the script's other settings reach it through the environment.
.PHONY: test-adapter
test-adapter:
	tools/packages --check build check
	$(compile) check_programs store_test_directory
	tools/test-adapter $(BUILD)

.PHONY: test-compat
test-compat:
	tools/packages build compat
	JOBS=$(JOBS) tools/build-releases $(BUILD)/releases
	$(compile) yonder yonder_shared forward_writer example_heat_fortran
	ctest --test-dir $(BUILD) --parallel $(JOBS) -C compat -L compat -R '$(TESTS)' \
		--no-tests=error --output-on-failure

# MPI's ranks spin, so the tests run one at a time.
.PHONY: test-conda
test-conda:
	tools/packages build test
	$(compile) yonder yonder_shared yonder_python
	YONDER_CONDA=$$(tools/conda-environments) && export YONDER_CONDA && \
		ctest --test-dir $(BUILD) -C conda -L conda -R '$(TESTS)' \
		--no-tests=error --output-on-failure

soak:
	tools/packages build test
	$(compile) soak_test_scale_shm soak_test_load_shm
	YONDER_SOAK_SCALE=50 $(BUILD)/tests/soak/test_scale_shm
	YONDER_SOAK_SECONDS=$(SOAK_SECONDS) $(BUILD)/tests/soak/test_load_shm

# Half of the time on each link.
.PHONY: test-mixed
test-mixed: export YONDER_TEST_SECONDS = $(shell expr $(MIXED_SECONDS) / 2)
test-mixed:
	tools/packages build test
	$(compile) mixed_test_model
	YONDER_LINK=shm $(BUILD)/tests/mixed/test_model
	tests/support/two-hosts env YONDER_LINK=tcp $(BUILD)/tests/mixed/test_model

.PHONY: test-aarch64
test-aarch64:
	tools/packages build cross
	$(compile) yonder
	tools/test-aarch64 $(BUILD)

.PHONY: test-debian
test-debian:
	tools/packages debian
	tools/test-debian trixie make demo test JOBS=$(JOBS) TESTS='$(TESTS)'

bench:
	tools/packages build bench >&2
	{ $(compile) all; } >&2
	YONDER_BUILD=$(BUILD) bench/compare $(SECTIONS)

fuzz: BUILD = build/fuzz
fuzz: SANITIZE = address,undefined,fuzzer-no-link
fuzz: export CC = clang
fuzz:
	tools/packages build fuzz
	$(compile) fuzzer
	tools/fuzz $(BUILD) $(FUZZ_SECONDS) $(FUZZ)

lint:
	tools/packages build lint
	$(compile) yonder_python
	tools/lint $(BUILD)

.PHONY: coverage
coverage: BUILD = build/coverage
coverage: configure += -DYONDER_COVERAGE=ON -DYONDER_LTO=OFF
coverage:
	tools/packages build test
	$(compile) all tests
	tools/coverage $(BUILD) --parallel $(JOBS) -R '$(TESTS)'

# Under sudo it builds nothing, or root would own files in a user's build directory.
# The manifest is root's all the same, so the user can remove it but not rewrite it.
install:
	if [ -O $(BUILD) ] || [ ! -e $(BUILD) ]; then $(MAKE) all; fi
	rm -f $(BUILD)/install_manifest.txt
	cmake --install $(BUILD) --prefix '$(PREFIX)'

.PHONY: deb test-packaging abi-baseline
deb: BUILD = build/deb
deb: configure += -DCMAKE_INSTALL_PREFIX=/usr
deb:
	tools/packages build deb
	$(compile) all
	cd $(BUILD) && cpack

test-packaging:
	tools/packages build deb packaging
	$(compile) all
	ctest --test-dir $(BUILD) --parallel $(JOBS) -C packaging -L packaging -R '$(TESTS)' \
		--no-tests=error --output-on-failure

abi-baseline:
	tools/packages build packaging
	$(compile) yonder_shared yonder_forward yonder_forward_fortran
	tools/abi renew $(BUILD)

clean:
	rm -rf $(BUILD)

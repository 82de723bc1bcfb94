# The short way in; CMake does the building. See docs/building.md.

export CMAKE_GENERATOR ?= Ninja

.PHONY: all run test test-all bench fuzz radv clean

all:
	@scripts/setup.sh build
	@test -f build/build.ninja || cmake -S . -B build
	@cmake --build build --target pumice

run: all
	build/pumice image --model sample -p "a fox at night" -o output.png
	@echo
	@echo "That small model only checks the installation. For a real picture:"
	@echo '    build/pumice image --model klein-4b -W 1024 -H 1024 -p "a lovely cat"'

# Two stages run at a time, in this order: the longest first, so that neither core waits at the end.
STAGES = release python-tools pytest sanitize lint faults vulkan pytest_vulkan cuda fuzz format
SLOW_STAGES = cross neon lanes

test test-all:
	@scripts/setup.sh test-c
	@$(MAKE) --no-print-directory --jobs=2 --output-sync $(STAGES:%=stage-%)
	@echo "== every stage passed"

test-all: STAGES += $(SLOW_STAGES)
test-all: export PUMICE_TEST_ALL = 1

$(addprefix stage-,$(filter-out release python-tools,$(STAGES) $(SLOW_STAGES))): stage-release
$(addprefix stage-,pytest_vulkan pytest sanitize lint faults cuda cross format): stage-python-tools

stage-python-tools:
	@scripts/setup.sh test

stage-%:
	@scripts/test.sh $*

bench: all
	@scripts/setup.sh test
	@.tools/python/bin/python bench/compare.py $(ARGS)

fuzz:
	@scripts/setup.sh test-c
	@scripts/fuzz.sh 600 $(TARGETS)

radv:
	@scripts/setup.sh radv
	@cmake -S . -B build -DPUMICE_TESTS=ON
	@cmake --build build --target shader_report
	@scripts/radv.sh $(CHIPS)

clean:
	rm -rf build

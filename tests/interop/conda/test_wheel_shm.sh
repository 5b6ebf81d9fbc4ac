#!/bin/bash
# pip builds the package on the oldest and the newest Python, and each result works on both.
# shellcheck source=tests/support/lib.sh
source "$(dirname "$0")/../../support/lib.sh"

oldest=${YONDER_CONDA:?run these tests with make test-conda}/python-oldest/bin/python
newest=$YONDER_CONDA/python-newest/bin/python
export GIT_CONFIG_GLOBAL=/dev/null PIP_CONFIG_FILE=/dev/null PIP_NO_INDEX=1 PIP_NO_CACHE_DIR=1
CMAKE_BUILD_PARALLEL_LEVEL=$(nproc)
export CMAKE_BUILD_PARALLEL_LEVEL TMPDIR=$work
unset PYTHONPATH MAKEFLAGS
cd "$work"

# The files as they are now, committed or not.
mkdir origin
cp -R "$top"/{CMakeLists.txt,LICENSE,pyproject.toml,cmake,docs,include,python,src} origin
git -C origin init -q -b main
git -C origin add .
git -C origin -c user.name=test -c user.email=test@example.org commit -q -m Sources

quietly "$newest" -m pip wheel --no-build-isolation --wheel-dir wheels ./origin
version=$("$YONDER" --version | grep -oE '[0-9]+\.[0-9]+\.[0-9]+' | head -n 1)
equal "$(ls wheels)" "yonder-$version-cp311-abi3-linux_$(uname -m).whl"
quietly "$oldest" -m pip install --target from_wheel wheels/*.whl

# The wheel has shown that the optimised build works. Without the optimiser, this one is quick.
quietly "$oldest" -m pip install --no-build-isolation --target from_git \
	--config-settings cmake.build-type=None "git+file://$work/origin"
rm -rf origin

python_example >example.py
for packages in from_wheel from_git; do
	equal "$(cd $packages && echo *)" "yonder yonder-$version.dist-info"
	ls $packages/yonder/{py.typed,_yonder.pyi}
	extension=$packages/yonder/_yonder.abi3.so
	expect_none "need of libyonder, libpython or a search path" \
		"$(objdump -p $extension | grep -E 'NEEDED.*(yonder|python)|R(UN)?PATH' || true)"
	equal "$(nm -D --defined-only --format=just-symbols $extension)" PyInit__yonder
	for python in "$oldest" "$newest"; do
		PYTHONPATH=$work/$packages env -C "$(mktemp -d)" "$python" -W error "$work/example.py"
		echo "ok: $packages on $("$python" --version)"
	done
done

# shellcheck shell=bash
# Runs in the guest: turns the ring on in its kernel, and runs pytest. At the time limit pytest is
# interrupted, so that it still reports. Usage: inside.sh SECONDS PYTEST_ARGUMENT...
set -e
uname -sr
echo Y >/sys/module/fuse/parameters/enable_uring
mkdir -p /dev/pts
mount -t devpts pts /dev/pts
cd /opt/rig/tree
# shellcheck disable=SC1091 # tests/ring/run writes it
. ./environment
PYTHONPATH=tests/ring TEST_TRANSPORT=ring TEST_BUILD_DIR=build timeout --foreground -s INT "$1" \
	python3 -m pytest -p console --color=no --junitxml=/out/ring.junit.xml "${@:2}"

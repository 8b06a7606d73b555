#!/usr/bin/env bash
set -euo pipefail
usage='usage: dist_test.sh CONFIG CHECKPOINT PROCESSES [options of test.py]'
exec bash "$(dirname "$0")/launch.sh" test.py "${3:?$usage}" "$1" "$2" "${@:4}"

#!/usr/bin/env bash
# A run for each task, named after it. A task that fails doesn't stop the others.
#
#   scripts/loop_tasks.sh base_edgeprobing.conf "exp_name=edges" edges-spr2 edges-dpr
set -u
if [ $# -lt 3 ]; then
  echo "usage: $0 CONFIG OVERRIDES TASK..." >&2
  exit 2
fi
config=$1 overrides=$2 failed=()
shift 2
trap 'exit 1' INT
for task in "$@"; do
  "${PYTHON:-python}" -m probing -c "$config" -o "$overrides" -o "target_tasks=$task, run_name=$task" ||
    failed+=("$task")
done
if [ ${#failed[@]} -gt 0 ]; then
  echo "failed: ${failed[*]}" >&2
  exit 1
fi

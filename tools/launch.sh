#!/usr/bin/env bash
# Runs one of the scripts in several processes: launch.sh SCRIPT PROCESSES [ARGUMENTS...]
set -euo pipefail
script=$(dirname "$0")/$1
processes=$2
shift 2
export MASTER_PORT=${PORT:-29500}

if [ "${LAUNCHER:-pytorch}" = slurm ]; then
    # shellcheck disable=SC2086
    exec srun --ntasks="$processes" --kill-on-bad-exit=1 ${SRUN_ARGS:-} \
        "${PYTHON:-python}" -u "$script" "$@" --launcher slurm
fi
exec "${PYTHON:-python}" -m torch.distributed.run --nproc_per_node="$processes" \
    --nnodes="${NNODES:-1}" --node_rank="${NODE_RANK:-0}" \
    --master_addr="${MASTER_ADDR:-127.0.0.1}" --master_port="$MASTER_PORT" \
    "$script" "$@" --launcher pytorch

#!/usr/bin/env bash
# Runs research.main as several processes on this machine.
#
#   launch/local.sh [--processes=2] [--port=N] [--gpus] [--shards] [--dry_run] -- ARGUMENT...
#
#   --gpus     Gives each process the GPU of its own number.
#   --shards   Shares out the runs of a study. Otherwise the processes work on one run together.
#
# $PYTHON names the interpreter.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

processes=2 port=$((20000 + $$ % 10000)) gpus=false shards=false
while (($#)); do
  case $1 in
    --processes=*) processes=${1#*=} ;;
    --port=*) port=${1#*=} ;;
    --gpus) gpus=true ;;
    --shards) shards=true ;;
    --dry_run) dry_run=true ;;
    --help | -h) usage && exit ;;
    --) shift && break ;;
    *) fail "Unknown option '$1'. The arguments of research.main come after --." ;;
  esac
  shift
done
check_count --processes "$processes"
check_count --port "$port"
(($#)) || fail "Put the arguments of research.main after --. See --help."

started=()
trap 'kill -TERM "${started[@]}" 2>/dev/null || true' INT TERM
for ((number = 0; number < processes; number++)); do
  place=--hosts=$number/$processes@127.0.0.1:$port variable=JAX_LOCAL_DEVICE_IDS
  if "$shards"; then place=--shard=$number/$processes variable=CUDA_VISIBLE_DEVICES; fi
  command=("$PYTHON" -m research.main "$@" "$place")
  if "$gpus"; then command=(env "$variable=$number" "${command[@]}"); fi
  if "$dry_run"; then
    quoted "${command[@]}"
  else
    "${command[@]}" &
    started+=($!)
  fi
done

status=0
for process in ${started[@]+"${started[@]}"}; do
  # A signal ends the wait, while the process goes on to save.
  until wait "$process" && own=0 || own=$?; ! kill -0 "$process" 2>/dev/null; do :; done
  ((status)) || status=$own
done
exit "$status"

#!/usr/bin/env bash
# Submits research.main to Slurm, with one task for each GPU.
#
#   launch/slurm.sh [--gpus=1] [--tasks=N] [--shards=N] [--dry_run] [SBATCH_OPTION...] -- ARGUMENT...
#
#   --gpus=N     GPUs on each node. With 0, --tasks gives the processes on each.
#   --shards=N   Shares out a study as a job array. Each element is one process with --gpus GPUs.
#   --notice=S   How many seconds before its time limit the job saves, and requeues itself (120).
#
# Other options, such as --nodes=2 or --time=4:00:00, go to sbatch. $PYTHON names the interpreter.
set -euo pipefail

if [[ ${1-} == --in-job=* ]]; then # Slurm runs a copy of this file, away from common.sh.
  shards=${1#*=}
  shift
  job=$SLURM_JOB_ID
  if [[ $shards ]]; then
    set -- "$@" "--shard=$SLURM_ARRAY_TASK_ID/$shards"
    job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID # One element has the whole array's number.
  fi
  srun ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} "$@" && exit || status=$?
  # 143 is a run that saved on SIGTERM. scancel ends this shell too, so it is not undone here.
  if ((status == 143 && ${SLURM_RESTART_COUNT:-0} < 100)); then scontrol requeue "$job"; fi
  exit "$status"
fi

# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
gpus=1 tasks='' shards='' notice=120 others=()
while (($#)); do
  case $1 in
    --gpus=*) gpus=${1#*=} ;;
    --tasks=*) tasks=${1#*=} ;;
    --shards=*) shards=${1#*=} ;;
    --notice=*) notice=${1#*=} ;;
    --dry_run) dry_run=true ;;
    --help | -h) usage && exit ;;
    --) shift && break ;;
    --gpus-per-task*) fail "JAX needs every task to see all of its node's GPUs. Use --gpus=N." ;;
    --config*) fail "The arguments of research.main come after --." ;;
    *) others+=("$1") ;;
  esac
  shift
done
check_repeatable "$@"
check_count --notice "$notice"

options=(--job-name=research "--signal=TERM@$notice" --requeue --open-mode=append)
if [[ $gpus != 0 ]]; then
  check_count --gpus "$gpus"
  options+=("--gres=gpu:$gpus")
fi
if [[ $shards ]]; then
  check_count --shards "$shards"
  options+=("--array=1-$shards" --ntasks=1)
else
  tasks=${tasks:-$((gpus ? gpus : 1))}
  check_count --tasks "$tasks"
  options+=(--nodes=1 "--ntasks-per-node=$tasks")
fi
options+=(${others[@]+"${others[@]}"})
perform sbatch "${options[@]}" "$0" "--in-job=$shards" "$PYTHON" -m research.main "$@"

#!/usr/bin/env bash
# A study as a Slurm job array, and a job that merges its shards into DIR. Nodes need no network between them.
# From a shell in which `oneout` works:
#
#     cluster/array.sh STUDY DIR SHARDS [options of sbatch, such as --time=8:00:00 --cpus-per-task=4]
#
# Shards and logs are kept in DIR.shards. Run it again to compute what is still missing.
set -euo pipefail

if (($# < 3)) || [[ ! $3 =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: $0 STUDY DIR SHARDS [options of sbatch]" >&2
    exit 2
fi
study=$1 out=${2%/} count=$3
shift 3
shards=$out.shards
mkdir -p "$shards"

array=$(sbatch --parsable --job-name=oneout-shard --array="0-$((count - 1))" --time=04:00:00 \
    --output="$shards/%a.log" --open-mode=append "$@" /dev/stdin "$study" "$shards" "$count" <<'JOB'
#!/usr/bin/env bash
exec oneout run "$1" --out "$2/$SLURM_ARRAY_TASK_ID" --shard "$SLURM_ARRAY_TASK_ID/$3" \
    --workers "${SLURM_CPUS_PER_TASK:-1}"
JOB
)

# afterany: what finished is merged even if a shard failed or ran out of time.
merge=$(sbatch --parsable --job-name=oneout-merge --dependency="afterany:${array%%;*}" --time=04:00:00 \
    --output="$shards/merge.log" "$@" /dev/stdin "$shards" "$out" <<'JOB'
#!/usr/bin/env bash
begun=("$1"/*/draws.zarr)
exec oneout merge "${begun[@]%/draws.zarr}" --out "$2"
JOB
)

echo "Shards are job ${array%%;*}, and the merge is job ${merge%%;*}. It reports in $shards/merge.log."

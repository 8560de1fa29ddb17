#!/usr/bin/env bash
# Gradescope runs this for each submission, as root, in /autograder.
set -u
root=$PWD
[ -d "$root/submission" ] || root=$(cd "$(dirname "$0")" && pwd)
[ -d "$root/submission" ] || root=$(dirname "$root")

python=${GNNCHECK_PYTHON:-/opt/gnncheck/bin/python}
[ -x "$python" ] || python=python3

mkdir -p "$root/results"
# Where the kernel offers nothing better, students' code runs as another user.
chmod 700 "$root/source" "$root/results" "$root/submission"
# Without a results file the student would see nothing at all.
echo '{"score": 0, "output": "The autograder could not run. Please tell your teacher."}' \
    > "$root/results/results.json"

cd "$root/results" || exit
PYTHONPATH="$root/source" exec "$python" -m gnncheck grade @ASSIGNMENT@ "$root/submission" \
    --container --folders student --memory @MEGABYTES@ \
    --gradescope "$root/results/results.json"

#!/usr/bin/env bash
# Every GPU test and every GPU row of docs/performance.md. It needs the dev extra, and downloads nothing.
# usage: benchmarks/gpu.sh CLIPS TRAIN_VAL_JSON TEST_JSON      (some MSR-VTT clips, and its annotation files)
clips=${1:?a folder of clips} train=${2:?the train and validation annotations} test=${3:?the test annotations}
root=$(cd "$(dirname "$0")/.." && pwd) status=0
export PYTHONPATH=$root
step() { echo "== $*"; python "$@" || status=1; }

step -m reelcache doctor --device cuda
step -m pytest -q -m gpu "$root/tests"
step -m benchmarks.extraction.ceilings "$clips" --feature irv2 --random --items 1000 --usual --device cuda
step -m benchmarks.extraction.ceilings "$clips" --preset cmg-msrvtt --random --items 300 --usual --device cuda
step -m benchmarks.training.epochs cmg "$train" "$test" --device cuda
# The paper's 120 and 80 epochs are --epochs 0, whose target alone is ten minutes.
step -m benchmarks.training.epochs concepts "$train" --device cuda
step -m benchmarks.training.epochs batches "$train" --videos 1024 --device cuda
echo "== $SECONDS s in all"
exit $status

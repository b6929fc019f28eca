#!/bin/sh
# Makes every file behind docs/kernel-results.md, on a GPU. Usage: measure_kernels.sh NEW_FOLDER
set -e
out=${1:?give a new folder}
mkdir "$out"
bench() {
    name=$1
    shift
    moetrace bench "$@" --out "$out/$name.jsonl"
}

bench cells --arms tuned,torch
bench variants --shapes qwen3-30b-up --types q4_K,q6_K,q8_0 --widths 2,4,8,16 --arms moe,tokenwise,generic,mmq,overlap
bench skewed --types q4_K,q6_K,q8_0 --widths 4,8,16 --routing skewed --variant moe --arms grouped
bench ablation-mmq --ablate --shapes qwen3-30b-up,mixtral-up --types q4_K --widths 2,32,512 --path mmq
bench ablation-mmq-split --ablate --shapes qwen3-30b-up,mixtral-up --types q4_K --widths 2,32,512 --path mmq --shards 8
bench ablation-mmf --ablate --shapes qwen3-30b-up --types f16 --widths 1,16,128,512 --path mmf
bench fallback --shapes qwen3-30b-up,mixtral-up --types f16 --widths 32,64,128,256,512,1024,2048,4096 \
    --path mmf --arms sync_fallback

#!/usr/bin/env bash
# train_field's models follow PyTorch's on grids of one to three axes, and keep their bits on any
# number of ranks. xarray opens their predictions.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
need_torch

"$LOCKSTEP_TORCH_PYTHON" "$LOCKSTEP_SOURCE/tests/oracle/fields.py" xarray

"${LOCKSTEP_PYTHON:-/usr/bin/python3}" -c '
import h5py, numpy as np
random = np.random.default_rng(0)
for axes, grid in enumerate([(21,), (11, 14), (6, 9, 7)], 1):
    with h5py.File(f"{axes}.h5", "w") as file:
        file["train/x"] = random.normal(size=(14, 3, *grid)).astype("f4")
        file["train/y"] = file["train/x"][:, 1:].cumsum(-1)'

common=(--width 6 --layers 3 --batch 6 --no-shuffle --no-eval --log-every 1 --optimizer sgd --lr 0.05)
cases=({fno,unet}-{1,2,3})
for name in "${cases[@]}"; do
    flags=(--model "${name%-*}" --data "${name#*-}.h5" "${common[@]}")
    [[ $name == unet* ]] || flags+=(--modes 3)
    expect_status 0 train_field "${flags[@]}" --device cpu --steps 0 --out "init-$name"
    flags+=(--init "init-$name/latest.h5" --steps 3)
    expect_status 0 train_field "${flags[@]}" --device "${LOCKSTEP_DEVICE:-cpu}" --out "ours-$name"
    echo "field --out torch-$name ${flags[*]}" >>commands
done
PYTHONPATH=$LOCKSTEP_SOURCE/tools/bench timeout 300 "$LOCKSTEP_TORCH_PYTHON" -c '
import sys, torch_trainer
for line in sys.stdin:
    sys.argv[1:] = line.split()
    torch_trainer.main()' <commands
for name in "${cases[@]}"; do
    oracle same_updates 1e-4 0.01 "init-$name" "torch-$name" "ours-$name"
done

# Land, forcing, two calls and dropout; one run is eager and recomputes, and one is resumed.
for model in fno unet; do
    flags=(--model "$model" --data sea.h5 --x "t@0:2,wind@2,lat" --y t@2 --standardize-channels
        --fill-missing mean --mark-missing --latitude lat --periodic lon --residual --unroll 2
        --width 4 --layers 2 --dropout 0.1 --batch 5 --micro-batch 1 --exact --log-every 1 --device cpu)
    expect_status 0 ranks 1 train_field "${flags[@]}" --epochs 2 --out "$model-1"
    expect_status 0 ranks 3 train_field "${flags[@]}" --epochs 2 --out "$model-3"
    expect_status 0 ranks 2 train_field "${flags[@]}" --epochs 1 --eager --recompute --out "$model-2"
    expect_status 0 ranks 3 train_field "${flags[@]}" --epochs 2 --shard-optimizer --out "$model-2"
    oracle same_runs 0 "$model"-{1,2,3}
    for count in 1 3; do
        expect_status 0 ranks $count lockstep predict "$model-1" --data fine.h5 --rollout 2 \
            --batch 2 --device cpu --threads 1 -o $count.nc
    done
    "$LOCKSTEP_TORCH_PYTHON" -c 'import xarray as x; assert x.open_dataset("1.nc").identical(x.open_dataset("3.nc"))'
done

#!/usr/bin/env bash
# Programs compiled against the first release's headers run on today's library, and its runs resume.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"
release=$LOCKSTEP_SOURCE/tests/data/release-0.1.0
tar -xzf "$release/programs.tar.gz"

# Every call, constant and struct is as it was, except that some structs may have grown at the end.
# GCC writes them out one to a line, without the names of parameters.
declarations() {
    printf '#include <lockstep/%s>\n' lockstep.h compat/cten.h >all.c
    gcc -I "$1" -S -fdump-go-spec=all.go all.c
    grep -E '^(// )?(func|type|const) _(lk_|LK_|cten|Tensor|nn_|optim_)' all.go |
        sed -E 's/ Godump_[0-9]+_pad \[[0-9]+\]byte; \}$/ }/'
}
declarations include >old.txt
declarations "$LOCKSTEP_SOURCE/include" >new.txt
(($(wc -l <old.txt) > 400)) || fail "the release's declarations were not found"
while read -r line; do
    may_grow='struct \{ size uint64;|_lk_(progress|step_result|dataset_info|predictor_info) '
    if [[ ! $line =~ $may_grow ]] || ! grep -qF "${line%\}}" new.txt; then
        fail "changed since the release: $line"
    fi
done < <(grep -vxFf new.txt old.txt)

link=(-L "$LOCKSTEP_BUILD/lib" "-Wl,-rpath,$LOCKSTEP_BUILD/lib" -llockstep -lm)
mkdir bin
for source in examples/*.c; do
    mpicc -I include "$source" "${link[@]}" -o "bin/$(basename "$source" .c)"
done
cc -I include -I include/lockstep/compat tests/porting/ctensor_program.c -llockstep_cten "${link[@]}" -o bin/ctensor
PATH=$PWD/bin:$PATH

expect_status 0 ctensor
expect_status 0 ranks 2 iris examples/iris.csv
expect_once '^(28|29|30) of 30 test flowers'
expect_status 0 custom_op graph.dot
expect_once '^a = 1\.500$'
expect_status 0 ranks 2 heat_surrogate heat
awk '{ height[$1] = $2 } END { exit (height["surrogate"] - height["solver"]) ^ 2 > 1e-7 }' last.log ||
    fail "the surrogate is wrong: $(cat last.log)"

oracle mlp make
flags=(--data classes.h5 --init init.h5 --steps 7 --batch 32 --lr 0.01 --clip-norm 0.5)
expect_status 0 ranks 2 train_mlp "${flags[@]}" --out mlp --hidden 17,9 --no-shuffle --log-every 1 --device cpu
oracle mlp check mlp "${flags[@]}"

oracle images images.h5 8 1 8 8
for count in 1 2; do
    expect_status 0 ranks $count train_resnet --data images.h5 --out "resnet-$count" --steps 1 \
        --optimizer sgd --lr 1e-4 --device cpu
done
oracle same_runs 1e-4 resnet-1 resnet-2

# A run that the release stopped, or the same command afresh, ends where the release's own did.
cp -r "$release/gpt" .
chmod -R u+w gpt
gpt=(train_gpt --data gpt/tokens.h5 --context 9 --layers 1 --width 8 --heads 2 --batch 13 --exact
    --micro-batch 4 --dropout 0.1 --optimizer adamw --weight-decay 0.1 --lr 0.01 --schedule linear
    --warmup 2 --patience 5 --epochs 3 --log-every 1 --device cpu)
expect_status 0 ranks 3 "${gpt[@]}" --out gpt/stopped
expect_once '^Continuing from gpt/stopped/checkpoint-6.h5'
expect_status 0 "${gpt[@]}" --out gpt/afresh
oracle same_runs 1e-4 gpt/finished gpt/stopped gpt/afresh

# A Fortran module file belongs to one compiler, so that program meets today's.
[[ -e $LOCKSTEP_BUILD/bin/train_fortran ]] || exit 0
mpifort -I "$LOCKSTEP_BUILD/fortran" examples/train_fortran.f90 -llockstep_fortran "${link[@]}" -o bin/train_fortran
expect_status 0 ranks 2 train_fortran --steps 2500
expect_once 'largest error on new throws: 0\.0[0-5]'

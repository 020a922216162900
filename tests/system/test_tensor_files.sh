#!/usr/bin/env bash
# NumPy agrees with our tensor files and DLPack, and a locale with a decimal comma changes nothing.
# shellcheck source=tests/support/lib.sh
source "$LOCKSTEP_SOURCE/tests/support/lib.sh"

library=$LOCKSTEP_BUILD/lib/liblockstep.so
LD_PRELOAD=$(ldd "$library" | awk '/libasan/ { print $3 }') oracle tensor_files "$library"

head -c -1 pi.npy >cut.npy
mv archive.npz archive.npy
refused 'cut.npy is cut short' convert_tensor cut.npy out.csv
refused "complex.npy has the type '<c16'" convert_tensor complex.npy out.csv
refused 'archive.npy is a zip archive' convert_tensor archive.npy out.csv

localedef -i de_DE -f ISO-8859-1 ./comma || skip "the locales package is not installed"
expect_status 0 env LOCPATH="$PWD" LC_ALL=comma convert_tensor pi.npy pi.csv
expect_once 'one half is 0,5'
[[ $(cat pi.csv) == 3.25,-0.5 ]] || fail "the locale changed what is written: $(cat pi.csv)"
expect_status 0 env LOCPATH="$PWD" LC_ALL=comma convert_tensor pi.csv again.npy 9 2
cmp pi.npy again.npy

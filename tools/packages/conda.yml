# The build without root; see docs/install.md. tools/conda-extras.sh adds three small libraries.
name: lockstep
channels:
  - conda-forge
dependencies:
  - c-compiler
  - fortran-compiler
  - cmake
  - ninja
  - pkg-config
  - openmpi
  - hdf5
  - onednn=*=*omp*
  - zlib
  - jansson
  - pcre2
  - xxhash
  - libiconv
  - libutf8proc
  - dlpack
  # For file formats.
  - libnetcdf
  - libmatio
  - liblzf
  - libzip
  - expat
  - freexl
  - libexif
  - protobuf-c
  - onnx  # for its schema; libonnx needs a newer protobuf than protobuf-c allows
  # For the tests.
  - check
  - h5py
  - jq
  - numpy
  - pillow

# The lockstep command. It uses the library's public API, and compiles the few internal files that
# need nothing more than that.
find_path(STB_INCLUDE_DIR stb_image_write.h PATH_SUFFIXES stb REQUIRED)
find_package(Iconv REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS lockstep/*.c)
set(borrowed checkpoint_file.c h5.c npy_header.c plain_file.c replace.c run_folder.c)
list(TRANSFORM borrowed PREPEND ${PROJECT_SOURCE_DIR}/src/io/)
list(APPEND borrowed ${PROJECT_SOURCE_DIR}/src/core/module.c
    ${PROJECT_SOURCE_DIR}/src/train/flags.c ${PROJECT_SOURCE_DIR}/src/train/flags_parse.c)
foreach(file array_storage.c gaps.c labels.c lzf_filter.c source.c)
    list(APPEND borrowed ${PROJECT_SOURCE_DIR}/src/data/${file})
endforeach()

add_executable(lockstep_command ${sources} ${borrowed})
set_target_properties(lockstep_command PROPERTIES OUTPUT_NAME lockstep)
target_include_directories(lockstep_command SYSTEM PRIVATE ${STB_INCLUDE_DIR})
target_link_libraries(lockstep_command PRIVATE lockstep_models HDF5::HDF5 ${HDF5_HL_LIBRARIES}
    MPI::MPI_C ZLIB::ZLIB
    PkgConfig::JANSSON PkgConfig::UTF8PROC PkgConfig::XXHASH Iconv::Iconv ${CSV_LIBRARY} m
    lockstep_format_LIBZIP lockstep_format_EXPAT lockstep_format_FREEXL lockstep_format_LIBEXIF
    lockstep_format_LZF lockstep_format_ONNX Threads::Threads ${CMAKE_DL_LIBS})
set_property(SOURCE ${PROJECT_SOURCE_DIR}/src/core/module.c APPEND PROPERTY COMPILE_DEFINITIONS
    LK_MODULE_VERSION="${LOCKSTEP_MODULE_VERSION}")

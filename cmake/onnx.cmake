# Compiles ONNX's published schema with protobuf-c. Like the other formats it is optional: sets
# FORMAT_ONNX, and lockstep_format_ONNX gives <onnx.pb-c.h> and LK_HAS_ONNX if that is true.
option(LOCKSTEP_ONNX "Use protobuf-c and onnx.proto, if they are found, for ONNX models" ON)
add_library(lockstep_format_ONNX INTERFACE)
set(FORMAT_ONNX FALSE)
if(LOCKSTEP_ONNX)
    pkg_check_modules(PROTOBUF_C QUIET IMPORTED_TARGET libprotobuf-c)
    find_program(PROTOC_C NAMES protoc-c protoc) # Debian has the first, and conda the second
    find_program(PROTOC_C_PLUGIN protoc-gen-c)
    file(GLOB python_packages $ENV{CONDA_PREFIX}/lib/python3*/site-packages)
    find_path(ONNX_SCHEMA_DIR onnx.proto HINTS ${python_packages} PATH_SUFFIXES onnx)
    if(PROTOBUF_C_FOUND AND PROTOC_C AND PROTOC_C_PLUGIN AND ONNX_SCHEMA_DIR)
        set(FORMAT_ONNX TRUE)
    endif()
endif()
add_feature_info(ONNX FORMAT_ONNX "ONNX models; needs protobuf-c, its compiler and onnx.proto")
if(NOT FORMAT_ONNX)
    return()
endif()

set(folder ${PROJECT_BINARY_DIR}/onnx_schema)
file(MAKE_DIRECTORY ${folder})
if(NOT PROTOC_C MATCHES "-c$")
    set(plugin --plugin=${PROTOC_C_PLUGIN})
endif()
add_custom_command(OUTPUT ${folder}/onnx.pb-c.c ${folder}/onnx.pb-c.h
    COMMAND ${PROTOC_C} ${plugin} --c_out=${folder} -I${ONNX_SCHEMA_DIR} onnx.proto
    DEPENDS ${ONNX_SCHEMA_DIR}/onnx.proto VERBATIM)
add_library(lockstep_onnx_schema STATIC ${folder}/onnx.pb-c.c)
target_compile_options(lockstep_onnx_schema PRIVATE -w)
target_include_directories(lockstep_onnx_schema SYSTEM PUBLIC ${folder})
target_link_libraries(lockstep_onnx_schema PUBLIC PkgConfig::PROTOBUF_C)
target_link_libraries(lockstep_format_ONNX INTERFACE lockstep_onnx_schema)
target_compile_definitions(lockstep_format_ONNX INTERFACE LK_HAS_ONNX=1)

# Compiles ONNX's published schema with protobuf-c. Like the other formats it is optional: sets
# FORMAT_ONNX, and lockstep_format_ONNX gives <onnx.pb-c.h> and LK_HAS_ONNX if that is true.
option(LOCKSTEP_ONNX "Use protobuf-c and onnx.proto, if they are found, for ONNX models" ON)
add_library(lockstep_format_ONNX INTERFACE)
set(FORMAT_ONNX FALSE)
if(LOCKSTEP_ONNX)
    pkg_check_modules(PROTOBUF_C QUIET IMPORTED_TARGET libprotobuf-c)
    find_program(PROTOC_C protoc-c)
    find_path(ONNX_SCHEMA_DIR onnx.proto PATH_SUFFIXES onnx)
    if(PROTOBUF_C_FOUND AND PROTOC_C AND ONNX_SCHEMA_DIR)
        set(FORMAT_ONNX TRUE)
    endif()
endif()
add_feature_info(ONNX FORMAT_ONNX "ONNX models; needs protobuf-c, protoc-c and onnx.proto")
if(NOT FORMAT_ONNX)
    return()
endif()

set(folder ${PROJECT_BINARY_DIR}/onnx_schema)
file(MAKE_DIRECTORY ${folder})
add_custom_command(OUTPUT ${folder}/onnx.pb-c.c ${folder}/onnx.pb-c.h
    COMMAND ${PROTOC_C} --c_out=${folder} -I${ONNX_SCHEMA_DIR} onnx.proto
    DEPENDS ${ONNX_SCHEMA_DIR}/onnx.proto VERBATIM)
add_library(lockstep_onnx_schema STATIC ${folder}/onnx.pb-c.c)
target_compile_options(lockstep_onnx_schema PRIVATE -w)
target_include_directories(lockstep_onnx_schema SYSTEM PUBLIC ${folder})
target_link_libraries(lockstep_onnx_schema PUBLIC PkgConfig::PROTOBUF_C)
target_link_libraries(lockstep_format_ONNX INTERFACE lockstep_onnx_schema)
target_compile_definitions(lockstep_format_ONNX INTERFACE LK_HAS_ONNX=1)

/* The module that turns a model into ONNX's bytes. The model is JSON with the field names of
 * onnx.proto. Enums are numbers, and bytes are a string or [address, length]. */
#ifndef LK_FORMATS_ONNX_WRITER_H
#define LK_FORMATS_ONNX_WRITER_H

#include <jansson.h>
#include <stdio.h>

/* Returns NULL, or what went wrong. The caller checks the stream. */
typedef const char *lk_onnx_writer(json_t *model, FILE *stream);

#endif

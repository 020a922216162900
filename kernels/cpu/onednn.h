/* One spelling for what differs between oneDNN 2, whose memory descriptors are structs, and
 * oneDNN 3, where they are handles. */
#ifndef LK_CPU_ONEDNN_H
#define LK_CPU_ONEDNN_H

#include <oneapi/dnnl/dnnl.h>

typedef dnnl_memory_desc_t layout;

#if DNNL_VERSION_MAJOR >= 3
typedef const_dnnl_memory_desc_t layout_handle;
#define HANDLE(layout) (layout)
#define describe_layout dnnl_memory_desc_create_with_tag
#define describe_strided_layout dnnl_memory_desc_create_with_strides
#define free_layout dnnl_memory_desc_destroy
#define append_sum(steps) dnnl_post_ops_append_sum(steps, 1, 0, dnnl_data_type_undef)
#else
typedef const dnnl_memory_desc_t *layout_handle;
#define HANDLE(layout) (&(layout))
#define describe_layout dnnl_memory_desc_init_by_tag
#define describe_strided_layout dnnl_memory_desc_init_by_strides
#define free_layout(layout) (void)(layout)
#define append_sum(steps) dnnl_post_ops_append_sum(steps, 1)
#endif

#endif

#ifndef LK_DATA_LZF_FILTER_H
#define LK_DATA_LZF_FILTER_H

#include <hdf5.h>

/* H5Zfilter_avail. If h5py's LZF is asked for and HDF5 lacks it, liblzf is registered to read it.
 */
int lk_filter_available(H5Z_filter_t filter);

#endif

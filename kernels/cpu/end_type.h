/* Ends one round of each_type.h. */
#undef real
#undef wide
#undef REAL_DTYPE
#undef TYPED

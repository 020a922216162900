/* The limits of a chain (calls/chain.h). They keep a GPU kernel's arguments within the 1,024 bytes
 * that OpenCL promises, and its temporaries in registers. */
#ifndef LK_MATH_CHAIN_H
#define LK_MATH_CHAIN_H

enum { LK_CHAIN_STEPS = 12, LK_CHAIN_ARRAYS = 12, LK_CHAIN_AXES = 4, LK_CHAIN_REGISTERS = 4 };

/* The places that are no arrays. Register r is LK_FIRST_REGISTER + r. */
enum { LK_NOWHERE = -1, LK_FIRST_REGISTER = 64 };

#endif

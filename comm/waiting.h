#ifndef LK_COMM_WAITING_H
#define LK_COMM_WAITING_H

/* The seconds that this thread has ever spent waiting for other ranks, or for a GPU that it polls.
 */
double lk_seconds_waited(void);

#endif

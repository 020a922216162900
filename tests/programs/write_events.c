/* write_events FOLDER FIRST LAST OFFSET: logs OFFSET + step / 4 for each step from FIRST to LAST.
 */
#include "src/io/tensorboard.h"

#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    if (argc != 5)
        return 2;
    int64_t first = atoll(argv[2]), last = atoll(argv[3]);
    lk_tensorboard *board = lk_tensorboard_open(argv[1], first);
    for (int64_t step = first; step <= last; step++)
        lk_tensorboard_scalar(board, "train/loss", step, atof(argv[4]) + (double)step / 4);
    lk_tensorboard_flush(board);
    lk_tensorboard_close(board);
    fputs(lk_error(), stderr);
    return lk_error_status();
}

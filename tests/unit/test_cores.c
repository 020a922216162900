/* How the cores of a node are divided among its ranks. */
#include "comm/group.h"
#include "tests/support/unit.h"

static cpu_set_t cores_from(int first, int count) {
    cpu_set_t set;
    CPU_ZERO(&set);
    for (int core = first; core < first + count; core++)
        CPU_SET(core, &set);
    return set;
}

START_TEST(unbound_ranks_divide_the_node) {
    cpu_set_t all = cores_from(0, 16), ranks[20];
    for (int rank = 0; rank < 20; rank++)
        ranks[rank] = all;
    ck_assert_int_eq(lk_core_share(ranks, 1, 0), 16);
    ck_assert_int_eq(lk_core_share(ranks, 3, 2), 5);
    ck_assert_int_eq(lk_core_share(ranks, 4, 1), 4);
    ck_assert_int_eq(lk_core_share(ranks, 20, 19), 1);
}
END_TEST

START_TEST(bound_ranks_keep_to_their_cores) {
    cpu_set_t by_core[] = {cores_from(0, 1), cores_from(1, 1)};
    ck_assert_int_eq(lk_core_share(by_core, 2, 1), 1);
    cpu_set_t by_socket[] = {cores_from(0, 8), cores_from(8, 8), cores_from(0, 8)};
    ck_assert_int_eq(lk_core_share(by_socket, 3, 0), 4);
    ck_assert_int_eq(lk_core_share(by_socket, 3, 1), 8);
}
END_TEST

TEST_MAIN(unbound_ranks_divide_the_node, bound_ranks_keep_to_their_cores)

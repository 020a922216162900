/* Checks every collective against arithmetic, on any number of ranks.
 * Usage: collectives [DEVICE [TRANSPORT]] */
#include "comm/host_sum.h"
#include "lockstep/lockstep.h"
#include "src/core/program.h"
#include "src/parallel/parallel.h"
#include "tests/support/ranks.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

static lk_comm *comm;
static int rank, size;

/* Small integers, so that every sum is exact. */
static double value_of(int owner, int64_t index) {
    return (double)((index * 7 + owner * 13) % 251);
}

static double sum_of(int64_t index) {
    double sum = 0;
    for (int owner = 0; owner < size; owner++)
        sum += value_of(owner, index);
    return sum;
}

/* The values come out of a kernel, so that a transport has to wait for the compute stream. */
static lk_tensor *own_values(int64_t count, lk_dtype dtype) {
    double *values = lk_allocate((size_t)count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = value_of(rank, i);
    lk_tensor *source = lk_new_from_host(lk_current_device(), LK_SHAPE(count), LK_F64, values);
    lk_tensor *tensor = lk_new(lk_current_device(), LK_SHAPE(count), dtype);
    REQUIRE_OK(lk_copy(tensor, source));
    free(values);
    return tensor;
}

/* Likewise through a kernel. Valid until the next call. */
static const double *values_in(lk_tensor *tensor) {
    static double *values;
    free(values);
    values = lk_allocate((size_t)lk_count(tensor), sizeof *values);
    lk_tensor *copy = lk_new_like(tensor, LK_F64);
    REQUIRE_OK(lk_copy(copy, tensor));
    REQUIRE_OK(lk_read(copy, LK_F64, values));
    return values;
}

static void require_summed(lk_tensor *tensor) {
    const double *values = values_in(tensor);
    for (int64_t i = 0; i < lk_count(tensor); i++)
        REQUIRE(values[i] == sum_of(i));
}

static void host_collectives(void) {
    double values[] = {value_of(rank, 0), value_of(rank, 1)};
    REQUIRE_OK(lk_comm_sum(comm, "sum", values, 2));
    REQUIRE(values[0] == sum_of(0) && values[1] == sum_of(1));

    int word = rank, all[64];
    REQUIRE_OK(lk_comm_gather_all(comm, "gather", &word, sizeof word, all));
    for (int other = 0; other < size; other++)
        REQUIRE(all[other] == other);
    REQUIRE_OK(lk_comm_broadcast(comm, "broadcast", &word, sizeof word, size - 1));
    REQUIRE(word == size - 1);

    int64_t first, count;
    lk_comm_split_rows(comm, 10, &first, &count);
    double rows[10] = {0};
    for (int64_t row = first; row < first + count; row++)
        rows[row] = 1;
    REQUIRE_OK(lk_comm_sum(comm, "rows", rows, 10));
    for (int row = 0; row < 10; row++)
        REQUIRE(rows[row] == 1);
}

static void agreement(void) {
    REQUIRE_OK(lk_comm_agree(comm, LK_OK));
    REQUIRE_OK(lk_comm_same(comm, "their flags", "a\nb"));
    if (size == 1)
        return;
    lk_status status = rank > 0 ? lk_fail(LK_UNSUPPORTED, "from %d", rank) : LK_OK;
    REQUIRE(lk_comm_agree(comm, status) == LK_UNSUPPORTED && strcmp(lk_error(), "from 1") == 0);
    REQUIRE(lk_comm_same(comm, "their flags", rank == 1 ? "a\nlr 22\nc" : "a\nlr 2\nc") ==
            LK_BAD_INPUT);
    REQUIRE(strstr(lk_error(), "has 'lr 2', but rank 1") && strstr(lk_error(), "has 'lr 22'"));
}

static void shared_memory(void) {
    void *memory;
    REQUIRE_OK(lk_comm_share_memory(comm, 1 << 20, &memory));
    int *words = memory;
    REQUIRE(words[1000] == 0);
    words[lk_comm_local_rank(comm)] = lk_comm_local_rank(comm) + 1;
    REQUIRE_OK(lk_comm_agree(comm, LK_OK));
    for (int local = 0; local < lk_comm_local_size(comm); local++)
        REQUIRE(words[local] == local + 1);
    lk_comm_unshare_memory(comm, memory);
}

/* Ranks poll at different moments, and a direct sum comes amid the queued ones. */
static void sums_in_flight(lk_transport *transport) {
    static const int64_t counts[] = {1, 300001, 0, 7, 4099, 70001};
    lk_tensor *buckets[LK_LENGTH(counts)];
    for (size_t i = 0; i < LK_LENGTH(counts); i++) {
        lk_dtype dtype = i % 3 == 2 ? LK_F64 : LK_F32;
        buckets[i] = own_values(counts[i], dtype);
        REQUIRE_OK(lk_transport_sum(transport, "bucket", lk_span_of(buckets[i]), dtype));
        if ((int)i % size == rank)
            lk_transport_poll(transport);
        lk_tensor *direct = own_values(counts[LK_LENGTH(counts) - 1 - i], dtype);
        REQUIRE_OK(lk_all_reduce(comm, direct));
        require_summed(direct);
    }
    lk_tensor *last = own_values(33, LK_F32);
    REQUIRE_OK(lk_transport_sum(transport, "bucket", lk_span_of(last), LK_F32));
    REQUIRE_OK(lk_transport_join(transport));
    require_summed(last);
    for (size_t i = 0; i < LK_LENGTH(counts); i++)
        require_summed(buckets[i]);
}

/* As with batch norm: a direct sum in forward, and another in backward, which each rank may reach
 * before or after it starts a bucket. */
static void sums_out_of_order(lk_transport *transport) {
    lk_tensor *forward = own_values(5, LK_F32), *backward = own_values(9, LK_F32);
    lk_tensor *bucket = own_values(70, LK_F32);
    REQUIRE_OK(lk_all_reduce(comm, forward));
    for (int turn = 0; turn < 2; turn++)
        REQUIRE_OK(turn == rank % 2
                       ? lk_all_reduce(comm, backward)
                       : lk_transport_sum(transport, "bucket", lk_span_of(bucket), LK_F32));
    REQUIRE_OK(lk_transport_join(transport));
    require_summed(forward);
    require_summed(backward);
    require_summed(bucket);
}

/* Seeded sizes and pauses, and terms whose sum depends on their order: all ranks must still get
 * the same bits, within rounding of the true sum. */
static void random_sums(lk_transport *transport) {
    enum { BUCKETS = 12, MOST = 50000 };
    static float values[BUCKETS * MOST], first[BUCKETS * MOST];
    unsigned same_seed = 1, own_seed = 100 + (unsigned)rank;
    for (size_t i = 0; i < LK_LENGTH(values); i++)
        values[i] = (float)(value_of(rank, (int64_t)i) / 7);
    lk_tensor *tensor =
        lk_new_from_host(lk_current_device(), LK_SHAPE(BUCKETS * MOST), LK_F32, values);
    lk_span span = lk_span_of(tensor);
    size_t count = 0;
    for (int bucket = 0; bucket < BUCKETS; bucket++) {
        size_t length = (size_t)rand_r(&same_seed) % (bucket % 3 ? MOST : 40);
        lk_span part = {span.buffer, span.offset + count * sizeof(float), length * sizeof(float)};
        REQUIRE_OK(lk_transport_sum(transport, "bucket", part, LK_F32));
        count += length;
        usleep((unsigned)rand_r(&own_seed) % 200);
        lk_transport_poll(transport);
    }
    REQUIRE_OK(lk_transport_join(transport));
    REQUIRE_OK(lk_read(tensor, LK_F32, values));
    memcpy(first, values, sizeof values);
    REQUIRE_OK(lk_comm_broadcast(comm, "compare", first, sizeof first, 0));
    for (size_t i = 0; i < LK_LENGTH(values); i++) {
        double expected = (i < count ? sum_of((int64_t)i) : value_of(rank, (int64_t)i)) / 7;
        REQUIRE(fabs(values[i] - expected) <= 1e-6 * expected &&
                (i >= count || values[i] == first[i]));
    }
}

static void ring_exchange(lk_transport *transport) {
    enum { COUNT = 20001 };
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    lk_tensor *sent = own_values(COUNT, LK_F32), *received = own_values(COUNT, LK_F32);
    lk_span out = lk_span_of(sent), in = lk_span_of(received);
    lk_parcel messages[] = {{{out.buffer, out.offset, 40}, next, true},
                            {{in.buffer, in.offset, 40}, previous, false},
                            {{in.buffer, in.offset + 40, in.bytes - 40}, previous, false},
                            {{out.buffer, out.offset + 40, out.bytes - 40}, next, true}};
    REQUIRE_OK(lk_transport_exchange(transport, "ring", messages, size > 1 ? 4 : 0));
    REQUIRE_OK(lk_transport_join(transport));
    const double *values = values_in(received);
    for (int64_t i = 0; i < COUNT; i++)
        REQUIRE(values[i] == value_of(previous, i));
}

/* Rank r owns r * 100003 elements, so rank 0 owns none. */
static void uneven_gather(lk_transport *transport) {
    size_t bounds[65] = {0};
    for (int owner = 0; owner < size; owner++)
        bounds[owner + 1] = bounds[owner] + (size_t)owner * 100003 * sizeof(float);
    lk_tensor *tensor = own_values((int64_t)(bounds[size] / sizeof(float)), LK_F32);
    REQUIRE_OK(lk_transport_gather_all(transport, "shards", lk_span_of(tensor), bounds));
    REQUIRE_OK(lk_transport_join(transport));
    const double *values = values_in(tensor);
    for (int owner = 0; owner < size; owner++)
        for (size_t i = bounds[owner] / sizeof(float); i < bounds[owner + 1] / sizeof(float); i++)
            REQUIRE(values[i] == value_of(owner, (int64_t)i));
}

static void finish(lk_host_sum *sum, lk_terms terms) {
    sum->begin(sum, terms);
    for (bool done = false; !done; usleep(50))
        REQUIRE_OK(sum->advance(sum, &(uint64_t){0}, &done));
}

/* Seeded parts, some empty, and one of more than a piece: a scatter and a gather make a sum. */
static void sums_by_parts(void) {
    lk_host_sum *sum = lk_host_sum_new(comm, LK_LANE_QUEUED);
    REQUIRE(sum);
    unsigned seed = 2;
    for (int round = 0; round < 4; round++) {
        size_t bounds[65] = {0};
        for (int owner = 0; owner < size; owner++) {
            size_t count = rand_r(&seed) % 3 ? (size_t)rand_r(&seed) % 30000 : 0;
            bounds[owner + 1] = bounds[owner] + 4 * (round == 0 && owner == 1 ? 1100000 : count);
        }
        int64_t count = (int64_t)bounds[size] / 4;
        float *values = lk_allocate((size_t)count, sizeof *values);
        for (int64_t i = 0; i < count; i++)
            values[i] = (float)value_of(rank, i);
        finish(sum,
               (lk_terms){"parts", (char *)values, bounds[size], LK_F32, LK_SUM_SCATTER, bounds});
        finish(sum,
               (lk_terms){"parts", (char *)values, bounds[size], LK_U8, LK_SUM_GATHER, bounds});
        double period[251];
        for (int i = 0; i < 251; i++)
            period[i] = sum_of(i);
        for (int64_t i = 0; i < count; i++)
            REQUIRE(values[i] == period[i % 251]);
        free(values);
    }
    sum->free(sum);
}

/* Each of `size` roundings to 8 bits may be off by one part in 256. Odd sums above 256 show that
 * there was one. */
static void narrow_sums(lk_transport *transport) {
    enum { COUNT = 40000 };
    size_t bounds[65];
    for (int owner = 0; owner <= size; owner++)
        bounds[owner] = (size_t)(COUNT * owner / size) * sizeof(float);
    lk_tensor *whole = own_values(COUNT, LK_F32), *divided = own_values(COUNT, LK_F32);
    REQUIRE_OK(lk_transport_sum(transport, "narrow", lk_span_of(whole), LK_BF16));
    REQUIRE_OK(
        lk_transport_reduce_scatter(transport, "narrow", lk_span_of(divided), bounds, LK_BF16));
    REQUIRE_OK(lk_transport_join(transport));
    static double first[COUNT];
    const double *values = values_in(whole);
    memcpy(first, values, sizeof first);
    REQUIRE_OK(lk_comm_broadcast(comm, "compare", first, sizeof first, 0));
    bool rounded = false;
    for (int64_t i = 0; i < COUNT; i++) {
        REQUIRE(values[i] == first[i] && fabs(values[i] - sum_of(i)) <= sum_of(i) * size / 256);
        rounded |= values[i] != sum_of(i);
    }
    REQUIRE(rounded == lk_transport_narrows(transport));
    values = values_in(divided);
    for (int64_t i = COUNT * rank / size; i < COUNT * (rank + 1) / size; i++)
        REQUIRE(fabs(values[i] - sum_of(i)) <= sum_of(i) * size / 256);
}

static void tensor_broadcast(void) {
    lk_tensor *tensor = own_values(5000, LK_I16);
    REQUIRE_OK(lk_broadcast(comm, tensor, size - 1));
    const double *values = values_in(tensor);
    for (int64_t i = 0; i < 5000; i++)
        REQUIRE(values[i] == value_of(size - 1, i));
}

static void recorded_sum(void) {
    lk_tensor *input = own_values(100, LK_F32), *output = own_values(100, LK_F32);
    lk_program *program = lk_program_new();
    lk_arena arena = {0};
    lk_scope scope;
    lk_record_into(program);
    lk_scope_open(&scope);
    lk_tensor *temporary = lk_new_like(input, LK_F32);
    REQUIRE_OK(lk_copy(temporary, input));
    REQUIRE_OK(lk_all_reduce(comm, temporary));
    REQUIRE_OK(lk_copy(output, temporary));
    lk_scope_close(&scope, NULL);
    lk_record_into(NULL);
    REQUIRE_OK(lk_program_plan(program, &arena));
    for (int replay = 0; replay < 4; replay++) {
        REQUIRE_OK(lk_fill(output, 0));
        REQUIRE_OK(lk_program_run(program, 0, lk_program_length(program)));
        require_summed(output);
    }
    lk_program_free(program);
    lk_arena_free(&arena);
}

int main(int argc, char **argv) {
    comm = lk_comm_world();
    REQUIRE_OK(lk_comm_set_timeout(comm, 120));
    rank = lk_comm_rank(comm);
    size = lk_comm_size(comm);
    REQUIRE_OK(lk_comm_choose_transport(comm, argc > 2 ? argv[2] : "auto"));
    REQUIRE_OK(lk_use_device(lk_comm_device(comm, argc > 1 ? argv[1] : "cpu")));
    lk_transport *transport = lk_transport_for(comm, lk_current_device());
    REQUIRE(transport);

    host_collectives();
    agreement();
    shared_memory();
    for (int step = 0; step < 2; step++) {
        sums_in_flight(transport);
        sums_out_of_order(transport);
        ring_exchange(transport);
        uneven_gather(transport);
        narrow_sums(transport);
    }
    random_sums(transport);
    if (size > 1 && lk_current_device() == lk_cpu())
        sums_by_parts();
    tensor_broadcast();
    recorded_sum();
    if (rank == 0)
        printf("right on %d ranks, over %s\n", size, lk_transport_name(transport));
    lk_device *device = lk_current_device();
    if (size > 1 && device != lk_cpu())
        REQUIRE(lk_device_release(device) != LK_OK && strstr(lk_error(), "lk_comm_free"));
    lk_comm_free(comm);
    REQUIRE(lk_device_release(device) == LK_OK || strstr(lk_error(), "tensors still hold"));
    return 0;
}

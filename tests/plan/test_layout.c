#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "base/random.h"
#include "plan/layout.h"

#include <cmocka.h>

static void check_apart(const block *a, const block *b) {
    bool share_time = a->first <= b->last && b->first <= a->last;
    bool share_space = a->buffer == b->buffer && a->offset < b->offset + b->bytes &&
                       b->offset < a->offset + a->bytes;
    assert_false(a->bytes && b->bytes && share_time && share_space);
}

static void live_blocks_never_overlap(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 300; seed++) {
        random_source source = {seed};
        block blocks[60];
        size_t count = 1 + (size_t)random_below(&source, COUNT(blocks));
        for (size_t i = 0; i < count; i++) {
            int first = random_below(&source, 40);
            blocks[i] = (block){random_below(&source, 1 << (1 + random_below(&source, 14))), first,
                                .last = first + random_below(&source, 12)};
        }
        error err = {0};
        int64_t limit = (int64_t)4096 << random_below(&source, 6);
        buffer_sizes sizes = layout_blocks(blocks, count, limit, &err);
        assert_false(failed(&err));

        int64_t largest = 0;
        for (const block *b = blocks; b < blocks + count; b++) {
            for (const block *other = blocks; other < b; other++)
                check_apart(b, other);
            if (!b->bytes)
                continue;
            assert_int_equal(b->offset % LAYOUT_ALIGNMENT, 0);
            assert_true(b->offset + b->bytes <= sizes.items[b->buffer]);
            largest = MAX(largest, round_up(b->bytes, LAYOUT_ALIGNMENT));
        }
        for (size_t i = 0; i < sizes.count; i++)
            assert_true(sizes.items[i] <= MAX(limit, largest));
        free(sizes.items);
    }
}

static void a_chain_needs_room_for_two(void **state) {
    (void)state;
    block blocks[10];
    for (int i = 0; i < (int)COUNT(blocks); i++)
        blocks[i] = (block){1024, i, .last = i + 1};
    error err = {0};
    buffer_sizes sizes = layout_blocks(blocks, COUNT(blocks), GIB, &err);
    assert_int_equal(sizes.count, 1);
    assert_int_equal(sizes.items[0], 2048);
    free(sizes.items);
}

static void blocks_past_the_limit_share_their_buffer(void **state) {
    (void)state;
    error err = {0};
    block blocks[] = {{4096, 0, .last = 1}, {4096, 2, .last = 3}, {4096, 4, .last = 5}};
    buffer_sizes sizes = layout_blocks(blocks, COUNT(blocks), 1024, &err);
    assert_int_equal(total_bytes(&sizes), 4096);
    free(sizes.items);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_past_the_limit_share_their_buffer),
        cmocka_unit_test(live_blocks_never_overlap),
        cmocka_unit_test(a_chain_needs_room_for_two),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

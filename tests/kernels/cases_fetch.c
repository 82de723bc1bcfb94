// Cases for streamed weights.
#include <stdio.h>
#include <sys/mman.h>

#include "check.h"

typedef enum { FROM_HEAP, FROM_FILE, FROM_PINNED } origin;

static const char *const origin_names[] = {"the heap", "a mapped file", "pinned memory"};

static bool verify_fetch(check *t, const check_case *c) {
    const sample *from = c->extras.unlisted, *to = sample_of(&c->on_host.fetch.out);
    for (int row = 0; row < to->m.rows; row++)
        if (memcmp(to->after + to->offset + row * to->m.stride,
                   bytes_before(from, from->m.at + row * from->m.stride), to->m.stride) != 0)
            return complain(t, c, "row %d differs from its source", row);
    return true;
}

static mapped_file map_copy(const sample *s, error *err) {
    FILE *file = tmpfile();
    void *bytes = MAP_FAILED;
    if (file && fwrite(s->before, s->size, 1, file) == 1 && fflush(file) == 0)
        bytes = mmap(NULL, s->size, PROT_READ, MAP_PRIVATE, fileno(file), 0);
    if (file)
        fclose(file);
    if (bytes != MAP_FAILED)
        return (mapped_file){bytes, s->size};
    fail(err, "cannot map a temporary file");
    return (mapped_file){0};
}

static void add_fetch(check *t, shape s, origin from) {
    if (from == FROM_PINNED && !t->dev->backend->pin)
        return;
    sample *source = sample_at(t, blank_matrix(t, s).at);
    if (!source)
        return;
    uint8_t *bytes = source->before + source->offset;
    int64_t size = s.rows * source->m.stride;
    for (int64_t i = 0; i < size; i += sizeof(uint64_t)) {
        uint64_t bits = random_bits(&t->random);
        memcpy(bytes + i, &bits, MIN(size - i, (int64_t)sizeof bits));
    }

    fetch_step f = {.bytes = bytes, .is_mapped = from == FROM_FILE, .out = blank_matrix(t, s)};
    if (from == FROM_FILE) {
        source->mapped = map_copy(source, &t->err);
        f.bytes = source->mapped.bytes ? source->mapped.bytes + source->offset : NULL;
    } else if (from == FROM_PINNED) {
        source->pinned = device_pin(t->dev, source->size, &t->err);
        device_write(t->dev, source->pinned, 0, source->before, source->size, &t->err);
        f = (fetch_step){.pinned = source->pinned, .offset = source->offset, .out = f.out};
    }
    add_case_with(t, (step){.fetch = f}, (case_extras){.unlisted = source, .verify = verify_fetch},
                  "%dx%d %s from %s", s.rows, s.cols, value_types[s.type].name, origin_names[from]);
}

void fetch_cases(check *t) {
    for (origin from = FROM_HEAP; from <= FROM_PINNED; from++) {
        if (t->is_timing) {
            timed_sizes s = sizes_to_time(t);
            add_fetch(t, (shape){TYPE_BF16, s.hidden, s.width, STORED}, from);
            continue;
        }
        add_fetch(t, (shape){TYPE_MXFP4, 3, 96, STORED}, from);
        add_fetch(t, (shape){TYPE_Q8_0, 1201, 4128, STORED}, from);
    }
}

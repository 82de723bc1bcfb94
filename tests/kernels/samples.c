// The matrices that cases are made of.
#include <stdlib.h>
#include <string.h>

#include "base/float16.h"
#include "check.h"

enum {
    GUARD_BYTES = 256,
    VIEW_MARGIN = 24,     // columns
    FRESH_ROWS = 251,     // a timed matrix repeats after this many rows
    TILE_BYTES = 8 << 20, // of timed weights, written at a time
    NAN_BYTE = 0xFF,      // in every floating-point type
    LARGE_BYTE = 0x7B,    // likewise; a maximum would hide a NaN
    BLANK_BYTE = 0xFD,    // makes a NaN that no input can pass on
};

value_type activation_type(const check *t, int choice) {
    static const value_type types[] = {TYPE_F32, TYPE_BF16, TYPE_F16};
    return is_narrow(t) ? types[choice % 3] : TYPE_F32;
}

value_type narrow_type(const check *t, int choice) {
    return activation_type(t, 1 + choice % 2);
}

static void lay_out(const check *t, shape s, sample *made) {
    bool is_stored = s.layout == STORED || s.layout == STORED_VIEW;
    bool is_padded = s.layout == PADDED || s.layout == VIEW;
    made->owned_row_bytes = type_bytes(s.type, is_padded ? round_up(s.cols, MATRIX_PAD) : s.cols);
    made->m = (matrix){0, made->owned_row_bytes, s.rows, s.cols, s.type};
    made->offset = GUARD_BYTES;
    if (s.layout == VIEW || s.layout == STORED_VIEW) {
        made->m.stride += type_bytes(s.type, is_stored ? 256 : VIEW_MARGIN);
        made->offset += 16;
    }
    if (s.layout == SCALE)
        made->offset += 4;
    made->size = made->offset + (s.rows - 1) * made->m.stride + made->owned_row_bytes;

    // Mapped weights start anywhere and may end where the file does, which a sanitizer then checks.
    if (is_stored && t->dev->reads_host_memory) {
        made->offset += !t->is_timing;
        made->size += !t->is_timing;
    } else {
        made->size = round_up(made->size + GUARD_BYTES, 16);
    }
}

static sample *new_sample(check *t, shape s, int period) {
    sample *made = NEW(sample, 1, &t->err);
    sample **slot = LIST_ADD(&t->samples, &t->err); // NOLINT(bugprone-sizeof-expression): pointers
    if (!slot) {
        free(made);
        return NULL;
    }
    *slot = made;
    lay_out(t, s, made);
    made->period = period;
    made->host_rows = s.rows;
    if (period < s.rows)
        made->host_rows = (int)MIN(s.rows, round_up(divide_up(TILE_BYTES, made->m.stride), period));
    int64_t host_size = made->size - (s.rows - made->host_rows) * made->m.stride;
    made->before = NEW(uint8_t, host_size, &t->err);
    made->after = NEW(uint8_t, host_size, &t->err);
    made->values = NEW(float, (size_t)period *s.cols, &t->err);
    made->rms = NEW(float, period, &t->err);
    made->is_decoded = NEW(bool, period, &t->err);
    made->memory = device_allocate(t->dev, made->size, &t->err);
    if (failed(&t->err))
        return NULL;
    made->m.at = made->memory->at + made->offset;
    memset(made->before, NAN_BYTE, host_size);
    return made;
}

void free_samples(check *t) {
    for (size_t i = 0; i < t->samples.count; i++) {
        sample *s = t->samples.items[i];
        device_release(t->dev, s->memory);
        device_release(t->dev, s->pinned);
        file_unmap(&s->mapped);
        free(s->before);
        free(s->after);
        free(s->values);
        free(s->rms);
        free(s->is_decoded);
        free(s);
    }
    t->samples.count = 0;
}

sample *sample_at(const check *t, address at) {
    for (size_t i = t->samples.count; at && i-- > 0;)
        if (t->samples.items[i]->m.at == at)
            return t->samples.items[i];
    return NULL;
}

static uint8_t *row_bytes(const sample *s, int row) {
    return s->before + s->offset + row * s->m.stride;
}

uint8_t *bytes_before(const sample *s, address at) {
    return row_bytes(s, 0) + (int64_t)(at - s->m.at) % (s->period * s->m.stride);
}

void upload_sample(check *t, const sample *s) {
    if (s->host_rows == s->m.rows) {
        device_write(t->dev, s->memory, 0, s->before, s->size, &t->err);
        return;
    }
    for (int row = 0; row < s->m.rows; row += s->host_rows)
        device_write(t->dev, s->memory, s->offset + row * s->m.stride, row_bytes(s, 0),
                     MIN(s->host_rows, s->m.rows - row) * s->m.stride, &t->err);
}

const float *sample_row(sample *s, int row) {
    row %= s->period;
    float *values = s->values + (size_t)row * s->m.cols;
    if (s->is_decoded[row])
        return values;
    value_types[s->m.type].decode(row_bytes(s, row), values, s->m.cols);
    double squares = 0;
    for (int col = 0; col < s->m.cols; col++)
        squares += (double)values[col] * values[col];
    s->rms[row] = (float)sqrt(squares / s->m.cols);
    s->is_decoded[row] = true;
    return values;
}

static void store(sample *s, int row, int col, float value) {
    uint8_t *bytes = row_bytes(s, row) + type_bytes(s->m.type, col);
    if (s->m.type == TYPE_F32) {
        memcpy(bytes, &value, sizeof value);
    } else {
        uint16_t bits = s->m.type == TYPE_BF16 ? to_bf16(value) : to_f16(value);
        memcpy(bytes, &bits, sizeof bits);
    }
}

void set_element(check *t, const matrix *m, int row, int col, float value) {
    sample *s = sample_at(t, m->at);
    if (s)
        store(s, row, col, value);
}

float get_element(check *t, const matrix *m, int row, int col) {
    const sample *s = sample_at(t, m->at);
    float value = 0;
    if (s)
        value_types[m->type].decode(row_bytes(s, row) + type_bytes(m->type, col), &value, 1);
    return value;
}

matrix blank_matrix(check *t, shape s) {
    sample *made = new_sample(t, s, s.rows);
    if (!made)
        return (matrix){0};
    for (int64_t i = 0; i < made->size; i += 2)
        made->before[i] = BLANK_BYTE;
    return made->m;
}

static int fresh_rows(const check *t, int rows) {
    return t->is_timing ? MIN(rows, FRESH_ROWS) : rows;
}

static void repeat_rows(sample *s, int fresh) {
    for (int row = fresh; row < s->host_rows; row++)
        memcpy(row_bytes(s, row), row_bytes(s, row - fresh), s->owned_row_bytes);
}

matrix random_matrix(check *t, shape s, float mean, float deviation) {
    sample *made = new_sample(t, s, s.rows);
    if (!made)
        return (matrix){0};
    int fresh = fresh_rows(t, s.rows);
    for (int row = 0; row < fresh; row++) {
        if (row % 2)
            memset(row_bytes(made, row), LARGE_BYTE, made->owned_row_bytes);
        for (int col = 0; col < s.cols; col++)
            store(made, row, col, mean + deviation * random_bell(&t->random));
    }
    repeat_rows(made, fresh);
    return made->m;
}

matrix random_scale(check *t, scaling kind, int rows, float around) {
    if (kind == NO_SCALE)
        return (matrix){0};
    shape s = {TYPE_F32, 1, kind == ONE_SCALE ? 1 : rows, SCALE};
    return random_matrix(t, s, around, around / 5);
}

scaled_matrix random_weights(check *t, shape s, scaling kind, float rms) {
    sample *made = new_sample(t, s, fresh_rows(t, s.rows));
    if (!made)
        return (scaled_matrix){0};
    // A scale near 1 could be forgotten unseen.
    float asked = kind == NO_SCALE ? 1 : 0.375F;
    int fresh = fresh_rows(t, s.rows);
    int64_t bytes = type_bytes(s.type, s.cols);
    float factor =
        type_randomise(s.type, made->after, (int64_t)fresh * s.cols, rms / asked, &t->random);
    for (int row = 0; row < fresh; row++)
        memcpy(row_bytes(made, row), made->after + row * bytes, bytes);
    repeat_rows(made, fresh);
    if (factor != 1 && kind == NO_SCALE)
        kind = ONE_SCALE;
    return (scaled_matrix){made->m, random_scale(t, kind, s.rows, factor * asked)};
}

// The instructions that a warp does together, and copies that end as late as they may.
#include <cstring>

#include "base/float16.h"
#include "machine.h"

namespace emulator {

uint64_t exchange(uint32_t lanes, uint64_t mine, int source_lane) {
    struct share {
        uint64_t given, taken;
        int source;
    } own = {mine, 0, source_lane};
    auto work = [](void *const *all) {
        for (int lane = 0; lane < 32; lane++) {
            auto *s = (share *)all[lane];
            if (s && !all[s->source])
                fault("lane %d shuffles from lane %d, which takes no part", lane, s->source);
            if (s)
                s->taken = ((share *)all[s->source])->given;
        }
    };
    together(32, &own, work, lanes);
    return own.taken;
}

uint32_t reduce(uint32_t lanes, uint32_t mine, uint32_t (*combine)(uint32_t, uint32_t)) {
    struct share {
        uint32_t value;
        uint32_t (*combine)(uint32_t, uint32_t);
    } own = {mine, combine};
    auto work = [](void *const *all) {
        share *first = nullptr;
        for (int lane = 0; lane < 32; lane++)
            if (auto *s = (share *)all[lane]; s && first)
                first->value = s->combine(first->value, s->value);
            else if (s)
                first = s;
        for (int lane = 0; lane < 32; lane++)
            if (all[lane])
                ((share *)all[lane])->value = first->value;
    };
    together(32, &own, work, lanes);
    return own.value;
}

namespace {

struct factors {
    void *sums;
    const uint32_t *a;
    uint32_t b[2];
};

template <operand TYPE> float element(uint32_t word, int index) {
    return TYPE == I8     ? (float)(int8_t)(word >> 8 * index)
           : TYPE == TF32 ? float_from_bits(word & ~0x1FFFu)
           : TYPE == F16  ? from_f16((uint16_t)(word >> 16 * index))
                          : from_bf16((uint16_t)(word >> 16 * index));
}

// Sums of 32 products of bytes are exact as floats.
template <operand TYPE> void multiply_all(void *const *all) {
    typedef float four __attribute__((vector_size(16)));
    constexpr int IN_WORD = TYPE == I8 ? 4 : TYPE == TF32 ? 1 : 2;
    float a[16][8 * IN_WORD];
    four b[8 * IN_WORD][2];
    for (int lane = 0; lane < 32; lane++) {
        const auto &f = *(factors *)all[lane];
        for (int n = 0, g = lane / 4, k = lane % 4 * IN_WORD; n < IN_WORD; n++, k++) {
            for (int i = 0; i < 4; i++)
                a[g + i % 2 * 8][k + i / 2 * 4 * IN_WORD] = element<TYPE>(f.a[i], n);
            for (int i = 0; i < 2; i++)
                b[k + i * 4 * IN_WORD][g / 4][g % 4] = element<TYPE>(f.b[i], n);
        }
    }
    for (int row = 0; row < 16; row++) {
        four dots[2] = {};
        for (int k = 0; k < 8 * IN_WORD; k++) {
            dots[0] += a[row][k] * b[k][0];
            dots[1] += a[row][k] * b[k][1];
        }
        for (int col = 0; col < 8; col++) {
            void *sums = ((factors *)all[row % 8 * 4 + col / 2])->sums;
            if (TYPE == I8)
                ((int *)sums)[row / 8 * 2 + col % 2] += (int)dots[col / 4][col % 4];
            else
                ((float *)sums)[row / 8 * 2 + col % 2] += dots[col / 4][col % 4];
        }
    }
}

struct matrix_rows {
    uint32_t *m;
    int count;
    uint32_t shared;
};

template <bool IS_TRANSPOSED> void load_all(void *const *all) {
    for (int i = 0; i < ((matrix_rows *)all[0])->count; i++) {
        uint16_t tile[8][8];
        for (int row = 0; row < 8; row++) {
            uint32_t at = ((matrix_rows *)all[8 * i + row])->shared;
            note_shared(at, 16, false);
            memcpy(tile[row], shared_at(at, 16, 16), 16);
        }
        for (int lane = 0; lane < 32; lane++) {
            int g = lane / 4, k = lane % 4 * 2;
            ((matrix_rows *)all[lane])->m[i] = IS_TRANSPOSED
                                                   ? tile[k][g] | (uint32_t)tile[k + 1][g] << 16
                                                   : tile[g][k] | (uint32_t)tile[g][k + 1] << 16;
        }
    }
}

} // namespace

void multiply(operand type, void *sums, const uint32_t *a, uint32_t b0, uint32_t b1) {
    static void (*const works[])(void *const *) = {multiply_all<F16>, multiply_all<BF16>,
                                                   multiply_all<TF32>, multiply_all<I8>};
    factors own = {sums, a, {b0, b1}};
    together(32, &own, works[type]);
}

void load_matrices(uint32_t *m, int count, bool is_transposed, uint32_t shared) {
    matrix_rows own = {m, count, shared};
    together(32, &own, is_transposed ? load_all<true> : load_all<false>);
}

// Its place is spoilt at once, and filled only when the thread waits for it.
void copy_async(uint32_t shared, const void *global, int bytes, int inside_bytes) {
    if (inside_bytes < 0 || inside_bytes > bytes)
        fault("a copy of %d bytes has %d inside", bytes, inside_bytes);
    if (inside_bytes)
        global_at((uint64_t)global, inside_bytes, bytes, false);
    else if ((uint64_t)global % bytes)
        fault("a copy of zeros names the misaligned address %p", global);
    note_shared(shared, bytes, true);
    memset(shared_at(shared, bytes, bytes), 0xFF, bytes);
    current->copies.push_back(
        {shared, (const uint8_t *)global, bytes, inside_bytes, current->copy_groups});
}

void commit_copies() {
    current->copy_groups++;
}

void await_copies(int pending) {
    auto &copies = current->copies;
    auto next = copies.begin();
    for (; next < copies.end() && next->group < current->copy_groups - pending; next++) {
        uint8_t *to = shared_at(next->shared, next->bytes, next->bytes);
        note_shared(next->shared, next->bytes, true);
        memset(to, 0, next->bytes);
        memcpy(to, next->global, next->inside_bytes);
    }
    copies.erase(copies.begin(), next);
}

} // namespace emulator

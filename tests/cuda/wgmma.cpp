// A wgmma reads shared memory and writes its sums as late as it may: in the wait that ends it.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "base/float16.h"
#include "hopper.h"

namespace emulator {
namespace {

struct started : product {
    int group;
};

struct products {
    std::vector<started> pending;
    int groups = 0, due = 0;
    bool is_fenced = false;
    ~products() {
        if (!pending.empty())
            fault("no wgmma_wait follows a wgmma");
    }
};

products &own_products() {
    return state<products>(OF_THREAD);
}

// The address of a byte of an operand's depth, for its row of A or column of B.
uint32_t operand_address(uint64_t descriptor, bool is_transposed, int line, int byte) {
    uint32_t start = (descriptor & 0x3FFF) << 4, leading = (descriptor >> 16 & 0x3FFF) << 4,
             stride = (descriptor >> 32 & 0x3FFF) << 4;
    int depth = byte / 2;
    uint32_t offset = is_transposed ? line / 64 * leading + line % 64 * 2 + depth / 8 * stride +
                                          depth % 8 * 128 + byte % 2
                                    : line / 8 * stride + line % 8 * 128 + byte;
    return swizzle(start + offset, 128);
}

void read_line(uint64_t descriptor, bool is_transposed, int line, uint8_t (&bytes)[32]) {
    if (descriptor >> 46 != 1 << 16)
        fault("only descriptors with a 128-byte swizzle and no base offset are emulated");
    for (int piece = is_transposed ? 2 : 16, i = 0; i < 32; i += piece) {
        uint32_t at = operand_address(descriptor, is_transposed, line, i);
        at = in_block(at, cluster_rank());
        memcpy(bytes + i, shared_at(at, piece, piece), piece);
        require_fenced(at, piece);
    }
}

float element(value_type type, const uint8_t *bytes, int index) {
    if (type == TYPE_I8)
        return (int8_t)bytes[index];
    if (type == TYPE_F8_E4M3) { // as F16 with a smaller exponent
        uint32_t bits = bytes[index];
        return (bits & 127) == 127 ? NAN : 256 * from_f16(bits >> 7 << 15 | (bits & 127) << 7);
    }
    uint16_t bits = bytes[2 * index] | bytes[2 * index + 1] << 8;
    return type == TYPE_F16 ? from_f16(bits) : from_bf16(bits);
}

// The tensor cores add FP8 products to their sum with 13 bits after the point of the largest.
float short_sum(float sum, const float *a, const float *b) {
    int exponent = bits_of_float(sum) >> 23 & 255;
    for (int k = 0; k < 32; k++)
        exponent = std::max(exponent, (int)(bits_of_float(a[k] * b[k]) >> 23 & 255));
    if (!exponent)
        return 0;
    float unit = float_from_bits((exponent - 13) << 23), per_unit = 1 / unit;
    int units = (int)(sum * per_unit);
    for (int k = 0; k < 32; k++)
        units += (int)(a[k] * b[k] * per_unit);
    while (abs(units) >> 14)
        units /= 2, unit *= 2;
    return (float)units * unit;
}

// One warp's 16 rows.
void multiply_rows(const product *const (&lanes)[32], int first_row) {
    typedef float four __attribute__((vector_size(16)));
    const product &p = *lanes[0];
    int depth = p.type == TYPE_BF16 || p.type == TYPE_F16 ? 16 : 32;
    uint8_t bytes[32];
    float a[16][32], b[32];
    four a_columns[32][4];
    for (int row = 0; row < 16; row++) {
        if (!p.has_a_in_registers)
            read_line(p.a, false, first_row + row, bytes);
        for (int word = 0; p.has_a_in_registers && word < 8; word++)
            memcpy(bytes + 4 * word,
                   &lanes[row % 8 * 4 + word % 4]->a_registers[word / 4 * 2 + row / 8], 4);
        for (int k = 0; k < depth; k++)
            a_columns[k][row / 4][row % 4] = a[row][k] = element(p.type, bytes, k);
    }
    for (int col = 0; col < p.cols; col++) {
        read_line(p.b, p.b_is_transposed, col, bytes);
        four dots[4] = {};
        for (int k = 0; k < depth; k++) {
            b[k] = element(p.type, bytes, k);
            for (int i = 0; i < 4; i++)
                dots[i] += a_columns[k][i] * b[k];
        }
        for (int row = 0; row < 16; row++) {
            void *sums = lanes[row % 8 * 4 + col % 8 / 2]->sums;
            int index = col / 8 * 4 + row / 8 * 2 + col % 2;
            float dot = dots[row / 4][row % 4], *sum = (float *)sums + index;
            if (p.type == TYPE_I8)
                ((int *)sums)[index] = (p.adds ? ((int *)sums)[index] : 0) + (int)dot;
            else if (float before = p.adds ? *sum : 0; p.type == TYPE_F8_E4M3)
                *sum = std::isfinite(before + dot) ? short_sum(before, a[row], b) : NAN;
            else
                *sum = before + dot;
        }
    }
}

struct waiter {
    products *own;
    int first_row;
};

void finish_products(void *const *all) {
    const waiter &first = *(waiter *)all[0];
    size_t done = 0;
    for (; done < first.own->pending.size() && first.own->pending[done].group < first.own->due;
         done++) {
        const product *lanes[32];
        for (int i = 0; i < 32; i++) {
            const auto &pending = ((waiter *)all[i])->own->pending;
            if (done >= pending.size() || pending[done].b != first.own->pending[done].b)
                fault("the lanes of a warp differ in a wgmma");
            lanes[i] = &pending[done];
        }
        multiply_rows(lanes, first.first_row);
    }
    for (int i = 0; i < 32; i++) {
        auto &pending = ((waiter *)all[i])->own->pending;
        pending.erase(pending.begin(), pending.begin() + done);
    }
}

} // namespace

void start_product(const product &p) {
    products &own = own_products();
    if (!own.is_fenced)
        fault("no wgmma_fence comes before a wgmma");
    own.pending.push_back({p, own.groups});
}

void wgmma_fence() {
    own_products().is_fenced = true;
}

void wgmma_commit() {
    own_products().groups++;
}

void await_products(int pending) {
    waiter mine = {&own_products(), (int)here()->thread.x / 32 % 4 * 16};
    mine.own->due = mine.own->groups - pending;
    together(32, &mine, finish_products);
}

} // namespace emulator

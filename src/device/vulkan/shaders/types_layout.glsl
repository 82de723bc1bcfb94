// Where each type keeps the fields of a run, and how they are fetched.

layout(constant_id = 2) const uint STORED = F32;
layout(constant_id = 3) const bool ROWS_ARE_ALIGNED = false; // to 16 bytes; blocks need not say

// In the order of value_type.
const uint F8_E4M3 = 3, F8_E5M2 = 4, Q4_0 = 5, Q4_1 = 6, Q5_0 = 7, Q5_1 = 8, Q8_0 = 9, Q2_K = 10,
           Q3_K = 11, Q4_K = 12, Q5_K = 13, Q6_K = 14, IQ4_NL = 15, IQ4_XS = 16, MXFP4 = 17, I8 = 18,
           IQ1_S = 19, IQ1_M = 20, IQ2_XXS = 21, IQ2_XS = 22, IQ2_S = 23, IQ3_XXS = 24, IQ3_S = 25,
           NVFP4 = 26;
const bool IS_FLOAT = STORED <= F8_E5M2;
const uint ONES = 0x01010101u;

struct Format {
    uint bytes, runs;  // of a block
    uint alignment;    // of a block, and of its fields that have whole words
    uint bits, centre; // of an unpacked code
};

Format format() {
    switch (STORED) {
    case F32:     return Format(128, 1, ROWS_ARE_ALIGNED ? 16 : 4, 0, 0);
    case F16:
    case BF16:    return Format(64, 1, ROWS_ARE_ALIGNED ? 16 : 2, 0, 0);
    case Q4_0:    return Format(18, 1, 2, 4, 8);
    case Q4_1:    return Format(20, 1, 4, 4, 0);
    case Q5_0:    return Format(22, 1, 2, 5, 16);
    case Q5_1:    return Format(24, 1, 4, 5, 0);
    case Q8_0:    return Format(34, 1, 2, 8, 128);
    case Q2_K:    return Format(84, 8, 4, 2, 0);
    case Q3_K:    return Format(110, 8, 2, 3, 4);
    case Q4_K:    return Format(144, 8, 16, 4, 0);
    case Q5_K:    return Format(176, 8, 16, 5, 0);
    case Q6_K:    return Format(210, 8, 2, 6, 32);
    case IQ4_NL:  return Format(18, 1, 2, 8, 128);
    case IQ4_XS:  return Format(136, 8, 4, 8, 128);
    case MXFP4:   return Format(17, 1, 1, 5, 16);
    case IQ1_S:   return Format(50, 8, 2, 5, 9);
    case IQ1_M:   return Format(56, 8, 4, 5, 9);
    case IQ2_XXS: return Format(66, 8, 2, 7, 64);
    case IQ2_XS:  return Format(74, 8, 2, 7, 64);
    case IQ2_S:   return Format(82, 8, 2, 7, 64);
    case IQ3_XXS: return Format(98, 8, 2, 7, 64);
    case IQ3_S:   return Format(110, 8, 2, 5, 16);
    case NVFP4:   return Format(36, 2, 4, 5, 16);
    default:      return Format(32, 1, ROWS_ARE_ALIGNED ? 16 : 1, 8, 128);
    }
}

// Bytes into a block. A field that the decoder does not read is never loaded.
struct Places {
    uint codes, high, scales, factor, signs;
};

Places places_of(uint run) {
    switch (STORED) {
    case Q4_0:
    case Q8_0:
    case IQ4_NL:  return Places(2, 0, 0, 0, 0);
    case Q4_1:    return Places(4, 0, 0, 0, 0);
    case Q5_0:    return Places(6, 2, 0, 0, 0);
    case Q5_1:    return Places(8, 4, 0, 0, 0);
    case Q2_K:    return Places(16 + run / 4 * 32, 0, 2 * run, 80, 0);
    case Q3_K:    return Places(32 + run / 4 * 32, 0, 96, 0, 0);
    case Q4_K:    return Places(16 + run / 2 * 32, 0, 0, 0, 0);
    case Q5_K:    return Places(48 + run / 2 * 32, 16, 0, 0, 0);
    case Q6_K:    return Places(run / 4 * 64 + run % 2 * 32, 128 + run / 4 * 32, 192 + 2 * run, 208, 0);
    case IQ4_XS:  return Places(8 + 16 * run, 0, 0, 0, 0);
    case MXFP4:   return Places(1, 0, 0, 0, 0);
    case IQ1_S:   return Places(2 + 4 * run, 34 + 2 * run, 0, 0, 0);
    case IQ1_M:   return Places(4 * run, 32 + 2 * run, 48, 0, 0);
    case IQ2_XXS:
    case IQ2_XS:  return Places(2 + 8 * run, 0, 66 + run, 0, 0);
    case IQ2_S:   return Places(2 + 4 * run, 66 + run, 74 + run, 0, 34 + 4 * run);
    case IQ3_XXS: return Places(2 + 8 * run, 0, 0, 0, 66 + 4 * run);
    case IQ3_S:   return Places(2 + 8 * run, 66 + run, 106 + run / 2, 0, 74 + 4 * run);
    case NVFP4:   return Places(4 + 16 * run, 0, 0, 2 * run, 0);
    default:      return Places(0, 32, 64, 96, 0); // single numbers fill the fields in turn
    }
}

// How far the second part's `codes` and `high` lie after the first's. At 0 the parts share them.
uint part_step() {
    if (IS_FLOAT || STORED == I8)
        return format().bytes / 2;
    return STORED >= Q8_0 && STORED <= Q6_K ? 16 : 0;
}

// Aligned words, with up to 32 bytes of interest after the first `skip`.
struct Span {
    uvec4 first, second;
    uint last, skip;
};

struct Packed {
    Span codes, high, scales, factor, signs;
};

uvec2 advance(uvec2 at, uint bytes) {
    uint carry, low = uaddCarry(at.x, bytes, carry);
    return uvec2(low, at.y + carry);
}

Span fetch_span(uvec2 row, uint offset) {
    if (format().alignment == 16) {
        Quads quads = Quads(advance(row, offset));
        return Span(quads.v[0], quads.v[1], 0, 0);
    }
    uvec2 at = advance(row, offset);
    Words w = Words(uvec2(at.x & ~3u, at.y));
    return Span(uvec4(w.v[0], w.v[1], w.v[2], w.v[3]), uvec4(w.v[4], w.v[5], w.v[6], w.v[7]), w.v[8], at.x % 4);
}

Packed fetch_part(uvec2 row, uint run, uint part) {
    uint block = run / format().runs * format().bytes, own = block + part * part_step();
    Places at = places_of(run % format().runs);
    return Packed(fetch_span(row, own + at.codes), fetch_span(row, own + at.high), fetch_span(row, block + at.scales),
                  fetch_span(row, block + at.factor), fetch_span(row, block + at.signs));
}

// A whole run, for part_of.
Packed fetch(uvec2 row, uint run) {
    return fetch_part(row, run, 0);
}

Span second_half(Span s) {
    return Span(s.second, uvec4(s.last), 0, s.skip);
}

Packed part_of(Packed whole, uint part) {
    Packed p = whole;
    if (part == 1 && part_step() > 0) {
        p.codes = part_step() == 16 ? second_half(whole.codes) : part_step() == 32 ? whole.high : whole.scales;
        p.high = part_step() == 16 ? second_half(whole.high) : whole.factor;
    }
    return p;
}

// The first sixteen bytes of a field that has whole words.
uvec4 words_of(Span s) {
    if (format().alignment >= 4)
        return s.first;
    uvec4 next = uvec4(s.first.yzw, s.second.x);
    if (format().alignment == 2)
        return s.skip == 0 ? s.first : s.first >> 16 | next << 16;
    // A product, since a shift by 32 is not defined.
    return (s.first >> 8 * s.skip) + next * (2u << 31 - 8 * s.skip);
}

// Of a field that lies within a word, in the low bits.
uint bits_of(Span s) {
    return s.first.x >> 8 * s.skip;
}

uvec4 bytes_of(uint word) {
    return uvec4(word) >> uvec4(0, 8, 16, 24) & 0xFFu;
}

// Sixteen bits, each to the lowest of a byte.
uvec4 bits_to_bytes(uint bits) {
    return (uvec4(bits) >> uvec4(0, 4, 8, 12) & 15u) * 0x00204081u & ONES;
}

// The codes of sizes that are negated where a byte of `signs` is 1. The centre is a power of two.
uvec4 with_signs(uvec4 sizes, uvec4 signs) {
    return (sizes ^ format().centre * ONES - signs) + signs;
}

// Where each type keeps the fields of sixteen values, and how they are fetched.

layout(constant_id = 2) const uint STORED = F32;
layout(constant_id = 3) const bool ROWS_ARE_ALIGNED = false; // to 16 bytes; blocks need not say
layout(constant_id = 16) const bool WIDE_LOADS = false;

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

Places places_of(uint run, uint part) {
    uint at = 16 * part;
    switch (STORED) {
    case F32:     return Places(4 * at, 4 * at + 16, 4 * at + 32, 4 * at + 48, 0);
    case F16:
    case BF16:    return Places(2 * at, 2 * at + 16, 0, 0, 0);
    case Q4_0:
    case IQ4_NL:  return Places(2, 0, 0, 0, 0);
    case Q4_1:    return Places(4, 0, 0, 0, 0);
    case Q5_0:    return Places(6, 2 + 2 * part, 0, 0, 0);
    case Q5_1:    return Places(8, 4 + 2 * part, 0, 0, 0);
    case Q8_0:    return Places(2 + at, 0, 0, 0, 0);
    case Q2_K:    return Places(16 + run / 4 * 32 + at, 0, 2 * run, 80, 0);
    case Q3_K:    return Places(32 + run / 4 * 32 + at, at, 96, 0, 0);
    case Q4_K:    return Places(16 + run / 2 * 32 + at, 0, 0, 0, 0);
    case Q5_K:    return Places(48 + run / 2 * 32 + at, 16 + at, 0, 0, 0);
    case Q6_K:    return Places(run / 4 * 64 + run % 2 * 32 + at, 128 + run / 4 * 32 + at, 192 + 2 * run, 208, 0);
    case IQ4_XS:  return Places(8 + 16 * run, 0, 0, 0, 0);
    case MXFP4:   return Places(1, 0, 0, 0, 0);
    case IQ1_S:   return Places(2 + 4 * run, 34 + 2 * run, 0, 0, 0);
    case IQ1_M:   return Places(4 * run, 32 + 2 * run, 48, 0, 0);
    case IQ2_XXS:
    case IQ2_XS:  return Places(2 + 8 * run, 0, 66 + run, 0, 0);
    case IQ2_S:   return Places(2 + 4 * run, 66 + run, 74 + run, 0, 34 + 4 * run);
    case IQ3_XXS: return Places(2 + 8 * run, 0, 0, 0, 66 + 4 * run);
    case IQ3_S:   return Places(2 + 8 * run, 66 + run, 106 + run / 2, 0, 74 + 4 * run);
    case NVFP4:   return Places(4 + 16 * run + 8 * part, 0, 0, 2 * run, 0);
    default:      return Places(at, 0, 0, 0, 0);
    }
}

// Aligned words, with sixteen bytes of interest after the first `skip`.
struct Span {
    uvec4 low, high;
    uint skip;
    bool is_wide;
};

struct Packed {
    Span codes, high, scales, factor, signs;
};

layout(buffer_reference, buffer_reference_align = 4) readonly restrict buffer StoredWords { uint v[5]; };
layout(buffer_reference, buffer_reference_align = 16) readonly restrict buffer StoredQuads { uvec4 v[2]; };

uvec2 advance(uvec2 at, uint bytes) {
    uint carry, low = uaddCarry(at.x, bytes, carry);
    return uvec2(low, at.y + carry);
}

Span fetch_span(uvec2 at, bool is_wide) {
    if (format().alignment == 16)
        return Span(StoredQuads(at).v[0], uvec4(0), 0, false);
    if (is_wide) {
        StoredQuads quads = StoredQuads(uvec2(at.x & ~15u, at.y));
        return Span(quads.v[0], quads.v[1], at.x % 16, true);
    }
    StoredWords words = StoredWords(uvec2(at.x & ~3u, at.y));
    return Span(uvec4(words.v[0], words.v[1], words.v[2], words.v[3]), uvec4(words.v[4]), at.x % 4, false);
}

Packed fetch(uvec2 row, uint run, uint part) {
    uvec2 block = advance(row, run / format().runs * format().bytes);
    Places at = places_of(run % format().runs, part);
    return Packed(fetch_span(advance(block, at.codes), WIDE_LOADS && STORED < IQ1_S),
                  fetch_span(advance(block, at.high), WIDE_LOADS && (STORED == Q3_K || STORED == Q6_K)),
                  fetch_span(advance(block, at.scales), false), fetch_span(advance(block, at.factor), false),
                  fetch_span(advance(block, at.signs), false));
}

// Of a field that has whole words.
uvec4 words_of(Span s) {
    uvec4 low = s.low, high = s.high;
    if (s.is_wide) {
        bool by_two = (s.skip & 8) != 0, by_one = (s.skip & 4) != 0;
        low = by_two ? uvec4(low.zw, high.xy) : low;
        high.xy = by_two ? high.zw : high.xy;
        low = by_one ? uvec4(low.yzw, high.x) : low;
        high.x = by_one ? high.y : high.x;
    }
    if (format().alignment >= 4)
        return low;
    uvec4 next = uvec4(low.yzw, high.x);
    if (format().alignment == 2)
        return (s.skip & 2) == 0 ? low : low >> 16 | next << 16;
    uint shift = s.skip % 4 * 8;
    return low >> shift | next << 1 << 31 - shift;
}

// Of a field that lies within a word, in the low bits.
uint bits_of(Span s) {
    return s.low.x >> s.skip * 8;
}

uvec4 bytes_of(uint word) {
    return uvec4(word) >> uvec4(0, 8, 16, 24) & 0xFFu;
}

// Sixteen bits, each to the lowest of a byte.
uvec4 bits_to_bytes(uint bits) {
    return (uvec4(bits) >> uvec4(0, 4, 8, 12) & 15u) * 0x00204081u & ONES;
}

// The codes of sizes that are negated where a byte of `signs` is 1.
uvec4 with_signs(uvec4 sizes, uvec4 signs) {
    return (sizes ^ format().centre * ONES ^ signs * (2 * format().centre - 1)) + signs;
}

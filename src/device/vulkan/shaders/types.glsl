// One decoder for each type of stored weight. A row is cut into runs of 32 values, each of two parts.
// A run is fetched and unpacked in separate calls, so that a kernel can work while it is on its way.
// A fetch may pass the end of a matrix by 256 bytes, for which every buffer has room.
#include "types_layout.glsl"
#include "types_books.glsl"

// Sixteen values, each (byte - format().centre) * scale - minimum.
struct Codes {
    uvec4 bytes;
    float scale, minimum;
};

// From each of sixteen bytes, the `count` bits that start at `shift`.
uvec4 fields(Span s, uint shift, uint count) {
    return words_of(s) >> shift & ((1u << count) - 1) * ONES;
}

vec4 from_e4m3(uvec4 codes) {
    // Moved into F16's fields, with the exponent eight too low. Subnormals are made from integers,
    // since a device may flush F16's.
    uvec4 rest = codes & 0x7Fu, halves = rest << 7;
    vec4 magnitude = mix(from_f16(halves.xz | halves.yw << 16) * 256, vec4(rest) / 512, lessThan(rest, uvec4(8)));
    uvec4 bits = mix(floatBitsToUint(magnitude), uvec4(0x7FC00000u), equal(rest, uvec4(0x7F)));
    return uintBitsToFloat(bits | codes >> 7 << 31);
}

// Twice an E2M1 number is 0 1 2 3 4 6 8 12. This finds it for all eight nibbles at once.
uvec4 from_e2m1(uvec4 words, uvec4 shifts) {
    uvec4 past_four = words & (words >> 2 & 0x11111111u) * 3;
    uvec4 sizes = (words & 0x77777777u) + past_four + (past_four & past_four << 1 & 0x22222222u);
    return with_signs(sizes >> shifts & 15 * ONES, words >> shifts + 3 & ONES);
}

Codes unpack_small_block(Packed p, uint part) {
    Codes c = Codes(fields(p.codes, 4 * part, 4), unpackHalf2x16(bits_of(p.factor)).x, 0);
    if (STORED == Q4_1 || STORED == Q5_1)
        c.minimum = -unpackHalf2x16(bits_of(p.factor)).y;
    if (STORED == Q5_0 || STORED == Q5_1)
        c.bytes |= bits_to_bytes(words_of(p.high).x >> 16 * part) << 4;
    if (STORED == Q8_0 || STORED == I8)
        c.bytes = words_of(p.codes) ^ 128 * ONES;
    if (STORED == I8)
        c.scale = 1;
    if (STORED == IQ4_NL)
        c.bytes = non_linear(c.bytes);
    if (STORED == MXFP4)
        c = Codes(from_e2m1(words_of(p.codes), uvec4(4 * part)), uintBitsToFloat((bits_of(p.factor) & 0xFF) << 23) / 2, 0);
    if (STORED == NVFP4) {
        uint scale = bits_of(p.factor) >> 8 * part & 0xFF;
        c.bytes = from_e2m1(part == 0 ? words_of(p.codes).xyxy : words_of(p.codes).zwzw, uvec4(0, 0, 4, 4));
        c.scale = scale == 0x7F ? 0 : from_e4m3(uvec4(scale & 0x7F)).x / 2;
    }
    return c;
}

Codes unpack_large_block(Packed p, uint run, uint part) {
    uvec4 head = words_of(p.scales);
    uint sixteenth = 2 * run + part;
    if (STORED == Q2_K) {
        uint scales = bits_of(p.scales) >> 8 * part;
        vec2 both = unpackHalf2x16(bits_of(p.factor)) * vec2(scales & 15, scales >> 4 & 15);
        return Codes(fields(p.codes, run % 4 * 2, 2), both.x, both.y);
    }
    if (STORED == Q3_K) {
        uint low = (run % 4 < 2 ? head.x : head.y) >> (sixteenth % 4 * 8 + run / 4 * 4) & 15;
        uint high = head.z >> (sixteenth % 4 * 8 + run / 2 * 2) & 3;
        return Codes(fields(p.codes, run % 4 * 2, 2) | fields(p.high, run, 1) << 2,
                     unpackHalf2x16(head.w).x * (float(low | high << 4) - 32), 0);
    }
    if (STORED == Q6_K) {
        float scale = float(bitfieldExtract(int(bits_of(p.scales)), int(8 * part), 8));
        return Codes(fields(p.codes, run % 4 / 2 * 4, 4) | fields(p.high, run % 4 * 2, 2) << 4,
                     unpackHalf2x16(bits_of(p.factor)).x * scale, 0);
    }
    if (STORED == IQ4_XS) {
        uint scale = (head.y >> 4 * run & 15) | (head.x >> 16 + 2 * run & 3) << 4;
        return Codes(non_linear(fields(p.codes, 4 * part, 4)), unpackHalf2x16(head.x).x * (float(scale) - 32), 0);
    }
    // The 6-bit scales and minima of four runs, a byte each.
    uvec2 four = run < 4 ? head.yz & 63 * ONES : (uvec2(head.w, head.w >> 4) & 15 * ONES) | (head.yz >> 2 & 48 * ONES);
    vec2 both = unpackHalf2x16(head.x) * vec2(four >> run % 4 * 8 & 63u);
    uvec4 fifth_bits = STORED == Q5_K ? fields(p.high, run, 1) << 4 : uvec4(0);
    return Codes(fields(p.codes, run % 2 * 4, 4) | fifth_bits, both.x, both.y);
}

Codes unpack_iq1(Packed p, uint run, uint part) {
    uint indices = words_of(p.codes).x >> 16 * part, high = bits_of(p.high), times;
    uvec2 tops, is_lowered;
    float factor;
    if (STORED == IQ1_S) {
        tops = uvec2(high >> 6 * part) >> uvec2(0, 3);
        is_lowered = uvec2(high >> 15);
        times = high >> 12;
        factor = unpackHalf2x16(bits_of(p.factor)).x;
    } else {
        uvec2 scales = words_of(p.scales).xy, nibbles = scales >> 12 & 0x000F000Fu;
        tops = uvec2(high >> 8 * part) >> uvec2(0, 4);
        is_lowered = tops >> 3;
        times = (run < 4 ? scales.x : scales.y) >> (run % 4 / 2 * 16 + run % 2 * 6 + part * 3);
        uint spread = nibbles.x | nibbles.y << 8;
        factor = unpackHalf2x16(spread | spread >> 12).x;
    }
    uvec2 entries = (uvec2(indices, indices >> 8) & 0xFFu) | (tops & 7u) << 8;
    uvec4 ranks = uvec2(book[entries.x], book[entries.y]).xxyy >> uvec4(0, 4, 0, 4) & 3 * ONES;
    return Codes(ranks * 8 + (~is_lowered & 1u).xxyy * (2 * ONES), factor * float(2 * (times & 7) + 1) / 8, 0);
}

// Two sets of seven signs. The eighth of each makes its number of negatives even.
uint complete_signs(uint first, uint second) {
    uvec2 signs = uvec2(first, second) & 127u;
    signs |= (uvec2(bitCount(signs)) & 1u) << 7;
    return signs.x | signs.y << 8;
}

Codes unpack_iq2_or_iq3(Packed p, uint run, uint part) {
    uvec2 words = words_of(p.codes).xy;
    uint own = part == 0 ? words.x : words.y, signs = words_of(p.signs).x >> 16 * part, times;
    uvec4 entries = bytes_of(STORED == IQ2_XXS || STORED == IQ2_S ? words.x >> 16 * part : own);
    if (STORED == IQ2_XXS || STORED == IQ3_XXS) {
        uint rest = STORED == IQ2_XXS ? words.y : words_of(p.signs).x;
        signs = complete_signs(rest >> 14 * part, rest >> 14 * part + 7);
        times = rest >> 28;
    } else if (STORED == IQ3_S) {
        entries |= (uvec4(bits_of(p.high) >> 4 * part) >> uvec4(0, 1, 2, 3) & 1u) << 8;
        times = bits_of(p.scales) >> run % 2 * 4 & 15;
    } else {
        times = bits_of(p.scales) >> 4 * part & 15;
    }
    if (STORED == IQ2_XS) {
        entries.xy = uvec2(own, own >> 16) & 511u;
        signs = complete_signs(own >> 9, own >> 25);
    }
    if (STORED == IQ2_S)
        entries.xy |= (uvec2(bits_of(p.high) >> 4 * part) >> uvec2(0, 2) & 3u) << 8;
    if (STORED <= IQ2_S)
        entries = entries.xxyy * 2 + uvec4(0, 1, 0, 1);

    uvec4 sizes = uvec4(book[entries.x], book[entries.y], book[entries.z], book[entries.w]);
    float unit = STORED == IQ3_S ? 1 : STORED == IQ3_XXS ? 0.25 : 0.125;
    return Codes(with_signs(sizes, bits_to_bytes(signs)), unpackHalf2x16(bits_of(p.factor)).x * float(2 * times + 1) * unit, 0);
}

// For the types that are not IS_FLOAT, after load_book.
Codes unpack(Packed p, uint run, uint part) {
    if (format().runs < 8)
        return unpack_small_block(p, part);
    if (STORED <= IQ4_XS)
        return unpack_large_block(p, run % 8, part);
    return STORED <= IQ1_M ? unpack_iq1(p, run % 8, part) : unpack_iq2_or_iq3(p, run % 8, part);
}

// Converting bytes is slow on some devices, so this sets them into the fractions of F16 numbers:
// bytes 0 and 2, then 1 and 3, each plus 2^bits, where `bits` is from format().bits to 10.
uvec2 raised_pairs(uint bytes, uint bits) {
    uint shift = 10 - bits, mask = ((1u << format().bits) - 1 << shift) * 0x10001u;
    return (uvec2(bytes << shift, bytes >> 8 - shift) & mask) | (15 + bits << 10) * 0x10001u;
}

// A column is four values.
mat4 float_values(Packed p) {
    uvec4 first = words_of(p.codes), second = words_of(second_half(p.codes));
    if (STORED == F32)
        return mat4(uintBitsToFloat(first), uintBitsToFloat(second), uintBitsToFloat(words_of(p.high)),
                    uintBitsToFloat(words_of(second_half(p.high))));
    mat4 values;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        uvec4 both = i < 2 ? first : second, bytes = bytes_of(first[i]);
        uvec2 halves = STORED == F8_E5M2 ? bytes.xz << 8 | bytes.yw << 24 : i % 2 == 0 ? both.xy : both.zw;
        values[i] = STORED == F8_E4M3 ? from_e4m3(bytes) : STORED == BF16 ? from_bf16(halves) : from_f16(halves);
    }
    return values;
}

mat4 values_of(Packed p, uint run, uint part) {
    if (IS_FLOAT)
        return float_values(p);
    Codes c = unpack(p, run, part);
    mat4 values;
    [[unroll]] for (uint i = 0; i < 4; i++)
        values[i] = (from_f16(raised_pairs(c.bytes[i], 10)).xzyw - float(1024 + format().centre)) * c.scale - c.minimum;
    return values;
}

// `k` is a multiple of 16.
mat4 decode16(uvec2 row, uint k) {
    return values_of(fetch_part(row, k / 32, k / 16 % 2), k / 32, k / 16 % 2);
}

// `k` is a multiple of 8.
mat2x4 decode8(uvec2 row, uint k) {
    if (IS_FLOAT)
        return mat2x4(float_values(fetch(advance(row, k * (format().bytes / 32)), 0)));
    mat4 values = decode16(row, k / 16 * 16);
    return k % 16 == 0 ? mat2x4(values[0], values[1]) : mat2x4(values[2], values[3]);
}

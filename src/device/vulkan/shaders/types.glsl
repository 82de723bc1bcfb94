// One decoder for each type of stored weight, four values at a time. A read may pass the end of a
// matrix by a few bytes, for which every buffer has room.

layout(constant_id = 2) const uint STORED = F32;
layout(constant_id = 3) const bool ROWS_ARE_ALIGNED = false; // to 16 bytes

// In the order of value_type.
const uint F8_E4M3 = 3, F8_E5M2 = 4, Q4_0 = 5, Q4_1 = 6, Q5_0 = 7, Q5_1 = 8, Q8_0 = 9, Q2_K = 10,
           Q3_K = 11, Q4_K = 12, Q5_K = 13, Q6_K = 14, IQ4_NL = 15, IQ4_XS = 16, MXFP4 = 17, I8 = 18;

// A place in a row, which need not be aligned.
struct Cursor {
    Words words;
    uint offset;
};

Cursor block_at(uvec2 row, uint offset) {
    uint excess = ROWS_ARE_ALIGNED ? 0 : row.x % 4;
    return Cursor(Words(uvec2(row.x - excess, row.y)), offset + excess);
}

uint word(Cursor c, uint offset) {
    uint at = c.offset + offset, shift = at % 4 * 8;
    uint low = c.words.v[at / 4];
    return shift == 0 ? low : low >> shift | c.words.v[at / 4 + 1] << (32 - shift);
}

uint byte(Cursor c, uint offset) {
    uint at = c.offset + offset;
    return c.words.v[at / 4] >> (at % 4 * 8) & 0xFF;
}

// Types with 16-bit fields have blocks of even size.
float half_at(Cursor c, uint offset) {
    uint at = c.offset + offset;
    return unpackHalf2x16(c.words.v[at / 4] >> (at % 4 * 8)).x;
}

// From each of four bytes, the `count` bits that start at `shift`.
uvec4 fields(Cursor c, uint offset, uint shift, uint count) {
    return uvec4(word(c, offset) >> shift) >> uvec4(0, 8, 16, 24) & (1u << count) - 1;
}

vec4 signed_bytes(uvec4 bytes) {
    return vec4(ivec4(bytes << 24) >> 24);
}

// Values 0 to 15 of a run of 32 are the low halves of 16 bytes, and the rest are the high halves.
uvec4 nibbles(Cursor c, uint offset, uint i) {
    return fields(c, offset + i % 16, i % 32 / 16 * 4, 4);
}

uvec4 fifth_bits(Cursor c, uint offset, uint i) {
    return (uvec4(word(c, offset) >> i) >> uvec4(0, 1, 2, 3) & 1u) << 4;
}

vec4 non_linear(uvec4 codes) {
    // -127 -104 -83 -65, -49 -35 -22 -10, 1 13 25 38, 53 69 89 113
    const uvec4 table = uvec4(0xBFAD9881u, 0xF6EADDCFu, 0x26190D01u, 0x71594535u);
    uvec4 words = uvec4(table[codes.x / 4], table[codes.y / 4], table[codes.z / 4], table[codes.w / 4]);
    return signed_bytes(words >> codes % 4 * 8);
}

vec4 from_e4m3(uvec4 codes) {
    // Moved into F16's fields, with the exponent eight too low. Subnormals are made from integers,
    // since a device may flush F16's.
    uvec4 rest = codes & 0x7Fu, halves = rest << 7;
    vec4 magnitude = mix(from_f16(halves.xz | halves.yw << 16) * 256, vec4(rest) / 512, lessThan(rest, uvec4(8)));
    uvec4 bits = mix(floatBitsToUint(magnitude), uvec4(0x7FC00000u), equal(rest, uvec4(0x7F)));
    return uintBitsToFloat(bits | codes >> 7 << 31);
}

// The 6-bit scale and minimum of run j of a Q4_K or Q5_K block.
vec2 scale_and_minimum(Cursor c, uint j) {
    uint scale = byte(c, 4 + j % 4), minimum = byte(c, 8 + j % 4), low = byte(c, 12 + j % 4);
    uvec2 codes = j < 4 ? uvec2(scale, minimum) & 63u
                        : uvec2(low & 15, low >> 4) | uvec2(scale, minimum) >> 6 << 4;
    return vec2(codes) * vec2(half_at(c, 0), half_at(c, 2));
}

vec4 decode_plain(uvec2 row, uint k) {
    if (STORED <= BF16 && ROWS_ARE_ALIGNED)
        return load4(row, STORED, k);
    Cursor c = block_at(row, k * (STORED == F32 ? 4 : STORED <= BF16 ? 2 : 1));
    switch (STORED) {
    case F32:
        return uintBitsToFloat(uvec4(word(c, 0), word(c, 4), word(c, 8), word(c, 12)));
    case F16:
        return from_f16(uvec2(word(c, 0), word(c, 4)));
    case BF16:
        return from_bf16(uvec2(word(c, 0), word(c, 4)));
    case F8_E4M3:
        return from_e4m3(fields(c, 0, 0, 8));
    case F8_E5M2: {
        uvec4 halves = fields(c, 0, 0, 8) << 8;
        return from_f16(halves.xz | halves.yw << 16);
    }
    default:
        return signed_bytes(fields(c, 0, 0, 8));
    }
}

vec4 decode_small_block(uvec2 row, uint k) {
    uint bytes = STORED == Q4_1 ? 20 : STORED == Q5_0 ? 22 : STORED == Q5_1 ? 24
               : STORED == Q8_0 ? 34 : STORED == MXFP4 ? 17 : 18;
    Cursor c = block_at(row, k / 32 * bytes);
    uint i = k % 32;
    switch (STORED) {
    case Q4_0:
        return (vec4(nibbles(c, 2, i)) - 8) * half_at(c, 0);
    case Q4_1:
        return vec4(nibbles(c, 4, i)) * half_at(c, 0) + half_at(c, 2);
    case Q5_0:
        return (vec4(nibbles(c, 6, i) | fifth_bits(c, 2, i)) - 16) * half_at(c, 0);
    case Q5_1:
        return vec4(nibbles(c, 8, i) | fifth_bits(c, 4, i)) * half_at(c, 0) + half_at(c, 2);
    case Q8_0:
        return signed_bytes(fields(c, 2 + i, 0, 8)) * half_at(c, 0);
    case IQ4_NL:
        return non_linear(nibbles(c, 2, i)) * half_at(c, 0);
    default: {
        uvec4 codes = nibbles(c, 1, i);
        vec4 magnitude = vec4(uvec4(0xC8643210u) >> (codes & 7u) * 4 & 15u);
        return mix(magnitude, -magnitude, greaterThan(codes, uvec4(7))) * uintBitsToFloat(byte(c, 0) << 23) / 2;
    }
    }
}

vec4 decode_large_block(uvec2 row, uint k) {
    uint bytes = STORED == Q2_K ? 84 : STORED == Q3_K ? 110 : STORED == Q4_K ? 144
               : STORED == Q5_K ? 176 : STORED == Q6_K ? 210 : 136;
    Cursor c = block_at(row, k / 256 * bytes);
    uint run = k % 256 / 32, i = k % 32, sixteenth = k % 256 / 16;
    switch (STORED) {
    case Q2_K: {
        uint scales = byte(c, sixteenth);
        vec4 codes = vec4(fields(c, 16 + run / 4 * 32 + i, run % 4 * 2, 2));
        return codes * (half_at(c, 80) * (scales & 15)) - half_at(c, 82) * (scales >> 4);
    }
    case Q3_K: {
        uint low = byte(c, 96 + sixteenth % 8) >> (sixteenth / 8 * 4) & 15;
        uint high = byte(c, 104 + sixteenth % 4) >> (sixteenth / 4 * 2) & 3;
        uvec4 codes = fields(c, 32 + run / 4 * 32 + i, run % 4 * 2, 2) | fields(c, i, run, 1) << 2;
        return (vec4(codes) - 4) * (half_at(c, 108) * (float(low | high << 4) - 32));
    }
    case Q4_K:
    case Q5_K: {
        uvec4 codes = fields(c, bytes - 128 + run / 2 * 32 + i, run % 2 * 4, 4);
        if (STORED == Q5_K)
            codes |= fields(c, 16 + i, run, 1) << 4;
        vec2 scales = scale_and_minimum(c, run);
        return vec4(codes) * scales.x - scales.y;
    }
    case Q6_K: {
        uvec4 low = fields(c, run / 4 * 64 + run % 2 * 32 + i, run % 4 / 2 * 4, 4);
        uvec4 high = fields(c, 128 + run / 4 * 32 + i, run % 4 * 2, 2);
        float scale = half_at(c, 208) * signed_bytes(uvec4(byte(c, 192 + sixteenth))).x;
        return (vec4(low | high << 4) - 32) * scale;
    }
    default: {
        uint low = byte(c, 4 + run / 2) >> (run % 2 * 4) & 15;
        uint high = byte(c, 2 + run / 4) >> (run % 4 * 2) & 3;
        return non_linear(nibbles(c, 8 + run * 16, i)) * (half_at(c, 0) * (float(low | high << 4) - 32));
    }
    }
}

// `k` is a multiple of 4.
vec4 decode4(uvec2 row, uint k) {
    if (STORED <= F8_E5M2 || STORED == I8)
        return decode_plain(row, k);
    if (STORED <= Q8_0 || STORED == IQ4_NL || STORED == MXFP4)
        return decode_small_block(row, k);
    return decode_large_block(row, k);
}

// Codes as the operands of packed dot products.
#extension GL_EXT_integer_dot_product : require

const bool PARTS_HAVE_SCALES = STORED == Q2_K || STORED == Q3_K || STORED == Q6_K || STORED == IQ1_M ||
                               STORED == IQ2_XS || STORED == IQ2_S || STORED == NVFP4;

// Each value is its signed byte * scale - minimum.
Codes unpack_signed(Packed whole, uint run, uint part) {
    Codes c = unpack(part_of(whole, part), run, part);
    if (format().bits == 8)
        c.bytes ^= 128 * ONES;
    else if (format().centre != 0)
        c.minimum = c.scale * float(format().centre);
    return c;
}

int add_dot(uvec4 a, uvec4 b, int sum) {
    [[unroll]] for (uint i = 0; i < 4; i++)
        sum += dotPacked4x8EXT(int(a[i]), int(b[i]));
    return sum;
}

// Adds a run's product. `dots` are those of its parts; without PARTS_HAVE_SCALES the second has both.
// `numbers` are the other operand's scale, and its sums over the run and over each part.
float add_run(float sum, Codes low, Codes high, ivec2 dots, vec4 numbers) {
    if (!PARTS_HAVE_SCALES)
        return fma(-low.minimum, numbers.y, fma(float(dots.y) * low.scale, numbers.x, sum));
    sum = fma(fma(float(dots.x), low.scale, float(dots.y) * high.scale), numbers.x, sum);
    return fma(-low.minimum, numbers.z, fma(-high.minimum, numbers.w, sum));
}

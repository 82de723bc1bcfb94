// Code books, in shared memory, since lanes that read a constant array at different places take turns.

const uint CODE_BOOKS[] = {
#include "../../../weights/data/code_books.inc"
};

// Each book is an array of its own, since some drivers take seconds to compile a long one.
#define QUADS_1(i) uvec4(CODE_BOOKS[(i) / 2], CODE_BOOKS[(i) / 2 + 1], CODE_BOOKS[(i) / 2 + 2], CODE_BOOKS[(i) / 2 + 3])
#define QUADS_4(i) QUADS_1(i), QUADS_1(i + 8), QUADS_1(i + 16), QUADS_1(i + 24)
#define QUADS_16(i) QUADS_4(i), QUADS_4(i + 32), QUADS_4(i + 64), QUADS_4(i + 96)
#define ENTRIES_256(i) QUADS_16(i), QUADS_16(i + 128)
#define ENTRIES_512(i) ENTRIES_256(i), ENTRIES_256(i + 256)
#define ENTRIES_1024(i) ENTRIES_512(i), ENTRIES_512(i + 512)

const uvec4 IQ1_BOOK[] = {ENTRIES_1024(0), ENTRIES_1024(1024)}, IQ2_XXS_BOOK[] = {ENTRIES_256(2048)},
            IQ2_XS_BOOK[] = {ENTRIES_512(2304)}, IQ2_S_BOOK[] = {ENTRIES_1024(2816)},
            IQ3_XXS_BOOK[] = {ENTRIES_256(3840)}, IQ3_S_BOOK[] = {ENTRIES_512(4096)};

// Without the copy, the optimiser gives a book a form that RADV keeps in each thread's own memory.
#define RETURN_ENTRIES(name) { uvec4 copy[name.length()] = name; return copy[i]; }

uvec4 eight_entries(uint i) {
    switch (STORED) {
    case IQ2_XXS: RETURN_ENTRIES(IQ2_XXS_BOOK)
    case IQ2_XS:  RETURN_ENTRIES(IQ2_XS_BOOK)
    case IQ2_S:   RETURN_ENTRIES(IQ2_S_BOOK)
    case IQ3_XXS: RETURN_ENTRIES(IQ3_XXS_BOOK)
    case IQ3_S:   RETURN_ENTRIES(IQ3_S_BOOK)
    default:      RETURN_ENTRIES(IQ1_BOOK)
    }
}

const bool IS_IQ1 = STORED == IQ1_S || STORED == IQ1_M, IS_IQ2 = STORED >= IQ2_XXS && STORED <= IQ2_S;
const bool IS_IQ4 = STORED == IQ4_NL || STORED == IQ4_XS;
const uint BOOK_ENTRIES = IS_IQ1 ? 2048 : STORED == IQ2_S ? 1024 : STORED == IQ2_XS || STORED == IQ3_S ? 512
                        : STORED == IQ2_XXS || STORED == IQ3_XXS ? 256 : 0;

// An entry of IQ1 is a word with the first four ranks in its low nibbles. The others have a byte for
// each level.
shared uint book[IS_IQ4 ? 16 : IS_IQ2 ? 2 * BOOK_ENTRIES : BOOK_ENTRIES > 0 ? BOOK_ENTRIES : 1];

void store_entry(uint index, uint entry) {
    if (IS_IQ1 || IS_IQ2) {
        uvec2 ranks = ((uvec2(entry, entry >> 8) & 0xFFu) * 0x1001u & 0x000F000Fu) * 0x41u & 3 * ONES;
        uvec2 levels = 8 * ONES + ranks * 17 + (ranks >> 1 & ONES);
        book[IS_IQ1 ? index : 2 * index] = IS_IQ1 ? ranks.x | ranks.y << 4 : levels.x;
        if (IS_IQ2)
            book[2 * index + 1] = levels.y;
    } else {
        uint pairs = (entry & 0xFF) | (entry & 0xFF00) << 8, ranks = (pairs | pairs << 4) & 7 * ONES;
        book[index] = STORED == IQ3_S ? 2 * ranks + ONES : 8 * ranks + 4 * ONES + (ranks + ONES >> 2 & 2 * ONES);
    }
}

// By the whole workgroup.
void load_book() {
    // -127 -104 -83 -65, -49 -35 -22 -10, 1 13 25 38, 53 69 89 113, each plus 128
    const uvec4 levels = uvec4(0x3F2D1801u, 0x766A5D4Fu, 0xA6998D81u, 0xF1D9C5B5u);
    if (IS_IQ4)
        for (uint i = gl_LocalInvocationIndex; i < 16; i += THREADS)
            book[i] = levels[i / 4] >> i % 4 * 8 & 0xFF;
    if (BOOK_ENTRIES > 0)
        for (uint i = gl_LocalInvocationIndex; i < BOOK_ENTRIES / 8; i += THREADS) {
            uvec4 entries = eight_entries(i);
            [[dont_unroll]] for (uint j = 0; j < 4; j++, entries = entries.yzwx) {
                store_entry(8 * i + 2 * j, entries.x & 0xFFFF);
                store_entry(8 * i + 2 * j + 1, entries.x >> 16);
            }
        }
    if (IS_IQ4 || BOOK_ENTRIES > 0)
        barrier();
}

uvec4 non_linear(uvec4 codes) {
    [[unroll]] for (uint i = 0; i < 4; i++) {
        uvec4 at = bytes_of(codes[i]);
        codes[i] = book[at.x] | book[at.y] << 8 | book[at.z] << 16 | book[at.w] << 24;
    }
    return codes;
}

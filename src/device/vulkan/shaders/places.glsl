// A token_place of device/language_steps.h.

struct Place {
    uvec2 pages, state;
    int position, last;
};

Place place_of(Matrix places, uint row) {
    Quads at = Quads(row_address(places, row));
    uvec4 addresses = at.v[0], numbers = at.v[1];
    return Place(addresses.xy, addresses.zw, int(numbers.x), int(numbers.y));
}

// In a step of one sequence, the rows before the padding.
uint tokens_from(Place first) {
    return first.last - first.position + 1;
}

uvec2 advance(uvec2 at, uvec2 bytes) {
    uint carry, low = uaddCarry(at.x, bytes.x, carry);
    return uvec2(low, at.y + bytes.y + carry);
}

uvec2 advance(uvec2 at, uint bytes) {
    return advance(at, uvec2(bytes, 0));
}

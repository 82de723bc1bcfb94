// A token is a cell of 2x2 patches. The patches lie in the order of their corner in the cell, and
// then line by line, so the four quarters of the rows side by side have a row for each token.
#include "models/qwen3_vision.h"

#include <math.h>

#include "models/embedding.h"

enum { PATCH = 16, COLOURS = 3, PATCH_VALUES = COLOURS * PATCH * PATCH, CORNERS = 4, HEADS = 16 };
enum { LEAST_PIXELS = 256 * 256, MOST_PIXELS = 4096 * 4096, MOST_ELONGATION = 200 };
static const float EPS = 1e-6F;
static const double THETA = 10000;

// The blocks that DeepStack reads, which a safetensors file does not say.
static const struct {
    int blocks, tapped[DEEP_STACK];
} towers[] = {{24, {5, 11, 17}}, {27, {8, 16, 24}}};

static int whole_tokens(double pixels, double (*rounding)(double)) {
    return VISION_TOKEN_PIXELS * (int)rounding(pixels / VISION_TOKEN_PIXELS);
}

picture vision_fitted(const picture *p, int least, int most, error *err) {
    if (MAX(p->width, p->height) > (int64_t)MOST_ELONGATION * MIN(p->width, p->height))
        fail(err, "a reference of %dx%d is too narrow: Qwen3-VL takes proportions up to 1 to %d",
             p->width, p->height, MOST_ELONGATION);
    if (failed(err))
        return (picture){0};
    double area = (double)p->width * p->height;
    int width = whole_tokens(p->width, rint), height = whole_tokens(p->height, rint);
    if ((int64_t)width * height > most) {
        double excess = sqrt(area / most);
        width = MAX(whole_tokens(p->width / excess, floor), VISION_TOKEN_PIXELS);
        height = MAX(whole_tokens(p->height / excess, floor), VISION_TOKEN_PIXELS);
    } else if ((int64_t)width * height < least) {
        double lack = sqrt(least / area);
        width = whole_tokens(p->width * lack, ceil);
        height = whole_tokens(p->height * lack, ceil);
    }
    picture fitted = picture_over_white(p, err);
    picture_replace(&fitted, picture_resized(&fitted, width, height, FILTER_BICUBIC, err));
    return fitted;
}

typedef struct {
    int y, x; // in patches
} place;

static place place_of(token_grid grid, int patch) {
    int cells = grid.rows * grid.cols, corner = patch / cells, cell = patch % cells;
    return (place){cell / grid.cols * 2 + corner / 2, cell % grid.cols * 2 + corner % 2};
}

// Each row is (colour, frame, y, x). A still picture is the same in all frames.
static tensor patches_of(graph *g, const picture *p, token_grid grid, int frames) {
    float *values;
    tensor patches =
        varying_constant(g, CORNERS * grid.rows * grid.cols, frames * PATCH_VALUES, &values);
    for (int patch = 0; values && patch < patches->rows; patch++) {
        place from = place_of(grid, patch);
        for (int plane = 0; plane < COLOURS * frames; plane++)
            for (int y = from.y * PATCH; y < (from.y + 1) * PATCH; y++)
                for (int x = from.x * PATCH; x < (from.x + 1) * PATCH; x++) {
                    size_t byte = ((size_t)y * p->width + x) * COLOURS + plane / frames;
                    *values++ = (float)p->pixels[byte] / 127.5F - 1;
                }
    }
    return patches;
}

static tensor embed_patches(scope w, const picture *p, token_grid grid) {
    if (weight_matrix(w, "proj.weight")->cols != PATCH_VALUES)
        return affine(patches_of(w.graph, p, grid, 2), at(w, "proj"));
    tensor patches = patches_of(w.graph, p, grid, 1);
    return add(affine(patches, at(w, "proj")), linear(patches, at(w, "second_frame")));
}

// Adds one of the table's entries to a patch, by how near it is.
static void add_entry(float *sum, const float *entry, int width, double dy, double dx) {
    float share = (float)((1 - fabs(dy)) * (1 - fabs(dx)));
    for (int i = 0; i < width; i++)
        sum[i] += share * entry[i];
}

// The learned square, stretched bilinearly so that its corners lie on the corner patches.
static tensor embed_places(scope w, token_grid grid) {
    graph *g = w.graph;
    tensor learned = weight_matrix(w, "pos_embed.weight");
    int side = (int)sqrt(learned->rows), width = learned->cols;
    if (side * side != learned->rows)
        fail(g->err, "the vision tower has %d positions, which is not a square", learned->rows);
    float *table = ARENA_NEW(&g->pool, float, (size_t)learned->rows *width, g->err), *values;
    tensor places = constant(g, CORNERS * grid.rows * grid.cols, width, &values);
    if (!values)
        return places;

    weight_decode(learned->stored, 0, learned->rows, table);
    for (int patch = 0; patch < places->rows; patch++, values += width) {
        place here = place_of(grid, patch);
        double y = here.y * (side - 1.0) / (2 * grid.rows - 1);
        double x = here.x * (side - 1.0) / (2 * grid.cols - 1);
        for (int i = (int)y; i <= MIN((int)y + 1, side - 1); i++)
            for (int j = (int)x; j <= MIN((int)x + 1, side - 1); j++)
                add_entry(values, table + ((size_t)i * side + j) * width, width, y - i, x - j);
    }
    return places;
}

static tensor patch_angles(graph *g, token_grid grid, int head_size) {
    token_run corners[CORNERS];
    for (int i = 0; i < CORNERS; i++) {
        place first = place_of(grid, i * grid.rows * grid.cols);
        corners[i] = (token_run){grid.rows * grid.cols, grid.cols, .origin = {first.y, first.x},
                                 .down = {2}, .across = {0, 2}};
    }
    return rope_angles(g, (rope_axes){{head_size / 2, head_size / 2}, THETA}, corners, CORNERS);
}

static tensor self_attention(scope w, tensor x, tensor angles) {
    tensor q = rope_halves(affine(x, at(w, "q")), angles);
    tensor k = rope_halves(affine(x, at(w, "k")), angles);
    tensor v = affine(x, at(w, "v"));
    return affine(attention(q, k, v, angles->cols), at(w, "proj"));
}

static tensor block(scope w, tensor x, tensor angles) {
    x = add(x, self_attention(at(w, "attn"), affine_layer_norm(x, at(w, "norm1"), EPS), angles));
    tensor hidden = affine(affine_layer_norm(x, at(w, "norm2"), EPS), at(w, "mlp.linear_fc1"));
    return add(x, affine(tanh_gelu(hidden), at(w, "mlp.linear_fc2")));
}

static tensor cells_of(tensor patches) {
    int count = patches->rows / CORNERS;
    tensor cells = rows_of(patches, 0, count);
    for (int corner = 1; corner < CORNERS; corner++)
        cells = join_cols(cells, rows_of(patches, corner * count, count));
    return cells;
}

static tensor merge(scope w, tensor cells) {
    return affine(gelu(affine(cells, at(w, "linear_fc1"))), at(w, "linear_fc2"));
}

static const int *tapped_blocks(scope w) {
    int blocks = count_of(w, "blocks");
    for (size_t i = 0; i < COUNT(towers); i++)
        if (towers[i].blocks == blocks)
            return towers[i].tapped;
    fail(w.graph->err, "the vision tower has %d blocks, and Qwen3-VL's have 24 or 27", blocks);
    return NULL;
}

static void run_tower(scope w, const picture *p, seen_picture *seen) {
    tensor x = add(embed_patches(at(w, "patch_embed"), p, seen->grid), embed_places(w, seen->grid));
    if (x->cols % (HEADS * COLUMN_ALIGNMENT))
        fail(w.graph->err, "the vision tower's width, %d, does not make %d heads", x->cols, HEADS);
    tensor angles = patch_angles(w.graph, seen->grid, x->cols / HEADS);

    const int *tapped = tapped_blocks(w);
    for (int i = 0, n = count_of(w, "blocks"), deep = 0; tapped && i < n; i++) {
        x = block(at_index(w, "blocks", i), x, angles);
        if (deep < DEEP_STACK && i == tapped[deep]) {
            scope merger = at_index(w, "deepstack_merger_list", deep);
            seen->deep[deep++] =
                merge(merger, affine_layer_norm(cells_of(x), at(merger, "norm"), EPS));
        }
    }
    seen->tokens =
        merge(at(w, "merger"), cells_of(affine_layer_norm(x, at(w, "merger.norm"), EPS)));
}

seen_picture vision_see(scope w, const picture *p) {
    tensor poison = &w.graph->poison;
    seen_picture seen = {{1, 1}, poison, {poison, poison, poison}};
    picture shown = vision_fitted(p, LEAST_PIXELS, MOST_PIXELS, w.graph->err);
    if (shown.pixels) {
        seen.grid.rows = shown.height / VISION_TOKEN_PIXELS;
        seen.grid.cols = shown.width / VISION_TOKEN_PIXELS;
        run_tower(w, &shown, &seen);
    }
    picture_free(&shown);
    return seen;
}

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail // the library has its own
#include <png.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>
#include <webp/decode.h>

#include "base/file.h"
#include "base/picture.h"
#include "base/random.h"

enum { WIDTH = 131, HEIGHT = 97, VALUES = WIDTH * HEIGHT * 3 };

static const char *const names[] = {"a.png", "a.jpg", "a.webp"};
static uint8_t pixels[VALUES];
static const pumice_picture slope = {WIDTH, HEIGHT, pixels, .seed = 0};
static char folder[32];

static int enter_new_folder(void **state) {
    (void)state;
    random_source source = {1};
    for (int i = 0; i < VALUES; i++) // a slope in each channel, and grain
        pixels[i] =
            (uint8_t)(i / 3 % WIDTH + i / 3 / WIDTH * (i % 3) / 2 + random_below(&source, 8));
    snprintf(folder, sizeof folder, "/tmp/pumice-codecs-XXXXXX");
    return mkdtemp(folder) ? chdir(folder) : -1;
}

// Fails if anything was left behind.
static int remove_folder(void **state) {
    (void)state;
    return rmdir(folder);
}

static mapped_file saved(const char *name, const char *parameters) {
    error err = {0};
    pumice_picture_save(&slope, name, parameters, &err);
    mapped_file file = file_map(name, &err);
    assert_string_equal(err.message, "");
    assert_int_equal(remove(name), 0);
    return file;
}

#define HOLDS(file, literal)                                                                       \
    (memmem((file).bytes, (file).size, literal, sizeof(literal) - 1) != NULL)

static void png_keeps_every_pixel(void **state) {
    (void)state;
    static uint8_t decoded[VALUES];
    mapped_file file = saved("a.png", NULL);
    png_image image = {.version = PNG_IMAGE_VERSION};
    assert_true(png_image_begin_read_from_memory(&image, file.bytes, file.size));
    assert_true(image.width == WIDTH && image.height == HEIGHT && image.format == PNG_FORMAT_RGB);
    assert_true(png_image_finish_read(&image, NULL, decoded, 0, NULL));
    assert_memory_equal(decoded, pixels, VALUES);
    assert_false(HOLDS(file, "parameters"));
    file_unmap(&file);
}

static void webp_stays_close(void **state) {
    (void)state;
    static uint8_t decoded[VALUES];
    mapped_file file = saved("a.webp", "a fox");
    assert_non_null(WebPDecodeRGBInto(file.bytes, file.size, decoded, VALUES, WIDTH * 3));
    int difference = 0;
    for (int i = 0; i < VALUES; i++)
        difference += abs(decoded[i] - pixels[i]);
    assert_in_range(difference, 1, 3 * VALUES);
    file_unmap(&file);
}

static void the_extension_picks_the_format(void **state) {
    (void)state;
    static const struct {
        const char *name, *start;
    } cases[] = {{"a.PNG", "\x89PNG"},  {"a", "\x89PNG"},       {"a.jpg.x", "\x89PNG"},
                 {"a.JPG", "\xFF\xD8"}, {"a.jpeg", "\xFF\xD8"}, {"a.jpe", "\xFF\xD8"},
                 {"a.WebP", "RIFF"}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        mapped_file file = saved(cases[i].name, NULL);
        assert_memory_equal(file.bytes, cases[i].start, strlen(cases[i].start));
        file_unmap(&file);
    }
}

static void png_text_is_international_only_when_it_must_be(void **state) {
    (void)state;
    mapped_file plain = saved("a.png", "cafe"), accented = saved("a.png", "café");
    assert_true(HOLDS(plain, "tEXtparameters\0cafe"));
    assert_true(HOLDS(accented, "iTXtparameters\0\0\0\0\0café"));
    file_unmap(&plain);
    file_unmap(&accented);
}

static void exif_text_is_utf16(void **state) {
    (void)state;
    for (size_t i = 1; i < COUNT(names); i++) {
        mapped_file file = saved(names[i], "é🦊");
        assert_true(HOLDS(file, "UNICODE\0\0\xE9\xD8\x3E\xDD\x8A"));
        file_unmap(&file);
    }
}

static void text_longer_than_a_jpeg_segment_is_kept(void **state) {
    (void)state;
    static char text[3 * PUMICE_MAX_PROMPT_BYTES];
    memset(text, 'a', sizeof text - 4);
    memcpy(text + sizeof text - 4, "end", 4);
    for (size_t i = 0; i < COUNT(names); i++) {
        mapped_file file = saved(names[i], text);
        assert_true(file.size > sizeof text);
        assert_true(HOLDS(file, "aaend") || HOLDS(file, "\0a\0e\0n\0d"));
        file_unmap(&file);
    }
}

static void a_failed_write_keeps_the_old_file(void **state) {
    (void)state;
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    signal(SIGXFSZ, SIG_IGN);
    for (size_t i = 0; i < COUNT(names); i++) {
        error err = {0}, full = {0};
        pumice_picture_save(&slope, names[i], "old", &err);
        mapped_file before = file_map(names[i], &err);

        setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, usual.rlim_max});
        pumice_picture_save(&slope, names[i], "a newer text", &full);
        setrlimit(RLIMIT_FSIZE, &usual);
        assert_non_null(strstr(full.message, names[i]));
        assert_non_null(strstr(full.message, "File too large"));

        mapped_file after = file_map(names[i], &err);
        assert_false(failed(&err));
        assert_int_equal(after.size, before.size);
        assert_memory_equal(after.bytes, before.bytes, before.size);
        file_unmap(&before);
        file_unmap(&after);
        remove(names[i]);
    }
}

static void bad_input_is_named(void **state) {
    (void)state;
    const struct {
        const pumice_picture *picture;
        const char *path, *parameters, *cause;
    } cases[] = {
        {NULL, "a.png", NULL, "empty"},
        {&(pumice_picture){0, 1, pixels, .seed = 0}, "a.png", NULL, "empty"},
        {&slope, "absent/a.png", NULL, "No such file"},
        {&slope, "a.jpg", "caf\xE9", "UTF-8"},
        {&slope, "a.webp", "caf\xE9", "UTF-8"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        error err = {0};
        pumice_picture_save(cases[i].picture, cases[i].path, cases[i].parameters, &err);
        assert_non_null(strstr(err.message, cases[i].cause));
    }
}

static void alpha_counts_only_where_it_follows_the_pixels(void **state) {
    (void)state;
    uint8_t bytes[] = {9, 8, 7, 6, 5, 4, 100, 255};
    const struct {
        const char *path;
        uint8_t *alpha;
        bool is_kept;
    } cases[] = {{"a.png", bytes + 6, true},
                 {"a.webp", bytes + 6, true},
                 {"a.jpg", bytes + 6, false},
                 {"a.png", bytes + 1, false}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        error err = {0};
        pumice_picture_save(&(pumice_picture){2, 1, bytes, .alpha = cases[i].alpha}, cases[i].path,
                            NULL, &err);
        pumice_picture *loaded = pumice_picture_load(cases[i].path, NULL, &err);
        assert_string_equal(err.message, "");
        assert_int_equal(remove(cases[i].path), 0);
        assert_int_equal(loaded->alpha != NULL, cases[i].is_kept);
        if (loaded->alpha)
            assert_memory_equal(loaded->alpha, bytes + 6, 2);
        pumice_pictures_free(loaded, 1);
    }
}

// A file with bytes changed or cut off loads, or is refused with its name.
static void damage_does_no_harm(void **state) {
    (void)state;
    random_source source = {1};
    int refused = 0;
    for (int trial = 0; trial < 300; trial++) {
        const char *path = names[trial % COUNT(names)];
        error err = {0};
        pumice_picture_save(&slope, path, "caf\xC3\xA9", &err);
        FILE *file = fopen(path, "r+b");
        assert_non_null(file);
        assert_int_equal(fseek(file, 0, SEEK_END), 0);
        int size = (int)ftell(file);
        for (int i = 0; i < 3; i++) {
            assert_int_equal(
                fseek(file, random_below(&source, i ? size : MIN(size, 200)), SEEK_SET), 0);
            assert_true(fputc(random_below(&source, 256), file) != EOF);
        }
        assert_int_equal(fclose(file), 0);
        if (trial % 4 == 0)
            assert_int_equal(truncate(path, random_below(&source, size)), 0);

        char *parameters;
        pumice_picture *loaded = pumice_picture_load(path, &parameters, &err);
        assert_true(loaded ? loaded->pixels != NULL : strstr(err.message, path) != NULL);
        refused += !loaded;
        assert_int_equal(remove(path), 0);
        free(parameters);
        pumice_pictures_free(loaded, 1);
    }
    assert_in_range(refused, 100, 299);
}

// Flat, noisy, and with counts that halve from value to value, which asks for the longest codes.
static uint8_t drawn_value(random_source *source, int kind) {
    uint64_t bits = random_bits(source);
    return (uint8_t)(kind == 0 ? 0 : kind == 1 ? bits : (uint64_t)__builtin_ctzll(bits | 1 << 24));
}

// libpng decodes, and checks both checksums.
static void png_of_any_shape_and_content_comes_back(void **state) {
    (void)state;
    static const int shapes[][2] = {{1, 1}, {2, 3}, {1, 40000}, {50000, 3}, {333, 263}, {640, 500}};
    random_source source = {2};
    for (size_t trial = 0; trial < 6 * COUNT(shapes); trial++) {
        error err = {0};
        int width = shapes[trial / 6][0], height = shapes[trial / 6][1],
            colours = trial % 2 ? 4 : 3;
        pumice_picture p = picture_create(width, height, colours == 4, &err);
        size_t count = (size_t)width * height * colours, row = (size_t)width * 3, size;
        for (size_t i = 0; i < count; i++)
            p.pixels[i] =
                drawn_value(&source, (int)(trial / 2 % 3)) + (i < row ? 0 : p.pixels[i - row]);
        p.pixels[count - 1] = 7; // or an alpha might be all opaque
        void *file = pumice_picture_encode(&p, "png", 0, "text", &size, &err);
        char *text;
        pumice_picture *back = pumice_picture_decode(file, size, 0, &text, &err);
        assert_string_equal(err.message, "");
        assert_string_equal(text, "text");
        assert_true(back->width == width && back->height == height);
        assert_memory_equal(back->pixels, p.pixels, count);
        if (colours == 3 && MIN(width, height) > 100)
            assert_true(size < (trial / 2 % 3 == 1 ? count * 1.03 : count * 0.45));
        pumice_pictures_free(back, 1);
        picture_free(&p);
        free(text);
        free(file);
    }
}

static void bytes_in_memory_have_their_limits(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT(names); i++) {
        error err = {0}, large = {0}, unknown = {0};
        size_t size, rough_size;
        void *rough = pumice_picture_encode(&slope, names[i] + 2, 10, NULL, &rough_size, &err);
        void *file = pumice_picture_encode(&slope, names[i] + 2, 0, NULL, &size, &err);
        assert_true(i == 0 ? rough_size == size : rough_size < size);
        pumice_pictures_free(pumice_picture_decode(file, size, WIDTH * HEIGHT, NULL, &err), 1);
        assert_string_equal(err.message, "");
        assert_null(pumice_picture_decode(file, size, WIDTH * HEIGHT - 1, NULL, &large));
        assert_non_null(strstr(large.message, "131x97"));
        assert_null(pumice_picture_encode(&slope, "gif", 0, NULL, &size, &unknown));
        assert_non_null(strstr(unknown.message, "gif"));
        free(rough);
        free(file);
    }
}

#define IN_NEW_FOLDER(test) cmocka_unit_test_setup_teardown(test, enter_new_folder, remove_folder)

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_NEW_FOLDER(png_keeps_every_pixel),
        IN_NEW_FOLDER(webp_stays_close),
        IN_NEW_FOLDER(the_extension_picks_the_format),
        IN_NEW_FOLDER(png_text_is_international_only_when_it_must_be),
        IN_NEW_FOLDER(exif_text_is_utf16),
        IN_NEW_FOLDER(text_longer_than_a_jpeg_segment_is_kept),
        IN_NEW_FOLDER(a_failed_write_keeps_the_old_file),
        IN_NEW_FOLDER(bad_input_is_named),
        IN_NEW_FOLDER(alpha_counts_only_where_it_follows_the_pixels),
        IN_NEW_FOLDER(damage_does_no_harm),
        IN_NEW_FOLDER(png_of_any_shape_and_content_comes_back),
        IN_NEW_FOLDER(bytes_in_memory_have_their_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "order.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base64.h"
#include "drawing.h"
#include "order_options.h"

byte_list picture_bytes(field f) {
    const char *text = text_of(f, MAX_BODY_BYTES, ""), *comma = strchr(text, ',');
    text = comma && strncmp(text, "data:", 5) == 0 ? comma + 1 : text;
    byte_list bytes = {0};
    if (!failed(&f.x->err) && !base64_decode(&bytes, text, strlen(text)))
        refuse_field(f, "is not a picture in base64 or in a data URL; no address is fetched");
    return bytes;
}

static int64_t pixels_of(const pumice_picture *p) {
    return (int64_t)p->width * p->height;
}

// A small file may hold a large picture, so only one is unpacked at a time before it is counted.
pumice_picture *decode_picture(field f, const void *bytes, size_t size, int64_t most_pixels,
                               char **parameters) {
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    pumice_error problem = f.x->err;
    pthread_mutex_lock(&turn);
    pumice_picture *picture = pumice_picture_decode(bytes, size, most_pixels, parameters, &problem);
    if (picture)
        take_bytes(f.x, 4 * (size_t)pixels_of(picture));
    pthread_mutex_unlock(&turn);
    if (!picture)
        refuse_field(f, "cannot be read: %.900s", problem.message);
    return picture;
}

pumice_picture *read_picture_file(job *j, field f, const void *bytes, size_t size) {
    if (failed(&f.x->err))
        return NULL;
    input_pictures *inputs = &j->inputs;
    int64_t room = MAX_INPUT_PIXELS;
    for (int i = 0; i < inputs->count; i++)
        room -= pixels_of(inputs->loaded[i]);
    if (inputs->count == COUNT(inputs->loaded) || room == 0) {
        refuse_field(f, "is past the limits of %zu pictures and %d pixels in a request",
                     COUNT(inputs->loaded), MAX_INPUT_PIXELS);
        return NULL;
    }
    pumice_picture *picture = decode_picture(f, bytes, size, room, NULL);
    if (picture)
        inputs->loaded[inputs->count++] = picture;
    return picture;
}

pumice_picture *read_picture(job *j, field f) {
    if (!*text_of(f, MAX_BODY_BYTES, ""))
        return NULL;
    byte_list file = picture_bytes(f);
    pumice_picture *picture = read_picture_file(j, f, file.bytes, file.size);
    free(file.bytes);
    return picture;
}

pumice_picture *read_only_picture(job *j, field f) {
    if (json_is_array(f.value))
        return item_count(f, 1) ? read_picture(j, item(f, 0)) : NULL;
    return read_picture(j, f);
}

void add_reference(job *j, const pumice_picture *picture, field f) {
    if (!picture || failed(&f.x->err))
        return;
    if (!j->model->takes_references)
        refuse_field(f,
                     "is a reference, and %s does not edit from those; it can draw over a picture",
                     j->model->name);
    else if (j->flags.request.reference_count == PUMICE_MAX_REFERENCES)
        refuse_field(f, "is past the limit of %d references", PUMICE_MAX_REFERENCES);
    else
        j->inputs.references[j->flags.request.reference_count++] = *picture;
}

void read_references(job *j, field list) {
    for (size_t i = 0; i < item_count(list, PUMICE_MAX_REFERENCES); i++)
        add_reference(j, read_picture(j, item(list, i)), item(list, i));
}

static void set_prompt(job *j, byte_list *text, pumice_error *err) {
    if (must_have(text->has_failed ? NULL : text, err))
        j->flags.request.prompt = settings_keep(&j->flags, text->bytes, err);
    free(text->bytes);
}

// They become tags of the prompt, so that the picture's metadata draws it again.
static void read_loras(job *j, field list) {
    pumice_error *err = &list.x->err;
    pumice_image_request *r = &j->flags.request;
    for (size_t i = 0; i < item_count(list, PUMICE_MAX_LORAS); i++) {
        field named = required(member(item(list, i), "path"));
        const char *path = text_of(named, 1024, "");
        double weight = real_of(member(item(list, i), "multiplier"), -1000, 1000, 1);
        if (!*path || strpbrk(path, "<>:"))
            refuse_field(named, "must be a name inside the LoRA folder, without <, > or :");
        if (r->literal_prompt)
            refuse_field(list, "cannot go with literal_prompt");
        if (failed(err))
            return;
        byte_list text = {0};
        bytes_print(&text, "%s<lora:%s:%.9g>", r->prompt ? r->prompt : "", path, weight);
        const char *before = r->prompt;
        r->prompt = text.bytes ? text.bytes + (before ? strlen(before) : 0) : NULL;
        find_loras(&j->flags, err); // by itself, so that a refusal names this field
        if (failed(err))
            memcpy(list.x->field, named.name, sizeof named.name);
        set_prompt(j, &text, err);
    }
}

// Upstream reads a compression of 0 as the lowest quality.
static void read_output(job *j, field object) {
    const char *format = choice_of(member(object, "output_format"), "png jpeg jpg webp", j->format);
    j->format = *format == 'j' ? "jpeg" : *format == 'w' ? "webp" : "png";
    field compression = member(object, "output_compression");
    if (compression.value)
        j->quality = (int)fmax((double)integer_of(compression, 0, 100, 0), 1);
}

void read_native(job *j, field object) {
    if (failed(&object.x->err))
        return;
    pumice_image_request *r = &j->flags.request;
    read_options(member(object, "options"), BY_KEY, &j->flags);
    read_options(object, BY_NATIVE_NAME, &j->flags);
    read_output(j, object);
    read_loras(j, member(object, "lora"));
    read_references(j, member(object, "ref_images"));
    const pumice_picture *start = read_only_picture(j, member(object, "init_image"));
    const pumice_picture *mask = read_only_picture(j, member(object, "mask_image"));
    r->start = start ? start : r->start;
    r->mask = mask ? mask : r->mask;
    if (mask && !r->start)
        refuse_field(member(object, "mask_image"), "needs an init_image to draw over");
}

// Clients of sd-server put native JSON between these tags, for what their dialect cannot say.
static void read_extra_arguments(job *j, exchange *x) {
    static const char opening[] = "<sd_cpp_extra_args>", closing[] = "</sd_cpp_extra_args>";
    const char *prompt = j->flags.request.prompt;
    const char *start = prompt ? strstr(prompt, opening) : NULL;
    const char *end = start ? strstr(start, closing) : NULL;
    if (!end || failed(&x->err))
        return;
    byte_list rest = {0};
    bytes_print(&rest, "%.*s%s", (int)(start - prompt), prompt, end + strlen(closing));
    set_prompt(j, &rest, &x->err);
    start += strlen(opening);
    field extra = {x, NULL, "sd_cpp_extra_args"};
    extra.value = parse_object(x, extra.name, start, (size_t)(end - start));
    read_native(j, extra);
    json_decref(extra.value);
}

void read_flat(job *j, field body) {
    if (failed(&body.x->err))
        return;
    read_options(body, BY_FLAT_NAME, &j->flags);
    // A1111's neutral value, under which SDXL takes its own layer and not the last.
    if (j->flags.request.clip_skip == 1)
        j->flags.request.clip_skip = j->model->flags.request.clip_skip;
    read_output(j, body);
    read_loras(j, member(body, "lora"));
}

static void check_limit(exchange *x, const char *name, int value, int most) {
    field blamed = {.x = x};
    snprintf(blamed.name, sizeof blamed.name, "%s", name);
    if (value > most)
        refuse_field(blamed, "comes to %d, and may be at most %d", value, most);
}

void complete_order(exchange *x, job *j) {
    pumice_error *err = &x->err;
    if (!failed(err) && !j->is_detached)
        read_extra_arguments(j, x);
    if (failed(err))
        return;
    pumice_image_request *r = &j->flags.request;
    j->loras = find_loras(&j->flags, err);
    if (failed(err))
        snprintf(x->field, sizeof x->field, "prompt");
    r->prompt = j->loras.prompt;
    r->loras = j->loras.items;
    r->lora_count = j->loras.count;
    r->strength = r->start ? r->strength : NAN;
    use_inputs(&j->flags, &j->inputs, err);
    check_limit(x, "width", r->width, MAX_SIDE);
    check_limit(x, "height", r->height, MAX_SIDE);
    check_limit(x, j->is_detached ? "batch_count" : "batch_size", r->batch_count, MAX_PICTURES);
    complete_request(j->model->drawer, &j->flags, err);
    if (r->hires.is_on) {
        check_limit(x, "hires.target_width", r->hires.width, MAX_SIDE);
        check_limit(x, "hires.target_height", r->hires.height, MAX_SIDE);
    }
}

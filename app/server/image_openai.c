// OpenAI's routes for images.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base64.h"
#include "order.h"
#include "routes.h"
#include "text.h"

static void read_size(job *j, field f) {
    const char *text = text_of(f, 32, "auto");
    if (!*text || strcmp(text, "auto") == 0 || failed(&f.x->err))
        return;
    char *end;
    long width = strtol(text, &end, 10), height = *end == 'x' ? strtol(end + 1, &end, 10) : 0;
    if (*end || width < 1 || height < 1 || width > MAX_SIDE || height > MAX_SIDE)
        refuse_field(f, "must be auto or WIDTHxHEIGHT with sides of 1 to %d, not '%s'", MAX_SIDE,
                     text);
    j->flags.request.width = (int)width;
    j->flags.request.height = (int)height;
}

static job *read_request(exchange *x) {
    field body = body_of(x);
    required(member(body, "prompt"));
    integer_of(member(body, "n"), 1, MAX_PICTURES, 1);
    choice_of(member(body, "response_format"), "b64_json url", NULL);
    job *j = job_create(x, find_model(member(body, "model"), false));
    read_flat(j, body);
    read_size(j, member(body, "size"));
    return j;
}

// OpenAI's masks mark by transparency, whatever the colour of the rest.
static void keep_only_alpha(pumice_picture *mask) {
    size_t count = (size_t)mask->width * (size_t)mask->height;
    for (size_t i = 0; mask->alpha && i < count; i++)
        if (mask->alpha[i] < 128) {
            memset(mask->pixels, 0, 3 * count);
            return;
        }
}

// The first is drawn over if there is a mask or the model takes no references.
static void place_picture(job *j, const pumice_picture *picture, field f) {
    pumice_image_request *r = &j->flags.request;
    if (!r->start && !r->reference_count && (r->mask || !j->model->takes_references))
        r->start = picture;
    else
        add_reference(j, picture, f);
}

static field named_part(exchange *x, const upload *file) {
    field f = {.x = x};
    snprintf(f.name, sizeof f.name, "%s", file->name);
    return f;
}

// In JSON, a picture is a data URL, alone or as an object's image_url.
static field address_of(field f) {
    return json_is_object(f.value) ? required(member(f, "image_url")) : f;
}

static void read_edited(exchange *x, job *j) {
    field body = body_of(x), images = member(body, "images"), image = member(body, "image");
    const upload *end = x->uploads + x->upload_count;
    pumice_picture *mask = read_picture(j, address_of(member(body, "mask")));
    for (const upload *file = x->uploads; file < end; file++)
        if (strcmp(file->name, "mask") == 0)
            mask = read_picture_file(j, named_part(x, file), file->bytes, file->size);
    pumice_image_request *r = &j->flags.request;
    if (mask) {
        keep_only_alpha(mask);
        r->mask = mask;
        r->strength = isnan(r->strength) ? 1 : r->strength;
    }
    for (const upload *file = x->uploads; file < end; file++) {
        field f = named_part(x, file);
        if (strcmp(f.name, "image") == 0 || strncmp(f.name, "image[", 6) == 0)
            place_picture(j, read_picture_file(j, f, file->bytes, file->size), f);
    }
    place_picture(j, read_picture(j, address_of(image)), image);
    for (size_t i = 0; i < item_count(images, PUMICE_MAX_REFERENCES); i++)
        place_picture(j, read_picture(j, address_of(item(images, i))), item(images, i));
    if (!r->start && !r->reference_count)
        refuse_field(image, "is required");
}

static json_t *size_text(const job *j) {
    return json_sprintf("%dx%d", j->width, j->height);
}

// The server keeps no files, so a URL holds the picture itself.
static json_t *picture_entry(exchange *x, const job *j, const encoded_picture *picture) {
    const char *form = text_of(member(body_of(x), "response_format"), 16, "");
    json_t *entry = json_pack("{so sI}", "b64_json", base64_value(x, picture->bytes, picture->size),
                              "seed", (json_int_t)picture->seed);
    if (strcmp(form, "url") != 0)
        return entry;
    byte_list url = {0};
    bytes_print(&url, "data:image/%s;base64,", j->format);
    base64_encode(&url, picture->bytes, picture->size);
    json_object_set_new(entry, "url", json_stringn_nocheck(url.bytes, url.size));
    free(url.bytes);
    return entry;
}

static void answer_pictures(exchange *x, job *j) {
    if (!job_run(x, j))
        return;
    json_t *data = json_array();
    for (int i = 0; i < j->flags.request.batch_count; i++)
        json_array_append_new(data, picture_entry(x, j, &j->pictures[i]));
    answer_json(x, 200,
                json_pack("{sI so ss so so}", "created", (json_int_t)j->ended, "model",
                          any_text(j->model->name), "output_format", j->format, "size",
                          size_text(j), "data", data));
}

static void send_picture_event(exchange *x, const char *what, json_t *event) {
    char type[64];
    snprintf(type, sizeof type, "%s.%s", x->route->takes_form ? "image_edit" : "image_generation",
             what);
    json_object_update_new(event, json_pack("{ss sI ss ss}", "type", type, "created_at",
                                            (json_int_t)time(NULL), "background", "auto", "quality",
                                            "auto"));
    send_event(x, type, event);
}

static void send_end(exchange *x, const job *j) {
    if (failed(&x->err))
        send_event(x, "error", openai_error(x));
    for (int i = 0; !failed(&x->err) && i < j->flags.request.batch_count; i++) {
        json_t *event = picture_entry(x, j, &j->pictures[i]);
        json_object_update_new(
            event, json_pack("{ss so}", "output_format", j->format, "size", size_text(j)));
        send_picture_event(x, "completed", event);
    }
}

static bool has_preview_to_send(const job *j) {
    return j->previews_sent < j->preview_count && j->previews_sent < j->previews_wanted;
}

static bool stream_pictures(exchange *x, void *context) {
    job *j = context;
    pthread_mutex_lock(&x->server->lock);
    bool is_going = !has_ended(j) && (has_preview_to_send(j) || await_jobs(x)) && !has_ended(j);
    pass_on_failure(x, j);
    json_t *preview = NULL;
    if (is_going && has_preview_to_send(j))
        preview = json_pack("{so si ss ss}", "b64_json", preview_text(j), "partial_image_index",
                            j->previews_sent++, "output_format", "png", "size", "auto");
    pthread_mutex_unlock(&x->server->lock);
    if (preview)
        send_picture_event(x, "partial_image", preview);
    if (!is_going)
        send_end(x, j);
    return is_going;
}

static void draw(exchange *x, job *j) {
    bool streams = flag_of(member(body_of(x), "stream"), false);
    int previews = (int)integer_of(member(body_of(x), "partial_images"), 0, 3, 0);
    complete_order(x, j);
    if (failed(&x->err))
        return;
    if (!streams) {
        answer_pictures(x, j);
        return;
    }
    j->wants_preview = previews > 0;
    j->previews_wanted = previews;
    j->flags.request.preview_interval = j->flags.request.steps / (previews + 1);
    job_submit(x, j);
    answer_events(x, stream_pictures, j);
}

static void generations_route(exchange *x) {
    draw(x, read_request(x));
}

static void edits_route(exchange *x) {
    job *j = read_request(x);
    if (!failed(&x->err))
        read_edited(x, j);
    draw(x, j);
}

const route openai_image_routes[] = {
    {"POST", "/v1/images/generations", .run = generations_route},
    {"POST", "/v1/images/edits", edits_route, .takes_form = true},
    {0},
};

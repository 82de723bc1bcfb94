// Copies between host and device. The host fills one part of the staging memory while the device
// empties the others.
#include <string.h>

#include "base/file.h"
#include "device/cuda/card.h"
#include "device/footprint.h"
#include "device/host_copy.h"

// Also the most that is copied before asking whether to stop.
#define PART_BYTES (16 * MIB)
#define LARGEST_EARLY_READ (8 * MIB)
enum { LARGEST_PARCEL = 64 << 10 };

void copies_open(card *c, error *err) {
    copy_state *s = &c->copies;
    s->staging = (card_buffer *)card_pin(c, STAGING_PARTS * PART_BYTES, err);
    s->user = c->lanes[MAIN_LANE];
    for (int i = 0; i < STAGING_PARTS; i++)
        (void)TRY(c, cuEventCreate(&s->left[i], CU_EVENT_DISABLE_TIMING), "starting", err);
}

void copies_close(card *c) {
    card_release(c, (buffer *)c->copies.staging);
    for (int i = 0; i < STAGING_PARTS; i++)
        if (c->copies.left[i])
            cuEventDestroy(c->copies.left[i]);
    c->copies = (copy_state){0};
}

static span span_of(const parcel *p) {
    return (span){p->to, p->size};
}

void copies_forget(card *c, const buffer *memory) {
    delivery *mail = &c->copies.mail;
    int kept = 0;
    for (int i = 0; i < mail->count; i++)
        if (!spans_overlap(span_of(&mail->parcels[i]), (span){memory->at, memory->size}))
            mail->parcels[kept++] = mail->parcels[i];
    mail->count = kept;
    c->copies.early_bytes = NULL;
}

void copies_flush(card *c, error *err) {
    delivery *mail = &c->copies.mail;
    if (!mail->count)
        return;
    int64_t longest = 0;
    for (int i = 0; i < mail->count; i++)
        longest = MAX(longest, mail->parcels[i].size);
    CUfunction deliver = card_function(c, "deliver", "deliver", 0, &(bool){false}, err);
    CUlaunchConfig shape = {(unsigned)divide_up(longest, DELIVERY_BLOCK_BYTES),
                            (unsigned)mail->count,
                            1,
                            DELIVERY_THREADS,
                            1,
                            1,
                            .hStream = c->lanes[MAIN_LANE]};
    if (TRY(c, cuLaunchKernelEx(&shape, deliver, (void *[]){mail}, NULL), "writing", err))
        mail->count = 0;
}

void card_settle(card *c, error *err) {
    for (int i = 0; i < LANES && c->lanes[i]; i++)
        card_check(c, cuStreamSynchronize(c->lanes[i]), "computing", err);
}

// The offset of `size` bytes of staging memory, at most a part, for a copy on `lane`. It moves on
// even when the device is idle, since a card writes several times slower to what the host's caches
// hold.
static int64_t reserve(card *c, int64_t size, CUstream lane, error *err) {
    copy_state *s = &c->copies;
    s->early_bytes = NULL;
    if (s->used && (s->used + size > PART_BYTES || s->user != lane)) {
        int next = (s->part + 1) % STAGING_PARTS;
        copies_flush(c, err);
        if (!TRY(c, cuEventRecord(s->left[s->part], s->user), "copying", err) ||
            !TRY(c, cuEventSynchronize(s->left[next]), "copying", err))
            return 0;
        s->part = next;
        s->used = 0;
    }
    if (failed(err))
        return 0;
    int64_t offset = s->part * PART_BYTES + s->used;
    s->user = lane;
    s->used += round_up(size, 256);
    return offset;
}

// Returns how much of `to` it has taken. Large copies fill what is left of a part.
static int64_t send(card *c, span to, const uint8_t *bytes, CUstream lane, error *err) {
    int64_t room = PART_BYTES - c->copies.used;
    int64_t size = MIN(to.size, room >= PART_BYTES / 2 ? room : PART_BYTES);
    uint8_t *staged = c->copies.staging->host + reserve(c, size, lane, err);
    if (failed(err))
        return 0;
    copy_in_parallel(staged, bytes, size);
    card_check(c, cuMemcpyHtoDAsync(to.at, staged, (size_t)size, lane), "copying", err);
    return size;
}

static bool meets_mail(const delivery *mail, span to) {
    for (int i = 0; i < mail->count; i++)
        if (spans_overlap(span_of(&mail->parcels[i]), to))
            return true;
    return false;
}

static void post(card *c, span to, const void *bytes, error *err) {
    copy_state *s = &c->copies;
    if (s->mail.count == MAX_PARCELS)
        copies_flush(c, err);
    int64_t offset = reserve(c, to.size, c->lanes[MAIN_LANE], err);
    if (failed(err))
        return;
    memcpy(s->staging->host + offset, bytes, (size_t)to.size);
    s->mail.parcels[s->mail.count++] =
        (parcel){to.at, s->staging->base.at + (address)offset, to.size};
}

void card_write(card *c, buffer *to, int64_t offset, const void *bytes, int64_t size, error *err) {
    uint8_t *pinned = ((card_buffer *)to)->host;
    span whole = {to->at + (address)offset, size};
    if (meets_mail(&c->copies.mail, whole))
        copies_flush(c, err);
    if (!pinned && size && size <= LARGEST_PARCEL && c->abilities.features & CAN_MAILBOX) {
        post(c, whole, bytes, err);
        return;
    }
    for (int64_t done = 0, piece; done < size && !failed(err); done += piece) {
        const uint8_t *rest = (const uint8_t *)bytes + done;
        piece = MIN(size - done, PART_BYTES);
        if (pinned) // no run is in it, since runs end before they return
            copy_in_parallel(pinned + offset + done, rest, piece);
        else
            piece =
                send(c, (span){whole.at + (address)done, piece}, rest, c->lanes[MAIN_LANE], err);
        if (size > MIB)
            device_is_stopped(&c->base, err);
    }
}

void copies_read_early(card *c, span wanted, error *err) {
    copy_state *s = &c->copies;
    CUstream lane = c->lanes[MAIN_LANE];
    copies_flush(c, err);
    uint8_t *staged = s->staging->host + reserve(c, wanted.size, lane, err);
    if (TRY(c, cuMemcpyDtoHAsync(staged, wanted.at, (size_t)wanted.size, lane), "reading", err)) {
        s->early = wanted;
        s->early_bytes = staged;
    }
}

void card_read(card *c, buffer *from, int64_t offset, void *bytes, int64_t size, error *err) {
    copy_state *s = &c->copies;
    address at = from->at + (address)offset;
    if (s->habit && size <= LARGEST_EARLY_READ && c->abilities.features & CAN_READ_EARLY)
        *s->habit = (span){at, size};
    s->habit = NULL;
    for (int64_t done = 0; done < size && !failed(err); done += PART_BYTES) {
        span piece = {at + (address)done, MIN(size - done, PART_BYTES)};
        if (!s->early_bytes || s->early.at != piece.at || s->early.size < piece.size) {
            copies_read_early(c, piece, err);
            card_settle(c, err);
        }
        if (failed(err))
            s->early_bytes = NULL;
        else
            copy_in_parallel((uint8_t *)bytes + done, s->early_bytes, piece.size);
    }
}

void copies_fetch(card *c, const fetch_step *f, CUstream lane, error *err) {
    int64_t size = fetch_bytes(f);
    if (f->pinned) {
        const uint8_t *from = ((const card_buffer *)f->pinned)->host + f->offset;
        (void)TRY(c, cuMemcpyHtoDAsync(f->out.at, from, (size_t)size, lane), "fetching", err);
        return;
    }
    for (int64_t done = 0, piece; done < size && !device_is_stopped(&c->base, err); done += piece) {
        piece = send(c, (span){f->out.at + (address)done, size - done}, f->bytes + done, lane, err);
        if (f->is_mapped)
            file_give_back(f->bytes + done, piece);
    }
}

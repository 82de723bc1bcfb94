#include "text_service.h"

const route text_routes[] = {{0}};
metric text_metrics[] = {{0}};

void text_start(server *s, pumice_error *err) {
    (void)s, (void)err;
}

void text_stop(server *s) {
    (void)s;
}

bool text_turn(server *s) {
    (void)s;
    return false;
}

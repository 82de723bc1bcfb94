// Stands in for base/text.c, which needs utf8proc. No message here quotes a file.
#include "base/text.h"

void make_printable(char *text) {
    (void)text;
}

#pragma once

// Messages quote names from files and may be cut short. This turns control characters and broken
// UTF-8 into '?', so that a message stays one line and cannot steer a terminal.
void make_printable(char *text);

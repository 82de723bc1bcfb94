#include "signals.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "common.h"

static pthread_mutex_t hold = PTHREAD_MUTEX_INITIALIZER;

enum { INTERRUPT_ENDS, INTERRUPT_AWAITED, INTERRUPT_NOTED };
static atomic_int interrupt_state;
static atomic_bool catches_any;

void catch_interrupt(bool is_on) {
    interrupt_state = is_on ? INTERRUPT_AWAITED : INTERRUPT_ENDS;
}

void catch_any_ending(void) {
    catches_any = true;
    catch_interrupt(true);
}

bool was_interrupted(void) {
    return interrupt_state == INTERRUPT_NOTED;
}

static bool note_interrupt(void) {
    int expected = INTERRUPT_AWAITED;
    return atomic_compare_exchange_strong(&interrupt_state, &expected, INTERRUPT_NOTED);
}

void hold_signals(void) {
    pthread_mutex_lock(&hold);
}

void release_signals(void) {
    pthread_mutex_unlock(&hold);
}

void prepare_to_end(void) {
    hold_signals();
    pumice_abandon_files();
}

bool survives_signal(bool is_interrupt) {
    if ((is_interrupt || catches_any) && note_interrupt())
        return true;
    prepare_to_end();
    return false;
}

void end_on_lost_page(void) {
    static const char message[] = "\n[ERROR] a model file was cut short or became unreadable while "
                                  "it was in use (bus error)\n";
    static atomic_flag is_said = ATOMIC_FLAG_INIT;
    while (atomic_flag_test_and_set(&is_said))
        sleep(1);
    (void)!write(STDERR_FILENO, message, sizeof message - 1);
    _exit(EXIT_FAILURE);
}

// A thread waits for the signals that end the program, removes the files that are half written, and
// lets the signal kill. So stopping never depends on what the other threads or a driver are doing.
#include "signals.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "common.h"

static sigset_t ending_signals;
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

static void *end_on_signal(void *unused) {
    (void)unused;
    int number = SIGTERM;
    do
        sigwait(&ending_signals, &number);
    while ((number == SIGINT || catches_any) && note_interrupt());
    hold_signals();
    pumice_abandon_files();
    signal(number, SIG_DFL); // a driver may have put in a handler
    pthread_sigmask(SIG_UNBLOCK, &ending_signals, NULL);
    raise(number);
    _exit(128 + number); // the first process of a container cannot be killed so
}

static void end_on_lost_page(int number) {
    static const char message[] = "\n[ERROR] a model file was cut short or became unreadable while "
                                  "it was in use (bus error)\n";
    static atomic_flag is_said = ATOMIC_FLAG_INIT;
    (void)number;
    while (atomic_flag_test_and_set(&is_said))
        pause();
    (void)!write(STDERR_FILENO, message, sizeof message - 1);
    _exit(EXIT_FAILURE);
}

void watch_signals(void) {
    signal(SIGXFSZ, SIG_IGN); // a write past the user's limit fails like any other
    sigaction(SIGBUS, &(struct sigaction){.sa_handler = end_on_lost_page}, NULL);

    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    sigemptyset(&ending_signals);
    for (size_t i = 0; i < COUNT(numbers); i++) {
        struct sigaction inherited;
        if (sigaction(numbers[i], NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
            sigaddset(&ending_signals, numbers[i]); // what nohup ignores stays ignored
    }
    pthread_t watcher;
    pthread_sigmask(SIG_BLOCK, &ending_signals, NULL);
    if (pthread_create(&watcher, NULL, end_on_signal, NULL) == 0)
        pthread_detach(watcher);
    else
        pthread_sigmask(SIG_UNBLOCK, &ending_signals, NULL);
}

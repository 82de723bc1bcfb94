// A thread waits for the signals that end the program, removes the files that are half written, and
// lets the signal kill. So stopping never depends on what the other threads or a driver are doing.
#include "platform.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "signals.h"

static sigset_t ending_signals;

static void *end_on_signal(void *unused) {
    (void)unused;
    int number = SIGTERM;
    do
        sigwait(&ending_signals, &number);
    while (survives_signal(number == SIGINT));
    signal(number, SIG_DFL); // a driver may have put in a handler
    pthread_sigmask(SIG_UNBLOCK, &ending_signals, NULL);
    raise(number);
    _exit(128 + number); // the first process of a container cannot be killed so
}

static void on_bus_error(int number) {
    (void)number;
    end_on_lost_page();
}

void platform_start(void) {
    signal(SIGXFSZ, SIG_IGN); // a write past the user's limit fails like any other
    sigaction(SIGBUS, &(struct sigaction){.sa_handler = on_bus_error}, NULL);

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

void outlive_readers(void) {
    signal(SIGPIPE, SIG_IGN);
}

file_path program_path(pumice_error *err) {
    file_path path = {""};
    if (readlink("/proc/self/exe", path.text, sizeof path.text - 1) < 0)
        refuse(err, "cannot find the program's own folder: %s", strerror(errno));
    return path;
}

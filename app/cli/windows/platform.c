#include "../platform.h"

#include <windows.h>

#include "../signals.h"

static UINT input_code_page, output_code_page;

// The console outlives the program.
static void restore_console(void) {
    SetConsoleCP(input_code_page);
    SetConsoleOutputCP(output_code_page);
}

static void follow_escapes(DWORD stream) {
    DWORD mode;
    if (GetConsoleMode(GetStdHandle(stream), &mode))
        SetConsoleMode(GetStdHandle(stream), mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
}

// Windows calls it on a thread of its own.
static BOOL WINAPI on_signal(DWORD event) {
    bool can_be_survived = event == CTRL_C_EVENT || event == CTRL_BREAK_EVENT;
    if (can_be_survived && survives_signal(event == CTRL_C_EVENT))
        return TRUE;
    if (!can_be_survived)
        prepare_to_end();
    restore_console();
    // ExitProcess would wait for each library, and so for a driver.
    return TerminateProcess(GetCurrentProcess(), STATUS_CONTROL_C_EXIT);
}

static LONG WINAPI on_fault(EXCEPTION_POINTERS *fault) {
    if (fault->ExceptionRecord->ExceptionCode == EXCEPTION_IN_PAGE_ERROR)
        end_on_lost_page();
    return EXCEPTION_CONTINUE_SEARCH;
}

void platform_start(void) {
    input_code_page = GetConsoleCP();
    output_code_page = GetConsoleOutputCP();
    atexit(restore_console);
    SetConsoleCP(CP_UTF8);
    SetConsoleOutputCP(CP_UTF8);
    follow_escapes(STD_OUTPUT_HANDLE);
    follow_escapes(STD_ERROR_HANDLE);
    SetConsoleCtrlHandler(on_signal, TRUE);
    SetUnhandledExceptionFilter(on_fault);
}

void outlive_readers(void) {
} // it always does

file_path program_path(pumice_error *err) {
    file_path path = {""};
    if (!GetModuleFileNameA(NULL, path.text, sizeof path.text))
        refuse(err, "cannot find the program's own folder: error %lu", GetLastError());
    return path;
}

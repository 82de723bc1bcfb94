// The inside of the stand-in.
#pragma once

#include <cuda.h>

#include <mutex>
#include <set>
#include <string>

#include "machine.h"
extern "C" {
#include "stand_in.h"
}

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0 : emulator::fault("%s: broken rule: %s", __func__, #condition))

struct CUfunc_st {
    std::string name;
    const emulator::entry *code;
    int shared_bytes = 48 << 10;
};

namespace stand_in {

extern std::mutex lock;
extern stand_in_report counts;
extern std::set<const void *> handles;

int architecture();

// What a call in the current context returns instead of doing its work, if anything.
CUresult obstacle(const char *call, bool may_fail);

#define ENTER(may_fail)                                                                            \
    std::lock_guard<std::mutex> guard(stand_in::lock);                                             \
    if (CUresult result = stand_in::obstacle(__func__, may_fail))                                  \
    return result

// Even a broken context lets its objects go.
#define ENTER_TO_DESTROY()                                                                         \
    std::lock_guard<std::mutex> guard(stand_in::lock);                                             \
    CUresult result = stand_in::obstacle(__func__, false)

template <typename T> T *make() {
    T *made = new T();
    handles.insert(made);
    return made;
}

template <typename T> void destroy(T *object) {
    REQUIRE(handles.erase(object));
    delete object;
}

// streams.cpp: does all queued work, or drops it.
void drain(bool is_lost);

} // namespace stand_in

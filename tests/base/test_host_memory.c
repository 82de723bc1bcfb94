// The host's budget, on made-up trees of /proc and /sys.
#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include <cmocka.h>
#undef fail

#include "base/file.h"
#include "base/host_memory.h"

#define OTHER_MOUNT "22 1 0:20 / /proc rw,nosuid shared:12 - proc proc rw\n"
#define UNIFIED_MOUNT "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
#define UNLIMITED "9223372036854771712\n"

enum { AVAILABLE = 1000 * 1024 };

static char root[64];

static void put(const char *name, const char *text) {
    char path[256];
    snprintf(path, sizeof path, "%s/%s", root, name);
    error err = {0};
    make_parents(path, &err);
    new_file file = file_create(path, &err);
    assert_non_null(file.stream);
    fputs(text, file.stream);
    file_finish(&file, &err);
}

static int make_root(void **state) {
    (void)state;
    snprintf(root, sizeof root, "/tmp/pumice-test-XXXXXX");
    assert_non_null(mkdtemp(root));
    put("proc/meminfo", "MemTotal: 4000 kB\nMemFree: 10 kB\nMemAvailable:    1000 kB\n");
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static int remove_root(void **state) {
    (void)state;
    return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void expect(int64_t free_bytes, int64_t limit) {
    host_budget budget = host_budget_under(root);
    assert_int_equal(budget.free, free_bytes);
    assert_int_equal(budget.limit, limit);
}

static void the_tightest_ancestor_decides(void **state) {
    (void)state;
    put("proc/self/cgroup", "0::/user/job:1\n");
    put("proc/self/mountinfo", OTHER_MOUNT UNIFIED_MOUNT);
    put("sys/fs/cgroup/user/job:1/memory.max", "max\n");
    put("sys/fs/cgroup/user/job:1/memory.high", "max\n");
    put("sys/fs/cgroup/user/job:1/memory.current", "100\n");
    put("sys/fs/memory.max", "1\n"); // above the mount, so no group's
    assert_int_equal(host_budget_under(root).free, AVAILABLE);

    put("sys/fs/cgroup/user/job:1/memory.max", "5000\n");
    expect(4900, 5000);
    put("sys/fs/cgroup/user/job:1/memory.high", "4000\n");
    expect(3900, 4000);

    put("sys/fs/cgroup/user/memory.max", "9000\n");
    put("sys/fs/cgroup/user/memory.current", "8000\n");
    expect(1000, 4000);
    put("sys/fs/cgroup/user/memory.stat",
        "anon 1000\nfile 7000\nshmem 6500\ninactive_file 200\nactive_file 300\n");
    expect(1500, 4000);

    put("sys/fs/cgroup/user/job:1/memory.current", "4500\n"); // memory.high may be passed
    expect(0, 4000);
}

static void a_container_sees_its_group_at_the_top(void **state) {
    (void)state;
    static const char *const memberships[] = {"0::/\n", "0::/../../elsewhere\n", "0::/gone\n"};
    put("proc/self/mountinfo", UNIFIED_MOUNT);
    put("sys/fs/cgroup/memory.max", "5000\n");
    put("sys/fs/cgroup/memory.current", "1000\n");
    put("sys/elsewhere/memory.max", "1\n");
    for (size_t i = 0; i < COUNT(memberships); i++) {
        put("proc/self/cgroup", memberships[i]);
        expect(4000, 5000);
    }
    put("sys/fs/cgroup/memory.max", "99999999\n");
    expect(AVAILABLE, 99999999);
}

static void version_1_beside_version_2(void **state) {
    (void)state;
    put("proc/self/cgroup", "5:cpu:/other\n4:hugetlb,memory:/my box/inner\n0::/\n");
    put("proc/self/mountinfo",
        UNIFIED_MOUNT "31 24 0:27 / /cpu rw - cgroup cgroup rw,cpu\n"
                      "32 24 0:28 /my /wrong rw - cgroup cgroup rw,memory\n"
                      "33 24 0:28 /my\\040box /m\\040e rw master:9 - cgroup cgroup rw,memory\n");
    put("wrong/memory.limit_in_bytes", "1\n");
    put("m e/memory.limit_in_bytes", UNLIMITED);
    put("m e/memory.usage_in_bytes", "3000\n");
    put("m e/memory.stat", "hierarchical_memory_limit " UNLIMITED);
    assert_int_equal(host_budget_under(root).free, AVAILABLE);

    put("m e/inner/memory.limit_in_bytes", "5000\n");
    put("m e/inner/memory.usage_in_bytes", "2000\n");
    put("m e/inner/memory.stat", "active_file 1\ntotal_inactive_file 30\ntotal_active_file 70\n");
    expect(3100, 5000);
    put("m e/memory.stat", "hierarchical_memory_limit 4000\n"); // of a group out of sight
    expect(1000, 4000);
}

static void resource_limits_count(void **state) {
    (void)state;
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_AS, &before), 0);
    struct rlimit lower = {MIN(before.rlim_cur, (rlim_t)1 << 50) / 1024 * 1024, before.rlim_max};
    char status[64];
    snprintf(status, sizeof status, "VmSize:\t%lld kB\n", (long long)(lower.rlim_cur / 1024 - 7));
    put("proc/self/status", status);
    assert_int_equal(setrlimit(RLIMIT_AS, &lower), 0);
    host_budget budget = host_budget_under(root);
    setrlimit(RLIMIT_AS, &before);
    assert_int_equal(budget.free, 7 * 1024);
    assert_non_null(budget.limited_by);
}

static void nonsense_limits_nothing(void **state) {
    (void)state;
    put("proc/self/cgroup", "\n:\n0:\n0::/\n4:memory\n");
    put("proc/self/mountinfo", " - \n - cgroup2\n1 - cgroup\n" UNIFIED_MOUNT);
    put("sys/fs/cgroup/memory.max", "");
    assert_int_equal(host_budget_under(root).free, AVAILABLE);
    put("proc/meminfo", "");
    assert_true(host_budget_under(root).free > AVAILABLE);
    assert_true(host_free_bytes() > 0 && host_used_bytes() > 0);
}

int main(void) {
#define IN_TREE(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)
    const struct CMUnitTest tests[] = {
        IN_TREE(the_tightest_ancestor_decides), IN_TREE(a_container_sees_its_group_at_the_top),
        IN_TREE(version_1_beside_version_2),    IN_TREE(resource_limits_count),
        IN_TREE(nonsense_limits_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

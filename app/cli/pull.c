#include "pull.h"

#include <curl/curl.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "commands.h"
#include "console.h"
#include "hub.h"

enum { BLOCK_BYTES = 1 << 20 };

typedef struct {
    const set_file *file;
    hub_facts facts;
    file_path path, part_path;
    uint64_t resumable; // bytes of an earlier try
} download;

// Held until the descriptor is closed or the process ends.
static int lock_folder(const char *folder, pumice_error *err) {
    make_folders(folder, err);
    file_path path = make_path(err, "%s/.lock", folder);
    if (failed(err))
        return -1;
    int descriptor = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0) {
        refuse(err, "cannot write to %s: %s", folder, strerror(errno));
    } else if (flock(descriptor, LOCK_EX | LOCK_NB) != 0) {
        say(SAY_INFO, "waiting for another download into %s", folder);
        if (flock(descriptor, LOCK_EX) != 0)
            refuse(err, "cannot lock %s: %s", path.text, strerror(errno));
    }
    return descriptor;
}

static void plan_download(download *job, const set_file *file, pumice_error *err) {
    job->file = file;
    job->path = set_file_path(file, err);
    make_folders(folder_of(job->path.text).text, err);
    job->part_path = make_path(err, "%s.part", job->path.text);
    job->facts = hub_describe(file, err);
    struct stat status;
    bool can_resume =
        stat(job->part_path.text, &status) == 0 && (uint64_t)status.st_size <= job->facts.size;
    job->resumable = can_resume ? (uint64_t)status.st_size : 0;
}

static void check_free_space(const char *folder, const download *jobs, int count,
                             pumice_error *err) {
    double needed = 0;
    for (int i = 0; i < count; i++)
        needed += in_gigabytes(jobs[i].facts.size - jobs[i].resumable);
    struct statvfs disk;
    if (statvfs(folder, &disk) != 0)
        return; // writing will tell
    double available = in_gigabytes((uint64_t)disk.f_bavail * disk.f_frsize);
    if (needed > available)
        refuse(err, "the download needs %.1f GB, but %s has %.1f GB free; PUMICE_MODELS moves it",
               needed, folder, available);
}

static bool is_in_git(const download *job) {
    return strlen(job->facts.checksum) == GIT_DIGITS;
}

static const char *checksum_name(const download *job) {
    return is_in_git(job) ? "SHA-1" : "SHA-256";
}

static bool has_checksum(int descriptor, const download *job, pumice_error *err) {
    if (failed(err))
        return false;
    say(SAY_INFO, "checking its %s", checksum_name(job));
    uint8_t *block = malloc(BLOCK_BYTES), digest[SHA256_DIGITS / 2] = {0};
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool is_working = block && context &&
                      EVP_DigestInit_ex(context, is_in_git(job) ? EVP_sha1() : EVP_sha256(), NULL);
    if (is_working && is_in_git(job)) {
        char header[32];
        snprintf(header, sizeof header, "blob %" PRIu64, job->facts.size);
        is_working = EVP_DigestUpdate(context, header, strlen(header) + 1);
    }
    ssize_t size = 0;
    for (off_t at = 0; is_working && (size = pread(descriptor, block, BLOCK_BYTES, at)) > 0;
         at += size)
        is_working = EVP_DigestUpdate(context, block, (size_t)size);
    if (size < 0)
        refuse(err, "cannot read %s: %s", job->part_path.text, strerror(errno));
    if (!is_working || !EVP_DigestFinal_ex(context, digest, NULL))
        refuse(err, "OpenSSL could not compute a checksum");
    EVP_MD_CTX_free(context);
    free(block);

    char digits[SHA256_DIGITS + 1];
    for (size_t i = 0; i < sizeof digest; i++)
        snprintf(digits + 2 * i, 3, "%02x", digest[i]);
    return strncmp(digits, job->facts.checksum, strlen(job->facts.checksum)) == 0;
}

// Returns whether the part file is whole and right.
static bool fetch_from(uint64_t start, const download *job, pumice_error *err) {
    say(SAY_INFO, "%s %s (%.2f GB) from %s", start ? "resuming" : "downloading",
        name_of(job->path.text).text, in_gigabytes(job->facts.size), job->file->repository);
    int descriptor = open(job->part_path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0 || ftruncate(descriptor, (off_t)start) != 0)
        refuse(err, "cannot write %s: %s", job->part_path.text, strerror(errno));
    hub_fetch(job->file, job->facts.size, descriptor, err);
    bool is_right = has_checksum(descriptor, job, err);
    if (is_right && fsync(descriptor) != 0)
        refuse(err, "cannot write %s: %s", job->part_path.text, strerror(errno));
    if (descriptor >= 0)
        close(descriptor);
    return is_right;
}

static void run_download(const download *job, pumice_error *err) {
    bool is_right = fetch_from(job->resumable, job, err);
    if (!failed(err) && !is_right && job->resumable > 0) {
        say(SAY_INFO, "the earlier part was damaged or of another version");
        is_right = fetch_from(0, job, err);
    }
    if (failed(err))
        return;
    if (!is_right) {
        unlink(job->part_path.text);
        refuse(err, "%s arrived with the wrong %s and was deleted; try again",
               name_of(job->path.text).text, checksum_name(job));
    } else if (rename(job->part_path.text, job->path.text) != 0) {
        refuse(err, "cannot write %s: %s", job->path.text, strerror(errno));
    }
}

void pull_set(const model_set *set, pumice_error *err) {
    if (gigabytes_missing(set, err) == 0 || failed(err))
        return;
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) {
        refuse(err, "libcurl could not start");
        return;
    }
    file_path folder = models_folder(err);
    int lock = lock_folder(folder.text, err);

    // Whoever held the lock may have brought some of the files.
    download jobs[SET_FILES];
    int count = 0;
    for (int i = 0; i < SET_FILES && !failed(err); i++)
        if (set->files[i] && !path_exists(set_file_path(set->files[i], err).text))
            plan_download(&jobs[count++], set->files[i], err);
    check_free_space(folder.text, jobs, count, err);
    for (int i = 0; i < count && !failed(err); i++)
        run_download(&jobs[i], err);

    if (lock >= 0)
        close(lock);
    curl_global_cleanup();
}

void offer_download(const model_set *wanted, const settings *chosen, pumice_error *err) {
    double missing = gigabytes_missing(wanted, err);
    if (missing == 0 || failed(err))
        return;
    char offer[256];
    snprintf(offer, sizeof offer, "%s%s (licence: %s) needs a download of %.1f GB", wanted->name,
             chosen->model ? "" : ", the default model", wanted->licence, missing);
    char question[sizeof offer + 32];
    snprintf(question, sizeof question, "%s. Download it?", offer);
    bool can_ask = isatty(STDIN_FILENO) && isatty(STDERR_FILENO);
    if (chosen->is_offline)
        refuse(err, "%s: run 'pumice pull %s'", offer, wanted->name);
    else if (chosen->is_dry_run)
        refuse(err, "%s, which --dry-run does not make: run 'pumice pull %s'", offer, wanted->name);
    else if (chosen->may_download || (can_ask && user_agrees(question)))
        pull_set(wanted, err);
    else
        refuse(err, "%s: run 'pumice pull %s' or add --yes%s", offer, wanted->name,
               wanted->is_language_model ? "" : "; --model sample needs none");
}

static void list_sets(pumice_error *err) {
    file_path folder = models_folder(err);
    if (failed(err))
        return;
    printf("%-19s %-29s %-21s %s\n", "name", "model", "licence", "to download");
    for (const model_set *set = model_sets; set->name; set++) {
        double missing = gigabytes_missing(set, err);
        printf("%-19s %-29s %-21s ", set->name, set->description, set->licence);
        if (missing > 0)
            printf("%.1f GB\n", missing);
        else
            puts("nothing");
    }
    printf("\nDownloads are kept in %s.\n", folder.text);
}

void pull_command(settings *chosen, pumice_error *err) {
    if (!chosen->operand) {
        list_sets(err);
        return;
    }
    const model_set *set = find_set(chosen->operand);
    if (!set) {
        refuse(err, "there is no set named '%.80s'; the sets are %s", chosen->operand, set_names());
        return;
    }
    pull_set(set, err);
    file_path folder = folder_of(set_file_path(set->files[0], err).text);
    if (!failed(err))
        say(SAY_INFO, "%s (licence: %s) is in %s; %s --model %s -p PROMPT", set->name, set->licence,
            folder.text,
            set->is_language_model ? "talk with: pumice chat" : "draw with: pumice image",
            set->name);
}

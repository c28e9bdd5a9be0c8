// Preloaded: each sync of a file copies it to SYNCED_COPIES/<inode>. After the process is killed,
// those copies are all that a disk would have promised to keep through a power cut.

#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

// Held for a whole copy, so that an older one never replaces a newer.
static pthread_mutex_t disk = PTHREAD_MUTEX_INITIALIZER;

int fsync(int descriptor) {
    struct stat file;
    if (fstat(descriptor, &file) != 0) return -1;
    if (!S_ISREG(file.st_mode)) return 0;

    const char *folder = getenv("SYNCED_COPIES");
    char source[PATH_MAX], pin[PATH_MAX], partial[PATH_MAX], copy[PATH_MAX];
    snprintf(source, PATH_MAX, "/proc/self/fd/%d", descriptor);
    snprintf(pin, PATH_MAX, "%s/%lu.pin", folder, (unsigned long)file.st_ino);
    snprintf(partial, PATH_MAX, "%s/partial", folder);
    snprintf(copy, PATH_MAX, "%s/%lu", folder, (unsigned long)file.st_ino);
    // A second name keeps a later file from getting this inode, and with it this copy.
    linkat(AT_FDCWD, source, AT_FDCWD, pin, AT_SYMLINK_FOLLOW);

    pthread_mutex_lock(&disk);
    int from = open(source, O_RDONLY);
    int to = open(partial, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    ssize_t sent;
    while ((sent = sendfile(to, from, NULL, 1 << 30)) > 0) {}
    close(from);
    close(to);
    // Like a disk, it takes a while: time for an early acknowledgement to reach its caller.
    usleep(10000);
    if (sent < 0 || rename(partial, copy) != 0) abort();
    pthread_mutex_unlock(&disk);
    return 0;
}

int fdatasync(int descriptor) { return fsync(descriptor); }
